"""Warns when an update creates an object that another stack has, which older providers do without a word."""

from collections.abc import Iterator

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection, PreviewNeed
from tasklib.guards.live import LiveObject, keys_of
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.removals import has_fixed_name
from tasklib.pulumi.urn import kind_of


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
    taken = [each for each in objects if (found := live.get(each)) and _is_anothers(facts, log, each, found)]
    if taken:
        yield Objection(
            f"Another stack already manages or uses {first_few([each.label for each in taken], 10)}. "
            "If this one drops it, it is deleted for both.",
            "Declare it in one stack, and read it with `.get()` in the other. Deploy that other one with "
            "`retain_on_delete=True` before you take it out.",
            stops="no run",
        )


def _is_anothers(facts: Facts, log: EventLog, planned: DeployedObject, found: LiveObject) -> bool:
    if found.pulumi_managers.keys() - facts.field_managers:
        return True
    if found.kind != "Namespace":
        return False
    is_older = found.created_by <= facts.update_began
    # Applying a namespace that has only a name records no manager. One that bootstrap made has that one's.
    if is_older and not found.metadata.get("managedFields"):
        return True
    # An update that did not finish can leave objects of its own that state does not list.
    if not (is_older or (log.complete and not log.failed)):
        return False
    own = set(keys_of(facts.objects))
    return any(each.is_deployed and each.key not in own for each in facts.cluster.list_contents(planned)[0])


GUARD = Guard("data", check, preview=PreviewNeed(lambda facts: (), "what it takes over"))
