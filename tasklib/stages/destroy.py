"""`stacks.destroy` destroys a stage, and `stacks.prune` those of a pattern that have long been idle."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import compress

from tasklib.config import names
from tasklib.config.stack import Stack, StackRef
from tasklib.config.values import format_duration
from tasklib.config.workspace import Workspace
from tasklib.deploy.questions import Question, are_protected
from tasklib.errors import TasklibError, UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.guards import keep as keep_guard
from tasklib.guards import needs
from tasklib.guards.interface import DESTROY
from tasklib.guards.pending import InUse
from tasklib.guards.review import decide
from tasklib.kube.objects import keys_of
from tasklib.options import Options
from tasklib.pulumi.objects import ObjectKey, deployed_objects
from tasklib.pulumi.state import State
from tasklib.results import PruneResult, StageResult
from tasklib.runtime import Action, Runtime
from tasklib.stack import deployed
from tasklib.stack.deployed import DependentSearch
from tasklib.stack.state import read_state
from tasklib.stack.target import locate
from tasklib.stages.jobs import Job
from tasklib.stages.scope import WHOLE_STAGE
from tasklib.stages.stage import StageRun, asking_once, count_changes

#: An error names this many stages.
MOST_STAGES = 10


def destroy(run: StageRun, result: StageResult) -> None:
    """Settles the refusals and the question for all the stacks, before any of them is destroyed."""
    workspace, runtime = run.workspace, run.runtime
    jobs = run.plan("destroy", run.choose())
    asked = run.to_ask_about(jobs, always=True)
    _check_dependents(workspace, [job.ref for job in jobs], run.options, runtime)
    options = replace(run.options, has_checked_dependents=True)
    if not runtime.dry:
        options = replace(options, destroyed_too=_check_data(jobs, options, runtime))
        if any(job.chosen == WHOLE_STAGE for job in jobs):
            for warning in _find_strays(workspace, [job.stack for job in jobs], runtime):
                runtime.emit(warning)
    runtime.carry_out(*asking_once(asked, partial(_ask, jobs, asked, runtime)))
    if options.idle_since:
        look_again = partial(_check_idle, jobs, options.idle_since, runtime)
        runtime.carry_out(Action(f"keep {run.stage} if it has been updated meanwhile", look_again))
    result.stacks = run.run(jobs, replace(run, options=options).prepare(jobs))
    run.conclude(result)


def _check_dependents(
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


def _check_data(jobs: Sequence[Job], options: Options, runtime: Runtime) -> frozenset[ObjectKey]:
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
        for objection in keep_guard.objections(job.stack.keep, state, objects):
            if isinstance(error := decide(keep_guard.GUARD, objection, DESTROY, options.allow), TasklibError):
                error.message = f"{job.name}: {error.message}"
                raise error
    return frozenset(going)


def _find_strays(workspace: Workspace, stacks: Sequence[Stack], runtime: Runtime) -> Iterator[Warn]:
    """Warns of projects that are deployed beside these stacks, though stacks.yaml no longer says so."""

    def is_deployed(project: str) -> bool:
        guess = replace(stacks[0], project=project, directory=workspace.directory_of(project))
        try:
            return bool(read_state(guess, runtime).resources)
        except TasklibError:
            return False  # It is not in this checkout, or keeps its state where we may not look.

    declared = {stack.project for stack in stacks}
    others = [project for project in workspace.projects if project not in declared]
    with ThreadPoolExecutor(deployed.READERS) as pool:
        for project in compress(others, pool.map(is_deployed, others)):
            yield Warn(
                f"{project}/{stacks[0].stage} is deployed too, but no longer declared, so it stays.",
                f"Put it back under projects.{project}.stages, and run this again.",
            )


def _ask(jobs: Sequence[Job], asked: Sequence[Job], runtime: Runtime) -> None:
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


def _check_idle(jobs: Sequence[Job], since: datetime, runtime: Runtime) -> None:
    """Refuses before any stack is destroyed. Each stack's own guard looks again under its lease."""
    states = deployed.read_states([job.stack for job in jobs], runtime)
    for job, state in zip(jobs, states, strict=True):
        if not state.is_older_than(since):
            raise InUse(f"{job.name} has just been updated.")


