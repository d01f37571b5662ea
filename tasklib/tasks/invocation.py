"""Runs one task. It turns flags into options, chooses the view, handles signals and reports the result."""

import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from invoke import Exit

from tasklib.config import workspace
from tasklib.errors import UsageError
from tasklib.events import Warn
from tasklib.options import Options
from tasklib.report.answers import document
from tasklib.report.diff import with_public_values
from tasklib.report.plain import PlainView, stand_in_for_closed_streams
from tasklib.report.summary import closing_lines, error_lines, summary_lines
from tasklib.report.text import in_github
from tasklib.results import Result, new_result
from tasklib.runtime import Runtime, once
from tasklib.stack.state import StateStore
from tasklib.stack.target import locate
from tasklib.tasks import deferred
from tasklib.terminal import command_line

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Invocation:
    def __init__(self, task: str, flags: Mapping[str, Any], *, dry: bool) -> None:
        stand_in_for_closed_streams()
        self.task = task
        self.flags = flags
        #: A task sets this if its standard output is an answer, and not a summary.
        self.answer: Callable[[Any], str] | None = None
        self.environ = dict(os.environ)
        self.view = self._choose_view()
        color = self.on_terminal and not self.environ.get("NO_COLOR")
        self.runtime = Runtime(self.view, self.environ, dry=dry, color=color)

    def __getitem__(self, flag: str) -> Any:
        return self.flags[flag]

    @property
    def on_terminal(self) -> bool:
        watched = (sys.stderr,) if self.flags.get("json") else (sys.stdout, sys.stderr)
        return all(stream.isatty() for stream in watched) and self.environ.get("TERM") != "dumb"

    @property
    def is_live(self) -> bool:
        return self.on_terminal and not self.flags.get("verbose")

    @once
    def load_workspace(self) -> workspace.Workspace:
        return workspace.load(workspace.find(Path.cwd(), self.environ))

    def options(self, **overrides: Any) -> Options:
        given = (option for option in fields(Options) if option.name in self.flags)
        chosen = {option.name: self.parsed(option.name, option.metadata["parse"]) for option in given}
        return Options(**(chosen | overrides), arguments=command_line()[1])

    def parsed(self, flag: str, parse: Callable[[str], Any] | None) -> Any:
        try:
            return parse(str(self[flag])) if parse and self[flag] is not None else self[flag]
        except ValueError as error:
            raise UsageError(f"--{flag.replace('_', '-')}: {error}") from None

    def on_stack(self, **arguments: Any) -> Result:
        """Runs this task's workflow on the stack that the command line names."""
        stack, options = self.load_workspace().resolve(self["project"], self["stage"]), self.options()
        with (
            self.runtime.recording(new_result(self.task)) as result,
            closing(StateStore(locate(stack, self.runtime), self.runtime)) as state,
        ):
            if "report" in self.flags:  # All these tasks read state, which Pulumi can export while they load.
                state.prefetch()
            session = deferred.session.Session(stack, options, self.runtime, state)
            deferred.workflows.perform(self.task, session, result, **arguments)
        return result

    def piped_text(self) -> str | None:
        """Reads standard input, without its last line end. Returns None if a person is there to ask."""
        if self.runtime.dry or sys.stdin is None or sys.stdin.isatty():
            return None
        try:
            return re.sub(r"\r?\n\Z", "", sys.stdin.buffer.read().decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise UsageError("Standard input is not UTF-8 text.", "Encode binary data as base64.") from None

    def perform(self, body: Callable[["Invocation"], Result]) -> Result:
        """Raises Exit on failure, which also keeps Invoke from running the next task."""
        cancellation = self.runtime.cancellation
        with self._handling_signals(), cancellation.deferred():
            result = self.runtime.result_of(self.task, lambda: self._run(body))
            self.view.close()
            self._publish(result)
            self._render(result)
        if cancellation.signum or not result.ok:
            raise Exit(code=result.exit_code or 128 + (cancellation.signum or 0))
        return result

    def _run(self, body: Callable[["Invocation"], Result]) -> Result:
        with self.runtime.cancellation.deferred(False):
            self._prepare_reports()
            return body(self)

    @property
    def _reports(self) -> dict[str, Path | None] | None:
        """Gives the files that CI wants, or None if it wants nothing of this task."""
        files = {name: Path(self[name]) if self.flags.get(name) else None for name in ("report", "junit")}
        wanted = any(files.values()) or in_github(self.environ)
        return files if wanted and "report" in self.flags and not self.runtime.dry else None

    def _prepare_reports(self) -> None:
        if files := self._reports:
            for file in filter(None, files.values()):
                file.parent.mkdir(parents=True, exist_ok=True)

    def _publish(self, result: Result) -> None:
        if result.secrets:
            deferred.ci.mask(result.secrets, self.environ)
        if files := self._reports:
            try:
                strict = bool(self.flags.get("strict"))
                reported, logs = self._as_reported(result), self["report_logs"]
                deferred.ci.publish(reported, self.environ, **files, logs=logs, strict=strict)
            except OSError as error:
                self.view.emit(Warn(f"Cannot write the report {error.filename}: {error.strerror}."))

    def _render(self, result: Result) -> None:
        if self.runtime.dry:
            result.planned = [vars(event) for event in self.view.planned]
        elif not self.answer:
            self.view.show(summary_lines(result, verbose=self.view.verbose))
        try:
            if self.flags.get("json"):
                text = json.dumps(document(self._as_reported(result)), indent=2)
                # Inside a JSON string this escape reads the same, and a CI runner does not obey it.
                self.view.answer(text.replace("##[", "#\\u0023["))
            elif self.answer and result.ok:
                self.view.answer(self.answer(result))
        except UsageError as error:
            self.view.show(error_lines(result), aside=True)
            error.exit_code = result.exit_code or error.exit_code
            result.error = error
        self.view.show(closing_lines(result), aside=not result.ok)

    def _as_reported(self, result: Result) -> Result:
        return result if self.flags.get("report_values") else with_public_values(result)

    def _choose_view(self) -> PlainView:
        reserved = bool(self.flags.get("json"))
        if self.is_live:
            from tasklib.report.live import LiveView  # Rich is slow to load.

            return LiveView(self.environ, stdout_is_reserved=reserved)
        return PlainView(self.environ, stdout_is_reserved=reserved, verbose=bool(self.flags.get("verbose")))

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()
        # Under nohup a hang-up is meant to be ignored.
        kept = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()
        handler = self.runtime.cancellation.on_signal
        before = {
            signum: signal.signal(signum, handler) for signum in SIGNALS if in_main and signum not in kept
        }
        try:
            yield
        finally:
            for signum, earlier in before.items():
                signal.signal(signum, earlier)
