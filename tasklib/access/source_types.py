from tasklib.access.recipe import *  # noqa: F403
