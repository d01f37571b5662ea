"""On a terminal, one live table has a row for each stack of the run."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from rich.console import RenderableType

from tasklib.config.stack import StackRef
from tasklib.report.live import LiveDisplay, LiveView, Row
from tasklib.report.many import STATE_STYLES, StackLog, StageView, outcome
from tasklib.report.plain import PlainView
from tasklib.results import Result, job_of
from tasklib.stages.jobs import Job

#: The output of these tasks is the answer, so it is shown whole even when all went well.
ANSWERING = ("diff", "drift")


class LiveStageView(StageView):
    def __init__(self, view: PlainView) -> None:
        super().__init__(view)
        assert isinstance(view, LiveView)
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
