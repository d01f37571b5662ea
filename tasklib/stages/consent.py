"""Settles the refusals and the question for all the stacks of a run, before any of them starts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from tasklib.config.ancestry import Ancestry
from tasklib.config.stack import StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.questions import Question, are_protected, require_terminal
from tasklib.errors import Refused, TasklibError, did_you_mean
from tasklib.events import Note
from tasklib.guards import keep, needs
from tasklib.guards.interface import DESTROY
from tasklib.guards.pending import InUse
from tasklib.guards.review import decide
from tasklib.kube.objects import keys_of
from tasklib.options import Options
from tasklib.pulumi.arguments import for_preview
from tasklib.pulumi.objects import ObjectKey, deployed_objects
from tasklib.runtime import Action, Runtime
from tasklib.stack import deployed
from tasklib.stack.dependents import DependentSearch
from tasklib.stack.state import read_state
from tasklib.stack.target import locate
from tasklib.stages.jobs import Job

#: These commands ask about a stack that is not protected too, unless given --yes.
ALWAYS_ASKED = ("destroy", "adopt")


def list_confirmed(workspace: Workspace, stage: str, confirm: Collection[str], runtime: Runtime) -> list[str]:
    """Gives the stacks that --confirm names. The stage's own name stands for all of them.

    Any stack of the stage may be named, since a script cannot know what --changed will choose.
    """
    known = [locate(stack, runtime).name for stack in workspace.stacks(stage)] if confirm else []
    for name in confirm:
        if name not in (stage, *known):
            raise Refused(
                f"--confirm names {name!r}, which is no stack of the stage {stage}, nor that stage.",
                did_you_mean(name, [stage, *known]) or f"Its stacks are {', '.join(known)}.",
            )
    return known if stage in confirm else list(confirm)


def to_ask_about(
    jobs: Sequence[Job], confirmed: Collection[str], options: Options, runtime: Runtime
) -> list[Job]:
    """Refuses at once where an answer will be needed and cannot be had."""
    unconfirmed = [job for job in jobs if job.writes and job.name not in confirmed]
    asked = [
        job for job in unconfirmed if job.stack.protected or (job.command in ALWAYS_ASKED and not options.yes)
    ]
    protected = [job.name for job in asked if job.stack.protected]
    try:
        require_terminal(runtime, protected, unprotected=len(asked) > len(protected))
    except Refused as refusal:
        if protected[1:]:
            refusal.advice = (
                f"{refusal.advice}\nOr, for every stack of the stage: --confirm {asked[0].ref.stage}"
            )
        raise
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


def check_dependents(
    workspace: Workspace, going: Collection[StackRef], options: Options, runtime: Runtime
) -> None:
    """Asks the `needs` guard once for all the stacks, before any of them is destroyed."""
    search, stages = DependentSearch(workspace, going), {ref.stage for ref in going}

    def refuse_if_deployed() -> None:
        dependents = search.run(runtime)
        for objection in needs.objections(dependents):
            if {ref.stage for ref in dependents.needs} == stages:
                objection = replace(objection, advice="If they are to go too, add --with-dependents.")
            decision = decide(needs.GUARD, objection, DESTROY, options.allow)
            if isinstance(decision, TasklibError):
                raise decision
            runtime.emit(decision)

    if listed := " or ".join(map(str, search.candidates)):
        description = f"refuse if {listed} is deployed, since it needs what would be destroyed"
        runtime.carry_out(Action(description, refuse_if_deployed))


def as_previews(asked: Sequence[Job], workspace: Workspace) -> Iterator[Job]:
    """Makes diffs with the very flags that the updates will get, so that what is confirmed is applied."""
    refs = {job.ref for job in asked}
    nearest = Ancestry(workspace).nearest(refs, among=refs)
    for job in asked:
        flags = {"diff": for_preview(job.stack.flags.get("up", ()))}
        stack = replace(job.stack, hooks={}, flags=flags)
        yield replace(job, stack=stack, command="diff", after=tuple(nearest[job.ref]))
