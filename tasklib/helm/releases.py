"""Reads a Helm release into one named condition, and knows what Helm itself leaves undone in each.

Pulumi's refresh reads only Helm's record of a release, and Pulumi upgrades one only when its inputs change.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tasklib.helm.manifests import as_stored, differences, leaves, merge_patch, objects_in
from tasklib.helm.records import HelmRevision, list_history, number_of, phase_of, read_revision, status_of
from tasklib.kube.client import MERGE, STRATEGIC_MERGE, Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError
from tasklib.kube.fields import BUILT_IN_GROUPS, at, count, mappings, text
from tasklib.kube.objects import HOLDS_DATA
from tasklib.pulumi.objects import DeployedObject
from tasklib.redaction import HIDDEN

ReleaseCondition = Literal["absent", "deployed", "drifted", "failed", "pending"]
#: Helm gives up after this many seconds, unless the release sets a `timeout`.
HELM_TIMEOUT = 300
#: Without a dry run, a quantity like 0.5 cannot be told from a change to 500m.
QUANTITY_FIELD = re.compile(r"\.(requests|limits|hard)\.")


@dataclass(frozen=True)
class Manifest:
    """One object as a revision has it."""

    resource: ApiResource
    namespace: str | None
    body: Json

    @property
    def label(self) -> str:
        return f"{self.resource.kind}/{self.body['metadata']['name']}"

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.body["metadata"]["name"])

    @property
    def is_custom(self) -> bool:
        return self.resource.group not in BUILT_IN_GROUPS

    def apply(self, client: Client, *, dry: bool = False) -> Json:
        """Writes the manifest's values over the object, and merges lists as Helm would."""
        media = MERGE if self.is_custom else STRATEGIC_MERGE
        return client.patch(self.path, self.body, media, {"dryRun": "All" if dry else None})


@dataclass(frozen=True)
class Drift:
    manifest: Manifest
    #: This is empty if the object was deleted.
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class HelmRelease:
    deployed: DeployedObject
    client: Client
    condition: ReleaseCondition
    #: The last revision that succeeded. It is read only if that is needed to tell what is wrong.
    good: HelmRevision | None = None
    #: The revisions since then, with the oldest first.
    bad: Sequence[HelmRevision] = ()
    drift: Sequence[Drift] = ()
    #: Whether any revision has ever succeeded.
    is_installed: bool = True

    @property
    def has_unknown_revision(self) -> bool:
        """Whether something other than Pulumi made the revision that is deployed."""
        known = at(self.deployed.recorded, "status", "revision")
        return not self.bad and self.good is not None and self.good.number != known

    def list_skipped_hooks(self) -> list[str]:
        """Lists the hooks that a failed install did not get through, and that an upgrade would not run."""
        if self.is_installed or not self.bad:
            return []
        done = {
            hook["name"] for revision in self.bad for hook in revision.hooks if phase_of(hook) == "Succeeded"
        }
        hooks = self.bad[-1].install_hooks()
        return [f"{hook['kind']}/{hook['name']}" for hook in hooks if hook["name"] not in done]

    def list_leftover_hooks(self) -> list[Manifest]:
        """Lists the hooks that stay after a failure, and that Helm therefore cannot create again."""
        if not (self.bad and self.bad[-1].unfinished_hook):
            return []
        leftovers: list[Manifest] = []
        for hook in self.bad[-1].hooks:
            policies = hook.get("delete_policies") or ()
            stays = "hook-succeeded" in policies and "before-hook-creation" not in policies
            if stays and phase_of(hook) and hook["kind"] not in HOLDS_DATA:
                leftovers += locate(self.client, objects_in(hook["manifest"]), self.deployed.namespace)
        return [manifest for manifest in leftovers if self.client.find(manifest.path)]

    def list_reversions(self) -> list[tuple[Manifest, Json]]:
        """Lists the objects in which a failed revision has left what no upgrade removes, each with its patch.

        An upgrade compares with the last good revision, so it misses fields that a failed one added.
        Of a custom resource it does not even restore the others.
        """
        wanted, reversions = self._by_path(self.good), []
        for revision in self.bad:
            for path, failed in self._by_path(revision).items():
                good = wanted.get(path)
                if good and good.resource.kind not in HOLDS_DATA and self._has_traces(failed, good):
                    reversions.append((good, merge_patch(failed.body, good.body)))
        return reversions

    def list_additions(self) -> list[Manifest]:
        """Lists the objects that only failed revisions have. No upgrade deletes them."""
        if self.good is None:
            return []
        known, added = self._by_path(self.good), dict[str, Manifest]()
        for revision in self.bad:
            added |= self._by_path(revision)
        return [manifest for path, manifest in added.items() if path not in known]

    def find_other_writer(self) -> tuple[str, int] | None:
        """Names the program, such as `helm`, that may still work on a pending release, and for how long."""
        if self.condition != "pending":
            return None
        writes = mappings(self.bad[-1].record, "metadata", "managedFields")
        others = [write for write in writes if not text(write, "manager").startswith("pulumi")]
        if not others:
            return None
        written = max(datetime.fromisoformat(text(write, "time")).timestamp() for write in others)
        timeout = count(self.deployed.recorded, "timeout") or HELM_TIMEOUT
        left = round(written + timeout - time.time() - self.client.skew)
        return (text(others[0], "manager"), left) if left > 0 else None

    def _has_traces(self, failed: Manifest, good: Manifest) -> bool:
        """Tells whether the live object has a field as only the failed revision wants it."""
        before, after = dict(leaves(good.body)), dict(leaves(failed.body))
        suspects = after.keys() - before.keys()
        if failed.is_custom:
            suspects |= {path for path in before if before[path] != after.get(path)}
        if not (suspects and (found := self.client.find(good.path))):
            return False
        live = dict(leaves(found))
        return any(live.get(path) == after.get(path) for path in suspects)

    def _by_path(self, revision: HelmRevision | None) -> dict[str, Manifest]:
        manifests = locate(self.client, revision.objects if revision else (), self.deployed.namespace)
        return {manifest.path: manifest for manifest in manifests}


