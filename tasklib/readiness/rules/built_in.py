"""A rule for each built-in kind with a status: first the workloads, and then what surrounds them."""

import json
from collections.abc import Callable

from tasklib.kube.fields import (
    Condition,
    Fields,
    at,
    condition,
    count,
    flag,
    is_unseen,
    mapping,
    mappings,
    number,
    text,
)
from tasklib.kube.references import (
    statuses_of,
)
from tasklib.readiness.health import EXISTS, UNSEEN, Verdict, verdict

ON_DELETE = "the OnDelete strategy updates a pod only when it is deleted"


def deployment(obj: Fields) -> Verdict:
    status, wanted = mapping(obj, "status"), count(obj, "spec", "replicas", default=1)
    lacking = short_of(count(status, "updatedReplicas"), wanted, "updated") or unavailable(status, wanted)
    if flag(obj, "spec", "paused"):
        return verdict("suspended", "its rollout is paused", lacking)
    if is_unseen(obj):
        return UNSEEN
    progress, refusal = condition(obj, "Progressing"), condition(obj, "ReplicaFailure")
    cause = refusal.why if refusal.holds else ""
    if progress.reason == "ProgressDeadlineExceeded" and lacking:
        return verdict("failed", f"progress deadline exceeded with {lacking}", cause)
    if lacking:
        return verdict("progressing", lacking, cause)
    for check in (progress, condition(obj, "Available")):
        if check.holds is False:
            return verdict("progressing", check.summary)
    return all_up(wanted, "available")


def replica_set(obj: Fields) -> Verdict:
    if is_unseen(obj):
        return UNSEEN
    wanted = count(obj, "spec", "replicas", default=1)
    lacking = unavailable(mapping(obj, "status"), wanted)
    if (refusal := condition(obj, "ReplicaFailure")).holds:
        return verdict("progressing", lacking or "cannot manage its pods", refusal.why)
    return verdict("progressing", lacking) if lacking else all_up(wanted, "available")


def stateful_set(obj: Fields) -> Verdict:
    if is_unseen(obj):
        return UNSEEN
    status, wanted = mapping(obj, "status"), count(obj, "spec", "replicas", default=1)
    ready, existing = count(status, "readyReplicas"), count(status, "replicas")
    lacking = short_of(ready, wanted, "ready") or surplus(existing, wanted)
    if not lacking and count(obj, "spec", "minReadySeconds"):
        lacking = short_of(count(status, "availableReplicas"), wanted, "available")
    if lacking:
        return verdict("progressing", lacking)
    if text(obj, "spec", "updateStrategy", "type") == "OnDelete":
        return verdict("ready", f"{wanted} of {wanted} replicas ready; {ON_DELETE}")
    updated = count(status, "updatedReplicas")
    if partition := count(obj, "spec", "updateStrategy", "rollingUpdate", "partition"):
        if lacking := short_of(updated, wanted - partition, "above the partition updated"):
            return verdict("progressing", lacking)
        return verdict("ready", f"{wanted} of {wanted} replicas ready, updated down to partition {partition}")
    # Equal revisions are not enough: during a rollback they are equal while newer pods still run.
    rolling = text(status, "currentRevision") != text(status, "updateRevision")
    if wanted and (rolling or max(updated, count(status, "currentReplicas")) < wanted):
        return verdict("progressing", short_of(updated, wanted, "updated") or "finishing its rollout")
    return all_up(wanted, "ready")


def daemon_set(obj: Fields) -> Verdict:
    status = mapping(obj, "status")
    wanted = number(status, "desiredNumberScheduled")
    if is_unseen(obj) or wanted is None:
        return UNSEEN
    on_delete = text(obj, "spec", "updateStrategy", "type") == "OnDelete"
    updated = count(status, "updatedNumberScheduled")
    available = min(count(status, "numberAvailable"), count(status, "numberReady"))
    if updated < wanted and not on_delete:
        return verdict("progressing", f"{updated} of {wanted} pods updated")
    if not wanted:
        return Verdict("ready", "no node matches it, so it runs no pods")
    summary = f"{available} of {wanted} pods available"
    if available < wanted:
        return verdict("progressing", summary)
    return verdict("ready", f"{summary}; {ON_DELETE}" if on_delete else summary)


def job(obj: Fields) -> Verdict:
    # FailureTarget comes first, while the pods are still stopping; the outcome cannot change after it.
    for name in ("Failed", "FailureTarget"):
        if (failure := condition(obj, name)).holds:
            return verdict("failed", failure.why or "the job failed")
    if condition(obj, "Complete").holds:
        return Verdict("ready", "completed")
    if condition(obj, "Suspended").holds and flag(obj, "spec", "suspend") is not False:
        return Verdict("suspended", "the job is suspended")
    pods = {state: count(obj, "status", state) for state in ("active", "succeeded", "failed")}
    return verdict("progressing", "not finished", ", ".join(f"{n} {state}" for state, n in pods.items() if n))


