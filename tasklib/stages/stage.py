"""`stacks.up`, `.diff`, `.destroy`, `.verify` and `.drift` run one task on every chosen stack of a stage."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from shlex import join

from tasklib import sandbox
from tasklib.config.ancestry import Ancestry
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import (
    AccessError,
    ChangesFound,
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
from tasklib.results import JobState, Result, StageResult, job_of
from tasklib.runtime import Action, Runtime
from tasklib.stack.engine import build_actions
from tasklib.stages import consent, deployed
from tasklib.stages.jobs import Job, Watcher, Work, plan, run_jobs
from tasklib.stages.scope import WHOLE_STAGE, Scope, choose
from tasklib.stages.worker import Worker

TASKS = ("stacks.up", "stacks.diff", "stacks.destroy", "stacks.verify", "stacks.drift")
#: These commands run the program, and so its `build:`.
BUILDING = ("up", "diff", "promote")
#: A stack spends its time waiting for the cluster, so the number of cores is no guide.
DEFAULT_JOBS = 8
#: The most telling comes first, for what kept a stack from starting explains more than how another ended.
FAILURES = (UsageError, AccessError, Refused, PulumiError, NotReady)


def run_stage(
    task: str,
    workspace: Workspace,
    stage: str,
    options: Options | None = None,
    runtime: Runtime | None = None,
    *,
    scope: Scope | None = None,
    jobs: int = DEFAULT_JOBS,
    confirm: Collection[str] = (),
    watcher: Watcher | None = None,
) -> StageResult:
    """Does what the task of that name does. A failure is raised, with each stack's result in its `result`."""
    options, runtime, scope = options or Options(), runtime or Runtime(), scope or Scope()
    with runtime.recording(StageResult(task, stage=stage)) as result:
        if task not in TASKS:
            raise UsageError(f"There is no task {task!r} for a stage.", did_you_mean(task, TASKS))
        run = StageRun(workspace, stage, options, runtime, jobs, confirm, watcher or Watcher())
        command, chosen = task.removeprefix("stacks."), choose(workspace, stage, scope, runtime)
        planned = run.plan(command, chosen)
        asked = run.to_ask_about(planned)
        if command == "destroy":
            consent.check_dependents(workspace, chosen, options, runtime)
        if command == "destroy" and not runtime.dry:
            options = replace(options, destroyed_too=consent.check_data(planned, options, runtime))
            if WHOLE_STAGE in chosen.values():
                for warning in deployed.strays(workspace, [job.stack for job in planned], runtime):
                    runtime.emit(warning)
        worker = run.prepare(planned, replace(options, has_checked_dependents=True))
        run.ask(planned, asked, worker)
        if options.idle_since:
            look_again = partial(consent.check_idle, planned, options.idle_since, runtime)
            runtime.carry_out(Action(f"keep {stage} if it has been updated meanwhile", look_again))
        result.stacks = run.run(planned, worker)
        run.conclude(result, ["inv", task, stage, *options.as_flags(scope.as_flags())])
    return result


