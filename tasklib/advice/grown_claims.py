from tasklib.advice.next_steps import *  # noqa: F403