def cron_job(obj: Fields) -> Verdict:
    if flag(obj, "spec", "suspend"):
        return Verdict("suspended", "its schedule is suspended")
    return verdict("ready", "scheduled", text(obj, "spec", "schedule"))


def pod(obj: Fields) -> Verdict:
    phase, policy = text(obj, "status", "phase"), text(obj, "spec", "restartPolicy")
    containers = statuses_of(obj)
    if phase == "Succeeded":
        return Verdict("ready", "completed")
    if phase == "Failed":
        exits = filter(None, (exit_of(container, "state") for container in containers))
        cause = text(obj, "status", "message") or next(exits, text(obj, "status", "reason"))
        return verdict("failed", cause or "the pod failed")
    for container in containers:
        if crashes := crash_loop(container):
            # Retrying is the plan of an OnFailure pod, and its Job decides when to give up.
            return verdict("progressing" if policy == "OnFailure" else "failed", crashes)
        if error := start_error(container):
            return verdict("failed", f"container {text(container, 'name')}", error)
    if (scheduling := condition(obj, "PodScheduled")).holds is False:
        # This is not a failure, since an autoscaler may yet add a node.
        return verdict("progressing", "not scheduled", scheduling.why)
    readiness = condition(obj, "Ready")
    if phase != "Running":
        return verdict("progressing", "not running yet", readiness.why)
    if not readiness.holds:
        return verdict("progressing", "running, but not ready", readiness.why)
    if is_task(obj):
        return verdict("progressing", f"not finished (restartPolicy is {policy}, with no readiness probe)")
    return Verdict("ready", "running and ready")


def unavailable(status: Fields, wanted: int) -> str:
    available = count(status, "availableReplicas")
    available = min(available, count(status, "readyReplicas", default=available))
    return short_of(available, wanted, "available") or surplus(count(status, "replicas"), wanted)


def short_of(have: int, wanted: int, state: str) -> str:
    return f"{have} of {wanted} replicas {state}" if have < wanted else ""


def surplus(have: int, wanted: int) -> str:
    return f"{have - wanted} of {have} replicas still to stop" if have > wanted else ""


def all_up(wanted: int, state: str) -> Verdict:
    return verdict("ready", f"{wanted} of {wanted} replicas {state}" if wanted else "scaled to zero")


def is_task(obj: Fields) -> bool:
    """Tells whether the pod is meant to end, like a Job. A readiness probe shows that it serves instead."""
    probed = any(at(container, "readinessProbe") for container in mappings(obj, "spec", "containers"))
    return text(obj, "spec", "restartPolicy") in ("Never", "OnFailure") and not probed


def crash_loop(container: Fields) -> str:
    """Describes a container that keeps crashing. The kubelet shows either the back-off or the latest exit."""
    restarts = count(container, "restartCount")
    tally = f"{restarts} restart{'' if restarts == 1 else 's'}"
    if text(container, "state", "waiting", "reason") == "CrashLoopBackOff":
        last = exit_of(container, "lastState") or f"container {text(container, 'name')} keeps exiting"
        return f"{last}, {tally}"
    latest = exit_of(container, "state")
    return f"{latest}, {tally}" if latest and restarts else ""


def start_error(container: Fields) -> str:
    """Returns why the kubelet cannot start a container, such as ErrImagePull or InvalidImageName."""
    reason, detail = (text(container, "state", "waiting", key) for key in ("reason", "message"))
    if reason.startswith(("Err", "Invalid")) or reason.endswith(("Error", "BackOff")):
        return f"{reason}: {detail}" if detail else reason
    return ""


def exit_of(container: Fields, state: str) -> str:
    code = number(container, state, "terminated", "exitCode")
    if text(container, state, "terminated", "reason") == "OOMKilled":
        return f"container {text(container, 'name')} ran out of memory"
    return f"container {text(container, 'name')} exited with {code}" if code else ""


def service(obj: Fields) -> Verdict:
    return address(obj) if text(obj, "spec", "type") == "LoadBalancer" else EXISTS


def address(obj: Fields) -> Verdict:
    entries = mappings(obj, "status", "loadBalancer", "ingress")
    if not entries:
        return Verdict("progressing", "waiting for an address")
    addresses = [text(entry, "ip") or text(entry, "hostname") for entry in entries]
    if not any(addresses):  # A controller that has no address to publish writes an empty entry.
        return Verdict("ready", "admitted; its controller publishes no address")
    return verdict("ready", f"at {', '.join(filter(None, addresses))}")