@dataclass(frozen=True)
class StageRun:
    """Has the steps that every task on a whole stage takes, in their order."""

    workspace: Workspace
    stage: str
    options: Options
    runtime: Runtime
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

    def plan(self, command: str, chosen: Mapping[StackRef, str]) -> list[Job]:
        gated = command in ("up", "promote") and self.options.verify
        planned = plan(command, chosen, Ancestry(self.workspace), self.runtime, gated=gated)
        for job in planned:
            if job.chosen != WHOLE_STAGE:
                self.runtime.emit(Note(f"{job.ref}: {job.chosen}"))
        return planned

    def to_ask_about(self, planned: Sequence[Job]) -> list[Job]:
        """Refuses at once where an answer will be needed and cannot be had."""
        names = [*self.confirm, *filter(None, [self.options.confirm])]
        confirmed = consent.list_confirmed(self.workspace, self.stage, names, self.runtime)
        return consent.to_ask_about(planned, confirmed, self.options, self.runtime)

    def prepare(self, planned: Sequence[Job], options: Options) -> Worker:
        """Builds the programs that will run, and returns the worker for these jobs."""
        options = replace(
            options,
            spans_clusters=spans_clusters(job.stack for job in planned),
            is_built=any(job.command in BUILDING for job in planned),
        )
        return Worker(self.workspace, options, self.runtime, failed_builds=_build(planned, self.runtime))

    def ask(self, planned: Sequence[Job], asked: Sequence[Job], worker: Worker) -> None:
        if asked := [job for job in asked if job.ref not in worker.failed_builds]:
            description = f"show what would change, and ask once for {', '.join(job.name for job in asked)}"
            self.runtime.carry_out(Action(description, partial(self._ask, planned, asked, worker)))

    def run(self, planned: Sequence[Job], work: Work) -> list[Result]:
        if self.runtime.dry:
            return [self._describe(job, work) for job in planned]
        # This is not left to the first job, so that a first installation shows its progress.
        clusters = [job.stack.cluster for job in planned if job.stack.cluster]
        for name in {cluster.name for cluster in clusters if cluster.sandbox}:
            sandbox.start(name, self.runtime)
        return run_jobs(planned, work, self.limit, self.watcher, self.runtime.cancellation)

    def conclude(self, result: StageResult, again: list[str]) -> None:
        """Raises the error of the whole run, if it has one. `again` is the command that repeats it."""
        result.changes = count_changes(result.stacks)
        self.runtime.cancellation.check()
        if error := verdict(result.stacks):
            _advise(error, result.stacks, again)
            raise error

    def _ask(self, planned: Sequence[Job], asked: Sequence[Job], worker: Worker) -> None:
        if asked[0].command == "destroy":
            consent.ask_to_destroy(planned, asked, self.runtime)
            return
        if not worker.options.skip_preview:
            options = replace(worker.options, arguments=for_preview(worker.options.arguments))
            previewer = replace(worker, options=options, arguments={"keep_stack": False})
            results = self.run(list(consent.as_previews(asked, self.workspace)), previewer)
            self.runtime.cancellation.check()
            if error := next((result.error for result in _in_state(results, "failed")), None):
                raise error
        consent.ask_to_apply(asked, self.runtime)

    def _describe(self, job: Job, work: Work) -> Result:
        after = f", after {', '.join(map(str, job.after))}" if job.after else ""
        task = job.command if job.command == "adopt" else f"run {job.task} on"
        self.runtime.emit(Planned(f"{task} {job.name}{after}"))
        result = work(job, self.runtime.observer)
        if isinstance(result.error, TasklibError):
            raise result.error
        return job.skipped("this is a dry run")


def count_changes(results: Sequence[Result]) -> dict[str, int]:
    return dict(sum((Counter(result.changes) for result in results), Counter()))


def verdict(results: Sequence[Result]) -> TasklibError | None:
    """Gives the error of the whole run, if it has one."""
    troubled = [result for result in results if not result.ok]
    if failed := _in_state(troubled, "failed"):
        skipped, exit_codes = _in_state(troubled, "skipped"), {result.exit_code for result in failed}
        kind = next((kind for kind in FAILURES if kind.exit_code in exit_codes), PulumiError)
        cause = f"{_names(failed[:1])}: {failed[0].error and failed[0].error.message}".splitlines()[0]
        listed = f"Failed: {_names(failed)}." + (f" Skipped: {_names(skipped)}." if skipped else "")
        return kind(f"{cause[:190]}\n  {listed}")
    if in_use := [result for result in troubled if isinstance(result.error, InUse)]:
        return InUse(f"Updated meanwhile: {_names(in_use)}.")
    if troubled:
        what = "Changed outside Pulumi" if troubled[0].command == "drift" else "There are changes to apply"
        return ChangesFound(f"{what}: {_names(troubled)}.")
    return None


def _in_state(results: Sequence[Result], state: JobState) -> list[Result]:
    return [result for result in results if job_of(result).state == state]


def _names(results: Sequence[Result]) -> str:
    return ", ".join(job_of(result).ref for result in results)


def _advise(error: TasklibError, results: Sequence[Result], again: list[str]) -> None:
    """Puts together the commands of the stacks that failed, unless one of them needs a person."""
    failures = [result.error for result in _in_state(results, "failed") if result.error]
    if failures and all(failure.commands for failure in failures):
        error.commands = [*(command for failure in failures for command in failure.commands), again]
        error.advice = "Mend any cause that a stack's own hint names."


def spans_clusters(stacks: Iterable[Stack]) -> bool:
    return len({(stack.cluster.name, stack.cluster.context) for stack in stacks if stack.cluster}) > 1


def _build(planned: Sequence[Job], runtime: Runtime) -> dict[StackRef, TasklibError]:
    """Builds one stack after the other, since all builds run in one folder. Returns the errors, by stack."""
    failures = {}
    for job in planned:
        if job.command not in BUILDING or not job.stack.build:
            continue
        try:
            with Session(job.stack, Options(), runtime) as session:
                for action in build_actions(session.target, session.folder, runtime):
                    runtime.carry_out(replace(action, title=f"Building {job.ref}: {join(action.argv)}"))
        except TasklibError as error:
            failures[job.ref] = error
    return failures
