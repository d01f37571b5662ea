"""Judges Services, claims and autoscalers together with the objects and APIs that serve them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, NotFound
from tasklib.kube.fields import Fields, at, condition, count, is_unseen, mapping, mappings, text
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import EVERYTHING, View, labelled, named, selectable_labels
from tasklib.readiness.diagnosis.related import (
    WORKLOAD_KINDS,
    events_of,
    is_leaving,
    matching,
    pods_in,
    ports_of,
    warnings_of,
)
from tasklib.readiness.diagnosis.workloads import should_check_pods, unready_pods, with_causes
from tasklib.readiness.health import Flaw, Health, failed, pending, with_problems

SLICES = ApiResource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", True)
STORAGE_CLASSES = ApiResource("storage.k8s.io/v1", "StorageClass", "storageclasses", False)
LATE_BINDING = "WaitForFirstConsumer"
SHOWN_LABELS = 10

#: Maps each type of metric to the API group that serves it.
METRICS_APIS = {
    "ContainerResource": "metrics.k8s.io",
    "External": "external.metrics.k8s.io",
    "Object": "custom.metrics.k8s.io",
    "Pods": "custom.metrics.k8s.io",
    "Resource": "metrics.k8s.io",
}


def judge_service(view: View, service: Json, own: Health) -> Health:
    selector = service["spec"].get("selector")
    if not selector or service["spec"].get("type") == "ExternalName":
        return own
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    slices = view.find_if_allowed(Collection(SLICES, namespace), labelled("kubernetes.io/service-name", name))
    if slices is None:
        unseen = replace(own, evidence=("no permission to read its endpointslices",))
        return replace(unseen, status="unverified") if own.passes else unseen
    endpoints = [endpoint for endpoint_slice in slices for endpoint in endpoint_slice.get("endpoints") or ()]
    ready = [endpoint for endpoint in endpoints if at(endpoint, "conditions", "ready")]
    serving = {text(endpoint, "targetRef", "name") for endpoint in ready}
    behind = _served(view, namespace, serving, slices) if serving else _unserved(view, namespace, selector)
    if own.passes:
        message = behind.message if own.only_exists else f"{own.message}; {behind.message}"
        health = replace(behind, message=message, at=own.at if behind.passes else behind.at)
    else:
        health = own if behind.passes else replace(own, evidence=(*own.evidence, behind.message))
    if not (serving and behind.passes):
        return health
    problems = (_port_problem(view, service, port, slices) for port in mappings(service, "spec", "ports"))
    return with_problems(health, filter(None, problems))


def judge_claim(view: View, claim: Json, own: Health) -> Health:
    selected_node = text(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    if own.status != "progressing" or selected_node:
        return own
    name = text(claim, "spec", "storageClassName")
    classes = view.find_if_allowed(Collection(STORAGE_CLASSES), named(name)) if name else []
    if classes is None:
        waits = bool(events_of(view, claim, f"reason={LATE_BINDING}"))
    else:
        waits = any(storage_class.get("volumeBindingMode") == LATE_BINDING for storage_class in classes)
    if waits:
        return Health("ready", "not bound until a pod uses it", "steady")
    unseen = ("no permission to read its storage class",) if classes is None else ()
    return replace(own, evidence=(*warnings_of(view, claim), *unseen))


def judge_autoscaler(view: View, autoscaler: Json, own: Health) -> Health:
    """Judge an autoscaler. A missing metrics API is only a note: the workload serves, and no deploy helps.

    We ask the cluster and not the autoscaler's status, which stays empty where its controller does not run.
    """
    if own.passes:
        return own
    if text(autoscaler, "spec", "scaleTargetRef", "kind") == "DaemonSet":
        return failed("a DaemonSet cannot be scaled")
    if condition(autoscaler, "AbleToScale").holds is False:
        return own
    types = [text(metric, "type") for metric in mappings(autoscaler, "spec", "metrics")] or ["Resource"]
    for group in filter(None, map(METRICS_APIS.get, types)):
        ask = partial(_why_unavailable, view.client, group)
        if why := view.poll(("metrics", group), ask, lambda _: True):
            return Health("unverified", f"cannot scale: {why}", "steady")
    return own


def _served(view: View, namespace: str, serving: set[str], slices: list[Json]) -> Health:
    """Judge a Service that has ready endpoints. A crashing pod is one for a moment after each restart."""
    if any(should_check_pods(view, endpoint_slice) for endpoint_slice in slices):
        pods = [
            pod for name in serving for pod in view.find_if_allowed(pods_in(namespace), named(name)) or ()
        ]
        unready = unready_pods(view, pods)
        if len(unready) == len(serving):
            return _without_endpoints(with_causes(view, pending("its pods are starting"), unready))
    return Health("ready", f"{len(serving)} ready endpoint{'s' if len(serving) > 1 else ''}", "steady")


def _port_problem(view: View, service: Json, port: Fields, slices: list[Json]) -> Flaw | None:
    """Find out whether the pods lack the port that the Service targets. They are endpoints all the same."""
    target, protocol = port.get("targetPort"), port.get("protocol")
    namespace, selector = service["metadata"]["namespace"], service["spec"]["selector"]
    is_headless = service["spec"].get("clusterIP") == "None"  # Its clients connect to the pods directly.
    is_named = isinstance(target, str)
    key = "name" if is_named else "containerPort"

    def has_target(ports: Iterable[Fields]) -> bool:
        return any((offer.get(key), offer.get("protocol")) == (target, protocol) for offer in ports)

    # The controller has looked up each named port, and lists in a slice only those that it found.
    staying = filter(_has_staying_pods, slices)
    found = {text(offer, "name") for endpoint_slice in staying for offer in mappings(endpoint_slice, "ports")}
    if (is_named and text(port, "name") in found) or (is_headless and not is_named):
        return None
    declared = [offer for pod in _pods(view, namespace, selector) for offer in pod["spec"]["ports"]]
    if not is_named and (not declared or has_target(declared)):
        return None
    for workload in _workloads(view, namespace, selector):
        if not _wants_pods(workload) and has_target(ports_of(mapping(workload, "spec", "template", "spec"))):
            return None
    wanted = f"port {port['port']} targets {_port_text(target, protocol)}"
    known = {_port_text(offer.get(key, offer["containerPort"]), offer["protocol"]) for offer in declared}
    offered = f" (they have {', '.join(sorted(known))})" if known else ""
    if is_named:
        return Flaw(f"{wanted}, but its pods have no port of that name{offered}", definite=not is_headless)
    # A container may listen on a port that it does not declare.
    return Flaw(f"{wanted}, which its pods do not declare{offered}")


def _port_text(port: object, protocol: object) -> str:
    return str(port) if protocol == "TCP" else f"{port}/{protocol}"


def _has_staying_pods(endpoint_slice: Json) -> bool:
    endpoints = mappings(endpoint_slice, "endpoints")
    return any(not at(endpoint, "conditions", "terminating") for endpoint in endpoints)


def _pods(view: View, namespace: str, selector: dict[str, str]) -> list[Json]:
    return [pod for pod in matching(view, pods_in(namespace), selector) if not is_leaving(pod)]


def _workloads(view: View, namespace: str, selector: dict[str, str]) -> list[Json]:
    collections = [Collection(kind, namespace) for kind in WORKLOAD_KINDS]
    return [workload for collection in collections for workload in matching(view, collection, selector)]


def _unserved(view: View, namespace: str, selector: dict[str, str]) -> Health:
    pods = _pods(view, namespace, selector)
    if pods:
        return _without_endpoints(
            with_causes(view, pending("its pods are starting"), unready_pods(view, pods))
        )
    workloads = _workloads(view, namespace, selector)
    if {workload["kind"] for workload in workloads} == {"CronJob"}:
        return Health("unverified", "no endpoints until its CronJob runs", "steady")
    if workloads and not any(map(_wants_pods, workloads)):
        return Health("ready", "no endpoints, as its workload is scaled to zero", "steady")
    text_of_selector = ",".join(f"{label}={value}" for label, value in selector.items())
    if (others := view.find_if_allowed(pods_in(namespace), EVERYTHING)) is None:
        return replace(pending("no ready endpoints"), evidence=("no permission to read its pods",))
    labels = {
        f"{key}={value}" for pod in others for key, value in selectable_labels(pod).items() if key in selector
    }
    evidence = (f"pods here have {', '.join(sorted(labels)[:SHOWN_LABELS])}",) if labels else ()
    message = f"no ready endpoints: no pod matches {text_of_selector}"
    return Health("progressing", message, "following", evidence=evidence)


def _wants_pods(workload: Json) -> bool:
    if workload["kind"] == "DaemonSet":
        return is_unseen(workload) or count(workload, "status", "desiredNumberScheduled") > 0
    return count(workload, "spec", "replicas") > 0


def _without_endpoints(health: Health) -> Health:
    """Turn the pods' health into the Service's. Their logs and events are left to their workload."""
    return replace(health, message=f"no ready endpoints: {health.message}", evidence=(), logs=())


def _why_unavailable(client: Client, group: str) -> str | None:
    try:
        version = client.get(f"/apis/{group}")["preferredVersion"]["groupVersion"]
        client.get(f"/apis/{version}")
    except NotFound:
        return f"the cluster has no metrics API ({group})"
    except ApiError as error:
        if error.status == 503:
            return f"the cluster's metrics API ({group}) does not answer"
    return None
