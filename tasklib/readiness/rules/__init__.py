"""These rules judge one object. No rule does I/O, reads the clock or looks at a second object."""

from collections.abc import Callable
from dataclasses import replace

from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, at, group_of, is_behind, mapping, text
from tasklib.readiness.rules import infrastructure, workloads
from tasklib.readiness.rules.custom import by_convention
from tasklib.readiness.rules.verdict import BEHIND, EXISTS, Verdict, verdict

RULES: dict[tuple[str, str], Callable[[Fields], Verdict]] = {
    ("", "Namespace"): infrastructure.namespace,
    ("", "Node"): infrastructure.node,
    ("", "PersistentVolume"): infrastructure.volume,
    ("", "PersistentVolumeClaim"): infrastructure.claim,
    ("", "Pod"): workloads.pod,
    ("", "ReplicationController"): workloads.replica_set,
    ("", "Service"): infrastructure.service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): infrastructure.definition,
    ("apiregistration.k8s.io", "APIService"): infrastructure.api_service,
    ("apps", "DaemonSet"): workloads.daemon_set,
    ("apps", "Deployment"): workloads.deployment,
    ("apps", "ReplicaSet"): workloads.replica_set,
    ("apps", "StatefulSet"): workloads.stateful_set,
    ("autoscaling", "HorizontalPodAutoscaler"): infrastructure.autoscaler,
    ("batch", "CronJob"): workloads.cron_job,
    ("batch", "Job"): workloads.job,
    ("certificates.k8s.io", "CertificateSigningRequest"): infrastructure.signing_request,
    ("networking.k8s.io", "Ingress"): infrastructure.address,
    ("policy", "PodDisruptionBudget"): infrastructure.disruption_budget,
}


def assess(obj: object, columns: Fields | None = None) -> Verdict:
    """Judge one Kubernetes object, given as the API server returns it. This never raises, whatever its shape.

    `columns` holds a custom resource's printer columns by title, as `kubectl get` shows them.
    """
    fields = mapping(obj)
    if at(fields, "metadata", "deletionTimestamp"):
        return terminating(fields)
    api_version, kind = text(fields, "apiVersion"), text(fields, "kind")
    group = group_of(api_version)
    if not (api_version and kind and group in BUILT_IN_GROUPS):
        return by_convention(fields, group, mapping(columns))
    rule = RULES.get((group, kind))
    if rule is None:
        return EXISTS
    if is_behind(fields, at(fields, "status")):
        return BEHIND
    return rule(fields)


def terminating(obj: Fields) -> Verdict:
    names = ", ".join(finalizers_of(obj))
    message = f"being deleted, held by {names}" if names else "being deleted"
    return replace(verdict("failed", message), cause="deleting")


def finalizers_of(obj: Fields) -> list[str]:
    """List what holds the object. Pulumi's every deletion adds one that only waits for what it owns."""
    finalizers = at(obj, "metadata", "finalizers")
    names = map(text, finalizers) if isinstance(finalizers, list) else ()
    return [name for name in names if name and name != "foregroundDeletion"]
