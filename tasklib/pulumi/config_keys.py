from tasklib.pulumi.stack_file import *  # noqa: F403
