"""Which stacks are deployed, and which of those need another. This starts no sandbox and asks no cluster."""

import threading
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from tasklib.config import names
from tasklib.config import workspace as stacks_file
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry, Workspace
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
        """Lists the stacks in this stack's backend. Returns None if they cannot be listed."""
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


@dataclass(frozen=True)
class Dependents:
    #: Maps each deployed stack that would stay to a stack that it needs, and that would go. They are in
    #: an order in which they can be destroyed.
    needs: dict[StackRef, StackRef] = field(default_factory=dict)
    #: Says why there may be more.
    failure: TasklibError | None = None


class DependentSearch:
    """Finds the deployed stacks, in any stage, that a destroy would leave without something that they need.

    Only `run` asks a backend, and only about stacks whose `needs` lead here.
    """

    def __init__(self, workspace: Workspace, going: Collection[StackRef]) -> None:
        self._workspace, self._going, self._ancestry = workspace, going, Ancestry(workspace)
        stages = dict.fromkeys([*(ref.stage for ref in going), *workspace.stages])
        self._declared = self._left_behind(
            [stack.ref for stage in stages for stack in workspace.stacks(stage)]
        )
        examples = {pattern: example_of(pattern) for pattern in patterns(workspace)}
        examples_left = self._left_behind(examples.values())
        self._patterns = [pattern for pattern, example in examples.items() if example in examples_left]
        #: These stacks and patterns are dependents if they are deployed.
        self.candidates = [*self._declared, *self._patterns]

    def run(self, runtime: Runtime) -> Dependents:
        left = dict(self._declared)
        try:
            for pattern in self._patterns:
                existing = instances(self._workspace, pattern, runtime)
                left |= self._left_behind([stack.ref for stack in existing])
            states = read_states([self._ancestry.stack(ref) for ref in left], runtime)
        except TasklibError as error:
            return Dependents(failure=error)
        found = [ref for ref, state in zip(left, states, strict=True) if state.resources]
        found.sort(key=lambda ref: -len(self._ancestry.of(ref)))
        return Dependents({ref: left[ref] for ref in found})

    def _left_behind(self, refs: Collection[StackRef]) -> dict[StackRef, StackRef]:
        """Maps each of these stacks that would stay, and needs one that would go, to that one."""
        nearest = self._ancestry.nearest(refs, among=self._going)
        return {ref: needs[0] for ref, needs in nearest.items() if needs and ref not in self._going}


def find_dependents(stack: Stack, runtime: Runtime) -> Dependents:
    if stack.layout is None:
        return Dependents()
    try:
        return DependentSearch(stacks_file.load(stack.layout.file), [stack.ref]).run(runtime)
    except TasklibError as error:
        return Dependents(failure=error)
