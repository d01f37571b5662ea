from tasklib import ns  # noqa: F401
