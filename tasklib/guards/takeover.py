"""Looks for objects that another stack has. Older providers take one over without a word."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.objects import LiveObject, keys_of
from tasklib.pulumi.objects import DeployedObject, deployed_releases, planned_object
from tasklib.pulumi.state import has_fixed_name
from tasklib.pulumi.urn import kind_of

#: The API server adds this manager when an apply meets an object that was already there, without any.
BEFORE_FIRST_APPLY = "before-first-apply"
ADVICE = (
    "Declare it in one stack, and read it with `.get()` in the other. Deploy that other one with "
    "`retain_on_delete=True` before you take it out."
)


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to take over another stack's object.

    Sharing a Namespace, or the stack's account, only warns.
    """
    # A killed update may have made an object without recording it.
    ours = {urn for _, urn in facts.state.pending_operations}
    ours |= {removal.successor["urn"] for removal in facts.removals if removal.collides}
    created = []
    for step in facts.changes.creations:
        planned = planned_object(step)
        is_named = step.urn not in ours and has_fixed_name(facts.changes.by_urn[step.urn].new)
        if planned and is_named and planned.kind == kind_of(step.urn):
            created.append(planned)
    live = facts.cluster.find(created) if created else {}
    taken = [planned for planned, found in live.items() if found and _is_anothers(facts, planned, found)]
    account = "ServiceAccount", facts.target.stack.namespace, facts.target.stack.service_account
    shared = [planned for planned in taken if planned.kind == "Namespace" or planned.key == account]
    if shared:
        yield Objection(_describe(shared), ADVICE, stops="no run")
    if others := [planned for planned in taken if planned not in shared]:
        yield Objection(
            _describe(others), f"{ADVICE} An object that a stack has given up still looks like its own."
        )


def _describe(objects: Sequence[DeployedObject]) -> str:
    labels = first_few([deployed.label for deployed in objects], 10)
    return f"Another stack already manages or uses {labels}. If this one drops it, it is deleted for both."


def _is_anothers(facts: Facts, planned: DeployedObject, found: LiveObject) -> bool:
    if found.pulumi_managers.keys() - facts.field_managers:
        return True
    if found.kind != "Namespace":
        return _is_in_other_release(facts, planned, found)
    if found.managers <= {BEFORE_FIRST_APPLY}:  # Applying a namespace with only a name records no manager.
        return True
    # Bootstrap, a person or a controller has written to it, so only its contents can show another stack.
    own = set(keys_of(facts.objects))
    return any(
        inside.is_deployed and inside.key not in own for inside in facts.cluster.list_contents(planned)[0]
    )


def _is_in_other_release(facts: Facts, planned: DeployedObject, found: LiveObject) -> bool:
    _, namespace, name = found.release
    if not name or found.release in keys_of(deployed_releases(facts.state)):
        return False
    release = replace(planned, kind="Release", namespace=namespace, name=name)
    return found.key in keys_of(facts.cluster.read_manifest(release))


GUARD = Guard("data", check, "changes")
