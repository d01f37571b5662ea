"""Answers the guards' questions from the cluster, from Pulumi's history and from git."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from tasklib.access import rights, tenancy
from tasklib.access.contexts import Context
from tasklib.access.roles import LABEL_PREFIX
from tasklib.config.stack import Stack
from tasklib.errors import AccessError, TasklibError
from tasklib.helm.records import list_release_objects
from tasklib.helm.releases import is_as_recorded
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import NotFound
from tasklib.kube.objects import (
    CLAIM,
    CONTAINERS,
    LiveObject,
    by_collection,
    has_any,
    list_metadata,
    read_metadata,
)
from tasklib.kube.reader import ClusterReader
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.objects import DeployedObject, ObjectKey
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.urn import is_default_provider
from tasklib.releases.history import Release
from tasklib.releases.inventory import Inventory
from tasklib.releases.ledger import Releases
from tasklib.releases.program import Revision
from tasklib.releases.record import Record
from tasklib.releases.renames import find_former_name
from tasklib.stack.config import StackConfig
from tasklib.stack.connection import Connection

T = TypeVar("T")
Rights = Literal["write", "read", "delete"]
CLAIMS = ApiResource("v1", CLAIM, "persistentvolumeclaims", namespaced=True)


class Place(NamedTuple):
    context: str
    server: str


class LiveCluster:
    """The questions that a guard may put about the cluster. Each is looked up only when it is asked."""

    def __init__(self, stack: Stack, connect: Callable[[], Connection]) -> None:
        self._stack, self._connect = stack, connect
        self._clients: dict[str, list[Client]] = {}
        self._listed: dict[tuple[str, str], list[LiveObject] | None] = {}
        self._manifests: dict[ObjectKey, list[DeployedObject]] = {}
        self._readers: dict[str, ClusterReader | None] = {}

    def stage_place(self) -> Place:
        return _place(self._connect().account.context)

    def configured_place(self) -> Place:
        """Says where the stack's own config leads, if the kubeconfig is not ours to manage."""
        return _place(self._connect().find_configured_context())

    def recorded_place(self, provider: str) -> Place:
        return _place(self._connect().find_context(provider))

    def default_namespace(self) -> str:
        return self._connect().find_namespace()

    def is_ours(self, provider: str) -> bool:
        """Says whether the provider connects through the generated kubeconfig."""
        return self._connect().is_ours(provider)

    def find_server(self, provider: str) -> str:
        return (self.stage_place() if self.is_ours(provider) else self.recorded_place(provider)).server

    def has_any(self, provider: str, objects: Sequence[DeployedObject]) -> bool | None:
        """Says whether the provider's cluster has any of the objects, by UID. None is for not known."""
        for client in self._open_clients(provider):
            if (found := has_any(client, objects)) is not None:
                return found
        return None

    def read_landmarks(self) -> list[str]:
        return self._connect().read_landmarks()

    def is_as_recorded(self, release: DeployedObject) -> bool | None:
        """Says whether Helm's record of the release agrees with state."""
        return self._ask(release.provider, lambda client: is_as_recorded(client, release))

    def read_manifest(self, release: DeployedObject) -> list[DeployedObject]:
        """Lists the objects of the release's newest revision. It is empty if that cannot be read."""
        if release.key not in self._manifests:
            found = self._ask(release.provider, lambda client: list_release_objects(client, release))
            self._manifests[release.key] = found or []
        return self._manifests[release.key]

    def missing_rights(self, objects: Sequence[DeployedObject], needed: Rights) -> TasklibError | None:
        client = self._connect().default_client()
        missing = rights.missing(client, objects, needed)
        return rights.refusal(missing, self._stack, rights.whoami(client)) if missing else None

    def find(self, objects: Sequence[DeployedObject]) -> dict[DeployedObject, LiveObject | None]:
        """Gives None for an object that is surely gone, and leaves out one that cannot be looked up."""
        found: dict[DeployedObject, LiveObject | None] = {}
        for group in by_collection(objects):
            found |= self._ask(group[0].provider, partial(_find_group, group)) or {}
        return found

    def list_contents(self, holder: DeployedObject) -> tuple[list[LiveObject], bool]:
        """Lists a namespace's objects, a CRD's instances or an owner's claims, and says if that is all."""
        if holder.kind not in CONTAINERS:
            claims = self._list(holder.provider, CLAIMS, holder.namespace)
            return [claim for claim in claims or () if _is_owner(holder, claim)], claims is not None
        namespace, kinds = holder.name if holder.kind == "Namespace" else None, {}

        def discover(client: Client) -> bool:
            """What was found before a failure counts, since an aggregated API that is down comes last."""
            served = tenancy.stored_kinds(client) if namespace else [client.discovery.by_name(holder.name)]
            for resource in filter(None, served):
                kinds[resource] = self._list(holder.provider, resource, namespace)
            return None not in kinds.values()

        is_complete = bool(self._ask(holder.provider, discover))
        return [content for found in kinds.values() for content in found or ()], is_complete

    def open_reader(self, provider: str) -> ClusterReader | None:
        """Gives a view of whole objects in the provider's cluster, if that can be reached."""
        if provider not in self._readers:
            self._readers[provider] = None
            with suppress(AccessError, KeyError):
                is_default = is_default_provider(provider)
                clients = list(self._connect().own_clients() if is_default else self._open_clients(provider))
                self._readers[provider] = ClusterReader(clients) if clients else None
        return self._readers[provider]

    def _list(self, provider: str, resource: ApiResource, namespace: str | None) -> list[LiveObject] | None:
        if (key := (provider, resource.path(namespace))) not in self._listed:
            self._listed[key] = self._ask(provider, partial(_list_staying, resource, namespace))
        return self._listed[key]

    def _ask(self, provider: str, question: Callable[[Client], T]) -> T | None:
        """Puts the question to the first client that may answer, since an account sees less than its user."""
        if provider not in self._clients:
            self._clients[provider] = []
            # A provider that is new in the program has no settings to connect with yet.
            with suppress(AccessError, KeyError):
                self._clients[provider].extend(self._open_clients(provider))
        for client in self._clients[provider]:
            with suppress(AccessError):
                return question(client)
        return None

    def _open_clients(self, provider: str) -> Iterator[Client]:
        connection = self._connect()
        if connection.is_ours(provider):
            yield from connection.own_clients()
        # Its credential in state may have expired, and `up` is what would renew it.
        elif client := connection.answering_client(provider):
            yield client


