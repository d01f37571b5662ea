"""The steps that every task on a stage takes: choose, plan, ask once, run the jobs, and conclude."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from shlex import join

from tasklib import sandbox
from tasklib.advice.next_steps import with_more_time
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry, Workspace
from tasklib.deploy.questions import Question, are_protected, require_terminal
from tasklib.deploy.session import Session
from tasklib.errors import (
    AccessError,
    ChangesFound,
    Failure,
    NotReady,
    PulumiError,
    Refused,
    TasklibError,
    UsageError,
    did_you_mean,
)
from tasklib.events import Note, Planned
from tasklib.guards.pending import InUse
from tasklib.options import Options
from tasklib.pulumi.arguments import for_preview
from tasklib.pulumi.failures import LONGEST_HEADLINE
from tasklib.results import JobState, Result, StageResult, job_of
from tasklib.runtime import Action, Runtime
from tasklib.stack.engine import build_actions
from tasklib.stack.target import locate
from tasklib.stages.jobs import Job, Watcher, Work, perform, plan, run_jobs
from tasklib.stages.scope import WHOLE_STAGE, Scope, choose
from tasklib.stages.worker import Worker

#: These commands run the program, and so its `build:`.
BUILDING = ("up", "diff", "promote", "adopt")
#: The most telling comes first, for what kept a stack from starting explains more than how another ended.
FAILURES = (UsageError, AccessError, Refused, PulumiError, NotReady)


@dataclass(frozen=True)
class StageRun:
    workspace: Workspace
    stage: str
    options: Options
    runtime: Runtime
    scope: Scope
    #: This many stacks run at once.
    limit: int
    confirm: Collection[str]
    watcher: Watcher

    def __post_init__(self) -> None:
        options = self.options
        if self.limit < 1:
            raise UsageError("--jobs must be 1 or more.")
        if options.replace or options.target or options.exclude or options.plan or options.save_plan:
            raise UsageError("Selectors and plans belong to one stack.", "Run the pulumi task on that stack.")

    def choose(self) -> dict[StackRef, str]:
        return choose(self.workspace, self.stage, self.scope, self.runtime)

    def plan(self, command: str, chosen: Mapping[StackRef, str]) -> list[Job]:
        gated = command in ("up", "promote") and self.options.verify
        jobs = plan(command, chosen, Ancestry(self.workspace), self.runtime, gated=gated)
        for job in jobs:
            if job.chosen != WHOLE_STAGE:
                self.runtime.emit(Note(f"{job.ref}: {job.chosen}"))
        return jobs

    def to_ask_about(self, jobs: Sequence[Job], *, always: bool = False) -> list[Job]:
        """Lists the jobs that need an answer, and refuses at once if none can be had.

        Only a protected stack needs one, unless `always`.
        """
        names = [*self.confirm, *filter(None, [self.options.confirm])]
        confirmed = list_confirmed(self.workspace, self.stage, names, self.runtime)
        unconfirmed = [job for job in jobs if job.writes and job.name not in confirmed]
        asked = [job for job in unconfirmed if job.stack.protected or (always and not self.options.yes)]
        protected = [job.name for job in asked if job.stack.protected]
        try:
            require_terminal(self.runtime, protected, unprotected=len(asked) > len(protected))
        except Refused as refusal:
            if protected[1:]:
                refusal.advice = f"{refusal.advice}\nOr, for every stack of the stage: --confirm {self.stage}"
            raise
        return asked

    def prepare(self, jobs: Sequence[Job]) -> Worker:
        """Builds the programs that will run, and returns the worker for these jobs."""
        options = replace(
            self.options,
            spans_clusters=spans_clusters(job.stack for job in jobs),
            is_built=any(job.command in BUILDING for job in jobs),
        )
        return Worker(self.workspace, options, _build(jobs, self.runtime))

    def prepare_and_ask(self, jobs: Sequence[Job]) -> Worker:
        """Works like `prepare`, and then shows the diffs of the protected stacks and asks about them."""
        asked = self.to_ask_about(jobs)
        worker = self.prepare(jobs)
        asked = [job for job in asked if job.ref not in worker.failed_builds]
        self.runtime.carry_out(*asking_once(asked, partial(self._ask_to_apply, asked, worker)))
        return worker

    def run(self, jobs: Sequence[Job], work: Work, *, stops_at_failure: bool = False) -> list[Result]:
        if self.runtime.dry:
            return [self._describe(job, work) for job in jobs]
        # This is not left to the first job, so that a first installation shows its progress.
        clusters = [job.stack.cluster for job in jobs if job.stack.cluster]
        for name in {cluster.name for cluster in clusters if cluster.sandbox}:
            sandbox.start(name, self.runtime)
        isolated, cancellation = partial(perform, work, self.runtime), self.runtime.cancellation
        return run_jobs(
            jobs, isolated, self.limit, self.watcher, cancellation, stops_at_failure=stops_at_failure
        )

    def conclude(self, result: StageResult, *before_stage: str) -> None:
        """Raises the error of the whole run, if it has one. The task takes `before_stage` as arguments."""
        result.changes = count_changes(result.stacks)
        self.runtime.cancellation.check()
        if not (error := verdict(result.stacks)):
            return
        failures = _list_failures(result.stacks)
        if failures and all(failure.commands for failure in failures):  # Otherwise it takes a person.
            flags = with_more_time(self.options, error).as_flags(self.scope.as_flags())
            again = ["inv", result.command, *before_stage, self.stage, *flags]
            error.commands = [*(command for failure in failures for command in failure.commands), again]
            error.advice = "Mend any cause that a stack's own hint names."
        raise error

    def _ask_to_apply(self, asked: Sequence[Job], worker: Worker) -> None:
        if not self.options.skip_preview:
            options = replace(worker.options, arguments=for_preview(worker.options.arguments))
            preview = partial(replace(worker, options=options), keep_stack=False)
            previews = self.run(list(_as_previews(asked, self.workspace)), preview)
            self.runtime.cancellation.check()
            if failures := _list_failures(previews):
                error, failed = failures[0], _in_state(previews, "failed")
                error.message = f"{_names(failed[:1])}: {error.message}"
                error.add_advice(f"No stack was deployed, since the preview failed for {_names(failed)}.")
                raise error
        Question(f"{are_protected([job.name for job in asked])}. Apply this?").ask(self.runtime)

    def _describe(self, job: Job, work: Work) -> Result:
        after = f", after {', '.join(map(str, job.after))}" if job.after else ""
        task = job.command if job.command == "adopt" else f"run {job.task} on"
        self.runtime.emit(Planned(f"{task} {job.name}{after}"))
        result = perform(work, self.runtime, job, self.runtime.observer)
        if isinstance(result.error, TasklibError):
            raise result.error
        return job.skipped("this is a dry run")


def run_on_each(run: StageRun, result: StageResult) -> None:
    """Runs the `pulumi` task of the same name on every chosen stack."""
    jobs = run.plan(result.command.removeprefix("stacks."), run.choose())
    result.stacks = run.run(jobs, run.prepare_and_ask(jobs))
    run.conclude(result)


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


def asking_once(asked: Sequence[Job], ask: Callable[[], None]) -> list[Action]:
    names = ", ".join(job.name for job in asked)
    return [Action(f"show what would change, and ask once for {names}", ask)] if asked else []


def _as_previews(asked: Sequence[Job], workspace: Workspace) -> Iterator[Job]:
    """Makes diffs with the very flags that the updates will get, so that what is confirmed is applied."""
    refs = {job.ref for job in asked}
    nearest = Ancestry(workspace).nearest(refs, among=refs)
    for job in asked:
        flags = {"diff": for_preview(job.stack.flags.get("up", ()))}
        stack = replace(job.stack, hooks={}, flags=flags)
        yield replace(job, stack=stack, command="diff", after=tuple(nearest[job.ref]))


def count_changes(results: Sequence[Result]) -> dict[str, int]:
    return dict(sum((Counter(result.changes) for result in results), Counter()))


def verdict(results: Sequence[Result]) -> TasklibError | None:
    """Gives the error of the whole run, if it has one."""
    troubled = [result for result in results if not result.ok]
    if failures := _list_failures(troubled):
        failed, skipped = _in_state(troubled, "failed"), _in_state(troubled, "skipped")
        cause = f"{_names(failed[:1])}: {failures[0].message}".splitlines()[0]
        listed = f"Failed: {_names(failed)}." + (f" Skipped: {_names(skipped)}." if skipped else "")
        return most_telling(failures, PulumiError)(f"{cause[:LONGEST_HEADLINE]}\n  {listed}")
    if in_use := [result for result in troubled if isinstance(result.error, InUse)]:
        return InUse(f"Updated meanwhile: {_names(in_use)}.")
    if troubled:
        what = "Changed outside Pulumi" if troubled[0].command == "drift" else "There are changes to apply"
        return ChangesFound(f"{what}: {_names(troubled)}.")
    return None


def most_telling(failures: Sequence[Failure], default: type[TasklibError]) -> type[TasklibError]:
    """Chooses the kind of error, and so the exit code, that stands for all these failures."""
    exit_codes = {failure.exit_code for failure in failures}
    return next((kind for kind in FAILURES if kind.exit_code in exit_codes), default)


def _list_failures(results: Sequence[Result]) -> list[Failure]:
    return [result.error for result in _in_state(results, "failed") if result.error]


def _in_state(results: Sequence[Result], state: JobState) -> list[Result]:
    return [result for result in results if job_of(result).state == state]


def _names(results: Sequence[Result]) -> str:
    return ", ".join(job_of(result).ref for result in results)


def spans_clusters(stacks: Iterable[Stack]) -> bool:
    return len({(stack.cluster.name, stack.cluster.context) for stack in stacks if stack.cluster}) > 1


def _build(jobs: Sequence[Job], runtime: Runtime) -> dict[StackRef, TasklibError]:
    """Builds one stack after the other, since all builds run in one folder. Returns the errors, by stack."""
    failures = {}
    for job in jobs:
        if job.command not in BUILDING or not job.stack.build:
            continue
        try:
            with Session(job.stack, Options(), runtime) as session:
                for action in build_actions(session.target, session.folder, runtime):
                    runtime.carry_out(replace(action, title=f"Building {job.ref}: {join(action.argv)}"))
        except TasklibError as error:
            failures[job.ref] = error
    return failures
