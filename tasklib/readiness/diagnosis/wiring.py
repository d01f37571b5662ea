"""Checks that what an object refers to exists and has reached its pods, which its own status seldom says.

A reference without which the object cannot work fails it. Any other is a doubt, which makes it `unverified`.
"""

from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import mapping, mappings, text
from tasklib.kube.references import (
    Reference,
    has_references,
    is_idle,
    is_rolling,
    is_running,
    keeps_old_pods,
    keys_in,
    port_problem,
    references_of,
    references_of_pod,
    spell_selector,
    workload_of,
)
from tasklib.kube.staleness import (
    LONG_RUNNING,
    RESTARTABLE,
    Reading,
    SourceHistory,
    has_opted_out,
    readings_of,
)
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import EVERYTHING, View, labelled, named
from tasklib.readiness.diagnosis.related import PODS, WORKLOAD_KINDS, matching, pods_in
from tasklib.readiness.health import Flaw, Health, with_problems

#: These kinds select pods with the named field of their spec. A Service is judged in `services.py`.
SELECTORS = {
    ("networking.k8s.io", "NetworkPolicy"): "podSelector",
    ("policy", "PodDisruptionBudget"): "selector",
}
#: These use their references once, and their own status says how that went.
SELF_REPORTING = (("", "PersistentVolumeClaim"), ("", "Pod"), ("batch", "Job"))
PROVIDER_CLASS = "secrets-store.csi.x-k8s.io/v1", "SecretProviderClass"
#: These fields of our own hold what a pod refers to and has read, in place of its spec and status.
REFERS_TO, HAS_READ = "tasklib/references", "tasklib/readings"


def has_wiring(resource: ApiResource) -> bool:
    kind = resource.group, resource.kind
    return (has_references(*kind) and kind not in SELF_REPORTING) or kind in SELECTORS


def with_wiring(
    view: View, resource: ApiResource, obj: Json, health: Health, is_restartable: bool = False
) -> Health:
    """Adds what is wrong with the object's references. An unready workload already names its cause.

    A stale pod is only a doubt, unless `is_restartable`: a deploy would have restarted it by now.
    """
    kind, namespace = (resource.group, resource.kind), obj["metadata"].get("namespace")
    is_workload = resource.group == "apps" and resource.kind in LONG_RUNNING
    is_up = health.passes or health.at_deadline is not None
    if kind == ("", "Pod") and is_up and not has_opted_out(obj):
        stale = (_as_stale(view, reading, may_restart=False) for reading in readings_of(obj))
        return with_problems(health, filter(None, stale))
    if not has_wiring(resource) or health.status == "failed" or (is_workload and not is_up):
        return health
    of_pods = list(filter(None, _of_running_pods(view, obj, is_restartable))) if is_workload else []
    if health.status == "suspended":
        return with_problems(health, [flaw for flaw in of_pods if flaw.definite])
    problems = [
        _follow(view, replace(reference, definite=False) if is_idle(obj) else reference, namespace)
        for reference in references_of(obj)
    ]
    if kind in SELECTORS:
        problems.append(_selects_nothing(view, obj, SELECTORS[kind]))
    return with_problems(health, [*filter(None, problems), *of_pods])


def _follow(view: View, reference: Reference, own_namespace: str | None) -> Flaw | None:
    if reference.optional or reference.is_for_setup:
        return None
    label = reference.label
    resource = view.resource(reference.api_version, reference.kind)
    if resource is None:
        return Flaw(f"cannot look for {label} in {reference.api_version}, which is not served")
    namespace = (reference.namespace or own_namespace) if resource.namespaced else None
    collection = Collection(resource, namespace, metadata_only=reference.port is None)
    if reference.keys:
        history = _history_of(view, reference, namespace)
        if history and history.keys.issuperset(reference.keys):
            return None  # The metadata has shown the keys, so a Secret's data need not be fetched.
        collection = Collection(resource, namespace, reference.name, slim=_only_keys)
    found = view.find_if_allowed(collection, named(reference.name))
    if found is None:
        return Flaw(f"no permission to look for {label}")
    if not found:
        return _as_missing(view, reference, namespace)
    lacking = [f"{label} has no key {key}" for key in reference.keys if key not in found[0]["keys"]]
    problem = lacking[0] if lacking else port_problem(reference, found[0])
    return Flaw(f"{problem}, so {reference.consequence}", reference.definite) if problem else None


