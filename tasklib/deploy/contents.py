"""Looks at the objects that a run would delete, and at those that would go with them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from tasklib.access import tenancy
from tasklib.access.roles import LABEL_PREFIX
from tasklib.deploy.live_objects import list_metadata, read_metadata
from tasklib.errors import AccessError
from tasklib.guards.data import CLAIM, CONTAINERS
from tasklib.guards.live import LiveObject
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import NotFound
from tasklib.pulumi.objects import DeployedObject

T = TypeVar("T")
CLAIMS = ApiResource("v1", CLAIM, "persistentvolumeclaims", namespaced=True)


class Inspector:
    """Puts each question to the first client that may answer it, since an account sees less than its user."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients = clients
        self._listed: dict[str, list[LiveObject] | None] = {}

    def find(self, group: Sequence[DeployedObject]) -> dict[DeployedObject, LiveObject | None]:
        """Takes objects of one collection. The result is empty if nobody may read that."""
        live = self._ask(
            lambda client: {each["name"]: _live(group[0], each) for each in read_metadata(client, group)}
        )
        return {} if live is None else {each: live.get(each.name) for each in group}

    def list_contents(self, holder: DeployedObject) -> tuple[list[LiveObject], bool]:
        if holder.kind not in CONTAINERS:
            claims = self._list(CLAIMS, holder.namespace)
            return [each for each in claims or () if _is_owner(holder, each)], claims is not None
        namespace, kinds = holder.name if holder.kind == "Namespace" else None, {}

        def discover(client: Client) -> bool:
            """What was found before a failure counts, since an aggregated API that is down comes last."""
            served = tenancy.stored_kinds(client) if namespace else [client.discovery.by_name(holder.name)]
            for each in filter(None, served):
                kinds[each] = self._list(each, namespace)
            return None not in kinds.values()

        is_complete = bool(self._ask(discover))
        return [each for found in kinds.values() for each in found or ()], is_complete

    def _list(self, resource: ApiResource, namespace: str | None) -> list[LiveObject] | None:
        def read(client: Client) -> list[LiveObject]:
            try:
                found = [each for each in list_metadata(client, path) if not each.get("deletionTimestamp")]
            except NotFound:
                return []  # Its CRD has just been deleted.
            return [_live(resource, each, resource.plural) for each in found]

        if (path := resource.path(namespace)) not in self._listed:
            self._listed[path] = self._ask(read)
        return self._listed[path]

    def _ask(self, question: Callable[[Client], T]) -> T | None:
        for client in self._clients:
            with suppress(AccessError):
                return question(client)
        return None


def _live(of: ApiResource | DeployedObject, metadata: Json, plural: str = "") -> LiveObject:
    return LiveObject(of.kind, metadata, _is_incidental(plural, metadata), of.api_version)


def _is_owner(holder: DeployedObject, claim: LiveObject) -> bool:
    owners = claim.metadata.get("ownerReferences") or ()
    return any((each["kind"], each["name"]) == (holder.kind, holder.name) for each in owners)


def _is_incidental(plural: str, metadata: Json) -> bool:
    """Helm leaves its records and hooks outside a release's objects, and bootstrap can make its own again."""
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return (
        not tenancy.is_independent(metadata)
        or f"{plural}/{metadata['name']}" in tenancy.ADDED_EVERYWHERE | tenancy.SIGNS_OF_OPENSHIFT
        or labels.get("owner") == "helm"
        or "helm.sh/hook" in annotations
        or any(label.startswith(LABEL_PREFIX) for label in labels)
    )
