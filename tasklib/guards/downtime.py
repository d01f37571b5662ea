"""The `downtime` guard. Before Pulumi deletes a resource to replace it, it deletes what depends on that."""

from collections.abc import Iterator

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.removals import Removal
from tasklib.pulumi.urn import kind_of, label_of

SERVING = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Service", "Ingress", "Release")
MUTABLE = {"ConfigMap": "enableConfigMapMutable", "Secret": "enableSecretMutable"}
CONTENT = ("data", "binaryData", "stringData")


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses a replacement that takes a running workload or Service down with it."""
    deleted_first = [removal for removal in facts.removals if removal.change.deletes_first]
    serving = [
        removal.urn for removal in deleted_first if kind_of(removal.urn) in SERVING and not removal.asked
    ]
    if not serving:
        return
    for removal in deleted_first:
        dependents = facts.state.list_dependents([removal.urn])
        if down := [label_of(urn) for urn in serving if urn in dependents]:
            yield Objection(
                f"Pulumi would delete {label_of(removal.urn)} to change it, and would first delete what "
                f"refers to it: {first_few(down)}.",
                _advise(removal),
            )


def _advise(removal: Removal) -> str:
    setting = MUTABLE.get(kind_of(removal.urn))
    generated = "leave out its `metadata.name`, so that its successor is made first."
    if not (setting and any(field.startswith(CONTENT) for field in removal.change.fields)):
        return f"Take the change back, or {generated}"
    return (
        f"To change it in place, set `kubernetes:{setting}: true` in the stack's config, or `{setting}` on "
        f"an explicit provider. If it is `immutable`, {generated}"
    )


GUARD = Guard("downtime", check, "changes")
