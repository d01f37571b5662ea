"""Finds out why a claim is not bound."""

from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import text
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import View, named
from tasklib.readiness.diagnosis.related import events_of, warnings_of
from tasklib.readiness.health import ALWAYS, Health

STORAGE_CLASSES = ApiResource("storage.k8s.io/v1", "StorageClass", "storageclasses", False)
LATE_BINDING = "WaitForFirstConsumer"


def judge_claim(view: View, claim: Json, own: Health) -> Health:
    selected_node = text(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    if own.status != "progressing" or selected_node:
        return own
    if lack := missing_class(view, claim):
        return Health("failed", f"not bound: {lack}", "failing", ALWAYS)
    classes = _find_class(view, claim)
    if classes is None:
        waits = bool(events_of(view, claim, f"reason={LATE_BINDING}"))
    else:
        waits = any(storage_class.get("volumeBindingMode") == LATE_BINDING for storage_class in classes)
    if waits:
        return Health("ready", "not bound until a pod uses it", "steady")
    unseen = ("no permission to read its storage class",) if classes is None else ()
    return replace(own, evidence=(*warnings_of(view, claim), *unseen))


def missing_class(view: View, claim: Json) -> str | None:
    """Say so if the claim waits for a class that does not exist.

    A volume that was made by hand needs no class, so only the controller's event shows that none fits.
    """
    name = text(claim, "spec", "storageClassName")
    if text(claim, "status", "phase") != "Pending" or not name or _find_class(view, claim):
        return None
    is_missed = any(event.message.endswith(f'"{name}" not found') for event in events_of(view, claim))
    return f"StorageClass {name} does not exist" if is_missed else None


def _find_class(view: View, claim: Json) -> list[Json] | None:
    """Ask for the class by name, which is all that a stack's Role allows. None means forbidden."""
    name = text(claim, "spec", "storageClassName")
    return view.find_if_allowed(Collection(STORAGE_CLASSES, name=name), named(name)) if name else []
