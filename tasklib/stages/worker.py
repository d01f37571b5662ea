"""Runs one job of a stage: the workflow of one stack, in a session of its own."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from tasklib import workflows
from tasklib.config.stack import StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import (
    ChangesFound,
    TasklibError,
)
from tasklib.events import Observer, Warn
from tasklib.options import Options
from tasklib.redaction import Redactor
from tasklib.results import Result, job_of, new_result
from tasklib.runtime import Runtime
from tasklib.stack.state import read_state
from tasklib.stages.deployed import undeclared_references
from tasklib.stages.jobs import Job

VERIFY_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "show_secrets", "spans_clusters")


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
    #: This runs as a job starts, and may raise.
    precondition: Callable[[Runtime], None] = lambda _: None

    def __call__(self, job: Job, observer: Observer) -> Result:
        return perform(job, observer, self.runtime, partial(self._run, job))

    def _run(self, job: Job, runtime: Runtime) -> Result:
        if job.ref in self.failed_builds:
            raise self.failed_builds[job.ref]
        self.precondition(runtime)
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
            if job.command == "diff" and job.promoted:
                session = session.derive(session.target, options, lambda file: file.with_values(job.promoted))
            workflows.perform(job.task, session, result, **shared, **self.arguments)
        return result

    def _look_first(self, job: Job, session: Session) -> Result | None:
        """Warns of what state shows, and skips what there is no point in running."""
        if job.command in ("verify", "rollback"):
            return None
        state, runtime = session.state.read(), session.runtime
        for warning in undeclared_references(self.workspace, job.stack, state, runtime):
            runtime.emit(warning)
        if job.command == "diff":
            return self._without_upstream(job, runtime)
        is_empty = not (state.resources or state.pending_operations)
        if is_empty and job.command in ("destroy", "drift") and not self.options.remove:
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


def perform(job: Job, observer: Observer, runtime: Runtime, work: Callable[[Runtime], Result]) -> Result:
    """Does a job's work with a runtime of its own, and turns any failure into its result."""
    began = time.monotonic()
    # Each stack has a redactor of its own, so that none waits while another's secrets are decrypted.
    runtime = replace(runtime, observer=observer, redactor=Redactor())
    result = runtime.result_of(job.task, partial(work, runtime))
    if result.job is None:
        job.label(result)
    job_of(result).seconds = round(time.monotonic() - began, 1)
    return result