def claim(obj: Fields) -> Verdict:
    phase = text(obj, "status", "phase")
    if phase == "Lost":
        return Verdict("failed", "its volume is lost")
    if phase == "Bound":
        return Verdict("ready", "bound")
    return Verdict("progressing", "not bound to a volume yet")


def volume(obj: Fields) -> Verdict:
    phase = text(obj, "status", "phase")
    if phase == "Failed":
        return verdict("failed", "could not be reclaimed", text(obj, "status", "message"))
    if phase == "Released":
        return Verdict("ready", "released; no new claim can bind it until its claimRef is cleared")
    if phase in ("Available", "Bound"):
        return Verdict("ready", phase.lower())
    return Verdict("progressing", "not available yet")


def namespace(obj: Fields) -> Verdict:
    if text(obj, "status", "phase") == "Terminating":
        return Verdict("failed", "being deleted", cause="deleting")
    return Verdict("ready", "active")


def node(obj: Fields) -> Verdict:
    return awaiting(condition(obj, "Ready"), "ready")


def api_service(obj: Fields) -> Verdict:
    return awaiting(condition(obj, "Available"), "available")


def definition(obj: Fields) -> Verdict:
    names, established = condition(obj, "NamesAccepted"), condition(obj, "Established")
    if names.holds is False:
        return verdict("failed", "its names were refused", names.why)
    if (schema := condition(obj, "NonStructuralSchema")).holds:
        return verdict("failed", "its schema is not structural", schema.why)
    if established.holds is False and established.reason != "Installing":
        return verdict("failed", "not established", established.why)
    return awaiting(established, "established")


def signing_request(obj: Fields) -> Verdict:
    for name in ("Denied", "Failed"):
        if (refusal := condition(obj, name)).holds:
            return verdict("failed", name.lower(), refusal.why)
    if text(obj, "status", "certificate"):
        return Verdict("ready", "issued")
    if condition(obj, "Approved").holds:
        return Verdict("progressing", "not issued yet")
    return Verdict("progressing", "not approved yet")


def disruption_budget(obj: Fields) -> Verdict:
    """Judges a budget. One that allows no disruption is doing its job, and so is ready."""
    if (allowed := condition(obj, "DisruptionAllowed")).reason == "SyncFailed":
        return verdict("progressing", "cannot be computed", allowed.message)
    if is_unseen(obj):
        return UNSEEN
    return verdict("ready", f"disruptions allowed: {count(obj, 'status', 'disruptionsAllowed')}")


def autoscaler(obj: Fields) -> Verdict:
    """Judges an autoscaler. It never fails: a new one has no metrics yet, and may precede its target."""
    conditions = {entry.type: entry for entry in map(Condition.read, autoscaler_conditions(obj))}
    able, active = (conditions.get(name, Condition()) for name in ("AbleToScale", "ScalingActive"))
    if active.reason == "ScalingDisabled":
        return Verdict("ready", "idle while its target is scaled to zero")
    for check in (able, active):
        if check.holds is False and not check.reason.startswith("Backoff"):
            return verdict("progressing", "cannot scale", check.why)
    if not (able.type or conditions.get("ScalingLimited", Condition()).holds):
        return UNSEEN
    return Verdict("ready", "able to scale")


def autoscaler_conditions(obj: Fields) -> list[Fields]:
    """Returns the conditions. autoscaling/v1 has no field for them, and keeps them in an annotation."""
    packed = text(obj, "metadata", "annotations", "autoscaling.alpha.kubernetes.io/conditions")
    try:
        return mappings(obj, "status", "conditions") or mappings(json.loads(packed))
    except (ValueError, RecursionError):
        return []


def awaiting(check: Condition, state: str) -> Verdict:
    return Verdict("ready", state) if check.holds else verdict("progressing", f"not {state}", check.why)


RULES: dict[tuple[str, str], Callable[[Fields], Verdict]] = {
    ("", "Namespace"): namespace,
    ("", "Node"): node,
    ("", "PersistentVolume"): volume,
    ("", "PersistentVolumeClaim"): claim,
    ("", "Pod"): pod,
    ("", "ReplicationController"): replica_set,
    ("", "Service"): service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): definition,
    ("apiregistration.k8s.io", "APIService"): api_service,
    ("apps", "DaemonSet"): daemon_set,
    ("apps", "Deployment"): deployment,
    ("apps", "ReplicaSet"): replica_set,
    ("apps", "StatefulSet"): stateful_set,
    ("autoscaling", "HorizontalPodAutoscaler"): autoscaler,
    ("batch", "CronJob"): cron_job,
    ("batch", "Job"): job,
    ("certificates.k8s.io", "CertificateSigningRequest"): signing_request,
    ("networking.k8s.io", "Ingress"): address,
    ("policy", "PodDisruptionBudget"): disruption_budget,
}
