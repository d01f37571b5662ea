"""Shows a run of many stacks: each stack's output in one piece and in a log file, and a summary of all."""

import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from tasklib.events import Event, Observer, OutputLine, ResourceStep, Step, Verdicts, Warn
from tasklib.files import private_dir, state_dir
from tasklib.pulumi.urn import label_of
from tasklib.report.plain import PlainView
from tasklib.report.summary import (
    action_lines,
    closing_lines,
    describe,
    error_lines,
    finding_lines,
    headline,
    refusal_lines,
    say_running,
    simulation_lines,
    summary_lines,
)
from tasklib.report.text import Line, columns, printable
from tasklib.results import Result, StageResult, job_of
from tasklib.runtime import once
from tasklib.stages.jobs import Job, Watcher

KEPT_RUNS = 20
#: A run that is younger than this may still be going on.
KEPT_SECONDS = 24 * 3600

STATE_STYLES = {"done": "green", "failed": "red", "skipped": "yellow"}


def new_log_folder() -> Path:
    logs = private_dir(state_dir() / "logs")
    for old in sorted(logs.iterdir(), reverse=True)[KEPT_RUNS - 1 :]:
        with suppress(OSError):  # Another run is pruning too.
            if time.time() - old.stat().st_mtime > KEPT_SECONDS:
                shutil.rmtree(old)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=logs))


class StackLog(PlainView):
    """Keeps what a run of this stack alone would have printed to a pipe. It never asks."""

    def __init__(self, path: Path, verbose: bool = False) -> None:
        super().__init__({}, stdout_is_reserved=False, verbose=verbose)
        self.path = path
        self.lines: list[str] = []
        self.warnings: list[Warn] = []
        #: This says in a few words what the stack is busy with.
        self.activity = ""
        self._step = ""
        self._busy: dict[str, str] = {}
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    @property
    def can_ask(self) -> bool:
        return False

    def emit(self, event: Event) -> None:
        with self._lock:
            super().emit(event)
            self._follow(event)
            self.activity = next(iter(self._busy.values()), self._step)

    def close(self) -> None:
        with self._lock:
            os.close(self._file)
            self._file = -1

    def _follow(self, event: Event) -> None:
        match event:
            case Warn():
                self.warnings.append(event)
            case Step(text):
                self._step, self._busy = text, {}
            case ResourceStep(urn, op, "started", provider) if provider and op != "same":
                self._busy[urn] = f"{op} {label_of(urn)}"
            case ResourceStep(urn):
                self._busy.pop(urn, None)
            case Verdicts(findings):
                for finding in findings:
                    self._busy[finding.urn or finding.resource] = f"{finding.resource}: {describe(finding)}"
                    if finding.passes():
                        del self._busy[finding.urn or finding.resource]

    def _write(self, stream: TextIO, text: str) -> None:
        self.lines.append(text)
        with suppress(OSError):  # A full disk is no reason to abandon an update.
            os.write(self._file, f"{printable(text)}\n".encode(errors="replace"))


class StageView(Watcher):
    """In a pipe or a CI log, prints a line when a stack starts, and its whole block when it ends."""

    def __init__(self, view: PlainView) -> None:
        self.view = view
        #: Maps the name of each running job to its log.
        self.logs: dict[str, StackLog] = {}

    @once
    def _make_folder(self) -> Path:
        return new_log_folder()

    def started(self, job: Job) -> Observer:
        name = f"{job.ref.project}@{job.ref.stage}.log"
        log = self.logs[job.name] = StackLog(self._make_folder() / name, self.view.verbose)
        self.show_start(job, log)
        return log

    def ended(self, job: Job, result: Result) -> None:
        log = self.logs.pop(job.name, None)
        job_of(result).log = str(log.path) if log else None
        self.show_end(job, result, log)
        if log:
            log.show([*summary_lines(result), *closing_lines(result)])
            log.close()

    def show_start(self, job: Job, log: StackLog) -> None:
        self.view.show([Line(f"> {job.ref}: {job.command} started, with its log in {log.path}")], aside=True)

    def show_end(self, job: Job, result: Result, log: StackLog | None) -> None:
        if log and log.lines:
            self.view.show([Line(f"--- {job.ref} ---", "bold")])
            for line in log.lines:
                self.view.emit(OutputLine(line))
        if job.command == "diff":
            self.view.show([*action_lines(result), *refusal_lines(result)])
        state = job_of(result).state
        self.view.show([Line(f"--- {job.ref} {state}: {outcome(result)}", STATE_STYLES[state])])


def stage_summary(result: Result) -> Iterator[Line]:
    if not isinstance(result, StageResult):
        return
    rows: list[tuple[str, ...]] = []
    for stack in result.stacks:
        yield from _diagnosis(stack)
        job = job_of(stack)
        rows.append(
            (job.state, job.ref, "" if job.state == "skipped" else f"{job.seconds:.0f}s", outcome(stack))
        )
    if rows:
        yield Line("")
    for stack, row in zip(result.stacks, columns(rows), strict=True):
        yield Line(f"  {row}", "yellow" if stack.exit_code == 6 else STATE_STYLES[job_of(stack).state])
    yield from simulation_lines(result.stacks)
    if logs := [job.log for job in map(job_of, result.stacks) if job.log]:
        yield Line(f"Logs: {Path(logs[0]).parent}", "dim")
    if result.ok:
        yield Line(f"{result.stage}: {tally(result)}", "bold green")


def tally(result: StageResult) -> str:
    counts = Counter[str](job_of(stack).state for stack in result.stacks)
    return (
        ", ".join(f"{counts[state]} {state}" for state in STATE_STYLES if counts[state]) or "no stack chosen"
    )


def outcome(result: Result) -> str:
    """Says in one line how a stack ended, and which release it runs now."""
    if reason := job_of(result).reason:
        ending = reason
    elif result.error and not (result.command == "diff" and result.exit_code == 6):
        ending = result.error.message.partition("\n")[0]
    else:
        ending = headline(result)
    running = say_running(result)
    return f"{ending.removesuffix('.')}. {running}" if running else ending


def _diagnosis(result: Result) -> Iterator[Line]:
    if job_of(result).state == "skipped":
        return
    if result.ok or (result.command, result.exit_code) == ("diff", 6):
        lines = list(finding_lines([finding for finding in result.readiness if finding.addresses]))
    else:
        lines = [*summary_lines(result), *error_lines(result)]
        if log := job_of(result).log:
            lines.append(Line(f"log: {log}", "dim"))
    if lines:
        yield from (Line(""), Line(str(result.stack), "bold"), *lines)
