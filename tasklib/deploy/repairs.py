"""Mends what an interrupted update or a failed Helm release has left, so that the update can succeed.

An interrupt cancels the provider before it saves what it has written. State then holds an object's old inputs
while the cluster holds the new ones, and going back to the old program looks like no change.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tasklib.advice.remedies import import_arguments
from tasklib.deploy.actions import DeployAction, announced
from tasklib.errors import AccessError, first_few
from tasklib.events import Warn
from tasklib.guards.interface import Facts
from tasklib.helm.records import list_history
from tasklib.helm.releases import HelmRelease, read_release
from tasklib.kube.fields import at, mappings, text
from tasklib.kube.objects import by_collection, read_metadata
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.objects import DeployedObject, deployed_releases, installs_cut_short
from tasklib.pulumi.state import State, metadata_of, provider_urn
from tasklib.pulumi.urn import label_of
from tasklib.stack.connection import Connection
from tasklib.stack.engine import Engine
from tasklib.stack.state import StateStore

#: A refresh that takes longer than this has lost its cluster, and must not hold up an interrupt.
LONGEST_REFRESH = 60.0
UNFINISHED = "invoke-pulumi found that the last update of this resource did not finish, or no longer holds."
#: A dry run asks no cluster, so it can only say what a run may have to do.
OUTLINE = (
    "refresh what an interrupted update has changed, if needed",
    "import a Helm release whose install was killed, if needed",
    "mark a dead run's pending Helm revision as failed, if needed",
    "delete the Helm hooks that a failure has left, if needed",
    "put back what a failed Helm revision or a change by hand has altered, if needed",
    "uninstall a failed Helm install whose hooks must run again, if needed",
    "edit state so that Pulumi applies those resources again, with a backup, if needed",
)


def find_unrecorded(facts: Facts, connection: Connection) -> list[DeployedObject]:
    """Finds the objects that a run has changed without getting to record that."""
    holders = facts.target.backend.lock_holders(facts.target.name) or ()
    if any(holder and not holder.is_dead_here() for holder in holders):
        return []  # That run may yet record them.
    pending = {urn for operation, urn in facts.state.pending_operations if operation != "creating"}
    found, awaited = [], []
    for deployed in facts.objects:
        if deployed.in_release or deployed.external:
            continue
        if deployed.urn in pending or at(deployed.recorded, "metadata", "deletionTimestamp"):
            found.append(deployed)
        elif "status" in deployed.recorded:  # Only such an update lasts long enough to be interrupted.
            awaited.append(deployed)
    for group in by_collection(awaited):
        with suppress(AccessError):  # The guards say what is wrong with access.
            client = connection.client_for(group[0].provider)
            live = {metadata["uid"]: metadata for metadata in read_metadata(client, group)}
            found += [
                deployed for deployed in group if is_ahead(deployed.recorded, live.get(deployed.uid, {}))
            ]
    return found


def is_ahead(recorded: Mapping[str, Any], live_metadata: Mapping[str, Any]) -> bool:
    """Whether Pulumi's own field manager last wrote the object at another time than state knows of.

    What kubectl or a controller changes is noted under their names, so it does not count.
    """

    def written(metadata: object) -> set[str]:
        writes, manager = mappings(metadata, "managedFields"), recorded.get("__fieldManager")
        return {text(write, "time") for write in writes if write.get("manager") == manager}

    known = written(recorded.get("metadata"))
    return bool(known) and not written(live_metadata) <= known


def find_broken_releases(state: State, connection: Connection, *, with_drift: bool) -> list[HelmRelease]:
    found = []
    for deployed in deployed_releases(state):
        with suppress(AccessError):  # The guards say what is wrong with access.
            if not deployed.external:
                client = connection.client_for(deployed.provider)
                found.append(read_release(client, deployed, with_drift=with_drift))
    return [release for release in found if release.condition not in ("absent", "deployed")]


def with_repairs(facts: Facts, arguments: Arguments) -> tuple[Facts, list[Warn]]:
    """Keeps the repairs that the run reaches, adds them to the change set, and returns a warning for each."""
    unrecorded = [deployed for deployed in facts.unrecorded if arguments.reaches(deployed.urn)]
    releases = [release for release in facts.broken_releases if arguments.reaches(release.deployed.urn)]
    changes, warnings = facts.changes, []
    if unrecorded:
        labels = first_few([deployed.label for deployed in unrecorded])
        warnings.append(Warn(f"An interrupted update has left state behind the cluster for {labels}."))
    for deployed in unrecorded:
        changes = changes.with_repair(deployed.urn, "update", "its last update was interrupted")
    for release in releases if facts.intent.runs_program else []:
        urn, label = release.deployed.urn, release.deployed.label
        condition = release.condition
        what = f"is {release.bad[-1].status}" if condition == "pending" else f"has {condition}"
        if skipped := release.list_skipped_hooks():
            reason = f"an upgrade would not run its install hooks ({first_few(skipped)})"
            changes = changes.with_repair(urn, "replace", reason)
            warnings.append(Warn(f"{label} {what}, and `up` installs it anew, since {reason}."))
        else:
            changes = changes.with_repair(urn, "update", f"it {what}")
            warnings.append(Warn(f"{label} {what}, so `up` upgrades it, changed or not."))
    return replace(facts, changes=changes, unrecorded=unrecorded, broken_releases=releases), warnings


class Repairs:
    def __init__(self, state: StateStore, engine: Engine, connection: Connection) -> None:
        self._state, self._engine, self._connection = state, engine, connection

    def plan_imports(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        """Imports the releases whose install was killed. Pulumi would install them over what is there."""
        actions, imported = [], set()
        for resource in installs_cut_short(facts.state):
            urn, provider = resource["urn"], provider_urn(resource["provider"])
            namespace, name = metadata_of(resource)["namespace"], metadata_of(resource)["name"]
            if arguments.reaches(urn) and list_history(
                self._connection.client_for(provider), namespace, name
            ):
                words = import_arguments(urn, f"{namespace}/{name}", resource.get("parent", ""), provider)
                description = f"import {label_of(urn)}, whose install was killed"
                actions.append(announced(description, partial(self._engine.import_resource, words)))
                imported.add(urn)
        creating = {urn for operation, urn in facts.state.pending_operations if operation == "creating"}
        # Pulumi can only clear them all, and of any other we do not know how it ended.
        if imported and imported == creating:
            clear = partial(self.refresh, sorted(imported), "--clear-pending-creates")
            actions.append(announced("clear the record of that pending creation", clear))
        if actions:
            actions[-1] = replace(actions[-1], looks_again=True)
        return actions

    def plan(self, facts: Facts, arguments: Arguments) -> tuple[list[DeployAction], Arguments]:
        """Lists what must come before the update, and returns the arguments that the update then needs."""
        unrecorded, releases = [deployed.urn for deployed in facts.unrecorded], facts.broken_releases
        if not (unrecorded or releases):
            return [], arguments
        cut_short = {urn for _, urn in facts.state.pending_operations}
        stale = unrecorded + [
            release.deployed.urn for release in releases if release.deployed.urn in cut_short
        ]
        actions = []
        # A refresh takes Pulumi's lock, and so also proves that the update which left all this is dead.
        if arguments.is_on("refresh"):
            # It comes apart from the update, since it would make Pulumi forget the mark that we add next.
            urns = [] if arguments.is_whole else [resource["urn"] for resource in facts.state.resources]
            words = Arguments().with_flag("target", *filter(arguments.reaches, urns)).words
            actions.append(
                announced("refresh the stack's state", partial(self._engine.require, "refresh", words))
            )
            arguments = arguments.with_flag("refresh", "false")
        elif stale:
            description = f"refresh what the cluster holds of {_labels(stale)}"
            actions.append(announced(description, partial(self.refresh, stale)))
        has_refreshed = bool(actions)
        for release in releases:
            actions += self._plan_release(release)
        upgraded = [release.deployed.urn for release in releases if not release.list_skipped_hooks()]
        if unseen := [urn for urn in unrecorded + upgraded if has_refreshed or not _is_retried(facts, urn)]:
            description = f"edit state so that Pulumi applies {_labels(unseen)} again"
            actions.append(announced(description, partial(self.mark_for_retry, unseen)))
        return actions, arguments

    def refresh(self, urns: Sequence[str], *flags: str) -> None:
        deadline = time.monotonic() + LONGEST_REFRESH
        words = [*flags, *Arguments().with_flag("target", *urns).words]
        self._engine.require("refresh", words, should_stop=lambda: time.monotonic() > deadline)

    def mark_for_retry(self, urns: Sequence[str]) -> None:
        """Has Pulumi apply these again. A refresh overlooks fields that an interrupted update added."""
        reason = f"have {_labels(urns)} applied again"
        self._state.edit(
            reason, lambda state: state.with_field(urns, "initErrors", [UNFINISHED]), self._engine.open()
        )

    def _plan_release(self, release: HelmRelease) -> list[DeployAction]:
        """Says what a release needs in each condition, besides an upgrade."""
        client, label = release.client, release.deployed.label
        match release.condition:
            case "drifted":
                # Helm patches a custom resource only where the chart has changed.
                altered = [drift.manifest for drift in release.drift if drift.fields]
                return [
                    announced(f"put back {manifest.label} as {label} has it", partial(manifest.apply, client))
                    for manifest in altered
                    if manifest.is_custom
                ]
            case "pending":
                newest = release.bad[-1]
                mark = partial(newest.set_status, client, "failed", f"It was left {newest.status}")
                marking = announced(f"mark revision {newest.number} of {label} as failed", mark)
                return [marking, *self._plan_after_failure(release)]
            case "failed":
                return self._plan_after_failure(release)
            case "absent" | "deployed":
                return []

    def _plan_after_failure(self, release: HelmRelease) -> list[DeployAction]:
        client, label, actions = release.client, release.deployed.label, []
        for hook in release.list_leftover_hooks():
            delete = partial(client.delete, hook.path, propagationPolicy="Background")
            description = f"delete the hook {hook.label}, which a failure of {label} has left"
            actions.append(announced(description, delete))
        for manifest, patch in release.list_reversions():
            description = f"take out of {manifest.label} what a failed revision of {label} has put there"
            actions.append(announced(description, partial(client.patch, manifest.path, patch)))
        if release.list_skipped_hooks():
            uninstall = partial(self._engine.require, "destroy", ["--target", release.deployed.urn])
            actions.append(announced(f"uninstall {label}, so that its install hooks run again", uninstall))
        return actions


def _is_retried(facts: Facts, urn: str) -> bool:
    """Whether Pulumi's own preview changes the resource, as it does one that state knows to have failed."""
    change = facts.changes.by_urn.get(urn)
    return change is not None and change.op != "same" and change.reason is None


def _labels(urns: Sequence[str]) -> str:
    return first_few([label_of(urn) for urn in urns])
