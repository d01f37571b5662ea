from tasklib.deploy.verify import *  # noqa: F403
