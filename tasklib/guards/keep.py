"""The part of the `data` guard that enforces `keep:`. It needs no cluster, and takes any provider."""

from collections.abc import Collection, Iterator, Sequence

from tasklib.guards.data import CONTAINERS, PURPOSE, holds, refuse_kept
from tasklib.guards.interface import Facts, Guard, Objection, PreviewNeed
from tasklib.pulumi.changes import is_deletable
from tasklib.pulumi.objects import deployed_objects
from tasklib.pulumi.selectors import Catalog, matching_objects
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of


def check(facts: Facts) -> Iterator[Objection]:
    yield from objections(facts.target.stack.keep, facts.state, {each.urn for each in facts.removals})


def check_selectors(facts: Facts) -> Iterator[Objection]:
    """A name that is mistyped or outdated protects nothing. A pattern or a type may well match nothing."""
    selectors = facts.target.stack.keep if facts.intent.deletes and facts.state.resources else ()
    for selector in selectors:
        is_name = "*" not in selector and (selector.count(":") != 2 or selector.startswith("urn:"))
        if is_name and not _kept([selector], facts.state):
            yield Objection(
                f"`keep:` lists {selector!r}, which matches nothing that is deployed.",
                f"Compare it with: {facts.target.stack.command('pulumi.urns')}",
                stops="no run",
            )


def doubts(facts: Facts) -> Collection[str]:
    may_delete = facts.intent.writes and facts.intent.deletes
    return _kept(facts.target.stack.keep, facts.state) if may_delete else ()


def objections(
    selectors: Sequence[str], state: State, going: Collection[str] | None = None
) -> Iterator[Objection]:
    """`going` are the URNs of what is deleted or replaced. None stands for a destroy of everything."""
    if not (kept := _kept(selectors, state)):
        return
    going = {each["urn"] for each in state.resources if is_deletable(each)} if going is None else going
    objects, lost = deployed_objects(state), {urn: label for urn, label in kept.items() if urn in going}
    for holder in (each for each in objects if each.urn in going and each.kind in CONTAINERS):
        for each in objects:
            if each.urn in kept and holds(holder, each):
                lost.setdefault(each.urn, f"{kept[each.urn]}, with {holder.label}")
    if lost:
        yield refuse_kept(list(lost.values()))


def _kept(selectors: Sequence[str], state: State) -> dict[str, str]:
    """Labels what the selectors match, by URN. An object of a Helm release stands for the release."""
    if not selectors:
        return {}
    catalog, kept = Catalog(state.resources), dict[str, str]()
    for each in matching_objects(selectors, [each for each in deployed_objects(state) if each.in_release]):
        kept.setdefault(each.urn, f"{each.label}, with {label_of(each.urn)}")
    urns = (entry.urn for selector in selectors for entry in catalog.matches(selector))
    return kept | {urn: f"{label_of(urn)} ({urn})" for urn in urns}


SELECTORS = Guard("data", check_selectors, needs_cluster=False)
GUARD = Guard("data", check, needs_cluster=False, preview=PreviewNeed(doubts, PURPOSE, required=True))
