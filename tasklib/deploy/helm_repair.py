"""Finds the Helm releases that Pulumi would leave broken, or fail on, and readies them for an upgrade.

Pulumi upgrades a release only when its inputs change, and Helm refuses one that a dead run has left pending.
"""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime

from tasklib.deploy import recovery
from tasklib.deploy.helm_drift import Drift, find_drift
from tasklib.deploy.selection import Selection
from tasklib.deploy.session import Session
from tasklib.errors import AGAIN, AccessError, Refused
from tasklib.events import Step, Warn
from tasklib.helm.manifests import as_stored, leaves
from tasklib.helm.records import (
    PENDING,
    HelmRevision,
    list_history,
    objects_in,
    phase_of,
    read_revision,
    status_of,
)
from tasklib.kube.client import Client
from tasklib.kube.fields import at, count, mappings, text
from tasklib.pulumi.objects import DeployedObject, deployed_releases, installs_cut_short
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE, State
from tasklib.readiness.rules import BUILT_IN_GROUPS

#: Helm gives up after this many seconds, unless the release sets a `timeout`.
HELM_TIMEOUT = 300
#: In state this stands for the chart of a release that the next update must upgrade.
OUTDATED = "(to be applied again)"
#: Deleting a hook of these kinds could lose data.
KEPT = ("CustomResourceDefinition", "Namespace", "PersistentVolume", "PersistentVolumeClaim")
PARTLY_APPLIED = re.compile(r"cannot patch|failed to (create|replace)")


@dataclass(frozen=True)
class Broken:
    release: DeployedObject
    client: Client
    newest: HelmRevision
    #: The last revision that succeeded, if that is not the newest.
    deployed: HelmRevision | None = None
    drift: Sequence[Drift] = ()


def find_broken(session: Session, *, with_drift: bool) -> list[Broken]:
    """Finds, and warns of, releases whose last revision is not deployed, or whose objects have drifted."""
    state, found = session.state.read(), list[Broken]()
    for release in deployed_releases(with_installs(state, [urn for _, urn in state.pending_operations])):
        with suppress(AccessError):  # The guards have said what is wrong with access.
            if not release.external:
                found += inspect(session.connect().client_for(release.provider), release, with_drift)
    # --target adds to the targets that follow `--`, but is resolved only later.
    found = [
        each for each in found if session.options.target or is_selected(session, each.release, Selection())
    ]
    for each in found:
        what = {"deployed": "has drifted", "failed": "has failed"}.get(
            each.newest.status, f"is {each.newest.status}"
        )
        session.runtime.emit(Warn(f"{each.release.label} {what}, so `up` upgrades it, changed or not."))
    return found


def inspect(client: Client, release: DeployedObject, with_drift: bool) -> Iterator[Broken]:
    """Yields the release if it is broken. A revision that state does not know of is drift too."""
    if not (history := list_history(client, release.namespace, release.name)):
        return
    if status_of(history[-1]) != "deployed":
        good = [each for each in history if status_of(each) == "deployed"]
        deployed = read_revision(client, good[-1]) if good else None
        yield Broken(release, client, read_revision(client, history[-1]), deployed)
    elif with_drift or not release.recorded.get("status"):
        newest = read_revision(client, history[-1])
        drift = list(find_drift(client, newest))
        if drift or is_unknown(newest, release):
            yield Broken(release, client, newest, drift=drift)


def is_unknown(revision: HelmRevision, release: DeployedObject) -> bool:
    return revision.number != at(release.recorded, "status", "revision")


def repair(session: Session, broken: Sequence[Broken], selection: Selection, *, refreshes: bool) -> None:
    chosen = [each for each in broken if is_selected(session, each.release, selection)]
    for each in chosen:
        _require_abandoned(each, session.state.read())
    # Pulumi retries by itself what it knows to have failed, but a refresh makes it forget that.
    failed = {each["urn"] for each in session.state.read().resources if each.get("initErrors")}
    unmarked = [
        each.release.urn
        for each in chosen
        if refreshes or each.release.urn not in failed or each.newest.status != "failed"
    ]
    if unmarked:
        _mark(session, unmarked)  # This needs the stack's lock, so it fails if another update is running.
    for each in chosen:
        _amend_records(each)
        _delete_leftover_hooks(each)
        for drift in each.drift:
            # Helm patches a custom resource only where the chart has changed.
            if drift.fields and drift.resource.group not in BUILT_IN_GROUPS:
                drift.patch(each.client)


