"""Compares a Helm release's objects with its manifest. Pulumi's refresh reads only Helm's record of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tasklib.helm.manifests import as_stored, differences
from tasklib.helm.records import HelmRevision
from tasklib.kube.client import MERGE, STRATEGIC_MERGE, Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError
from tasklib.kube.fields import at, mappings, text
from tasklib.readiness.rules import BUILT_IN_GROUPS


@dataclass(frozen=True)
class Drift:
    resource: ApiResource
    namespace: str | None
    #: The object as the manifest has it.
    wanted: Json
    #: This is empty if the object was deleted.
    fields: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.resource.kind}/{self.wanted['metadata']['name']}"

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.wanted["metadata"]["name"])

    def patch(self, client: Client, *, dry: bool = False) -> Json:
        """Writes the manifest's values over the object, merging lists as Helm would."""
        media = STRATEGIC_MERGE if self.resource.group in BUILT_IN_GROUPS else MERGE
        return client.patch(self.path, self.wanted, media, {"dryRun": "All" if dry else None})


def find_drift(client: Client, revision: HelmRevision) -> Iterator[Drift]:
    for obj in revision.objects:
        if not (resource := client.discovery.by_kind(obj["apiVersion"], obj["kind"])):
            continue
        namespace = text(obj, "metadata", "namespace") or revision.body["namespace"]
        wanted = as_stored(obj)
        drift = Drift(resource, namespace, wanted)
        if not (live := client.find(drift.path)):
            if at(obj, "spec", "ttlSecondsAfterFinished") is None:
                yield drift
            continue
        if is_autoscaled(live):
            wanted.get("spec", {}).pop("replicas", None)
        if fields := differences(wanted, live):
            # The server respells quantities, drops unknown fields and calls webhooks. A dry run does so too.
            try:
                fields = differences(drift.patch(client, dry=True), live)
            except ApiError:
                fields = [each for each in fields if not _may_be_respelled(each)]
        if fields:
            yield Drift(resource, namespace, wanted, tuple(fields))


def is_autoscaled(obj: object) -> bool:
    writers = mappings(obj, "metadata", "managedFields")
    scalers = (text(each, "manager") for each in writers if each.get("subresource") == "scale")
    return any(not manager.startswith("kubectl") for manager in scalers)


def _may_be_respelled(path: str) -> bool:
    """Without a dry run, a quantity like 0.5 cannot be told from a change to 500m."""
    return bool(re.search(r"\.(requests|limits|hard)\.", path))
