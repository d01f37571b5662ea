"""Judges Services, Ingresses and autoscalers together with the objects and APIs that serve them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, KubeError, NotFound
from tasklib.kube.fields import Fields, at, condition, count, is_unseen, mapping, mappings, text
from tasklib.kube.references import (
    spell_selector,
)
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import EVERYTHING, View, labelled, named, selectable_labels
from tasklib.readiness.diagnosis.probes import ready_since
from tasklib.readiness.diagnosis.related import (
    PODS,
    WORKLOAD_KINDS,
    is_leaving,
    is_simulated,
    matching,
    pods_in,
    ports_of,
)
from tasklib.readiness.diagnosis.workloads import UnreadyPods, should_check_pods, unready_pods, with_causes
from tasklib.readiness.health import ALWAYS, Flaw, Health, Trend, failed, pending, with_problems

SLICES = ApiResource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", True)
INGRESS_CLASSES = ApiResource("networking.k8s.io/v1", "IngressClass", "ingressclasses", False)
NETWORK_POLICIES = ApiResource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", True)
SHOWN_LABELS = 10
#: Pods, an address or an open port that have not come after this many seconds are not expected any more.
PATIENCE = 60.0
KNOCK_TIMEOUT = 2.0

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
    behind = _served(view, namespace, serving, slices) if serving else _unserved(view, service)
    if own.passes:
        message = behind.message if own.only_exists else f"{own.message}; {behind.message}"
        health = replace(behind, message=message, at=own.at if behind.passes else behind.at)
    else:
        health = own if behind.passes else replace(own, evidence=(*own.evidence, behind.message))
    if not (serving and behind.passes):
        return health
    found = [_port_problem(view, service, port, slices) for port in mappings(service, "spec", "ports")]
    health = with_problems(health, (problem for problem in found if isinstance(problem, Flaw)))
    opening = (problem for problem in found if isinstance(problem, Health))
    return health if health.status == "failed" else next(opening, health)


def judge_ingress(view: View, ingress: Json, own: Health) -> Health:
    """Names the class of an Ingress that has no address. A few controllers need no IngressClass object."""
    name = text(ingress, "spec", "ingressClassName")
    if own.passes or not name:
        return own
    classes = view.find_if_allowed(Collection(INGRESS_CLASSES, name=name, metadata_only=True), named(name))
    if classes != []:
        unseen = () if classes else (f"no permission to see whether IngressClass {name} exists",)
        message = f"{own.message} from the controller of IngressClass {name}"
        return replace(own, message=message, evidence=(*own.evidence, *unseen))
    lack = replace(own, message=f"no address: IngressClass {name} does not exist", cause="classless")
    if view.is_within(PATIENCE, view.changed(ingress)):
        return replace(lack, trend="following", at_deadline=("failed", lack.message))
    return replace(lack, status="failed", trend="failing", at=ALWAYS)


def judge_autoscaler(view: View, autoscaler: Json, own: Health) -> Health:
    """Judges an autoscaler. A missing metrics API is only a note: the workload serves, and no deploy helps.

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
        if why := view.ask(("metrics", group), ask):
            return Health("unverified", f"cannot scale: {why}", "steady")
    return own


def _served(view: View, namespace: str, serving: set[str], slices: list[Json]) -> Health:
    """Judges a Service that has ready endpoints. A crashing pod is one for a moment after each restart."""
    if any(should_check_pods(view, endpoint_slice) for endpoint_slice in slices):
        pods = [
            pod for name in serving for pod in view.find_if_allowed(pods_in(namespace), named(name)) or ()
        ]
        unready = unready_pods(view, pods)
        if len(unready) == len(serving):
            return _without_endpoints(view, unready)
    return Health("ready", f"{len(serving)} ready endpoint{'s' if len(serving) > 1 else ''}", "steady")


def _port_problem(view: View, service: Json, port: Fields, slices: list[Json]) -> Flaw | Health | None:
    """Finds out whether the pods lack the port that the Service targets. They are endpoints all the same."""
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
    pods = _pods(view, namespace, selector)
    declared = [offer for pod in pods for offer in pod["spec"]["ports"]]
    if not is_named and has_target(declared):
        return None
    for workload in _workloads(view, namespace, selector) if declared or is_named else ():
        if not _wants_pods(workload) and has_target(ports_of(mapping(workload, "spec", "template", "spec"))):
            return None
    wanted = f"port {port['port']} targets {_port_text(target, protocol)}"
    known = {_port_text(offer.get(key, offer["containerPort"]), offer["protocol"]) for offer in declared}
    offered = f" (they have {', '.join(sorted(known))})" if known else ""
    if is_named:
        return Flaw(f"{wanted}, but its pods have no port of that name{offered}", definite=not is_headless)
    # A container may listen on a port that it does not declare, so only a connection tells.
    pod = next((pod for pod in pods if condition(pod, "Ready").holds and not is_simulated(pod)), None)
    is_open = _is_open(view, pod, target) if pod and protocol == "TCP" else None
    if pod and is_open is False:
        return _refused(view, pod, f"{wanted}, on which its pods refuse connections{offered}")
    return Flaw(f"{wanted}, which its pods do not declare{offered}") if declared and not is_open else None


