"""Decides what a rollback leaves as it is, and has Pulumi restore the rest."""

from collections.abc import Collection, Mapping

from tasklib.errors import Refused, first_few
from tasklib.guards import claims, data, keep
from tasklib.guards.interface import Facts
from tasklib.kube.objects import CLAIM
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.state import State, provider_urn
from tasklib.pulumi.urn import kind_of, label_of
from tasklib.releases.inventory import Inventory

HAS_RUN, HAS_GROWN = "it has run already", "a claim cannot shrink"
#: With no target at all, Pulumi would change everything. It accepts a pattern that matches nothing.
NO_RESOURCE = "urn:nothing:*"


def choose_held(facts: Facts, arguments: Arguments, *, rerun_jobs: bool) -> dict[str, str]:
    """Gives the URN of each change that the rollback does not make, with the reason."""
    asked = {*arguments.values("target"), *facts.replacing}
    precious = keep.list_kept(facts) & {removal.urn for removal in facts.removals}
    if facts.target.stack.cluster:
        precious |= data.list_endangered(facts)
        precious |= {
            workload.urn for workload in claims.find_uprooted(facts) if workload.kind == "StatefulSet"
        }
    held = {}
    for change in facts.changes.changing:
        kind = kind_of(change.urn)
        if not arguments.reaches(change.urn):
            held[change.urn] = "it is not selected"
        elif change.urn in precious:
            held[change.urn] = "going back would lose data"
        elif kind == CLAIM and any(field.startswith("spec.resources") for field in change.fields):
            held[change.urn] = HAS_GROWN
        elif kind == "Job" and change.op in ("create", "replace") and not (rerun_jobs or change.urn in asked):
            held[change.urn] = HAS_RUN
    return _list_needed(facts, held) | held


def _list_needed(facts: Facts, held: Collection[str]) -> dict[str, str]:
    """Pulumi keeps a resource that the program lacks only if nothing that it depends on is a target."""
    changing = {change.urn: change.op for change in facts.changes.changing}
    needed_by = {urn: urn for urn in held if changing[urn] == "delete"}
    for resource in reversed(facts.state.resources):  # State lists what is needed first.
        if user := needed_by.get(resource["urn"]):
            provider = provider_urn(resource.get("provider", ""))
            for need in (resource.get("parent"), provider, *(resource.get("dependencies") or ())):
                needed_by.setdefault(need, user)
    return {urn: f"{label_of(user)} needs it" for urn, user in needed_by.items() if urn in changing}


def without_held(arguments: Arguments, whole: ChangeSet, held: Collection[str]) -> Arguments:
    """Targets all the rest, since --exclude is newer than the oldest Pulumi that we support."""
    plain = arguments.without("target", "exclude")
    targets = [change.urn for change in whole.changing if change.urn not in held]
    return plain.with_flag("target", *(targets or [NO_RESOURCE])) if held else plain


def list_known(state: State, wanted: Inventory | None, seen: ChangeSet) -> set[str]:
    """Gives the URNs in state, in the release's inventory, and in a preview that was cut short."""
    stack = "::".join(state.resources[0]["urn"].split("::")[:2])
    return {
        *(resource["urn"] for resource in state.resources),
        *(f"{stack}::{key}" for key in (wanted.resources if wanted else ())),
        *seen.by_urn,
    }


def refusal_for_jobs(whole: ChangeSet, held: Mapping[str, str]) -> Refused | None:
    """Pulumi can pass over a Job that state has, but changes nothing that depends on one that it lacks."""
    jobs = [
        label_of(urn)
        for urn, reason in held.items()
        if reason == HAS_RUN and whole.by_urn[urn].op == "create"
    ]
    if not jobs:
        return None
    return Refused(
        f"The release cannot be restored without running {first_few(jobs)} again, since other resources "
        "depend on that and the stack no longer has it.",
        "If it can run on today's data, add --rerun-jobs. Next time, give the Job one name in the program "
        "for all versions.",
    )