class LiveRevisions:
    """The questions that a guard may put about releases and commits. None means that nothing can tell."""

    def __init__(self, releases: Releases, config: StackConfig) -> None:
        self._releases, self._config = releases, config

    def find_record(self) -> Record:
        with suppress(AccessError):  # The deploy itself says what is wrong with access.
            return self._releases.read_record_as_user()
        return Record()

    def find_running(self) -> Release | None:
        """Finds the newest update in Pulumi's history."""
        return self._releases.newest_update().result()

    def read_own(self) -> Revision:
        return self._releases.read_revision()

    def contains(self, commit: str) -> bool | None:
        """Says whether the commit is in this checkout's history."""
        return self._releases.repository.contains("HEAD", commit)

    def is_behind(self, commit: str) -> bool | None:
        """Says whether this checkout is in the commit's history."""
        repository = self._releases.repository
        return repository.contains(commit, "HEAD") if repository.obtain(commit) else None

    def find_stamped_landmarks(self) -> Sequence[str]:
        """Gives the landmarks of the cluster that the stack was last deployed to."""
        return self._releases.find_stamp().landmarks

    def find_former_name(self, file: StackFile) -> str | None:
        """Finds a stack in the backend that this project has deployed under another name."""
        return find_former_name(self._releases, file)

    def list_committed(self, file: StackFile, since: str) -> list[StackFile]:
        """Gives the stack file as that commit has it, and then each later version in this checkout."""
        return self._releases.list_committed(file, since)

    def take_inventory(self, changes: ChangeSet) -> Inventory:
        return self._releases.take_inventory(changes, self._config, self._releases.find_stamp())

    def is_on_branch(self, branch: str) -> bool | None:
        return self._releases.repository.is_on_branch(branch, "HEAD")


def _find_group(group: Sequence[DeployedObject], client: Client) -> dict[DeployedObject, LiveObject | None]:
    live = {metadata["name"]: _live(group[0], metadata) for metadata in read_metadata(client, group)}
    return {deployed: live.get(deployed.name) for deployed in group}


def _list_staying(resource: ApiResource, namespace: str | None, client: Client) -> list[LiveObject]:
    """Lists the objects that are not being deleted."""
    try:
        listed = list(list_metadata(client, resource.path(namespace)))
    except NotFound:
        return []  # Its CRD has just been deleted.
    staying = [metadata for metadata in listed if not metadata.get("deletionTimestamp")]
    return [_live(resource, metadata, resource.plural) for metadata in staying]


def _live(of: ApiResource | DeployedObject, metadata: Json, plural: str = "") -> LiveObject:
    return LiveObject(of.kind, metadata, _is_incidental(plural, metadata), of.api_version)


def _is_owner(holder: DeployedObject, claim: LiveObject) -> bool:
    owners = claim.metadata.get("ownerReferences") or ()
    return any((owner["kind"], owner["name"]) == (holder.kind, holder.name) for owner in owners)


def _is_incidental(plural: str, metadata: Json) -> bool:
    """Tells whether nobody would miss the object: the cluster, Helm or bootstrap has made it on the side."""
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    return (
        not tenancy.is_independent(metadata)
        or f"{plural}/{metadata['name']}" in tenancy.ADDED_EVERYWHERE | tenancy.SIGNS_OF_OPENSHIFT
        or labels.get("owner") == "helm"
        or "helm.sh/hook" in annotations
        or any(label.startswith(LABEL_PREFIX) for label in labels)
    )


def _place(context: Context) -> Place:
    return Place(context.name, context.endpoint.server)
