"""A stack's exported state: its resources, providers and outputs."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import starmap
from typing import Any

from tasklib.files import hashed_name
from tasklib.pulumi.urn import name_of
from tasklib.redaction import HIDDEN

SECRET_KEY = "4dabf18193072939515e22adb298388d"
SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270"
PROVIDER_TYPE = "pulumi:providers:kubernetes"
RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
STACK_TYPE = "pulumi:pulumi:Stack"
REFERENCE_TYPE = "pulumi:pulumi:StackReference"
#: These fields of a container hold names and Kubernetes's own words.
NEVER_SECRET = ("name", "key", "resources", "volumeMounts", "ports", "port", "terminationMessagePolicy")


def is_secret(value: Any) -> bool:
    return isinstance(value, Mapping) and value.get(SECRET_KEY) == SECRET_SIGNATURE


def unwrap(value: Any, *, reveal: bool = True) -> Any:
    """The value without secret wrappers. What is encrypted, or not to be revealed, becomes HIDDEN."""
    if is_secret(value):
        return unwrap(json.loads(value["plaintext"])) if reveal and "plaintext" in value else HIDDEN
    if isinstance(value, Mapping):
        return {key: unwrap(item, reveal=reveal) for key, item in value.items()}
    if isinstance(value, list):
        return [unwrap(item, reveal=reveal) for item in value]
    return value


def secret_texts(value: Any, inside: bool = False) -> Iterator[str]:
    """The text within each secret wrapper, at any depth: HIDDEN for one that is still encrypted."""
    if is_secret(value):
        yield from secret_texts(unwrap(value), inside=True)
    elif isinstance(value, Mapping | list):
        for item in starmap(_narrowed, value.items()) if isinstance(value, Mapping) else value:
            yield from secret_texts(item, inside)
    elif inside and isinstance(value, str):
        yield value


def _narrowed(key: str, value: Any) -> Any:
    """Drops the marks that only the provider has added. Hiding all it marks would garble a diagnosis."""
    if not (is_secret(value) and "plaintext" in value):
        return value
    if key == "__inputs":  # A Helm release always has this copy. What is secret in it is marked again.
        return json.loads(value["plaintext"])
    if key in ("containers", "initContainers"):  # One secret variable marks the whole list.
        nameless = json.loads(
            value["plaintext"], object_hook=lambda fields: fields | dict.fromkeys(NEVER_SECRET)
        )
        return {**value, "plaintext": json.dumps(nameless)}
    return value


def inputs_of(resource: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the inputs without wrappers. The result is empty if they are one encrypted secret."""
    inputs = unwrap(resource.get("inputs"))
    return inputs if isinstance(inputs, dict) else {}


def metadata_of(resource: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the part of the inputs that has the name and namespace. For a Helm release that is the top."""
    inputs = inputs_of(resource)
    return inputs["metadata"] if isinstance(inputs.get("metadata"), dict) else inputs


def has_fixed_name(resource: Mapping[str, Any]) -> bool:
    """Whether the program chose the object's name. One that is a secret counts as chosen."""
    metadata = inputs_of(resource).get("metadata")
    if resource["type"] == RELEASE_TYPE:
        generated = re.escape(name_of(resource["urn"])) + "-[0-9a-f]{8}"
        return not re.fullmatch(generated, str(metadata_of(resource).get("name")))
    if not isinstance(metadata, dict):
        return True
    annotations = metadata.get("annotations")
    is_generated = isinstance(annotations, dict) and annotations.get("pulumi.com/autonamed") == "true"
    return "name" in metadata and not is_generated


def provider_urn(reference: str) -> str:
    """Takes the URN out of `urn::id`, which is how state and events name a provider."""
    return reference.rpartition("::")[0]


@dataclass(frozen=True)
class State:
    #: What `pulumi stack export` printed; empty for a stack that does not exist yet.
    document: Mapping[str, Any]

    @property
    def exists(self) -> bool:
        return bool(self.document)

    @property
    def deployment(self) -> Mapping[str, Any]:
        return self.document.get("deployment") or {}

    @property
    def written(self) -> str:
        """Says when state was last saved. It is empty for never, which Go writes as the year 1."""
        time: str = (self.deployment.get("manifest") or {}).get("time", "")
        return time if time > "0002" else ""

    def is_older_than(self, time: datetime) -> bool:
        return not self.written or datetime.fromisoformat(self.written) < time

    @cached_property
    def digest(self) -> str:
        """Sums up all of it. Unlike `written`, this also changes with an import or an edit."""
        return hashed_name(self.deployment)

    @cached_property
    def resources(self) -> list[dict[str, Any]]:
        """The resources, without the old halves of replacements, which share a URN with their successors."""
        return [resource for resource in self.deployment.get("resources") or [] if not resource.get("delete")]

    @cached_property
    def providers(self) -> dict[str, dict[str, Any]]:
        """The inputs of each Kubernetes provider, by URN."""
        return {
            resource["urn"]: inputs_of(resource)
            for resource in self.resources
            if resource["type"] == PROVIDER_TYPE
        }

    @property
    def encryption(self) -> dict[str, str]:
        """How secrets in state are encrypted, as the settings that a stack file would have."""
        recorded = (self.deployment.get("secrets_providers") or {}).get("state") or {}
        if "salt" in recorded:
            return {"encryptionsalt": recorded["salt"]}
        if "encryptedkey" in recorded:
            return {"secretsprovider": recorded["url"], "encryptedkey": recorded["encryptedkey"]}
        return {}

    @property
    def pending_operations(self) -> list[tuple[str, str]]:
        """Pairs of operation and URN that an interrupted update left half done."""
        pending = self.deployment.get("pending_operations") or []
        return [(operation["type"], operation["resource"]["urn"]) for operation in pending]

    @property
    def wrapped_outputs(self) -> dict[str, Any]:
        root = next((resource for resource in self.resources if resource["type"] == STACK_TYPE), {})
        return root.get("outputs") or {}

    def list_dependents(self, urns: Collection[str]) -> set[str]:
        """Finds all that depends on these resources or is their child. State lists what is needed first."""
        found = set(urns)
        for resource in self.resources:
            needs = {
                resource.get("parent"),
                resource.get("deletedWith"),
                *(resource.get("dependencies") or ()),
            }
            if not found.isdisjoint(needs):
                found.add(resource["urn"])
        return found - set(urns)

    def with_field(self, urns: Collection[str], name: str, value: object) -> "State":
        """Gives a copy in which those of these resources that lack the field have it."""
        edited = State(deepcopy(self.document))
        for resource in edited.resources:
            if resource["urn"] in urns and not resource.get(name):
                resource[name] = value
        return edited

    def outputs(self, *, reveal: bool = False) -> dict[str, Any]:
        outputs: dict[str, Any] = unwrap(self.wrapped_outputs, reveal=reveal)
        return outputs
