"""Plans a run of many stacks, and runs its jobs side by side, each once its needs have ended well."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry
from tasklib.errors import Interrupted, NotReady, Refused, TasklibError
from tasklib.events import Observer, Silent
from tasklib.guards.pending import InUse
from tasklib.pulumi.stack_file import KeyPath
from tasklib.redaction import Redactor
from tasklib.results import JobReport, Result, job_of, new_result
from tasklib.runtime import Cancellation, Runtime
from tasklib.stack.target import locate

#: Python runs a signal's handler only when the main thread wakes.
WAKE_SECONDS = 0.2
#: These commands take a stack before those that it needs. Each is given with what it does to one.
REVERSED = {"destroy": "destroyed", "rollback": "rolled back"}
#: These commands change no resource, so no stack has to wait for another.
UNORDERED = ("adopt", "check")


@dataclass(frozen=True)
class Job:
    stack: Stack
    #: This is the stack's qualified name.
    name: str
    #: This is up, diff, destroy, verify, drift, promote, rollback, adopt or check (of a promotion).
    command: str
    #: Says why the stack is part of the run.
    chosen: str
    #: These jobs must end well first. The jobs that they in turn wait for are not repeated here.
    after: tuple[StackRef, ...] = ()
    #: The preview of a promotion lays these values over the stack's config.
    promoted: Mapping[KeyPath, Any] = field(default_factory=dict)

    @property
    def ref(self) -> StackRef:
        return self.stack.ref

    @property
    def task(self) -> str:
        return f"pulumi.{self.command}"

    @property
    def writes(self) -> bool:
        return self.command not in ("diff", "verify", "drift")

    def label(self, result: Result) -> Result:
        """Adds the fields that a result has in a run of many. Changes and drift do not count as failure."""
        result.stack = self.name
        result.job = JobReport(self.ref.project, self.ref.stage, self.chosen, "done")
        if isinstance(result.error, InUse):
            result.job.state, result.job.reason = "skipped", "it has just been updated"
        elif not (result.ok or result.found_changes):
            result.job.state = "failed"
        return result

    def skipped(self, reason: str, exit_code: int = 0) -> Result:
        """Makes the result of a job that did not run. An `exit_code` marks it as not `ok`."""
        result = new_result(self.task)
        result.stack = self.name
        result.job = JobReport(self.ref.project, self.ref.stage, self.chosen, "skipped", reason)
        if exit_code:
            result.error = TasklibError(f"Skipped: {reason}.")
            result.error.exit_code = exit_code
        return result


Work = Callable[[Job, Runtime], Result]


class Watcher:
    """Subclass this to follow a run. Its methods are all called from the caller's thread."""

    @contextmanager
    def watching(self, jobs: Sequence[Job]) -> Iterator[None]:
        yield

    def started(self, job: Job) -> Observer:
        """Returns an observer for this job alone, which gets its events from other threads."""
        return Silent()

    def ended(self, job: Job, result: Result) -> None:
        """This is called for a skipped job too, which may never have started."""


def plan(
    command: str, chosen: Mapping[StackRef, str], ancestry: Ancestry, runtime: Runtime, *, gated: bool = False
) -> list[Job]:
    """Lists each job after those that it waits for. With `gated`, needs that were not chosen are verified."""
    reasons: dict[StackRef, str] = {}
    if gated:
        for ref in chosen:
            for need in ancestry.stack(ref).needs:
                reasons.setdefault(need, f"needed by {ref.project}, so only verified")
    reasons |= chosen
    after = needs = ancestry.nearest(reasons, among=reasons)
    if command in UNORDERED:
        after = {ref: [] for ref in reasons}
    elif command in REVERSED:
        after = {ref: [] for ref in reversed(needs)}
        for ref in needs:
            for need in needs[ref]:
                after[need].append(ref)
    return [
        Job(
            stack=ancestry.stack(ref),
            name=locate(ancestry.stack(ref), runtime).name,
            command=command if ref in chosen else "verify",
            chosen=reasons[ref],
            after=tuple(after[ref]),
        )
        for ref in TopologicalSorter(after).static_order()
    ]


def run_jobs(
    jobs: Sequence[Job],
    work: Callable[[Job, Observer], Result],
    limit: int,
    watcher: Watcher,
    cancellation: Cancellation,
    *,
    stops_at_failure: bool = False,
) -> list[Result]:
    """Returns a result for every job, even after an interrupt. Of the jobs that can start, the first does."""
    position = {job.ref: index for index, job in enumerate(jobs)}
    sorter = TopologicalSorter({job.ref: job.after for job in jobs})
    sorter.prepare()
    ready: list[int] = []
    running: dict[Future[Result], Job] = {}
    results: dict[StackRef, Result] = {}
    # Maps each job that failed, or was skipped for a failure, to the job that failed.
    causes: dict[StackRef, StackRef] = {}

    def end(job: Job, result: Result) -> None:
        results[job.ref] = result
        if job_of(result).state == "failed" or isinstance(result.error, InUse):
            causes[job.ref] = job.ref
        sorter.done(job.ref)
        watcher.ended(job, result)

    with cancellation.deferred(), watcher.watching(jobs), ThreadPoolExecutor(limit) as pool:
        while sorter.is_active():
            for ref in sorter.get_ready():
                heappush(ready, position[ref])
            if ready and len(running) < limit:
                job = jobs[heappop(ready)]
                if cancellation.signum:
                    exit_code = Interrupted(cancellation.signum).exit_code
                    end(job, job.skipped("the run was interrupted", exit_code))
                elif cause := next((causes[ref] for ref in job.after if ref in causes), None):
                    causes[job.ref] = cause
                    end(job, _held_back(job, cause, results[cause]))
                elif causes and stops_at_failure:
                    end(job, job.skipped("another stack has failed", Refused.exit_code))
                else:
                    running[pool.submit(work, job, watcher.started(job))] = job
                continue
            try:
                ended = wait(running, WAKE_SECONDS, FIRST_COMPLETED).done
            except KeyboardInterrupt:  # A caller from Python has no signal handler of ours.
                cancellation.request(signal.SIGINT)
                continue
            for future in ended:
                end(running.pop(future), future.result())
    return [results[job.ref] for job in jobs]


def _held_back(job: Job, cause: StackRef, failure: Result) -> Result:
    if job.command in REVERSED:
        return job.skipped(f"{cause}, which needs it, was not {REVERSED[job.command]}", failure.exit_code)
    problem = "is not ready" if isinstance(failure.error, NotReady) else "failed"
    return job.skipped(f"it needs {cause}, which {problem}", failure.exit_code)


def perform(work: Work, runtime: Runtime, job: Job, observer: Observer) -> Result:
    """Does a job's work with a runtime of its own, and turns any failure into its result."""
    began = time.monotonic()
    # Each stack has a redactor of its own, so that none waits while another's secrets are decrypted.
    runtime = replace(runtime, observer=observer, redactor=Redactor())
    result = runtime.result_of(job.task, partial(work, job, runtime))
    if result.job is None:
        job.label(result)
    job_of(result).seconds = round(time.monotonic() - began, 1)
    return result
