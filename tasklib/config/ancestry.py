from tasklib.config.workspace import *  # noqa: F403
