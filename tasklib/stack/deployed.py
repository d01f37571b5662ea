"""What the backends say of stacks. Reading it starts no sandbox and asks no cluster."""

import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from tasklib.config import names
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.errors import TasklibError
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime
from tasklib.stack.credentials import secrets_in
from tasklib.stack.state import StateStore, read_state
from tasklib.stack.target import Target, locate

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
