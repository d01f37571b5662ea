"""Decides what a rollback leaves as it is, and has Pulumi restore the rest."""

from collections.abc import Collection, Mapping

from tasklib.errors import Refused, first_few
from tasklib.guards import claims, data, keep
from tasklib.guards.interface import Facts
from tasklib.kube.objects import CLAIM
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.state import provider_urn
from tasklib.pulumi.urn import kind_of, label_of

HAS_RUN = "it has run already"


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
            held[change.urn] = "a claim cannot shrink"
        elif kind == "Job" and change.op in ("create", "replace") and not (rerun_jobs or change.urn in asked):
            held[change.urn] = HAS_RUN
    # State lists what is needed first, so going backwards reaches all that a held resource stands on.
    for resource in reversed(facts.state.resources):
        if resource["urn"] in held:
            needs = (
                resource.get("parent"),
                provider_urn(resource.get("provider", "")),
                *(resource.get("dependencies") or ()),
            )
            for need in needs:
                if need in facts.changes.by_urn and facts.changes.by_urn[need].op == "delete":
                    held.setdefault(need, f"{label_of(resource['urn'])} needs it")
    return held


def without_held(arguments: Arguments, whole: ChangeSet, held: Collection[str]) -> Arguments:
    """Targets all the rest, since --exclude is newer than the oldest Pulumi that we support."""
    plain = arguments.without("target", "exclude")
    return plain.with_flag("target", *(urn for urn in whole.by_urn if urn not in held)) if held else plain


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
        "depend "
        "on that and the stack no longer has it.",
        "If it can run on today's data, add --rerun-jobs. Next time, give the Job one name in the program "
        "for "
        "all versions.",
    )