def _as_missing(view: View, reference: Reference, namespace: str | None) -> Flaw | None:
    """Weighs a missing object. The Secrets Store CSI driver keeps a Secret only while a pod mounts it."""
    for name in reference.provider_classes:
        resource = view.resource(*PROVIDER_CLASS)
        found = view.find_if_allowed(Collection(resource, namespace), named(name)) if resource else None
        if found is None:
            return Flaw(f"{reference.label} does not exist, but the Secrets Store CSI driver may make it")
        made = [made for provider in found for made in mappings(provider, "spec", "secretObjects")]
        if any(text(secret, "secretName") == reference.name for secret in made):
            return None
    return Flaw(f"{reference.label} does not exist, so {reference.consequence}", reference.definite)


def _of_running_pods(view: View, workload: Json, is_restartable: bool) -> Iterator[Flaw | None]:
    """Yields what the pods of an older template lack, and what any pod has read before it was changed."""
    namespace, has_older = workload["metadata"]["namespace"], is_rolling(workload)
    may_be_stale = not has_opted_out(workload) and _has_newer_config(view, workload)
    if not (has_older or may_be_stale):
        return
    selector = mapping(workload, "spec", "selector", "matchLabels")
    shared = [labelled(label, str(value)) for label, value in selector.items()]
    collection = Collection(PODS, namespace, slim=_only_wiring)
    alike = view.find_if_allowed(collection, shared[0] if shared else EVERYTHING)
    if alike is None:
        yield Flaw("no permission to see what its pods have read")
        return
    pods = [pod for pod in alike if workload_of(pod) == (workload["kind"], workload["metadata"]["name"])]
    if has_older:
        older = {reference for pod in pods for reference in pod[REFERS_TO]} - set(references_of(workload))
        consequence = "its pods of an older template cannot start again"
        for reference in sorted(older, key=repr):
            yield _follow(view, replace(reference, consequence=consequence), namespace)
    if may_be_stale:
        may_restart = is_restartable and workload["kind"] in RESTARTABLE and not keeps_old_pods(workload)
        yield from (_as_stale(view, reading, may_restart) for pod in pods for reading in pod[HAS_READ])


def _as_stale(view: View, reading: Reading, may_restart: bool) -> Flaw | None:
    history = _history_of(view, reading.reference, reading.namespace)
    if not (history and history.list_writes_since(reading)):
        return None
    is_stale = may_restart and history.has_changed(reading)
    message = f"{reading.reference.label} was changed after its pods started, so they"
    message += " are stale" if is_stale else " may be stale"
    if may_restart and history.calls_for_restart(reading):
        message += "; a deploy restarts them"
    return Flaw(message, is_stale, "stale")


def _has_newer_config(view: View, workload: Json) -> bool:
    """Tells whether anything that it reads only at its start is younger than the workload itself."""
    metadata = workload["metadata"]
    return any(
        history.written > metadata["creationTimestamp"]
        for reference in references_of(workload)
        if reference.read_once_by and (history := _history_of(view, reference, metadata["namespace"]))
    )


def _history_of(view: View, reference: Reference, namespace: str | None) -> SourceHistory | None:
    resource = ApiResource("v1", reference.kind, f"{reference.kind.lower()}s", namespaced=True)
    found = view.find_if_allowed(Collection(resource, namespace, metadata_only=True), named(reference.name))
    return SourceHistory.read(found[0]["metadata"]) if found else None


def _only_keys(obj: Json) -> Json:
    return {"metadata": obj["metadata"], "keys": keys_in(obj)}


def _only_wiring(pod: Json) -> Json:
    references = references_of_pod(pod["spec"]) if is_running(pod) else []
    return {"metadata": pod["metadata"], REFERS_TO: references, HAS_READ: list(readings_of(pod))}


def _selects_nothing(view: View, obj: Json, field: str) -> Flaw | None:
    """Returns a doubt if no pod has the selector's `matchLabels`. The pods may be yet to come."""
    labels, namespace = mapping(obj, "spec", field, "matchLabels"), obj["metadata"]["namespace"]
    if not labels:
        return None
    if view.find_if_allowed(pods_in(namespace), named("")) is None:
        return Flaw("no permission to look for its pods")
    collections = [pods_in(namespace), *(Collection(kind, namespace) for kind in WORKLOAD_KINDS)]
    if any(matching(view, collection, labels) for collection in collections):
        return None
    return Flaw(f"no pod matches {spell_selector(labels)}")
