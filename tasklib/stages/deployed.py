"""What the backends say of stacks. Reading it starts no sandbox and asks no cluster."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import compress
from typing import Any

from tasklib.config import names
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Warn
from tasklib.pulumi.state import State, inputs_of
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.stack.credentials import secrets_in
from tasklib.stack.state import StateStore, read_state
from tasklib.stack.target import Target, locate
from tasklib.stages.scope import Ancestry

REFERENCE_TYPE = "pulumi:pulumi:StackReference"
#: How many states are read at once.
READERS = 8

#: What `pulumi stack ls --json` says of each stack, by its qualified name.
Listing = dict[str, dict[str, Any]]


class Listings:
    """Asks each backend once for all its stacks, since a Pulumi process for each stack is slow."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock = runtime, threading.Lock()
        self._by_backend: dict[str, Listing | None] = {}
        #: Maps the label of each backend that could not be listed to the reason.
        self.failures: dict[str, str] = {}

    def find(self, target: Target) -> Listing | None:
        """Is None if the backend of this stack cannot be listed."""
        identity = target.backend.identity
        with self._lock:
            if identity not in self._by_backend:
                self._by_backend[identity] = self._read(target)
            return self._by_backend[identity]

    def _read(self, target: Target) -> Listing | None:
        try:
            return read_listing(target, self._runtime, all_projects=True)
        except TasklibError as error:
            self.failures[target.backend.label] = error.message
            return None


def read_listing(target: Target, runtime: Runtime, *, all_projects: bool = False) -> Listing:
    if target.backend.is_blank():
        return {}
    runtime.redactor.add(secrets_in(target.environ))
    with closing(StateStore(target, runtime)) as store:
        return {entry["name"]: entry for entry in store.cli.open().list_stacks(all_projects=all_projects)}


def read_states(stacks: Iterable[Stack], runtime: Runtime) -> list[State]:
    with ThreadPoolExecutor(READERS) as pool:
        return list(pool.map(lambda stack: read_state(stack, runtime), stacks))


def patterns(workspace: Workspace) -> list[StackRef]:
    """Each project's stages that are patterns, like `pr-*`."""
    return [
        StackRef(project, stage)
        for project in workspace.projects
        for stage in workspace.stages_of(project)
        if names.is_pattern(stage)
    ]


def example_of(pattern: StackRef) -> StackRef:
    return StackRef(pattern.project, names.example_of(pattern.stage))


def instances(
    workspace: Workspace, pattern: StackRef, runtime: Runtime, listings: Listings | None = None
) -> list[Stack]:
    """Finds the stacks that exist for a pattern, which only the backend knows."""
    example = locate(workspace.resolve(pattern.project, example_of(pattern).stage), runtime)
    existing = listings.find(example) if listings else None
    if existing is None:
        existing = read_listing(example, runtime)
    prefix, declared = f"/{example.project.name}/", workspace.stages_of(pattern.project)
    stacks = (
        workspace.resolve(pattern.project, stage)
        for stage in sorted({name.rpartition("/")[2] for name in existing if prefix in name})
        if names.matching(stage, declared) == [pattern.stage]
    )
    # Another organization may have a stack of the same project and stage.
    return [stack for stack in stacks if locate(stack, runtime).name in existing]


def strays(workspace: Workspace, stacks: Sequence[Stack], runtime: Runtime) -> Iterator[Warn]:
    """Warns of projects that are deployed beside these stacks, though stacks.yaml no longer says so."""

    def is_deployed(project: str) -> bool:
        guess = replace(stacks[0], project=project, directory=workspace.directory_of(project))
        try:
            return bool(read_state(guess, runtime).resources)
        except TasklibError:
            return False  # It is not in this checkout, or keeps its state where we may not look.

    declared = {stack.project for stack in stacks}
    others = [project for project in workspace.projects if project not in declared]
    with ThreadPoolExecutor(READERS) as pool:
        for project in compress(others, pool.map(is_deployed, others)):
            yield Warn(
                f"{project}/{stacks[0].stage} is deployed too, but no longer declared, so it stays.",
                f"Put it back under projects.{project}.stages, and run this again.",
            )


def undeclared_references(
    workspace: Workspace, stack: Stack, state: State, runtime: Runtime
) -> Iterator[Warn]:
    """Warns of a StackReference to a stack of this workspace that `needs` does not lead to."""
    for resource in state.resources:
        if resource["type"] != REFERENCE_TYPE:
            continue
        name = str(inputs_of(resource).get("name") or resource.get("id") or HIDDEN)
        ref = _referenced(workspace, stack, name, runtime)
        if ref and ref != stack.ref and ref not in Ancestry(workspace).of(stack.ref):
            entry = ref.project if ref.stage == stack.stage else ref
            yield Warn(
                f"{stack.ref} has a StackReference to {name}, but its `needs` lack it.",
                f"Add {entry} to projects.{stack.project}.needs, or the two may run in either order.",
            )


def _referenced(workspace: Workspace, stack: Stack, name: str, runtime: Runtime) -> StackRef | None:
    """The name is `org/project/stack` or, within the stack's own project, `org/stack` or `stack`."""
    parts = name.split("/")
    for project in workspace.projects if len(parts) == 3 else [stack.project]:
        try:
            other = workspace.resolve(project, parts[-1])
            if len(parts) == 1 or locate(other, runtime).name.split("/")[: len(parts) - 1] == parts[:-1]:
                return other.ref
        except UsageError:
            continue  # It has no such stage, or is not in this checkout.
    return None
