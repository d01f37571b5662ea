from tasklib.advice.causes import *  # noqa: F403
