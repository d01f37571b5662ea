"""What an object's metadata in the cluster tells of who manages it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tasklib.pulumi.objects import DeployedObject

#: An object's kind, namespace and name.
ObjectKey = tuple[str, str | None, str]
RELEASE_NAME, POLICY = "meta.helm.sh/release-name", "helm.sh/resource-policy"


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
        return {each["manager"] for each in entries if path in _leaves(each.get("fieldsV1") or {})}

    @property
    def managers(self) -> set[str]:
        return {each.get("manager", "") for each in self.metadata.get("managedFields") or ()}

    @property
    def pulumi_managers(self) -> dict[str, set[tuple[str, ...]]]:
        """The fields that each resource of a stack has applied. The provider names a manager for each."""
        return {
            each["manager"]: set(_leaves(each.get("fieldsV1") or {}))
            for each in self.metadata.get("managedFields") or ()
            if each.get("manager", "").startswith("pulumi-kubernetes-")
        }

    @property
    def is_deployed(self) -> bool:
        """Whether Pulumi or Helm put it there, as opposed to a person or an operator."""
        return not self.is_incidental and any(
            each.startswith("pulumi") or each == "helm" for each in self.managers
        )

    def is_shared(self, ours: Collection[str]) -> bool:
        """Whether another stack declares it too. One that only patches it owns other fields than we do."""
        managers = self.pulumi_managers
        own = {field for name in managers if name in ours for field in managers[name]}
        return any(managers[name] & own for name in managers if name not in ours)


def keys_of(objects: Iterable[DeployedObject]) -> Iterator[ObjectKey]:
    """Leaves out what is only read. State does not say whether a Helm release's object has a namespace."""
    for each in (each for each in objects if not each.external):
        yield each.kind, each.namespace, each.name
        if each.in_release:
            yield each.kind, None, each.name


def _leaves(fields: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, inner in fields.items():
        if inner:
            yield from _leaves(inner, (*path, name))
        elif name != ".":
            yield (*path, name)