def _refused(view: View, pod: Json, message: str) -> Flaw | Health:
    """Weighs a refused connection. The program may still be starting, or a policy may keep us out."""
    declared = [offer["containerPort"] for offer in pod["spec"]["ports"] if offer["protocol"] == "TCP"]
    if any(_is_open(view, pod, port) for port in declared):
        return Flaw(message, definite=True)
    policies = Collection(NETWORK_POLICIES, pod["metadata"]["namespace"], metadata_only=True)
    if not declared or view.find_if_allowed(policies, EVERYTHING) != []:
        return Flaw(message)
    if view.is_within(PATIENCE, view.moment(ready_since(pod))):
        return replace(pending(message), at_deadline=("failed", message))
    return Flaw(message, definite=True)


def _is_open(view: View, pod: Json, port: object) -> bool | None:
    """Connects to the port through the API server, again and again while it refuses. None means unknown."""
    path = PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"]) + f":{port}/proxy/invoke-pulumi"
    return view.poll(path, partial(_knock, view.client, path), lambda is_open: is_open is not False)


def _knock(client: Client, path: str) -> bool | None:
    try:
        with client.open("GET", path, timeout=KNOCK_TIMEOUT):
            return True
    except ApiError as error:
        return is_open_by(error.status, error.detail)
    except KubeError:
        return None


def is_open_by(status: int, detail: str) -> bool | None:
    """Reads an error of the API server's proxy. One that may be the server's own proves nothing."""
    _, is_of_proxy, why = detail.partition("error trying to reach service: ")
    if is_of_proxy and "connection refused" in why:
        return False
    if is_of_proxy:  # A program that does not speak HTTP answers like this.
        return True if re.search("malformed HTTP|EOF|reset by peer", why) else None
    is_of_program = 300 <= status < 400 or status in (404, 405) or "HTTPS" in detail
    return True if is_of_program and not re.match(r'pods "[^"]+" not found', detail) else None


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


def _unserved(view: View, service: Json) -> Health:
    namespace, selector = service["metadata"]["namespace"], service["spec"]["selector"]
    pods = _pods(view, namespace, selector)
    if pods:
        return _without_endpoints(view, unready_pods(view, pods))
    workloads = _workloads(view, namespace, selector)
    if {workload["kind"] for workload in workloads} == {"CronJob"}:
        return Health("unverified", "no endpoints until its CronJob runs", "steady")
    if workloads and not any(map(_wants_pods, workloads)):
        return Health("ready", "no endpoints, as its workload is scaled to zero", "steady")
    if (others := view.find_if_allowed(pods_in(namespace), EVERYTHING)) is None:
        return replace(pending("no ready endpoints"), evidence=("no permission to read its pods",))
    labels = {
        f"{key}={value}" for pod in others for key, value in selectable_labels(pod).items() if key in selector
    }
    evidence = (f"pods here have {', '.join(sorted(labels)[:SHOWN_LABELS])}",) if labels else ()
    message = f"no ready endpoints: no pod matches {spell_selector(selector)}"
    if workloads:
        return Health("progressing", message, "following", evidence=evidence, cause="unserved")
    # An operator or another stack may be about to make its pods.
    trend: Trend = "following" if view.is_within(PATIENCE, view.changed(service)) else "failing"
    return Health("progressing", message, trend, ALWAYS, evidence, cause="unmatched")


def _wants_pods(workload: Json) -> bool:
    if workload["kind"] == "DaemonSet":
        return is_unseen(workload) or count(workload, "status", "desiredNumberScheduled") > 0
    return count(workload, "spec", "replicas") > 0


def _without_endpoints(view: View, unready: UnreadyPods) -> Health:
    """Turns the pods' health into the Service's. Their logs and events are left to their workload."""
    health = with_causes(view, pending("its pods are starting"), unready)
    return replace(
        health, message=f"no ready endpoints: {health.message}", evidence=(), logs=(), cause="unserved"
    )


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
