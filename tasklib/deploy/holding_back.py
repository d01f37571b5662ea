"""Decides what a rollback leaves as it is, and has Pulumi restore the rest."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from tasklib.advice.causes import Cause, cause_of
from tasklib.deploy.actions import DeployAction
from tasklib.errors import Refused, first_few
from tasklib.guards import data, keep
from tasklib.guards.interface import Facts
from tasklib.kube.objects import CLAIM
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import Change, ChangeSet, EventLog
from tasklib.pulumi.state import State, provider_urn
from tasklib.pulumi.urn import is_default_provider, kind_of, label_of, name_of, without_name
from tasklib.releases.inventory import Inventory
from tasklib.stack.engine import Engine
from tasklib.stack.state import StateStore

HAS_RUN = "it has run already"
HAS_GROWN = "a claim cannot shrink"
STANDS_IN = "the old Job does not run in its place"
#: With no target at all, Pulumi would change everything. It accepts a pattern that matches nothing.
NO_RESOURCE = "urn:nothing:*"


def choose_held(facts: Facts, arguments: Arguments, *, rerun_jobs: bool) -> dict[str, str]:
    """Gives the URN of each change that the rollback does not make, with the reason."""
    asked = {*arguments.values("target"), *facts.replacing}
    precious = keep.list_kept(facts) & {removal.urn for removal in facts.removals}
    if facts.target.stack.cluster:
        precious |= data.list_endangered(facts)
        precious |= {workload.urn for workload in data.find_uprooted(facts) if workload.kind == "StatefulSet"}
    held = {}
    for change in facts.changes.changing:
        kind = kind_of(change.urn)
        if not arguments.reaches(change.urn):
            held[change.urn] = "it is not selected"
        elif change.urn in precious:
            held[change.urn] = "going back would lose data"
        elif change.op == "delete" and change.old.get("protect"):
            held[change.urn] = "it is protected"
        elif kind == CLAIM and any(field.startswith("spec.resources") for field in change.fields):
            held[change.urn] = HAS_GROWN
        elif kind == "Job" and change.op in ("create", "replace") and not (rerun_jobs or change.urn in asked):
            held[change.urn] = HAS_RUN
    return with_needs(facts, held)


def complete_past_protected(state: State, log: EventLog) -> ChangeSet | None:
    """Gives all the changes of a preview that has failed only at deleting what is protected.

    Deletions come last, so the program has run to its end. What it did not declare would be deleted.
    """
    seen, said = log.changes.by_urn, log.diagnostics.by_resource
    refused = [urn for urn in said if cause_of(urn, "", said[urn]) is Cause.PROTECTED]
    if not refused or len(refused) != len(log.diagnostics.errors):
        return None
    declared = {*seen, *(change.old.get("urn") for change in seen.values())}
    rest = {
        resource["urn"]: Change(resource["urn"], "delete", resource, {})
        for resource in state.resources
        if resource["urn"] not in declared and not is_default_provider(resource["urn"])  # No log has those.
    }
    return replace(log.changes, by_urn=seen | rest, is_complete=True)


def with_needs(facts: Facts, held: Mapping[str, str], stand_ins: Collection[str] = ()) -> dict[str, str]:
    """Adds what has to stay because a held resource depends on it.

    Nothing that it depends on may be deleted. And Pulumi keeps a resource that the program lacks only if
    nothing that it depends on is a target at all.
    """
    ops = {change.urn: change.op for change in facts.changes.changing}
    needed = {}
    for urn in held:
        is_lacking = ops[urn] == "delete" and urn not in stand_ins
        for need in _list_needs(facts.state, urn) & ops.keys():
            if is_lacking or ops[need] == "delete":
                needed[need] = f"{label_of(urn)} needs it"
    return dict(sorted(needed.items())) | dict(held)


def _list_needs(state: State, urn: str) -> set[str]:
    """Gives all that the resource depends on, directly or not."""
    found = {urn}
    for resource in reversed(state.resources):  # State lists what is needed first.
        if resource["urn"] in found:
            provider = provider_urn(resource.get("provider", ""))
            found |= {resource.get("parent", ""), provider, *(resource.get("dependencies") or ())}
    return found - {urn}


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


def list_lacking_jobs(whole: ChangeSet, held: Collection[str]) -> list[str]:
    """Lists the old Jobs that are not to run, and that state no longer has."""
    return [urn for urn in held if kind_of(urn) == "Job" and whole.by_urn[urn].op == "create"]


def choose_stand_ins(whole: ChangeSet, held: Collection[str]) -> dict[str, str]:
    """Gives each old Job that state lacks the URN of a newer Job, which can stand in for it.

    Pulumi can pass over a Job that state has, but changes nothing that depends on one that it lacks.
    """
    newer = [change.urn for change in whole.changing if change.op == "delete"]
    stand_ins = {}
    for urn in list_lacking_jobs(whole, held):
        # The rest of a URN has the types of the resource's parents, which must stay true.
        if alike := [other for other in newer if without_name(other) == without_name(urn)]:
            stand_ins[urn] = get_close_matches(urn, alike, n=1, cutoff=0)[0]
            newer.remove(stand_ins[urn])
    return stand_ins


def require_stand_ins(whole: ChangeSet, held: Collection[str]) -> dict[str, str]:
    stand_ins = choose_stand_ins(whole, held)
    if alone := [label_of(urn) for urn in list_lacking_jobs(whole, held) if urn not in stand_ins]:
        raise Refused(
            f"The release cannot be restored without running {first_few(alone)} again, since other "
            "resources depend on a Job that the stack no longer has.",
            "If it can run on today's data, add --rerun-jobs.",
        )
    return stand_ins


def without_changes(changes: ChangeSet, urns: Collection[str]) -> ChangeSet:
    return replace(
        changes,
        by_urn={urn: change for urn, change in changes.by_urn.items() if urn not in urns},
        counts=dict(Counter(changes.counts) - Counter(changes.by_urn[urn].op for urn in urns)),
        creations=[step for step in changes.creations if step.urn not in urns],
    )


def plan_stand_ins(
    facts: Facts, engine: Engine, store: StateStore
) -> tuple[list[DeployAction], list[DeployAction]]:
    """Lists the action that gives each stand-in the old Job's URN, and the one that takes that back.

    `pulumi state rename` would not do, since older versions refuse the names that a ConfigFile gives.
    """

    def renaming(urns: Mapping[str, str], purpose: str, *, always: bool = False) -> DeployAction:
        pairs = first_few([f"{label_of(urn)} to {name_of(wanted)}" for urn, wanted in urns.items()])
        return DeployAction(
            f"rename {pairs} in state, {purpose}",
            lambda: store.edit(f"rename {pairs}", partial(_renamed, urns), engine.open()),
            always=always,
            is_due=lambda: any(resource["urn"] in urns for resource in store.read().resources),
        )

    if not (restoring := facts.restoring):
        return [], []
    chosen = choose_stand_ins(restoring.whole, restoring.held)
    back = {old: newer for old, newer in chosen.items() if newer in restoring.held}
    if not back:
        return [], []
    there = {newer: old for old, newer in back.items()}
    return (
        [renaming(there, "so that Pulumi passes over the old Job")],
        [renaming(back, "as it was before", always=True)],
    )


def _renamed(urns: Mapping[str, str], state: State) -> State:
    """Replaces each URN wherever state has it, and so also in what depends on it."""
    text = json.dumps(state.document)
    for urn, wanted in urns.items():
        text = text.replace(json.dumps(urn), json.dumps(wanted))
    return State(json.loads(text))
