from tasklib.pulumi.backends import *  # noqa: F403
