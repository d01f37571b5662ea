"""Finds the deployed stacks that a destroy would leave without something that they need."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tasklib.config import workspace as stacks_file
from tasklib.config.ancestry import Ancestry
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.errors import TasklibError
from tasklib.runtime import Runtime
from tasklib.stack import deployed


@dataclass(frozen=True)
class Dependents:
    #: Maps each deployed stack that would stay to a stack that it needs, and that would go. They are in
    #: an order in which they can be destroyed.
    needs: dict[StackRef, StackRef] = field(default_factory=dict)
    #: Says why there may be more.
    failure: TasklibError | None = None


class DependentSearch:
    """Looks in every stage. Only `run` asks a backend, and only about stacks whose `needs` lead here."""

    def __init__(self, workspace: Workspace, going: Collection[StackRef]) -> None:
        self._workspace, self._going, self._ancestry = workspace, going, Ancestry(workspace)
        stages = dict.fromkeys([*(ref.stage for ref in going), *workspace.stages])
        self._declared = self._left_behind(
            [stack.ref for stage in stages for stack in workspace.stacks(stage)]
        )
        examples = {pattern: deployed.example_of(pattern) for pattern in deployed.patterns(workspace)}
        examples_left = self._left_behind(examples.values())
        self._patterns = [pattern for pattern, example in examples.items() if example in examples_left]
        #: These stacks and patterns are dependents if they are deployed.
        self.candidates = [*self._declared, *self._patterns]

    def run(self, runtime: Runtime) -> Dependents:
        left = dict(self._declared)
        try:
            for pattern in self._patterns:
                instances = deployed.instances(self._workspace, pattern, runtime)
                left |= self._left_behind([stack.ref for stack in instances])
            states = deployed.read_states([self._ancestry.stack(ref) for ref in left], runtime)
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
