"""Settles the refusals and the question for all the stacks of a run, before any of them starts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from tasklib.config.stack import StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.questions import Question, are_protected, require_terminal
from tasklib.errors import Refused, TasklibError, did_you_mean
from tasklib.events import Note
from tasklib.guards import keep
from tasklib.guards.interface import DESTROY
from tasklib.guards.pending import InUse
from tasklib.guards.review import decide
from tasklib.kube.objects import keys_of
from tasklib.options import Options
from tasklib.pulumi.arguments import for_preview
from tasklib.pulumi.objects import ObjectKey, deployed_objects
from tasklib.runtime import Action, Runtime
from tasklib.stack.state import read_state
from tasklib.stack.target import locate
from tasklib.stages import deployed
from tasklib.stages.jobs import Job
from tasklib.stages.scope import Ancestry


def check_confirmed_names(
    workspace: Workspace, stage: str, confirm: Collection[str], runtime: Runtime
) -> None:
    """Any stack of the stage may be named, since a script cannot know what --changed will choose."""
    known = [locate(stack, runtime).name for stack in workspace.stacks(stage)] if confirm else []
    for name in confirm:
        if name not in known:
            raise Refused(
                f"--confirm names {name!r}, which is no stack of the stage {stage}.",
                did_you_mean(name, known) or f"Its stacks are {', '.join(known)}.",
            )


def to_ask_about(
    jobs: Sequence[Job], confirm: Collection[str], options: Options, runtime: Runtime
) -> list[Job]:
    """Refuses at once where an answer will be needed and cannot be had."""
    unconfirmed = [job for job in jobs if job.writes and job.name not in confirm]
    asked = [
        job for job in unconfirmed if job.stack.protected or (job.command == "destroy" and not options.yes)
    ]
    protected = [job.name for job in asked if job.stack.protected]
    require_terminal(runtime, protected, unprotected=len(asked) > len(protected))
    return asked


def ask_to_apply(asked: Sequence[Job], runtime: Runtime) -> None:
    Question(f"{are_protected([job.name for job in asked])}. Apply this?").ask(runtime)


def ask_to_destroy(jobs: Sequence[Job], asked: Sequence[Job], runtime: Runtime) -> None:
    states = deployed.read_states([job.stack for job in jobs], runtime)
    runtime.emit(Note("To be destroyed, in this order:"))
    for job, state in zip(jobs, states, strict=True):
        runtime.emit(Note(f"  {job.name}: {len(state.resources) or 'no'} resources"))
    protected = [job.name for job in asked if job.stack.protected]
    question = Question("Destroy these stacks?")
    if protected:
        whose, name = ("the stage's", jobs[0].ref.stage) if protected[1:] else ("its", protected[0])
        question = Question(f"{are_protected(protected)}. Type {whose} name to destroy these stacks:", name)
    question.ask(runtime)


def check_data(jobs: Sequence[Job], options: Options, runtime: Runtime) -> frozenset[ObjectKey]:
    """Refuses for a `keep:` before any stack is destroyed. Returns the objects that all the stacks have."""
    going: set[ObjectKey] = set()
    if len(jobs) < 2:
        return frozenset()
    for job in jobs:
        try:
            state = read_state(job.stack, runtime)
            arguments = locate(job.stack, runtime).read_arguments("destroy", "destroy", options.arguments)
        except TasklibError:
            continue  # Its own job fails and says why.
        objects = deployed_objects(state)
        going.update(keys_of(objects))
        if not arguments.is_whole:
            continue  # Only its own preview can tell what would go.
        for objection in keep.objections(job.stack.keep, state, objects):
            if isinstance(error := decide(keep.GUARD, objection, DESTROY, options.allow), TasklibError):
                error.message = f"{job.name}: {error.message}"
                raise error
    return frozenset(going)


def check_idle(jobs: Sequence[Job], since: datetime, runtime: Runtime) -> None:
    """Refuses before any stack is destroyed. Each stack's own guard looks again under its lease."""
    states = deployed.read_states([job.stack for job in jobs], runtime)
    for job, state in zip(jobs, states, strict=True):
        if not state.is_older_than(since):
            raise InUse(f"{job.name} has just been updated.")


def check_dependents(workspace: Workspace, going: Collection[StackRef], runtime: Runtime) -> None:
    """Refuses to destroy what a deployed stack needs, whichever stage that one is in."""
    ancestry = Ancestry(workspace)

    def left_behind(refs: Collection[StackRef]) -> dict[StackRef, StackRef]:
        """Maps each of these stacks that would stay, and needs one that would go, to that one."""
        nearest = ancestry.nearest(refs, among=going)
        return {ref: needs[0] for ref, needs in nearest.items() if needs and ref not in going}

    stages = dict.fromkeys([*(ref.stage for ref in going), *workspace.stages])
    left = left_behind([stack.ref for stage in stages for stack in workspace.stacks(stage)])
    examples = {pattern: deployed.example_of(pattern) for pattern in deployed.patterns(workspace)}
    examples_left = left_behind(examples.values())
    patterns = [pattern for pattern, example in examples.items() if example in examples_left]

    def refuse_if_deployed() -> None:
        try:
            for pattern in patterns:
                left.update(
                    left_behind([stack.ref for stack in deployed.instances(workspace, pattern, runtime)])
                )
            states = deployed.read_states([ancestry.stack(ref) for ref in left], runtime)
        except TasklibError as error:
            error.message = f"Cannot tell whether a stack that needs these is still deployed. {error.message}"
            raise
        if dependents := [ref for ref, state in zip(left, states, strict=True) if state.resources]:
            raise _refusal_for(dependents, left[dependents[0]])

    if listed := " or ".join(map(str, (*left, *patterns))):
        description = f"refuse if {listed} is deployed, since it needs what would be destroyed"
        runtime.carry_out(Action(description, refuse_if_deployed))


def _refusal_for(dependents: Sequence[StackRef], needed: StackRef) -> Refused:
    first = "Add --with-dependents"
    if other := next((ref for ref in dependents if ref.stage != needed.stage), None):
        first = f"First run: inv stacks.destroy {other.stage} --only {other.project} --with-dependents"
    return Refused(
        f"Still deployed, and in need of what would be destroyed: {', '.join(map(str, dependents))}.",
        f"{first}. To destroy one stack regardless: inv pulumi.destroy {needed.project} {needed.stage}",
    )


def as_previews(asked: Sequence[Job], workspace: Workspace) -> Iterator[Job]:
    """Makes diffs with the very flags that the updates will get, so that what is confirmed is applied."""
    refs = {job.ref for job in asked}
    nearest = Ancestry(workspace).nearest(refs, among=refs)
    for job in asked:
        flags = {"diff": for_preview(job.stack.flags.get("up", ()))}
        stack = replace(job.stack, hooks={}, flags=flags)
        yield replace(job, stack=stack, command="diff", after=tuple(nearest[job.ref]))
