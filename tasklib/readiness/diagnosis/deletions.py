"""Finds out what keeps an object from going: a finalizer of its own, or of something that it owns."""

from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import mappings, text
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
#: These go by themselves once nothing uses the volume, and taking them away would harm what does.
PROTECTIONS = (IN_USE, "kubernetes.io/pv-protection")


def why_not_gone(view: View, obj: Json) -> Health:
    """Explain why an object that should be gone is still there."""
    if "deletionTimestamp" not in obj["metadata"]:
        return pending("still there, and not being deleted")
    holder = next(filter(finalizers_of, _with_dependents(view, obj)), obj)
    names, message = finalizers_of(holder), terminating(obj).message
    if holder is not obj:
        message += f", held by {', '.join(names)} on {holder['kind']}/{holder['metadata']['name']}"
    if IN_USE in names and (user := next(_users_of(view, holder), None)):
        message += f" while Pod/{user} uses it"
    # A namespace lists in its conditions what is left in it, and which finalizers hold that.
    conditions = mappings(obj, "status", "conditions") if obj["kind"] == "Namespace" else []
    left = [text(condition, "message") for condition in conditions if condition.get("status") == "True"]
    if left and not names:
        message += f": {left.pop()}"
    return replace(pending(message), evidence=tuple(left), cause="deleting", kubectl=_releasing(holder))


def _with_dependents(view: View, obj: Json) -> Iterator[Json]:
    """Yield the object and then, if its deletion waits for them, the objects that it owns."""
    yield obj
    metadata = obj["metadata"]
    if "foregroundDeletion" in (metadata.get("finalizers") or ()) and "namespace" in metadata:
        for kind in OWNED:
            collection = Collection(kind, metadata["namespace"], metadata_only=True)
            for dependent in view.find_if_allowed(collection, belonging_to(obj)) or ():
                if (
                    "deletionTimestamp" in dependent["metadata"]
                    and dependent["metadata"]["uid"] != metadata["uid"]
                ):
                    yield from _with_dependents(view, dependent)


def _users_of(view: View, claim: Json) -> Iterator[str]:
    for pod in view.find_if_allowed(pods_in(claim["metadata"]["namespace"]), EVERYTHING) or ():
        used = (text(volume, "persistentVolumeClaim", "claimName") for volume in pod["spec"]["volumes"])
        if claim["metadata"]["name"] in used:
            yield pod["metadata"]["name"]


def _releasing(holder: Json) -> tuple[str, ...]:
    """Return the arguments of kubectl that take away the finalizers which protect no volume."""
    names = finalizers_of(holder)
    kept = [name for name in names if name in PROTECTIONS]
    return patching(holder, {"metadata": {"finalizers": kept or None}}, "merge") if kept != names else ()