def is_selected(session: Session, release: DeployedObject, selection: Selection, task: str = "up") -> bool:
    typed = [*selection.arguments(), *session.options.arguments]
    return session.target.read_arguments(task, task.replace("drift", "refresh"), typed).reaches(release.urn)


def with_installs(state: State, urns: Collection[str]) -> State:
    """Adds the releases whose install was killed. Pulumi would install them again, over what is there."""
    if not (installs := [each for each in installs_cut_short(state) if each["urn"] in urns]):
        return state
    whole = State(deepcopy(state.document))
    for resource in installs:
        identity = {key: resource["inputs"][key] for key in ("name", "namespace")}
        # The provider keeps its own copy of the inputs, and a refresh takes the release's name from there.
        copy = {SECRET_KEY: SECRET_SIGNATURE, "plaintext": json.dumps(identity)}
        whole.deployment["resources"].append(
            {
                **resource,
                "id": "{namespace}/{name}".format(**identity),
                "outputs": identity | {"__inputs": copy},
            }
        )
    return whole


def marked_outdated(state: State, urns: Collection[str]) -> State:
    """The provider compares the program with a release's outputs, and a refresh leaves `chart` as it is."""
    marked = recovery.with_failure(state, urns)
    for resource in marked.resources:
        if resource["urn"] in urns:
            resource["outputs"]["chart"] = OUTDATED
    return marked


def has_added(failed: HelmRevision, deployed: HelmRevision) -> bool:
    """Tell whether a failed revision has put objects or fields in the cluster that the deployed one lacks."""

    def paths(revision: HelmRevision) -> set[tuple[str, str, str]]:
        objects = map(as_stored, revision.objects)
        return {(obj["kind"], obj["metadata"]["name"], path) for obj in objects for path, _ in leaves(obj)}

    was_applied = all(phase_of(each) == "Succeeded" for each in failed.hooks_before())
    return (
        was_applied
        and not PARTLY_APPLIED.search(failed.description)
        and bool(paths(failed) - paths(deployed))
    )


def _require_abandoned(broken: Broken, state: State) -> None:
    """The stack's lock shows that no Pulumi is at work on a pending release, but says nothing of `helm`."""
    newest, label = broken.newest, broken.release.label
    writes = mappings(newest.record, "metadata", "managedFields")
    others = [each for each in writes if not text(each, "manager").startswith("pulumi")]
    was_cut_short = any(urn == broken.release.urn for _, urn in state.pending_operations)
    if newest.status not in PENDING or not others or was_cut_short:
        return
    written = max(datetime.fromisoformat(text(each, "time")).timestamp() for each in others)
    age = time.time() + broken.client.skew - written
    if (left := round((count(broken.release.recorded, "timeout") or HELM_TIMEOUT) - age)) > 0:
        raise Refused(
            f"{label} is {newest.status}: {text(others[0], 'manager')} began revision {newest.number} "
            f"{max(round(age), 0)} s ago, and may still be at work.",
            "Once the release's timeout has passed, `up` takes that run for dead.",
            [["sleep", str(left + 1)], [AGAIN]],
        )


def _mark(session: Session, urns: Sequence[str]) -> None:
    session.runtime.emit(Step("Marking Helm releases for an upgrade"))
    recovery.edit_state(session, lambda state: marked_outdated(with_installs(state, urns), urns))


def _amend_records(broken: Broken) -> None:
    newest, deployed, client = broken.newest, broken.deployed, broken.client
    if newest.status not in ("deployed", "failed", "superseded"):
        newest.set_status(client, "failed", f"It was left {newest.status}")
    # Helm removes only what the last deployed revision had, so going back would keep what a failed one added.
    # With no deployed revision it starts from the failed one, and takes its values if it is given none.
    if deployed and has_added(newest, deployed):
        if not deployed.body.get("config") and newest.body.pop("config", None):
            newest.set_status(client, newest.status)
        deployed.set_status(client, "superseded")


def _delete_leftover_hooks(broken: Broken) -> None:
    """A hook that is deleted only on success stays after a failure, and Helm then cannot create it again."""
    client, newest = broken.client, broken.newest
    for hook in filter(phase_of, newest.hooks) if newest.unfinished_hook else ():
        policies = hook.get("delete_policies") or ()
        if "hook-succeeded" not in policies or "before-hook-creation" in policies or hook["kind"] in KEPT:
            continue
        for obj in objects_in(hook["manifest"]):
            namespace = text(obj, "metadata", "namespace") or broken.release.namespace
            if path := client.discovery.path_of(obj["apiVersion"], obj["kind"], namespace, hook["name"]):
                client.delete(path, propagationPolicy="Background")
