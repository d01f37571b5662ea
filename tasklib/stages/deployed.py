"""Warns of what state shows, but stacks.yaml does not say."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress

from tasklib.config.ancestry import Ancestry
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Warn
from tasklib.pulumi.state import State, inputs_of
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.stack.deployed import READERS
from tasklib.stack.state import read_state
from tasklib.stack.target import locate

REFERENCE_TYPE = "pulumi:pulumi:StackReference"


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
