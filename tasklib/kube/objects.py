"""Looks up objects by their metadata alone: who manages them, and which cluster they are in."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tasklib.errors import AccessError
from tasklib.kube.client import Client, Json, Query, as_metadata
from tasklib.kube.errors import ApiError, NotFound
from tasklib.pulumi.objects import DeployedObject, ObjectKey

RELEASE_NAME = "meta.helm.sh/release-name"
CLAIM, DEFINITION = "PersistentVolumeClaim", "CustomResourceDefinition"
VOLUMES = (CLAIM, "PersistentVolume", "VolumeSnapshot", "VolumeSnapshotContent")
#: Deleting one of these deletes other objects.
CONTAINERS = ("Namespace", DEFINITION)
HOLDS_DATA = (*VOLUMES, *CONTAINERS)

#: A landmark that is surely not there has this in place of a UID. One that may not be read is empty.
ABSENT = "-"
UID_LENGTH = 13


@dataclass(frozen=True)
class LiveObject:
    kind: str
    metadata: Mapping[str, Any]
    #: The cluster made it by itself, or it goes with an owner.
    is_incidental: bool = False
    api_version: str = "v1"

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def key(self) -> ObjectKey:
        return self.kind, self.metadata.get("namespace"), self.name

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def release(self) -> ObjectKey:
        """The key of the Helm release that made it."""
        namespace = self.annotations.get("meta.helm.sh/release-namespace")
        return "Release", namespace, self.annotations.get(RELEASE_NAME, "")

    def writers_of(self, annotation: str) -> set[str]:
        path = "f:metadata", "f:annotations", f"f:{annotation}"
        entries = self.metadata.get("managedFields") or ()
        return {entry["manager"] for entry in entries if path in _leaves(entry.get("fieldsV1") or {})}

    @property
    def managers(self) -> set[str]:
        return {entry.get("manager", "") for entry in self.metadata.get("managedFields") or ()}

    @property
    def pulumi_managers(self) -> dict[str, set[tuple[str, ...]]]:
        """The fields that each resource of a stack has applied. The provider names a manager for each."""
        return {
            entry["manager"]: set(_leaves(entry.get("fieldsV1") or {}))
            for entry in self.metadata.get("managedFields") or ()
            if entry.get("manager", "").startswith("pulumi-kubernetes-")
        }

    @property
    def is_deployed(self) -> bool:
        """Whether Pulumi or Helm put it there, as opposed to a person or an operator."""
        return not self.is_incidental and any(
            manager.startswith("pulumi") or manager == "helm" for manager in self.managers
        )

    def is_shared(self, ours: Collection[str]) -> bool:
        """Whether another stack declares it too. One that only patches it owns other fields than we do."""
        managers = self.pulumi_managers
        own = {field for name in managers if name in ours for field in managers[name]}
        return any(managers[name] & own for name in managers if name not in ours)


def keys_of(objects: Iterable[DeployedObject]) -> Iterator[ObjectKey]:
    """Yields the keys of the objects that the stack writes.

    State does not say whether a Helm release's object has a namespace, so that has a key without one too.
    """
    for deployed in objects:
        if deployed.external:
            continue
        yield deployed.key
        if deployed.in_release:
            yield deployed.kind, None, deployed.name


def _leaves(fields: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, inner in fields.items():
        if inner:
            yield from _leaves(inner, (*path, name))
        elif name != ".":
            yield (*path, name)


def has_any(client: Client, objects: Sequence[DeployedObject]) -> bool | None:
    """Tells whether the cluster has one of their UIDs. It is None if not, but we may not see them all."""
    answer: bool | None = False
    for group in by_collection(objects):
        uids = {deployed.uid for deployed in group}
        try:
            if any(live["uid"] in uids for live in read_metadata(client, group)):
                return True
        except ApiError:
            answer = None
    return answer


def by_collection(objects: Iterable[DeployedObject]) -> Iterable[list[DeployedObject]]:
    groups = defaultdict(list)
    for deployed in objects:
        groups[deployed.provider, deployed.api_version, deployed.kind, deployed.namespace].append(deployed)
    return groups.values()


def read_metadata(client: Client, group: Sequence[DeployedObject]) -> Iterator[Json]:
    """Gets the first object by name, which often settles a question, and only then lists its collection."""
    first = group[0]
    resource = client.discovery.by_kind(first.api_version, first.kind)
    if resource is None:
        return
    with suppress(NotFound):
        path = resource.path(first.namespace, first.name)
        yield client.request("GET", path, headers=as_metadata())["metadata"]
    if len(group) > 1:
        yield from list_metadata(client, resource.path(first.namespace))


def list_metadata(client: Client, path: str, query: Query | None = None) -> Iterator[Json]:
    return (item["metadata"] for item in client.list_items(path, query, metadata_only=True))


def read_landmarks(clients: Iterable[Client], namespace: str) -> list[str]:
    """Returns the UIDs that tell a cluster: those of objects that each has, and that hardly ever change.

    Each client is asked, since a stack's account may read only those in its own namespace.
    """
    inside = f"/api/v1/namespaces/{namespace}"
    paths = (
        "/api/v1/namespaces/kube-system",
        f"{inside}/serviceaccounts/default",
        f"{inside}/configmaps/kube-root-ca.crt",
    )
    found = dict.fromkeys(paths, "")
    for client in clients:
        for path in paths:
            with suppress(AccessError):
                found[path] = (
                    found[path] or client.find(path).get("metadata", {}).get("uid", ABSENT)[:UID_LENGTH]
                )
    return list(found.values())


def are_same(then: Sequence[str], now: Sequence[str]) -> bool | None:
    """Tells whether the landmarks are one cluster's. It is None if none from then can be read now."""
    matches = [old == new for old, new in zip(then, now, strict=False) if old not in ("", ABSENT) and new]
    return any(matches) if matches else None
