"""These rules judge one object. No rule does I/O, reads the clock or looks at a second object."""

from dataclasses import replace

from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, at, group_of, is_behind, mapping, text
from tasklib.readiness.health import BEHIND, EXISTS, Verdict, verdict
from tasklib.readiness.rules.built_in import RULES
from tasklib.readiness.rules.custom import by_convention


def assess(obj: object, columns: Fields | None = None) -> Verdict:
    """Judges one Kubernetes object, as the API server returns it. It never raises, whatever the shape.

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
    """Lists what holds the object. Pulumi's every deletion adds one that only waits for what it owns."""
    finalizers = at(obj, "metadata", "finalizers")
    names = map(text, finalizers) if isinstance(finalizers, list) else ()
    return [name for name in names if name and name != "foregroundDeletion"]
