"""Prints progress as plain lines, for a pipe, a CI log or --verbose."""

import getpass
import os
import re
import select
import sys
import threading
from collections.abc import Iterable, Mapping
from shlex import join
from typing import TextIO

from tasklib.errors import UsageError
from tasklib.events import Diff, Event, Finding, Note, OutputLine, Planned, Progress, Step, Verdicts, Warn
from tasklib.report.diff import diff_lines
from tasklib.report.text import Line, hint_lines, in_github, printable, without_workflow_commands

ROW = re.compile(r" [ +\-~><=]{2} (?P<resource>[^\s:]+:[^\s:]*:[^\s:]+ (?!\()\S*).*")
#: Only a row says these things. Errors come again under Diagnostics.
ONLY_IN_ROWS = re.compile(r"\[diff: [^\]]*\]|warning: .*")
STEP = re.compile(r"\*\*.*?\*\*| [a-z]+(?: replacement| original)? (?=\([\d.]+s\))")
DOTS = re.compile(r"@ [a-z ]+\.*|\.+")

PROGRESS_STEPS = 10


class ProgressRows:
    def __init__(self, *, shows_steps: bool) -> None:
        """A view that has a table of its own does not need the rows to show each step."""
        self._shows_steps = shows_steps
        self._seen: set[tuple[str, str]] = set()

    def is_news(self, line: str) -> bool:
        text = printable(line)
        if not (row := ROW.fullmatch(text)):
            return not DOTS.fullmatch(text.strip())
        said = ONLY_IN_ROWS.findall(text)
        if self._shows_steps:
            step = STEP.search(text, row.end("resource"))
            said.append(step[0] if step else text)
        news = {(row["resource"], part) for part in said} - self._seen
        self._seen |= news
        return bool(news)


class PlainView:
    """Pulumi's output and the summary go to standard output, unless that is kept for an answer or JSON."""

    def __init__(
        self, environ: Mapping[str, str], *, stdout_is_reserved: bool, verbose: bool = False
    ) -> None:
        self.planned: list[Planned] = []
        self._main = sys.stderr if stdout_is_reserved else sys.stdout
        self._in_github = in_github(environ)
        self.verbose = verbose
        self._progress_rows = ProgressRows(shows_steps=True)
        self._lock = threading.RLock()
        self._waiting: dict[tuple[str, str | None], str] = {}
        self._progress: dict[str, int] = {}

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()

    def emit(self, event: Event) -> None:
        with self._lock:
            match event:
                case OutputLine(text):
                    if self.verbose or (not event.is_detail and self._progress_rows.is_news(text)):
                        self._write(self._main, printable(text, keep_color=True))
                case Verdicts(findings):
                    self.show(filter(None, map(self._news, findings)), aside=True)
                case Progress(label, done, total):
                    step = PROGRESS_STEPS * done // max(total, 1)
                    if self._progress.get(label) != step:
                        self._progress[label] = step
                        self.show([Line(f"{label}: {step * 100 // PROGRESS_STEPS}%")], aside=True)
                case Diff():
                    self.show(diff_lines(event))
                case Planned(text, argv, cwd):
                    self.planned.append(event)
                    self.show([Line(f"would {text}" + (f", in {cwd}:\n  {join(argv)}" if argv else ""))])
                case Step(text):
                    self.show([Line(f"> {text}", "bold")], aside=True)
                case Note(text):
                    self.show([Line(text)], aside=True)
                case Warn(text, hint):
                    self.show([Line(f"warning: {text}", "yellow"), *hint_lines(hint)], aside=True)

    def ask(self, prompt: str, *, secret: bool = False) -> str | None:
        if not self.can_ask:
            return None
        self.close()
        try:
            if secret:
                return getpass.getpass(printable(prompt))
            print(printable(prompt), end="", file=sys.stderr, flush=True)
            # A Ctrl-C that lands just before a blocking read would be seen only after it.
            while not select.select([sys.stdin], [], [], 0.2)[0]:
                pass
            return input()
        except EOFError:
            return ""

    def show(self, lines: Iterable[Line], *, aside: bool = False) -> None:
        """Prints the lines. What is `aside` goes to standard error."""
        for line in lines:
            self._write(sys.stderr if aside else self._main, printable(line.text))

    def answer(self, text: str) -> None:
        """Writes to standard output, changing only what a CI runner would obey. Raises if that fails."""
        error = text and write_line(sys.stdout, without_workflow_commands(text) if self._in_github else text)
        if error and not isinstance(error, BrokenPipeError):  # A reader like `head` has taken what it wants.
            raise UsageError(f"Cannot write to standard output: {error.strerror}.")

    def close(self) -> None:
        """Takes down whatever is redrawn in place."""

    def _news(self, finding: Finding) -> Line | None:
        """Gives a line if the finding has changed. What is ready at the first look waits for the summary."""
        key, text = (finding.resource, finding.namespace), f"  {finding.resource}: {finding.description}"
        if (finding.passes() and key not in self._waiting) or self._waiting.get(key) == text:
            return None
        self._waiting[key] = text
        return Line(text)

    def _write(self, stream: TextIO, text: str) -> None:
        write_line(stream, without_workflow_commands(text) if self._in_github else text)


def write_line(stream: TextIO, text: str) -> OSError | None:
    """Prints a line. A failure is returned, so that a run whose reader has gone still ends cleanly."""
    try:
        print(text.encode(stream.encoding, "replace").decode(stream.encoding), file=stream, flush=True)
    except OSError as error:
        # Python would flush what is left at exit, and turn that failure into an exit code of its own.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            before = os.dup(stream.fileno())
            os.dup2(nowhere.fileno(), stream.fileno())
            stream.flush()
            os.dup2(before, stream.fileno())
            os.close(before)
        return error
    return None


def stand_in_for_closed_streams() -> None:
    """Replaces a closed stream, which Python makes None, with one that refuses every write."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))
