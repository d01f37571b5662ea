"""Judges a Helm release by Helm's own record of it, and by the hook that it waits for or has failed on."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tasklib.helm.manifests import as_stored, differences, objects_in
from tasklib.helm.records import (
    PENDING,
    STORES,
    HelmRevision,
    history_of,
    number_of,
    phase_of,
    status_of,
)
from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import Forbidden
from tasklib.kube.fields import text
from tasklib.kube.watch import Collection
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.cache import EVERYTHING, View, named
from tasklib.readiness.diagnosis.judge import collection_of, judge
from tasklib.readiness.diagnosis.related import PODS
from tasklib.readiness.health import ALWAYS, Health, failed, pending, ready, verdict

#: Helm waits until a hook of these kinds has ended.
RUNNING_KINDS = {"Job": ApiResource("batch/v1", "Job", "jobs", True), "Pod": PODS}
#: A release has this health while Helm does something that we cannot follow. It is not worth saying.
AT_WORK = pending("Helm is at work")
#: A manifest's values for these fields reach a workload as they are written.
VERBATIM = re.compile(r"spec\.template\.(metadata\.annotations|.*\]\.(image$|command|args|env\[))")


class ReleaseStatus:
    """Judges a release on which no step of this run is at work."""

    def __init__(self, release: DeployedObject) -> None:
        self._release = release
        self._revision: HelmRevision | None = None

    def __call__(self, view: View) -> Health:
        try:
            newest = newest_record(view, self._release)
        except Forbidden:
            return self._as_recorded()
        if newest is None:
            return Health("unverified", "Helm has no record of it in the cluster", "steady", advisory=True)
        status = status_of(newest)
        summary = f"revision {number_of(newest)} {'has' if status == 'failed' else 'is'} {status}"
        if status == "deployed":
            return self._judge_failed_install(view) or ready(summary)
        if (revision := self._read(view, newest)) is None:
            return pending(summary)
        hook = _judge_hook(view, revision)
        if revision.status in PENDING:
            if hook and hook.trend == "moving":
                return hook
            return Health("failed", f"{summary}: Helm was killed, or is still at work", "failing", ALWAYS)
        said = verdict("failed", revision.description).message
        if hook is None:
            return failed(f"{summary}: {said}")
        return replace(
            failed(f"{summary}: {hook.message}", "hook"), evidence=(said, *hook.evidence), logs=hook.logs
        )

    def _as_recorded(self) -> Health:
        status = text(self._release.recorded, "status", "status") or "deployed"
        message = f"{status} when Pulumi last looked; no permission to read Helm's record"
        return ready(message) if status == "deployed" else failed(message)

    def _judge_failed_install(self, view: View) -> Health | None:
        """Finds an install hook that has failed for good, since Helm retried the install as an upgrade."""
        first = min(list_records(view, self._release), key=number_of)
        revision = (
            self._read(view, first) if status_of(first) != "deployed" and number_of(first) == 1 else None
        )
        hook = revision and revision.unfinished_hook
        if not (revision and hook and hook in revision.install_hooks()):
            return None
        health = _judge_live_hook(view, revision, hook)
        return health if health and health.status == "failed" else None

    def _read(self, view: View, listed: Json) -> HelmRevision | None:
        name = listed["metadata"]["name"]
        store = next(store for store in STORES if store.kind == listed["kind"])
        for record in view.find(Collection(store, self._release.namespace, name), named(name)):
            if self._revision is None or self._revision.record is not record:
                self._revision = HelmRevision(record)
                # Its pods and hooks may be about to be quoted.
                view.redactor.add(self._revision.list_secrets(self._release.recorded.get("values")))
            return self._revision
        return None


class ReleaseProgress(ReleaseStatus):
    """Judges a release that Pulumi is installing or upgrading, and finds out what its objects are."""

    def __init__(self, release: DeployedObject) -> None:
        super().__init__(release)
        #: This is None until the hooks that come first are over. Until then the cluster has the old objects.
        self.objects: list[DeployedObject] | None = None

    def __call__(self, view: View) -> Health:
        newest = newest_record(view, self._release)
        is_ours = newest is not None and status_of(newest) in ("pending-install", "pending-upgrade")
        if not (newest and is_ours and (revision := self._read(view, newest))):
            return AT_WORK
        if hook := _judge_hook(view, revision):
            return hook
        if not all(map(phase_of, revision.hooks_before())):
            return AT_WORK
        if self.objects is None:
            self.objects = revision.as_deployed(self._release)
        return Health("progressing", f"Helm waits for revision {revision.number}", "following")


def is_outdated(manifest: Mapping[str, Any], live: Mapping[str, Any]) -> bool:
    """Tells whether Helm has yet to update a workload. With a large chart that takes a while."""
    return any(map(VERBATIM.match, differences(as_stored(dict(manifest)), dict(live))))


def list_records(view: View, release: DeployedObject) -> list[Json]:
    default, other = (history_of(store, release.namespace, release.name) for store in STORES)
    return view.find(default, EVERYTHING) or view.find_if_allowed(other, EVERYTHING) or []


def newest_record(view: View, release: DeployedObject) -> Json | None:
    return max(list_records(view, release), key=number_of, default=None)


def _judge_hook(view: View, revision: HelmRevision) -> Health | None:
    """Gives None unless a hook has failed or is still running. Helm may have deleted it already."""
    hook = revision.unfinished_hook
    if hook is None or hook["kind"] not in RUNNING_KINDS:
        return None
    if health := _judge_live_hook(view, revision, hook):
        return health
    return failed(f"{_title(hook)} failed, and has been deleted") if phase_of(hook) == "Failed" else None


def _judge_live_hook(view: View, revision: HelmRevision, hook: Json) -> Health | None:
    resource = RUNNING_KINDS.get(hook["kind"])
    if resource is None:
        return None
    for obj in objects_in(hook["manifest"]):
        namespace = text(obj, "metadata", "namespace") or revision.body["namespace"]
        collection = collection_of(resource, namespace, hook["name"], whole=True)
        for live in view.find_if_allowed(collection, named(hook["name"])) or ():
            health = judge(view, resource, live)
            if not health.passes:
                return replace(health, message=f"{_title(hook)}: {health.message}")
            if text(live, "status", "phase") == "Running":
                return pending(f"{_title(hook)} is running")
    return None


def _title(hook: Json) -> str:
    return f"its {'/'.join(hook['events'])} hook {hook['kind']}/{hook['name']}"
