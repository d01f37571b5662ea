from tasklib.guards.data import *  # noqa: F403
