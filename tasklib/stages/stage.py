"""`stacks.up`, `.diff`, `.destroy`, `.verify` and `.drift` run one task on every chosen stack of a stage."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tasklib import sandbox, workflows
from tasklib.config.workspace import Workspace
from tasklib.deploy.next_steps import print_in_hint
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
from tasklib.results import Result
from tasklib.options import Options
from tasklib.pulumi.arguments import for_preview
from tasklib.redaction import Redactor
from tasklib.runtime import Runtime
from tasklib.stages import consent, deployed
from tasklib.stages.deployed import read_state, undeclared_references
from tasklib.stages.jobs import Job, Watcher, plan, run_jobs
from tasklib.stages.scope import WHOLE_STAGE, Ancestry, Scope, choose

VERIFY_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "spans_clusters")

TASKS = ("stacks.up", "stacks.diff", "stacks.destroy", "stacks.verify", "stacks.drift")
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

    def __call__(self, job: Job, observer: Observer) -> Result:
        began = time.monotonic()
        # Each stack has a redactor of its own, so that none waits while another's secrets are decrypted.
        runtime = replace(self.runtime, observer=observer, redactor=Redactor())
        result = runtime.result_of(job.command, lambda: self._run(job, runtime))
        result.stack = job.name
        result.details["seconds"] = round(time.monotonic() - began, 1)
        return job.label(result)

    def _run(self, job: Job, runtime: Runtime) -> Result:
        options = replace(self.options, confirm=job.name if job.writes else None)
        # In `stacks.up`, a need that is only verified takes none of the other flags.
        if job.command == "verify":
            options = Options(**{name: getattr(options, name) for name in VERIFY_OPTIONS})
        with runtime.recording(job.command) as result, Session(job.stack, options, runtime) as session:
            if not runtime.dry and (skipped := self._look_first(job, session)):
                return skipped
            shared = {"workspace": self.workspace} if job.command == "up" else {}
            workflows.perform(f"pulumi.{job.command}", session, result, **shared, **self.arguments)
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
) -> Result:
    """Does what the task of that name does. A failure is raised, with each stack's result in its `result`."""
    options, runtime, watcher = options or Options(), runtime or Runtime(), watcher or Watcher()
    with runtime.recording(task) as result:
        result.details = {"stage": stage, "stacks": []}
        _check_arguments(task, options, jobs)
        command = task.removeprefix("stacks.")
        chosen = choose(workspace, stage, scope or Scope(), runtime)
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
            options = replace(options, destroyed_too=consent.check_data(planned, options, runtime))
            if WHOLE_STAGE in chosen.values() and not runtime.dry:
                for warning in deployed.strays(workspace, [job.stack for job in planned], runtime):
                    runtime.emit(warning)
        worker = Worker(workspace, replace(options, spans_clusters=_spans_clusters(planned)), runtime)
        if asked:
            _ask(planned, asked, worker, jobs, watcher)
        results = result.details["stacks"] = _run(planned, worker, jobs, watcher)
        result.changes = dict(sum((Counter(each.changes) for each in results), Counter()))
        runtime.cancellation.check()
        if error := verdict(results):
            again = ["inv", task, stage, *options.as_flags((scope or Scope()).as_flags())]
            _advise(error, results, again)
            raise error
    return result


def verdict(results: Sequence[Result]) -> TasklibError | None:
    """The error of the whole run, if it has one."""

    def names(found: Sequence[Result]) -> str:
        return ", ".join(f"{each.details['project']}/{each.details['stage']}" for each in found)

    failed = [each for each in results if each.details["state"] == "failed"]
    if failed:
        skipped = [each for each in results if each.details["state"] == "skipped" and not each.ok]
        kind = next(
            (kind for kind in FAILURES if kind.exit_code in {r.exit_code for r in failed}), PulumiError
        )
        return kind(f"Failed: {names(failed)}." + (f" Skipped: {names(skipped)}." if skipped else ""))
    if changed := [each for each in results if not each.ok]:
        what = "Changed outside Pulumi" if changed[0].command == "drift" else "There are changes to apply"
        return ChangesFound(f"{what}: {names(changed)}.")
    return None


def _advise(error: TasklibError, results: Sequence[Result], again: list[str]) -> None:
    """Puts together the commands of the stacks that failed, unless one of them needs a person."""
    failures = [each.error for each in results if each.error and each.details["state"] == "failed"]
    if failures and all(each.commands for each in failures):
        error.commands = [*(command for each in failures for command in each.commands), again]
        error.hint = "Mend any cause that a stack's own hint names."
        print_in_hint(error)


def _check_arguments(task: str, options: Options, jobs: int) -> None:
    if task not in TASKS:
        raise UsageError(f"There is no task {task!r} for a stage.", did_you_mean(task, TASKS))
    if jobs < 1:
        raise UsageError("--jobs must be 1 or more.")
    if options.replace or options.target or options.exclude or options.plan or options.save_plan:
        raise UsageError("Selectors and plans belong to one stack.", "Run the pulumi task on that stack.")


def _spans_clusters(planned: Sequence[Job]) -> bool:
    return len({(each.name, each.context) for job in planned if (each := job.stack.cluster)}) > 1


def _ask(planned: Sequence[Job], asked: Sequence[Job], worker: Worker, limit: int, watcher: Watcher) -> None:
    runtime = worker.runtime
    if runtime.dry:
        runtime.emit(Planned(f"show what would change, and ask once for {', '.join(j.name for j in asked)}"))
    elif asked[0].command == "destroy":
        consent.ask_to_destroy(planned, asked, runtime)
    else:
        options = replace(worker.options, arguments=for_preview(worker.options.arguments))
        previews = list(consent.as_previews(asked, worker.workspace))
        results = _run(
            previews, replace(worker, options=options, arguments={"keep_stack": False}), limit, watcher
        )
        runtime.cancellation.check()
        if error := next((each.error for each in results if each.details["state"] == "failed"), None):
            raise error
        consent.ask_to_apply(asked, runtime)


def _run(planned: Sequence[Job], worker: Worker, limit: int, watcher: Watcher) -> list[Result]:
    runtime = worker.runtime
    if runtime.dry:
        return [_describe(job, worker) for job in planned]
    # This is not left to the first job, so that a first installation shows its progress.
    for name in {each.name for job in planned if (each := job.stack.cluster) and each.sandbox}:
        sandbox.start(name, runtime)
    return run_jobs(planned, worker, limit, watcher, runtime.cancellation)


def _describe(job: Job, worker: Worker) -> Result:
    after = f", after {', '.join(map(str, job.after))}" if job.after else ""
    worker.runtime.emit(Planned(f"run pulumi.{job.command} on {job.name}{after}"))
    result = worker(job, worker.runtime.observer)
    if isinstance(result.error, TasklibError):
        raise result.error
    return job.skipped("this is a dry run")
