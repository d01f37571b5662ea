"""Finds the objects that explain a workload's state: its current pods, and events."""

import json
from dataclasses import dataclass

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, Forbidden
from tasklib.kube.fields import Fields, at, condition, count, group_of, mappings, text
from tasklib.kube.references import (
    REVISION_HASH,
    containers_of,
    is_below_partition,
)
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import View, belonging_to, labelled, selectable_labels
from tasklib.readiness.health import verdict

PODS = ApiResource("v1", "Pod", "pods", True)
EVENTS = ApiResource("v1", "Event", "events", True)
REPLICA_SETS = ApiResource("apps/v1", "ReplicaSet", "replicasets", True)
REVISIONS = ApiResource("apps/v1", "ControllerRevision", "controllerrevisions", True)
WORKLOAD_KINDS = (
    ApiResource("apps/v1", "Deployment", "deployments", True),
    ApiResource("apps/v1", "StatefulSet", "statefulsets", True),
    ApiResource("apps/v1", "DaemonSet", "daemonsets", True),
    ApiResource("batch/v1", "CronJob", "cronjobs", True),
)
REVISION = "deployment.kubernetes.io/revision"
SHOWN_EVENTS = 3
PROBES = ("readinessProbe", "livenessProbe", "startupProbe")
#: These, and messages that start with "Error: ", repeat the pod's status or are said of every pod on a node.
NOISE = ("BackOff", "FailedScheduling", "MissingClusterDNS")


@dataclass(frozen=True)
class Pods:
    #: These pods belong to the revision that the workload now asks for.
    current: list[Json]
    outdated: list[Json]
    #: This object creates the current pods, and so gets the events when it cannot.
    creator: Json
    stopping: bool = False


@dataclass(frozen=True)
class ClusterEvent:
    reason: str
    message: str
    at: float
    #: The name of the container that the event is about, if it is about one.
    container: str


def pods_in(namespace: str) -> Collection:
    return Collection(PODS, namespace, slim=_slim_pod)


def pods_of(view: View, workload: Json) -> Pods:
    """Finds the workload's pods. Raises Forbidden if we may not read them, or what says which are current."""
    namespace = workload["metadata"]["namespace"]
    if workload["kind"] == "Pod":
        return Pods([workload], [], workload)
    if workload["kind"] == "Deployment":
        sets = view.find(Collection(REPLICA_SETS, namespace, metadata_only=True), belonging_to(workload))
        revision = text(workload, "metadata", "annotations", REVISION)
        newest = (owner for owner in sets if text(owner, "metadata", "annotations", REVISION) == revision)
        creator = next(newest, workload)
        owned = [pod for owner in sets for pod in view.find(pods_in(namespace), belonging_to(owner))]
        current = view.find(pods_in(namespace), belonging_to(creator))
    else:
        creator = workload
        owned = view.find(pods_in(namespace), belonging_to(workload))
        wanted = _wanted_revision(view, workload)
        current = [
            pod
            for pod in owned
            if wanted in (None, text(pod, "metadata", "labels", REVISION_HASH)) or _may_lag(workload, pod)
        ]
    names = {pod["metadata"]["name"] for pod in current}
    return Pods(
        [pod for pod in current if not is_leaving(pod)],
        [pod for pod in owned if pod["metadata"]["name"] not in names and not is_leaving(pod)],
        creator,
        stopping=any("deletionTimestamp" in pod["metadata"] for pod in owned),
    )


def matching(view: View, collection: Collection, selector: Fields) -> list[Json]:
    """Returns the pods with these labels, or the workloads whose pods get them. Forbidden counts as none."""
    buckets = [view.find_if_allowed(collection, labelled(key, str(selector[key]))) or [] for key in selector]
    return [obj for obj in min(buckets, key=len) if selector.items() <= selectable_labels(obj).items()]


def is_simulated(pod: Json) -> bool:
    """Tells whether the pod only pretends to run, as in the sandbox. A real container has an ID."""
    return not any(text(status, "containerID") for status in mappings(pod, "status", "containerStatuses"))


def ports_of(pod_spec: Fields) -> list[Fields]:
    """Returns the ports that the containers declare, and those that they are probed on."""
    containers = containers_of(pod_spec)
    declared = [port for container in containers for port in mappings(container, "ports")]
    probed = [
        at(container, probe, method, "port")
        for container in containers
        for probe in PROBES
        if probe in container
        for method in ("httpGet", "tcpSocket", "grpc")
    ]
    return [*declared, *({"containerPort": port, "protocol": "TCP"} for port in probed if type(port) is int)]


