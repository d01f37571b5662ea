"""Shows a run of many stacks: each stack's output in one piece and in a log file."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from rich.console import RenderableType

from tasklib.config.stack import StackRef
from tasklib.events import Event, Observer, OutputLine, Step, Warn
from tasklib.files import private_dir, state_dir
from tasklib.report.live import LiveDisplay, LiveView, ResourceRows, Row
from tasklib.report.plain import PlainView
from tasklib.report.summary import (
    STATE_STYLES,
    action_lines,
    closing_lines,
    outcome,
    refusal_lines,
    summary_lines,
)
from tasklib.report.text import Line, printable
from tasklib.results import Result, job_of
from tasklib.runtime import once
from tasklib.stages.jobs import Job, Watcher

KEPT_RUNS = 20
#: A run that is younger than this may still be going on.
KEPT_SECONDS = 24 * 3600
#: The output of these tasks is the answer, so it is shown whole even when all went well.
ANSWERING = ("diff", "drift")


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
        self._step = ""
        self._rows = ResourceRows()
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    @property
    def can_ask(self) -> bool:
        return False

    @property
    def activity(self) -> str:
        """Says in a few words what the stack is busy with. Another thread asks, so this works on a copy."""
        for row in list(self._rows.values()):
            if row.busy or row.style == "red":
                return f"{row.name}: {row.text}" if row.text else f"{row.step} {row.name}"
        return self._step

    def emit(self, event: Event) -> None:
        with self._lock:
            super().emit(event)
            self._rows.follow(event)
            if isinstance(event, Warn):
                self.warnings.append(event)
            elif isinstance(event, Step):
                self._step, self._rows = event.text, ResourceRows()

    def close(self) -> None:
        with self._lock:
            os.close(self._file)
            self._file = -1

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


class LiveStageView(StageView):
    """On a terminal, one live table has a row for each stack of the run."""

    def __init__(self, view: LiveView) -> None:
        super().__init__(view)
        self._display = LiveDisplay(view.console, self.render)
        self._jobs: Sequence[Job] = ()
        self._since: dict[StackRef, float] = {}
        self._results: dict[StackRef, Result] = {}

    @contextmanager
    def watching(self, jobs: Sequence[Job]) -> Iterator[None]:
        self._jobs, self._since, self._results = jobs, {}, {}
        self.view.close()
        self._display.start()
        try:
            yield
        finally:
            self._display.stop()

    def show_start(self, job: Job, log: StackLog) -> None:
        self._since[job.ref] = time.monotonic()

    def show_end(self, job: Job, result: Result, log: StackLog | None) -> None:
        self._results[job.ref] = result
        if job.command in ANSWERING or job_of(result).state == "failed":
            self._display.stop()  # The table would otherwise be redrawn under every line.
            super().show_end(job, result, log)
            self._display.start()
        elif log:
            for warning in log.warnings:
                self.view.emit(replace(warning, text=f"{job.ref}: {warning.text}"))

    def render(self) -> RenderableType:
        """Where not all fit, those that run come before those that have ended or wait."""
        return self._display.table([self._row(job) for job in self._jobs], lambda row: row.busy)

    def _row(self, job: Job) -> Row:
        name = str(job.ref)
        if result := self._results.get(job.ref):
            state = job_of(result).state
            return Row(name, state, outcome(result), STATE_STYLES[state])
        if (log := self.logs.get(job.name)) and (since := self._since.get(job.ref)):
            return Row(name, job.command, log.activity, busy=True, since=since)
        awaited = ", ".join(str(need) for need in job.after if need not in self._results)
        return Row(name, "waiting", f"for {awaited or 'its turn'}", "dim")


def watcher_for(view: PlainView) -> StageView:
    return LiveStageView(view) if isinstance(view, LiveView) else StageView(view)
