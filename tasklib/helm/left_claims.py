from tasklib.helm.upgrades import *  # noqa: F403
