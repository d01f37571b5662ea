"""What the backends say of stacks. Reading it starts no sandbox and asks no cluster."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress

from tasklib.config import names
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Warn
from tasklib.options import Options
from tasklib.pulumi.state import State, inputs_of
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.stack.target import locate
from tasklib.stages.scope import Ancestry

REFERENCE_TYPE = "pulumi:pulumi:StackReference"
#: How many states are read at once.
READERS = 8


def read_state(stack: Stack, runtime: Runtime) -> State:
    """The state is empty for a stack that does not exist."""
    with Session(stack, Options(), runtime) as session:
        return session.state.read()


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


def instances(workspace: Workspace, pattern: StackRef, runtime: Runtime) -> list[Stack]:
    """The stacks that exist for a pattern, which only the backend knows."""
    example = workspace.resolve(pattern.project, example_of(pattern).stage)
    with Session(example, Options(), runtime) as session:
        listed = [] if session.target.backend.is_blank() else session.cli.open().list_stacks()
    existing, declared = {each["name"] for each in listed}, workspace.stages_of(pattern.project)
    stacks = (
        workspace.resolve(pattern.project, stage)
        for stage in sorted({name.rpartition("/")[2] for name in existing})
        if names.matching(stage, declared) == [pattern.stage]
    )
    # Another organization may have a stack of the same project and stage.
    return [each for each in stacks if locate(each, runtime).name in existing]


def strays(workspace: Workspace, stacks: Sequence[Stack], runtime: Runtime) -> Iterator[Warn]:
    """Warns of projects that are deployed beside these stacks, though stacks.yaml no longer says so."""

    def is_deployed(project: str) -> bool:
        guess = replace(stacks[0], project=project, directory=workspace.directory_of(project))
        try:
            return bool(read_state(guess, runtime).resources)
        except TasklibError:
            return False  # It is not in this checkout, or keeps its state where we may not look.

    declared = {each.project for each in stacks}
    others = [each for each in workspace.projects if each not in declared]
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
