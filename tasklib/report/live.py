"""On a terminal, one live table follows each resource from Pulumi's step to its verdict."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tasklib import terminal
from tasklib.events import Event, Finding, OutputLine, Progress, ResourceStep, Verdicts
from tasklib.pulumi.urn import label_of
from tasklib.report.plain import PlainView, ProgressRows
from tasklib.report.summary import STYLES
from tasklib.report.text import Line, printable

SPARE_LINES = 4
#: A row that is not busy is marked by its style. Any other style means that it went well.
MARKS = {"red": "✗", "yellow": "-", "dim": "·"}


@dataclass
class Row:
    name: str
    step: str = ""
    text: str = ""
    style: str = ""
    busy: bool = False
    since: float = field(default_factory=time.monotonic)


class ResourceRows(dict[str, Row]):
    """Has a row for each resource that Pulumi works on, or that has a verdict."""

    def follow(self, event: Event) -> None:
        if isinstance(event, ResourceStep):
            self._follow_step(event)
        elif isinstance(event, Verdicts):
            for finding in event.findings:
                self._follow_verdict(finding)

    def _follow_step(self, step: ResourceStep) -> None:
        if step.planning or not step.provider or (step.op == "same" and step.urn not in self):
            return
        row = self.setdefault(step.urn, Row(label_of(step.urn)))
        row.step, row.busy = step.op, step.phase == "started"
        if step.phase != "started":
            row.style = "red" if step.phase == "failed" else "green"

    def _follow_verdict(self, finding: Finding) -> None:
        # The objects of a Helm release share its URN, and checks have none.
        own = finding.urn if finding.urn and "helm.sh/v3:Release::" not in finding.urn else None
        row = self.setdefault(own or f"{finding.namespace} {finding.resource}", Row(""))
        row.name, row.text = finding.resource, finding.description
        row.busy, row.style = finding.status == "progressing", STYLES[finding.status]


class LiveDisplay:
    """Starting or stopping twice is harmless, and so is a terminal that has gone."""

    def __init__(self, console: Console, render: Callable[[], RenderableType]) -> None:
        self._console = console
        self._render = render
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")

    def start(self) -> None:
        with terminal.lock, suppress(OSError):
            if self._live is None:
                # A Live that was started before would erase what has been printed since it stopped.
                self._live = Live(
                    console=self._console,
                    get_renderable=self._render,
                    transient=True,
                    refresh_per_second=8,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                terminal.displays.add(self)
                self._live.start()

    def stop(self) -> None:
        with terminal.lock, suppress(OSError):
            live, self._live = self._live, None
            terminal.displays.discard(self)
            if live:
                live.stop()

    def table(self, rows: Sequence[Row], rank: Callable[[Row], Any], lines_above: int = 0) -> Group:
        """Draws the rows in their own order. If not all fit, those of the highest `rank` are kept."""
        room = max(self._console.height - SPARE_LINES - lines_above, 1)
        kept = {id(row) for row in sorted(rows, key=rank, reverse=True)[:room]}
        table = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, None, None, 1):
            table.add_column(no_wrap=True, overflow="ellipsis", ratio=ratio)
        for row in (row for row in rows if id(row) in kept):
            mark = self._spinner if row.busy else Text(MARKS.get(row.style, "✓"), row.style)
            step = f"{row.step} {time.monotonic() - row.since:.0f}s" if row.busy else row.step
            text = printable(row.text).replace("\n", " ")
            table.add_row(mark, Text(printable(row.name)), Text(step, "dim"), Text(text, row.style))
        more = [Text(f"… and {len(rows) - room} more", "dim")] if len(rows) > room else []
        return Group(table, *more) if rows else Group()


class QuietConsole(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and leave Pulumi running."""
        self.quiet = True


class LiveView(PlainView):
    def __init__(self, environ: Mapping[str, str], *, stdout_is_reserved: bool) -> None:
        super().__init__(environ, stdout_is_reserved=stdout_is_reserved)
        self.console = QuietConsole(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._rows = ResourceRows()
        self._bars: dict[str, Progress] = {}
        self._progress_rows = ProgressRows(shows_steps=False)
        self._display = LiveDisplay(self.console, self.render)

    def emit(self, event: Event) -> None:
        with self._lock:
            match event:
                case OutputLine(text):
                    if not event.is_detail and self._progress_rows.is_news(text):
                        self._print(Text.from_ansi(printable(text, keep_color=True)))
                case ResourceStep() | Verdicts():
                    self._rows.follow(event)
                case Progress(label, done, total):
                    self._bars[label] = event
                    if done >= total:
                        del self._bars[label]
                case _:
                    super().emit(event)
            if self._rows or self._bars:
                self._display.start()
            else:
                self.close()

    def show(self, lines: Iterable[Line], *, aside: bool = False) -> None:
        for line in lines:
            self._print(Text(printable(line.text), line.style))

    def close(self) -> None:
        with self._lock:
            self._rows.clear()
            self._display.stop()

    def render(self) -> RenderableType:
        """Rich calls this from its own thread, so it works on copies."""
        bars = Table.grid(padding=(0, 2))
        for bar in list(self._bars.values()):
            share = f"{100 * bar.done // max(bar.total, 1)}%"
            bars.add_row(Text(printable(bar.label)), ProgressBar(bar.total, bar.done, width=30), share)
        rows = list(self._rows.values())
        table = self._display.table(rows, lambda row: (row.style == "red", row.busy), bars.row_count)
        return Group(bars, table) if bars.row_count else table

    def _print(self, text: Text) -> None:
        with suppress(OSError):  # The terminal has gone.
            self.console.print(text)
