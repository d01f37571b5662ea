from tasklib.pulumi.process import *  # noqa: F403
