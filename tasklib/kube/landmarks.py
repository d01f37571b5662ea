from tasklib.kube.objects import *  # noqa: F403
