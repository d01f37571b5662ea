from tasklib.stack.account import *  # noqa: F403
