"""Finds in state which other stacks a stack reads, and turns that into `needs` with no cycle."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tasklib.access import documents
from tasklib.config.stack import StackRef
from tasklib.errors import AccessError
from tasklib.onboarding.survey import Survey
from tasklib.pulumi.state import State, inputs_of, unwrap
from tasklib.redaction import HIDDEN
from tasklib.stages.deployed import REFERENCE_TYPE

KUBECONFIG = re.compile(r"kube[-_]?config", re.IGNORECASE)


@dataclass(frozen=True)
class Output:
    #: The stack's name, as the StackReference spells it.
    stack: str
    name: str
    #: The values are encrypted, so only its name says that it is the kubeconfig.
    is_guess: bool = False


class Needs:
    """Collects which stacks need which, and leaves out any need that would close a cycle."""

    def __init__(self, projects: Mapping[str, Survey]) -> None:
        self._projects = projects
        self._stacks = {
            StackRef(project, stack.stage): stack
            for project, survey in projects.items()
            for stack in survey.stacks
        }
        self._needs: dict[StackRef, list[StackRef]] = defaultdict(list)
        #: Pairs of a stack and one that it reads, which were left out since they would close a cycle.
        self.cycles: list[tuple[StackRef, StackRef]] = []

    def add(self, ref: StackRef, name: str) -> StackRef | None:
        """Makes the stack need the one that it knows by this name. Returns that one if it is a new need."""
        need = self._resolve(ref, name)
        if need is None or need == ref or need in self._needs[ref]:
            return None
        reached = [need]
        for stack in reached:
            reached += [further for further in self._needs[stack] if further not in reached]
        if ref in reached:
            self.cycles.append((ref, need))
            return None
        self._needs[ref].append(need)
        return need

    def add_rest(self, ref: StackRef) -> tuple[str, ...]:
        """Adds the stack's other references, and spells them as `needs` does."""
        added = [self.add(ref, name) for name in referenced_stacks(self._stacks[ref].state or State({}))]
        return tuple(sorted(need.project if need.stage == ref.stage else str(need) for need in added if need))

    def _resolve(self, ref: StackRef, name: str) -> StackRef | None:
        """Finds the stack named `org/project/stack` or, in the same project, `org/stack` or `stack`."""
        *before, stage = name.split("/")
        own = self._projects[ref.project]
        project_name = before[1] if len(before) > 1 else own.project.name
        found = []
        for project, survey in self._projects.items():
            other = StackRef(project, stage)
            is_meant = survey.project.name == project_name and survey.backend.identity == own.backend.identity
            if not is_meant or survey.is_new or other not in self._stacks:
                continue
            if not before or self._stacks[other].org in (None, before[0]):
                found.append(other)
        return found[0] if len(found) == 1 else None


def referenced_stacks(state: State) -> list[str]:
    return list(dict.fromkeys(map(_name, _references(state))))


def kubeconfig_source(state: State, provider: str) -> Output | None:
    """Finds the output of another stack that the provider was given as its kubeconfig."""
    value = state.providers[provider].get("kubeconfig")
    dependencies = _dependencies(state, provider)
    servers = _servers(value)
    likely = []
    for reference in _references(state):
        for name, output in kubeconfigs_in(_outputs(reference)).items():
            if servers and servers == _servers(output):
                return Output(_name(reference), name)
            if HIDDEN in (value, output) and reference["urn"] in dependencies:
                likely.append(Output(_name(reference), name, is_guess=True))
    return likely[0] if len(likely) == 1 else None


def makes_its_cluster(state: State, provider: str) -> bool:
    """Tells whether the provider's kubeconfig comes from a resource that this very stack created."""
    dependencies = _dependencies(state, provider)
    return any(
        resource["urn"] in dependencies and not resource.get("external") for resource in state.resources
    )


def kubeconfigs_in(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in outputs.items()
        if (KUBECONFIG.search(name) if value == HIDDEN else _servers(value))
    }


def _references(state: State) -> list[dict[str, Any]]:
    return [resource for resource in state.resources if resource["type"] == REFERENCE_TYPE]


def _name(reference: Mapping[str, Any]) -> str:
    return str(inputs_of(reference).get("name") or reference.get("id"))


def _outputs(reference: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the copy of the other stack's outputs that a StackReference keeps."""
    copied = unwrap((reference.get("outputs") or {}).get("outputs"))
    return copied if isinstance(copied, dict) else {}


def _dependencies(state: State, provider: str) -> list[str]:
    resource = next(resource for resource in state.resources if resource["urn"] == provider)
    return (resource.get("propertyDependencies") or {}).get("kubeconfig") or []


def _servers(kubeconfig: object) -> set[str]:
    """Lists the servers of a kubeconfig in any form: text, an object as from EKS, or AKS's base64."""
    text = kubeconfig if isinstance(kubeconfig, str) else json.dumps(kubeconfig)
    try:
        clusters = documents.parse(text if ":" in text else base64.b64decode(text), "", Path()).clusters
    except (AccessError, ValueError):
        return set()
    return {cluster["server"] for cluster in clusters.values() if "server" in cluster}
