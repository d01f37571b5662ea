"""`stacks.up`, `.diff`, `.destroy`, `.verify` and `.drift` run one task on every chosen stack of a stage."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from shlex import join

from tasklib import sandbox, workflows
from tasklib.config.stack import StackRef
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
from tasklib.events import Note, Observer, Planned, Warn
from tasklib.guards.pending import InUse
from tasklib.options import Options
from tasklib.pulumi.arguments import for_preview
from tasklib.redaction import Redactor
from tasklib.results import JobState, Result, StageResult, job_of, new_result
from tasklib.runtime import Action, Runtime
from tasklib.stack.engine import build_actions
from tasklib.stack.state import read_state
from tasklib.stages import consent, deployed
from tasklib.stages.deployed import undeclared_references
from tasklib.stages.jobs import Job, Watcher, plan, run_jobs
from tasklib.stages.scope import WHOLE_STAGE, Ancestry, Scope, choose

VERIFY_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "show_secrets", "spans_clusters")

TASKS = ("stacks.up", "stacks.diff", "stacks.destroy", "stacks.verify", "stacks.drift")
#: These commands run the program, and so its `build:`.
BUILDING = ("up", "diff")
#: A stack spends its time waiting for the cluster, so the number of cores is no guide.
DEFAULT_JOBS = 8
#: The most telling comes first, for what kept a stack from starting explains more than how another ended.
FAILURES = (UsageError, AccessError, Refused, PulumiError, NotReady)


@dataclass(frozen=True)
class Worker:
    """It confirms each stack itself, so it is only for jobs whose questions are settled."""

    workspace: Workspace
    options: Options
    runtime: Runtime
    #: These are the workflow's own arguments.
    arguments: Mapping[str, object] = field(default_factory=dict)
    #: The jobs of these stacks fail at once, with the error of their build.
    failed_builds: Mapping[StackRef, TasklibError] = field(default_factory=dict)

    def __call__(self, job: Job, observer: Observer) -> Result:
        began = time.monotonic()
        # Each stack has a redactor of its own, so that none waits while another's secrets are decrypted.
        runtime = replace(self.runtime, observer=observer, redactor=Redactor())
        result = runtime.result_of(job.task, lambda: self._run(job, runtime))
        if result.job is None:
            job.label(result)
        job_of(result).seconds = round(time.monotonic() - began, 1)
        return result

    def _run(self, job: Job, runtime: Runtime) -> Result:
        if job.ref in self.failed_builds:
            raise self.failed_builds[job.ref]
        options = replace(self.options, confirm=job.name if job.writes else None)
        # In `stacks.up`, a need that is only verified takes none of the other flags.
        if job.command == "verify":
            options = Options(**{name: getattr(options, name) for name in VERIFY_OPTIONS})
        with (
            runtime.recording(new_result(job.task)) as result,
            Session(job.stack, options, runtime) as session,
        ):
            if not runtime.dry and (skipped := self._look_first(job, session)):
                return skipped
            shared = {"workspace": self.workspace} if job.command == "up" else {}
            workflows.perform(job.task, session, result, **shared, **self.arguments)
        return result

    def _look_first(self, job: Job, session: Session) -> Result | None:
        """Warns of what state shows, and skips what there is no point in running."""
        if job.command == "verify":
            return None
        state, runtime = session.state.read(), session.runtime
        for warning in undeclared_references(self.workspace, job.stack, state, runtime):
            runtime.emit(warning)
        if job.command == "diff":
            return self._without_upstream(job, runtime)
        is_empty = not (state.resources or state.pending_operations)
        if is_empty and job.command != "up" and not self.options.remove:
            return job.skipped("it is not deployed")
        return None

    def _without_upstream(self, job: Job, runtime: Runtime) -> Result | None:
        for need in job.stack.needs:
            try:
                state = read_state(self.workspace.resolve(need.project, need.stage), runtime)
            except TasklibError as error:
                runtime.emit(Warn(f"Cannot tell whether {need} is deployed. {error.message}"))
                continue
            if not state.resources:
                code = ChangesFound.exit_code if self.options.exit_code else 0
                return job.skipped(f"it needs {need}, which is not deployed yet", code)
        return None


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
    options, runtime, watcher = options or Options(), runtime or Runtime(), watcher or Watcher()
    scope = scope or Scope()
    with runtime.recording(StageResult(task, stage=stage)) as result:
        _check_arguments(task, options, jobs)
        command = task.removeprefix("stacks.")
        chosen = choose(workspace, stage, scope, runtime)
        planned = plan(
            command, chosen, Ancestry(workspace), runtime, gated=command == "up" and options.verify
        )
        for job in planned:
            if job.chosen != WHOLE_STAGE:
                runtime.emit(Note(f"{job.ref}: {job.chosen}"))
        confirm = [*confirm, *filter(None, [options.confirm])]
        consent.check_confirmed_names(workspace, stage, confirm, runtime)
        asked = consent.to_ask_about(planned, confirm, options, runtime)
        if command == "destroy":
            consent.check_dependents(workspace, chosen, runtime)
        if command == "destroy" and not runtime.dry:
            options = replace(options, destroyed_too=consent.check_data(planned, options, runtime))
            if WHOLE_STAGE in chosen.values():
                for warning in deployed.strays(workspace, [job.stack for job in planned], runtime):
                    runtime.emit(warning)
        options = replace(options, spans_clusters=_spans_clusters(planned), is_built=command in BUILDING)
        worker = Worker(workspace, options, runtime, failed_builds=_build(planned, runtime))
        if asked := [job for job in asked if job.ref not in worker.failed_builds]:
            description = f"show what would change, and ask once for {', '.join(job.name for job in asked)}"
            runtime.carry_out(Action(description, partial(_ask, planned, asked, worker, jobs, watcher)))
        if options.idle_since:
            look_again = partial(consent.check_idle, planned, options.idle_since, runtime)
            runtime.carry_out(Action(f"keep {stage} if it has been updated meanwhile", look_again))
        result.stacks = _run(planned, worker, jobs, watcher)
        result.changes = count_changes(result.stacks)
        runtime.cancellation.check()
        if error := verdict(result.stacks):
            _advise(error, result.stacks, ["inv", task, stage, *options.as_flags(scope.as_flags())])
            raise error
    return result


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


def _check_arguments(task: str, options: Options, jobs: int) -> None:
    if task not in TASKS:
        raise UsageError(f"There is no task {task!r} for a stage.", did_you_mean(task, TASKS))
    if jobs < 1:
        raise UsageError("--jobs must be 1 or more.")
    if options.replace or options.target or options.exclude or options.plan or options.save_plan:
        raise UsageError("Selectors and plans belong to one stack.", "Run the pulumi task on that stack.")


def _spans_clusters(planned: Sequence[Job]) -> bool:
    clusters = [job.stack.cluster for job in planned if job.stack.cluster]
    return len({(cluster.name, cluster.context) for cluster in clusters}) > 1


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


def _ask(planned: Sequence[Job], asked: Sequence[Job], worker: Worker, limit: int, watcher: Watcher) -> None:
    runtime = worker.runtime
    if asked[0].command == "destroy":
        consent.ask_to_destroy(planned, asked, runtime)
        return
    if not worker.options.skip_preview:
        options = replace(worker.options, arguments=for_preview(worker.options.arguments))
        previewer = replace(worker, options=options, arguments={"keep_stack": False})
        results = _run(list(consent.as_previews(asked, worker.workspace)), previewer, limit, watcher)
        runtime.cancellation.check()
        if error := next((result.error for result in _in_state(results, "failed")), None):
            raise error
    consent.ask_to_apply(asked, runtime)


def _run(planned: Sequence[Job], worker: Worker, limit: int, watcher: Watcher) -> list[Result]:
    runtime = worker.runtime
    if runtime.dry:
        return [_describe(job, worker) for job in planned]
    # This is not left to the first job, so that a first installation shows its progress.
    clusters = [job.stack.cluster for job in planned if job.stack.cluster]
    for name in {cluster.name for cluster in clusters if cluster.sandbox}:
        sandbox.start(name, runtime)
    return run_jobs(planned, worker, limit, watcher, runtime.cancellation)


def _describe(job: Job, worker: Worker) -> Result:
    after = f", after {', '.join(map(str, job.after))}" if job.after else ""
    worker.runtime.emit(Planned(f"run {job.task} on {job.name}{after}"))
    result = worker(job, worker.runtime.observer)
    if isinstance(result.error, TasklibError):
        raise result.error
    return job.skipped("this is a dry run")
