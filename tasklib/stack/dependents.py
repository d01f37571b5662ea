from tasklib.stack.deployed import *  # noqa: F403