def read_release(client: Client, release: DeployedObject, *, with_drift: bool) -> HelmRelease:
    """Reads the release's condition. It counts as absent if its records may not be read.

    Looking for drift takes a request for each object.
    """
    history = list_history(client, release.namespace, release.name)
    if not history:
        return HelmRelease(release, client, "absent")
    statuses = [status_of(record) for record in history]
    if statuses[-1] == "deployed" and not with_drift:
        return HelmRelease(release, client, "deployed")
    last_good = max((index for index, status in enumerate(statuses) if status == "deployed"), default=-1)
    good = read_revision(client, history[last_good]) if last_good >= 0 else None
    if good and statuses[-1] == "deployed":
        drift = list(_find_drift(client, good, release.namespace))
        is_known = good.number == at(release.recorded, "status", "revision")
        is_intact = is_known and not drift
        return HelmRelease(release, client, "deployed" if is_intact else "drifted", good, drift=drift)
    bad = [read_revision(client, record) for record in history[last_good + 1 :]]
    condition: ReleaseCondition = "failed" if statuses[-1] in ("failed", "superseded") else "pending"
    is_installed = bool(good) or "superseded" in statuses
    return HelmRelease(release, client, condition, good, bad, is_installed=is_installed)


def locate(client: Client, objects: Sequence[Json], namespace: str | None) -> Iterator[Manifest]:
    """Gives each object its place in the API. It leaves out one whose kind the server does not offer."""
    for obj in objects:
        if resource := client.discovery.by_kind(obj["apiVersion"], obj["kind"]):
            yield Manifest(resource, text(obj, "metadata", "namespace") or namespace, as_stored(obj))


def is_autoscaled(obj: object) -> bool:
    writes = mappings(obj, "metadata", "managedFields")
    scalers = [text(write, "manager") for write in writes if write.get("subresource") == "scale"]
    return any(not manager.startswith("kubectl") for manager in scalers)


def _find_drift(client: Client, revision: HelmRevision, namespace: str | None) -> Iterator[Drift]:
    for manifest in locate(client, revision.objects, namespace):
        live = client.find(manifest.path)
        if not live:
            if at(manifest.body, "spec", "ttlSecondsAfterFinished") is None:
                yield Drift(manifest)
            continue
        if is_autoscaled(live):
            manifest.body.get("spec", {}).pop("replicas", None)
        if fields := differences(manifest.body, live):
            # The server respells quantities, drops unknown fields and calls webhooks. A dry run does so too.
            try:
                fields = differences(manifest.apply(client, dry=True), live)
            except ApiError:
                fields = [field for field in fields if not QUANTITY_FIELD.search(field)]
        if fields:
            yield Drift(manifest, tuple(fields))


def is_as_recorded(client: Client, release: DeployedObject) -> bool | None:
    """Whether the cluster has the revision that state records, with its values. None is for not known."""
    number = count(release.recorded, "status", "revision")
    history = {number_of(record): record for record in list_history(client, release.namespace, release.name)}
    if number not in history:
        # An empty history may only be hidden from us, and an old revision may have been pruned.
        return False if history and max(history) < number else None
    wanted = dict(leaves(release.recorded.get("values")))
    found = dict(leaves(read_revision(client, history[number]).body.get("config")))
    return all(found.get(path) == value for path, value in wanted.items() if value != HIDDEN)
