"""The Kubernetes objects that a stack's state says exist."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tasklib.events import ResourceStep
from tasklib.pulumi.state import RELEASE_TYPE, State, provider_urn, unwrap
from tasklib.pulumi.urn import name_of, type_of
from tasklib.redaction import HIDDEN

#: An object's kind, namespace and name.
ObjectKey = tuple[str, str | None, str]


@dataclass(frozen=True)
class DeployedObject:
    urn: str
    #: The URN of its provider.
    provider: str
    api_version: str
    kind: str
    name: str
    #: For a Helm release's object this is the release's namespace even if the kind turns out to have none.
    namespace: str | None
    uid: str | None = None
    #: The object as Pulumi last saw it; empty for a Helm release's.
    recorded: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    in_release: bool = False
    #: The program only reads it with `get`, so the stack never writes it.
    external: bool = False
    #: It is only read or patched, or is retained, so destroy leaves it there.
    outlives_stack: bool = False

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def address(self) -> tuple[str, str, str | None, str]:
        return self.api_version, self.kind, self.namespace, self.name

    @property
    def key(self) -> ObjectKey:
        return self.kind, self.namespace, self.name

    @property
    def is_patch(self) -> bool:
        """Whether the program only patches an object that someone else owns."""
        return type_of(self.urn).endswith(f":{self.kind}Patch")

    @property
    def is_release(self) -> bool:
        """Whether this stands for a Helm release itself, which no API serves."""
        return f"kubernetes:{self.api_version}:{self.kind}" == RELEASE_TYPE


def deployed_objects(state: State) -> list[DeployedObject]:
    """Lists the objects that state names. It does not name those inside a chart's `kind: List`."""
    objects: list[DeployedObject] = []
    for resource, provider in _in_cluster(state):
        own = _own_object(resource, provider)
        objects += _release_objects(own) if resource["type"] == RELEASE_TYPE else [own]
    return objects


def deployed_releases(state: State) -> list[DeployedObject]:
    return [
        _own_object(resource, provider)
        for resource, provider in _in_cluster(state)
        if resource["type"] == RELEASE_TYPE
    ]


def installs_cut_short(state: State) -> list[Mapping[str, Any]]:
    """Lists the Helm releases that a killed update was creating, and that state therefore lacks."""
    known = {resource["urn"] for resource in state.resources}
    pending = state.deployment.get("pending_operations") or ()
    created = {
        operation["resource"]["urn"]: operation["resource"]
        for operation in pending
        if operation["type"] == "creating"
    }
    return [
        resource
        for urn, resource in created.items()
        if resource["type"] == RELEASE_TYPE and urn not in known and _plain(resource, "inputs", "name")
    ]


def planned_object(step: ResourceStep) -> DeployedObject | None:
    """The object that a step is about, whether or not it exists yet."""
    token = type_of(step.urn)
    if not token.startswith("kubernetes:") or not step.provider or token.startswith("kubernetes:helm.sh/"):
        return None
    api_version, kind = kind_from_type(token)
    return DeployedObject(
        urn=step.urn,
        provider=step.provider,
        api_version=_plain(step.inputs, "apiVersion") or api_version,
        kind=_plain(step.inputs, "kind") or kind.removesuffix("Patch"),
        name=_plain(step.inputs, "metadata", "name") or name_of(step.urn),
        namespace=_plain(step.inputs, "metadata", "namespace"),
        external=step.op == "read",
    )


def as_resource(deployed: DeployedObject) -> dict[str, Any]:
    """Makes up a resource for selectors to match, for an object that has no URN of its own."""
    group = "" if "/" in deployed.api_version else "core/"
    token = f"kubernetes:{group}{deployed.api_version}:{deployed.kind}"
    urn = f"urn:release::{deployed.namespace}::{token}::{deployed.name}"
    return {"urn": urn, "type": token, "custom": True, "id": f"{deployed.namespace}/{deployed.name}"}


def kind_from_type(token: str) -> tuple[str, str]:
    """The apiVersion and kind that a token like `kubernetes:apps/v1:Deployment` stands for."""
    _, api_version, kind = token.split(":", 2)
    return api_version.removeprefix("core/"), kind


def _in_cluster(state: State) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Yields each resource that stands for something in a cluster, with its provider's URN."""
    providers = {urn for urn, inputs in state.providers.items() if not inputs.get("renderYamlToDirectory")}
    for resource in state.resources:
        provider = provider_urn(resource.get("provider", ""))
        if resource.get("custom") and resource.get("id") and provider in providers:
            yield resource, provider


def _own_object(resource: Mapping[str, Any], provider: str) -> DeployedObject:
    recorded = unwrap(resource.get("outputs") or {})
    api_version, typed_kind = kind_from_type(resource["type"])
    kind = _plain(recorded, "kind") or typed_kind.removesuffix("Patch")
    namespace, _, name = resource["id"].rpartition("/")
    external = bool(resource.get("external"))
    return DeployedObject(
        urn=resource["urn"],
        provider=provider,
        api_version=_plain(recorded, "apiVersion") or api_version,
        kind=kind,
        name=name,
        namespace=namespace or None,
        uid=_plain(recorded, "metadata", "uid"),
        recorded=recorded if isinstance(recorded, dict) else {},
        external=external,
        outlives_stack=external or bool(resource.get("retainOnDelete")) or typed_kind == f"{kind}Patch",
    )


def _release_objects(release: DeployedObject) -> Iterator[DeployedObject]:
    """Yields the objects of `resourceNames`, whose keys read like `Deployment.apps/apps/v1`."""
    names = release.recorded.get("resourceNames")
    if not isinstance(names, dict):
        return
    member = replace(release, uid=None, recorded={}, in_release=True)
    for key, entries in names.items():
        qualified_kind, _, api_version = key.partition("/")
        kind = qualified_kind.partition(".")[0]
        if kind == "List" or not isinstance(entries, list):
            continue
        for entry in entries:
            namespace, _, name = entry.rpartition("/")
            if name:
                namespace = namespace or release.namespace
                yield replace(member, api_version=api_version, kind=kind, name=name, namespace=namespace)


def _plain(value: Any, *path: str) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, str) and value != HIDDEN else None