def is_leaving(pod: Json) -> bool:
    """Tells whether the pod is being deleted, or was evicted and has been replaced by its controller."""
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences") or ()}
    replaced = text(pod, "status", "phase") in ("Failed", "Succeeded") and bool(owners - {"Job"})
    return replaced or "deletionTimestamp" in pod["metadata"]


def events_of(view: View, obj: Json, fields: str = "type=Warning") -> list[ClusterEvent]:
    """Returns the object's events, newest first. The list is empty if they cannot be read."""
    if not (namespace := obj["metadata"].get("namespace")):
        return []
    try:
        events = view.find(_events_in(namespace, fields), belonging_to(obj))
    except ApiError:
        return []
    found = [
        ClusterEvent(event["reason"], event["message"], view.moment(event["last"]), event["container"])
        for event in events
    ]
    return sorted(found, key=lambda event: -event.at)


def warnings_of(view: View, obj: Json) -> tuple[str, ...]:
    """Returns the latest warning of each sort, as lines of evidence."""
    latest: dict[tuple[str, str, str], str] = {}
    for event in events_of(view, obj):
        if event.reason not in NOISE and not event.message.startswith("Error: "):
            about = f" (container {event.container})" if event.container else ""
            sort = event.reason, event.container, event.message[:8]
            latest.setdefault(sort, f"{event.reason}{about}: {event.message}")
    if not latest and (namespace := obj["metadata"].get("namespace")):
        try:
            view.find(_events_in(namespace, "type=Warning"), belonging_to(obj))
        except ApiError as error:
            return (unreadable("events", error),)
    return tuple(latest.values())[:SHOWN_EVENTS]


def patching(obj: Json, patch: Json, sort: str) -> tuple[str, ...]:
    """Returns the arguments with which kubectl applies a patch of that sort to the object."""
    metadata, group = obj["metadata"], group_of(obj["apiVersion"])
    kind = f"{obj['kind'].lower()}.{group}".removesuffix(".")
    where = ("--namespace", metadata["namespace"]) if metadata.get("namespace") else ()
    body = json.dumps(patch, separators=(",", ":"))
    return "patch", f"{kind}/{metadata['name']}", *where, f"--type={sort}", "--patch", body


def unreadable(what: str, error: ApiError) -> str:
    return f"no permission to read its {what}" if isinstance(error, Forbidden) else f"{what}: {error.detail}"


def _may_lag(workload: Json, pod: Json) -> bool:
    """Tells whether the update strategy means a pod to stay at an earlier revision."""
    if text(workload, "spec", "updateStrategy", "type") == "OnDelete":
        return bool(condition(pod, "Ready").holds)
    return is_below_partition(pod, workload)


def _wanted_revision(view: View, workload: Json) -> str | None:
    if workload["kind"] == "StatefulSet":
        return text(workload, "status", "updateRevision")
    if workload["kind"] != "DaemonSet":
        return None
    revisions = Collection(REVISIONS, workload["metadata"]["namespace"], slim=_slim_revision)
    history = view.find(revisions, belonging_to(workload))
    newest = max(history, key=lambda revision: count(revision, "revision"), default=None)
    return text(newest, "metadata", "labels", REVISION_HASH)


def _events_in(namespace: str, fields: str) -> Collection:
    return Collection(EVENTS, namespace, fields=fields, slim=_slim_event)


def _slim_pod(pod: Json) -> Json:
    spec, status = pod["spec"], pod.get("status") or {}
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    for container in containers:
        for bulky in ("volumeMounts", "user", "allocatedResources", "imageID"):
            container.pop(bulky, None)
    pod["metadata"].pop("annotations", None)
    volumes = [volume for volume in spec.get("volumes", ()) if "persistentVolumeClaim" in volume]
    probes = [
        {key: container[key] for key in ("name", "restartPolicy", *PROBES) if key in container}
        for container in containers_of(spec)
    ]
    keys = ("restartPolicy", "nodeSelector", "affinity", "schedulerName", "readinessGates")
    kept = {key: spec.get(key) for key in keys}
    pod["spec"] = kept | {"volumes": volumes, "ports": ports_of(spec), "containers": probes}
    return pod


def _slim_revision(revision: Json) -> Json:
    return {"metadata": revision["metadata"], "revision": revision.get("revision")}


def _slim_event(event: Json) -> Json:
    last = text(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    message = text(event, "message").removeprefix("(combined from similar events): ")
    return {
        "metadata": {key: event["metadata"][key] for key in ("name", "namespace")},
        "involvedObject": {"uid": text(event, "involvedObject", "uid")},
        "reason": text(event, "reason"),
        "message": verdict("failed", message).message,
        "last": last,
        "container": text(event, "involvedObject", "fieldPath").partition("{")[2].removesuffix("}"),
    }
