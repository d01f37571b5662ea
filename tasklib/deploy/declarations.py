"""Finds what the program, or a Helm chart, has declared of each object in a stack."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

from tasklib.errors import TasklibError
from tasklib.helm.records import list_release_objects
from tasklib.kube.client import Client
from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, at, group_of, mapping
from tasklib.pulumi.changes import Change
from tasklib.pulumi.objects import DeployedObject, ObjectKey, deployed_objects, deployed_releases
from tasklib.pulumi.state import State, inputs_of
from tasklib.pulumi.urn import type_of
from tasklib.readiness.diagnosis.declared import Declaration, ask_unknown_fields
from tasklib.readiness.verify import Subject
from tasklib.results import ChangedResource
from tasklib.stack.encryption import Encryption

Bodies = Mapping[ObjectKey, Fields]


class Declarations:
    """Decrypts state, and reads Helm's records, only if a declaration is asked for the whole object."""

    def __init__(self, state: State, encryption: Encryption) -> None:
        self._encryption = encryption
        self._resources = {resource["urn"]: resource for resource in state.resources}
        self._releases = {release.urn: release for release in deployed_releases(state)}
        self._decrypt = cache(self._export_secrets)
        self._readers: dict[str, Callable[[], Bodies]] = {}

    def of(self, deployed: DeployedObject, client: Client) -> Declaration | None:
        """Gives None for an object that the stack only reads or patches."""
        if deployed.external or deployed.is_release or deployed.is_patch:
            return None
        if deployed.in_release:
            read = cache(partial(_read_manifest, client, self._releases[deployed.urn]))
            return Declaration({}, self._readers.setdefault(deployed.urn, read), deployed.key)
        resource = self._resources[deployed.urn]
        read = cache(partial(self._reveal, deployed.provider))
        reader = self._readers.setdefault(deployed.provider, read)
        return Declaration(inputs_of(resource), reader, deployed.key, resource.get("ignoreChanges") or ())

    def _export_secrets(self) -> State:
        with suppress(TasklibError):  # Verifying needs no passphrase.
            return self._encryption.open(may_ask=False).export(show_secrets=True)
        return State({})

    def _reveal(self, provider: str) -> Bodies:
        state = self._decrypt()
        inputs = {resource["urn"]: inputs_of(resource) for resource in state.resources}
        own = (found for found in deployed_objects(state) if found.provider == provider)
        return {
            found.key: inputs[found.urn]
            for found in own
            if found.uid and not found.external and not found.is_patch
        }


def list_pruned(subjects: Sequence[Subject]) -> Iterator[ChangedResource]:
    """Lists the custom resources that are declared with a field which their CRD does not have."""
    for subject in subjects:
        deployed, declaration, client = subject.object, subject.declaration, subject.client
        if declaration is None or group_of(deployed.api_version) in BUILT_IN_GROUPS:
            continue
        resource = client.discovery.by_kind(deployed.api_version, deployed.kind)
        live = client.find(resource.path(deployed.namespace, deployed.name)) if resource else {}
        declared = declaration.inputs or declaration.read_all().get(declaration.key, {})
        if resource and live and (fields := ask_unknown_fields(client, resource, live, declared)):
            yield ChangedResource(
                resource=deployed.label, urn=deployed.urn, op="pruned", fields=fields, failed=False
            )


def has_expired(change: Change) -> bool:
    """Whether the change is that a Job has gone which its TTL was meant to remove."""
    job = mapping(change.old, "outputs")
    is_job = type_of(change.urn) == "kubernetes:batch/v1:Job"
    return is_job and change.op == "delete" and at(job, "spec", "ttlSecondsAfterFinished") is not None


def _read_manifest(client: Client, release: DeployedObject) -> Bodies:
    with suppress(TasklibError):  # The release's own finding says what is wrong.
        return {deployed.key: deployed.recorded for deployed in list_release_objects(client, release)}
    return {}
