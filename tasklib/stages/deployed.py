from tasklib.stages.worker import *  # noqa: F403
