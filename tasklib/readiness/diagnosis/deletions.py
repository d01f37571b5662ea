"""Finds out what keeps an object from going: a finalizer of its own, or of something that it owns."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import mappings, text
from tasklib.kube.objects import DEFINITION
from tasklib.kube.references import (
    claims_in,
)
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import EVERYTHING, View, belonging_to
from tasklib.readiness.diagnosis.causes import CLAIMS
from tasklib.readiness.diagnosis.related import PODS, REPLICA_SETS, WORKLOAD_KINDS, patching, pods_in
from tasklib.readiness.health import Health, pending
from tasklib.readiness.rules import finalizers_of, terminating

#: The dependents of an object are looked for among these kinds.
OWNED = (
    *(PODS, REPLICA_SETS, CLAIMS, *WORKLOAD_KINDS),
    ApiResource("batch/v1", "Job", "jobs", True),
    *(ApiResource("v1", kind, f"{kind.lower()}s", True) for kind in ("ConfigMap", "Secret", "Service")),
)
IN_USE = "kubernetes.io/pvc-protection"
#: Kubernetes removes these once nothing needs the object. Taking them away would harm whatever does.
PROTECTIONS = (IN_USE, "kubernetes.io/pv-protection", "customresourcecleanup.apiextensions.k8s.io")
#: A namespace says this in its conditions of each kind that is left in it.
REMAINING = re.compile(r"(\S+?)\.? has \d+ resource instances")


def why_not_gone(view: View, obj: Json) -> Health:
    """Explains why an object that should be gone is still there."""
    if "deletionTimestamp" not in obj["metadata"]:
        return pending("still there, and not being deleted")
    waiting = [found for found in _with_dependents(view, obj) if finalizers_of(found)]
    holder = next(filter(_releasing, waiting), waiting[0] if waiting else obj)
    names, message = finalizers_of(holder), terminating(obj).message
    if holder is not obj:
        message = (
            f"being deleted, held by {', '.join(names)} on {holder['kind']}/{holder['metadata']['name']}"
        )
    if IN_USE in names and (user := next(_users_of(view, holder), None)):
        message += f" while Pod/{user} uses it"
    left = _left_in(obj)
    if left and not names:
        message += f": {left.pop()}"
    return replace(pending(message), evidence=tuple(left), cause="deleting", kubectl=_releasing(holder))


def _left_in(obj: Json) -> list[str]:
    """Returns what a namespace says is left in it, and which finalizers hold that."""
    conditions = mappings(obj, "status", "conditions") if obj["kind"] == "Namespace" else []
    return [text(condition, "message") for condition in conditions if condition.get("status") == "True"]


def _with_dependents(view: View, obj: Json) -> Iterator[Json]:
    """Yields the object, and then all that is being deleted with it."""
    queue, seen = deque([obj]), set()
    while queue:
        found = queue.popleft()
        if "deletionTimestamp" in found["metadata"] and found["metadata"]["uid"] not in seen:
            seen.add(found["metadata"]["uid"])
            yield found
            queue += _dependents_of(view, found)


def _dependents_of(view: View, obj: Json) -> Iterator[Json]:
    """Yields what the object's deletion waits for: its contents, its instances, or what it owns."""
    metadata = obj["metadata"]
    if obj["kind"] == "Namespace":
        for name in REMAINING.findall(" ".join(_left_in(obj))):
            yield from _all_of_kind(view, name, metadata["name"])
    elif obj["kind"] == DEFINITION:
        yield from _all_of_kind(view, metadata["name"], None)
    elif "foregroundDeletion" in (metadata.get("finalizers") or ()) and "namespace" in metadata:
        for kind in OWNED:
            collection = Collection(kind, metadata["namespace"], metadata_only=True)
            yield from view.find_if_allowed(collection, belonging_to(obj)) or ()


def _all_of_kind(view: View, name: str, namespace: str | None) -> list[Json]:
    kind = view.resource_named(name)
    found = kind and view.find_if_allowed(Collection(kind, namespace, metadata_only=True), EVERYTHING)
    return found or []


def _users_of(view: View, claim: Json) -> Iterator[str]:
    for pod in view.find_if_allowed(pods_in(claim["metadata"]["namespace"]), EVERYTHING) or ():
        if claim["metadata"]["name"] in claims_in(pod["spec"]):
            yield pod["metadata"]["name"]


def _releasing(holder: Json) -> tuple[str, ...]:
    """Returns the arguments of kubectl that take away the finalizers which protect no volume."""
    names = finalizers_of(holder)
    kept = [name for name in names if name in PROTECTIONS]
    return patching(holder, {"metadata": {"finalizers": kept or None}}, "merge") if kept != names else ()