def prune(run: StageRun, result: PruneResult, older_than: float, keep: Collection[str] = ()) -> None:
    """Removes each idle stage of the run's pattern. One that fails does not save the others."""
    _check_names(run.workspace, run.stage, keep)
    failures: dict[str, TasklibError] = {}
    listings = deployed.Listings(run.runtime)
    for stage in _find_stages(run.workspace, run.stage, listings, run.runtime):
        removal = StageResult("stacks.destroy", stage=stage)
        try:
            spared = _reason_to_spare(run.workspace, stage, keep)
            if reason := spared or _remove_if_idle(run, stage, older_than, listings, removal):
                run.runtime.emit(Note(f"Keeping {stage}: {reason}."))
                result.kept[stage] = reason
            else:
                result.pruned.append(stage)
        except TasklibError as error:
            failures[stage] = error
        finally:
            result.stacks += removal.stacks
            result.changes = count_changes(result.stacks)
    if failures:
        raise _sum_up(failures, run.runtime)


def _sum_up(failures: Mapping[str, TasklibError], runtime: Runtime) -> TasklibError:
    """Gives the first error, with the names of all the stages. It warns of each other cause once."""
    by_cause = defaultdict(list)
    for stage, error in failures.items():
        by_cause[error.message, error.hint].append(stage)
    for (message, hint), stages in list(by_cause.items())[1:]:
        runtime.emit(Warn(f"Not removed: {first_few(stages)}. {message}", hint))
    first = next(iter(failures.values()))
    first.message = f"Not removed: {first_few(list(failures), MOST_STAGES)}. {first.message}"
    return first


def _remove_if_idle(
    run: StageRun, stage: str, older_than: float, listings: deployed.Listings, result: StageResult
) -> str | None:
    """Does what `stacks.destroy --remove` does. Returns the reason why the stage stays, if it does."""
    now, stacks = datetime.now(UTC), run.workspace.stacks(stage)
    # Reading each state is slow. So the backend's list may spare a stage, but only state can condemn one.
    targets = [locate(stack, run.runtime) for stack in stacks]
    listed = [(listings.find(target) or {}).get(target.name, {}).get("lastUpdate") for target in targets]
    if reason := _describe_youth(listed, older_than, now):
        return reason
    if reason := reason_to_wait(deployed.read_states(stacks, run.runtime), older_than, now):
        return reason
    run.runtime.emit(Note(f"{stage} is due for removal."))
    options = replace(run.options, remove=True, idle_since=now - timedelta(seconds=older_than))
    named = [name for name in run.confirm if name.split("/")[-1] == stage]
    try:
        destroy(
            replace(
                run, stage=stage, options=options, confirm=[stage] if run.stage in run.confirm else named
            ),
            result,
        )
    except InUse:
        return "it was updated after it was found idle"
    return None


def reason_to_wait(states: Sequence[State], older_than: float, now: datetime) -> str | None:
    """Says why the stage is not idle, if it is not."""
    if not any(state.written for state in states):  # It may be in its first update at this moment.
        return "it has never been updated, so its age is not known"
    return _describe_youth([state.written for state in states], older_than, now)


def _describe_youth(times: Sequence[str | None], older_than: float, now: datetime) -> str | None:
    """Says how young the stage is, if it is too young. It is as young as its youngest stack."""
    ages = [(now - datetime.fromisoformat(time)).total_seconds() for time in times if time]
    return f"it was updated {format_duration(min(ages))} ago" if ages and min(ages) < older_than else None


def _reason_to_spare(workspace: Workspace, stage: str, keep: Collection[str]) -> str | None:
    """Says why the stage is never pruned. A pattern may match one that another project declares."""
    if stage in workspace.stages:
        return f"{workspace.path.name} declares it by name"
    return "--keep names it" if stage in keep else None


def _check_names(workspace: Workspace, pattern: str, keep: Collection[str]) -> None:
    known = sorted({ref.stage for ref in deployed.patterns(workspace)})
    if pattern not in known:
        hint = f"Give one of these, in quotes: {', '.join(known)}." if known else "No project has one."
        raise UsageError(f"{pattern!r} is not a pattern of stages in {workspace.path.name}.", hint)
    for name in keep:
        if not (names.is_name(name) and names.matching(name, [pattern, *workspace.stages])):
            raise UsageError(
                f"--keep names {name!r}, which is no stage of {pattern}, so it would keep nothing.",
                f"Give whole names, like {names.example_of(pattern)}.",
            )


def _find_stages(
    workspace: Workspace, pattern: str, listings: deployed.Listings, runtime: Runtime
) -> list[str]:
    refs = [ref for ref in deployed.patterns(workspace) if ref.stage == pattern]
    found = (stack for ref in refs for stack in deployed.instances(workspace, ref, runtime, listings))
    return sorted({stack.stage for stack in found})
