"""Warns when an update creates an object that another stack has, which older providers do without a word."""

from collections.abc import Iterator

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection, PreviewNeed
from tasklib.guards.live import LiveObject, keys_of
from tasklib.pulumi.changes import has_fixed_name
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.urn import kind_of

#: The API server adds this manager when an apply meets an object that was already there, without any.
BEFORE_FIRST_APPLY = "before-first-apply"


def check(facts: Facts) -> Iterator[Objection]:
    """This judges a preview or, where none ran, the update itself."""
    log = facts.preview
    if not log or not facts.intent.deletes:
        return
    moved = {each.successor["urn"] for each in facts.removals if each.collides}
    steps = (
        each for each in log.creations if each.urn not in moved and has_fixed_name(log.changes[each.urn].new)
    )
    objects = [each for each in map(planned_object, steps) if each and each.kind == kind_of(each.urn)]
    live = facts.cluster.find(objects) if objects else {}
    taken = [each for each in objects if (found := live.get(each)) and _is_anothers(facts, each, found)]
    if taken:
        yield Objection(
            f"Another stack already manages or uses {first_few([each.label for each in taken], 10)}. "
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
    # State has the namespace only once the update has run. Applying one with only a name records no manager.
    made = {each.recorded.get("__fieldManager") for each in facts.objects if each.urn == planned.urn}
    others = found.managers - made
    if not others:
        return not made
    if others == {BEFORE_FIRST_APPLY}:
        return True
    # Bootstrap, a person or a controller has written to it, so only its contents can show another stack.
    own = set(keys_of(facts.objects))
    return any(each.is_deployed and each.key not in own for each in facts.cluster.list_contents(planned)[0])


GUARD = Guard("data", check, preview=PreviewNeed(lambda facts: (), "what it takes over"))
