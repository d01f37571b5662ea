from tasklib.kube.pod_logs import *  # noqa: F403
