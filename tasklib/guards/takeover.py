"""Warns when an update creates an object that another stack has, which older providers do without a word."""

from collections.abc import Iterator

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.objects import LiveObject, keys_of
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.state import has_fixed_name
from tasklib.pulumi.urn import kind_of

#: The API server adds this manager when an apply meets an object that was already there, without any.
BEFORE_FIRST_APPLY = "before-first-apply"


def check(facts: Facts) -> Iterator[Objection]:
    moved = {removal.successor["urn"] for removal in facts.removals if removal.collides}
    created = []
    for step in facts.changes.creations:
        planned = planned_object(step)
        is_named = step.urn not in moved and has_fixed_name(facts.changes.by_urn[step.urn].new)
        if planned and is_named and planned.kind == kind_of(step.urn):
            created.append(planned)
    live = facts.cluster.find(created) if created else {}
    taken = [
        planned.label for planned, found in live.items() if found and _is_anothers(facts, planned, found)
    ]
    if taken:
        yield Objection(
            f"Another stack already manages or uses {first_few(taken, 10)}. "
            "If this one drops it, it is deleted for both.",
            "Declare it in one stack, and read it with `.get()` in the other. Deploy that other one with "
            "`retain_on_delete=True` before you take it out.",
            stops="no run",
        )


def _is_anothers(facts: Facts, planned: DeployedObject, found: LiveObject) -> bool:
    if found.pulumi_managers.keys() - facts.field_managers:
        return True
    if found.kind != "Namespace":
        return False
    if found.managers <= {BEFORE_FIRST_APPLY}:  # Applying a namespace with only a name records no manager.
        return True
    # Bootstrap, a person or a controller has written to it, so only its contents can show another stack.
    own = set(keys_of(facts.objects))
    return any(
        inside.is_deployed and inside.key not in own for inside in facts.cluster.list_contents(planned)[0]
    )


GUARD = Guard("data", check, "changes")
