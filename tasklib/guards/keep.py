"""The part of the `data` guard that enforces `keep:`. It needs no cluster, and takes any provider."""

from collections.abc import Collection, Iterator, Sequence

from tasklib.errors import first_few
from tasklib.guards.data import holds, holds_data, refuse_kept
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.objects import CONTAINERS, VOLUMES
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.removals import is_deletable
from tasklib.pulumi.selectors import Catalog, matching_objects
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to delete or replace what `keep:` lists."""
    going = {removal.urn for removal in facts.removals}
    yield from objections(facts.target.stack.keep, facts.state, facts.objects, going)


def list_kept(facts: Facts) -> set[str]:
    return set(_kept(facts.target.stack.keep, facts.state, facts.objects))


def check_selectors(facts: Facts) -> Iterator[Objection]:
    """Warns of a name under `keep:` that matches nothing that is deployed.

    A name that is mistyped or outdated protects nothing. A pattern or a type may well match nothing.
    """
    selectors = facts.target.stack.keep if facts.intent.deletes and facts.state.resources else ()
    for selector in selectors:
        is_name = "*" not in selector and (selector.count(":") != 2 or selector.startswith("urn:"))
        if is_name and not _kept([selector], facts.state, facts.objects):
            yield Objection(
                f"`keep:` lists {selector!r}, which matches nothing that is deployed.",
                f"Compare it with: {facts.target.stack.command('pulumi.urns')}",
                stops="no run",
            )


def check_unseen(facts: Facts) -> Iterator[Objection]:
    """Refuses to go on without a preview where something could be lost."""
    if facts.changes.is_complete or not (facts.intent.writes and facts.intent.deletes):
        return
    at_stake = [label_of(urn) for urn in _kept(facts.target.stack.keep, facts.state, facts.objects)]
    at_stake += [deployed.label for deployed in facts.objects if _has_data(facts, deployed)]
    if at_stake:
        labels = first_few(list(dict.fromkeys(at_stake)))
        yield Objection(
            f"Without a preview, nothing shows whether this would delete {labels}.",
            "Mend the preview, or deploy the program first without the part that fails it.",
        )


def _has_data(facts: Facts, deployed: DeployedObject) -> bool:
    if deployed.outlives_stack:
        return False
    if deployed.kind == "Namespace":
        contents, is_complete = facts.cluster.list_contents(deployed)
        return not is_complete or any(found.kind in VOLUMES for found in contents)
    has_templates = "volumeClaimTemplates" in (deployed.recorded.get("spec") or ())
    return has_templates or holds_data(facts.cluster, deployed)


def objections(
    selectors: Sequence[str],
    state: State,
    objects: Sequence[DeployedObject],
    going: Collection[str] | None = None,
) -> Iterator[Objection]:
    """Objects to losing what is kept. `going` has the URNs that go, and None stands for a whole destroy."""
    if not (kept := _kept(selectors, state, objects)):
        return
    if going is None:
        going = {resource["urn"] for resource in state.resources if is_deletable(resource)}
    lost = {urn: label for urn, label in kept.items() if urn in going}
    for holder in (deployed for deployed in objects if deployed.urn in going and deployed.kind in CONTAINERS):
        for deployed in objects:
            if deployed.urn in kept and holds(holder, deployed):
                lost.setdefault(deployed.urn, f"{kept[deployed.urn]}, with {holder.label}")
    if lost:
        yield refuse_kept(list(lost.values()))


def _kept(selectors: Sequence[str], state: State, objects: Sequence[DeployedObject]) -> dict[str, str]:
    """Labels what the selectors match, by URN. An object of a Helm release stands for the release."""
    if not selectors:
        return {}
    catalog, kept = Catalog(state.resources), dict[str, str]()
    for deployed in matching_objects(selectors, [deployed for deployed in objects if deployed.in_release]):
        kept.setdefault(deployed.urn, f"{deployed.label}, with {label_of(deployed.urn)}")
    urns = (entry.urn for selector in selectors for entry in catalog.matches(selector))
    return kept | {urn: f"{label_of(urn)} ({urn})" for urn in urns}


SELECTORS = Guard("data", check_selectors, needs_cluster=False)
GUARD = Guard("data", check, "changes", needs_cluster=False)
UNSEEN = Guard("data", check_unseen, "changes", needs_cluster=False)
