from tasklib.pulumi.logins import *  # noqa: F403
