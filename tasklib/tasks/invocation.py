"""One run of one task: its flags as options, its view, its signals, and how it ends."""

import atexit
import gc
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke import Exit

from tasklib.config.values import parse_duration
from tasklib.errors import Interrupted, TasklibError, UsageError, did_you_mean, explained
from tasklib.events import Note, Result, Warn
from tasklib.report.document import document
from tasklib.report.plain import PlainView, write_line
from tasklib.report.summary import error_lines, summary_lines
from tasklib.report.text import Line, in_github
from tasklib.runtime import Runtime, lazy
from tasklib.tasks.surface import command_line
from tasklib.workflows.options import Options, command_name

if TYPE_CHECKING:
    from tasklib.config.workspace import Workspace

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DURATIONS = ("timeout", "settle", "lock_timeout")
PATHS = ("plan", "save_plan")

# Python would search what we import for garbage over and over, and again at exit: a fifth of a short run.
gc.set_threshold(50_000)
atexit.register(gc.freeze)


class Invocation:
    def __init__(self, task: str, flags: Mapping[str, Any], *, dry: bool) -> None:
        self.task = task
        self.flags = flags
        #: Set by a task whose standard output is an answer, and not a summary.
        self.answer: Callable[[Result], str] | None = None
        self.summary: Callable[[Result], Iterable[Line]] = summary_lines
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

    @lazy
    def workspace(self) -> "Workspace":
        from tasklib.config import workspace

        return workspace.load(workspace.find(Path.cwd(), self.environ))

    def options(self, **overrides: Any) -> Options:
        chosen = {each.name: self.flags[each.name] for each in fields(Options) if each.name in self.flags}
        chosen |= {name: self.duration(name) for name in DURATIONS if name in chosen}
        chosen |= {name: Path(chosen[name]) for name in PATHS if chosen.get(name) is not None}
        chosen["arguments"] = command_line()[1]
        return Options(**(chosen | overrides))

    def duration(self, flag: str) -> float | None:
        try:
            return None if self.flags[flag] is None else parse_duration(str(self.flags[flag]))
        except ValueError as error:
            raise UsageError(f"--{flag.replace('_', '-')}: {error}") from None

    def on_stack(self, **arguments: Any) -> Result:
        """Runs this task's workflow on the stack that the command line names."""
        from tasklib.config.location import find
        from tasklib.config.memo import Memo
        from tasklib.config.stack import StackRef
        from tasklib.workflows.catalog import run

        memo = Memo(find(Path.cwd(), self.environ), StackRef(self["project"], self["stage"]))
        recalled = memo.recall()
        stack = recalled or self.workspace.resolve(self["project"], self["stage"])
        result = run(self.task, stack, self.options(), self.runtime, **arguments)
        deployed = self.task == "pulumi.up" and not self.runtime.dry
        if deployed and not recalled:  # a task that only reads leaves no file
            memo.keep(stack)
        return result

    def piped_text(self) -> str | None:
        """Standard input without its last line end; None if a person is there to ask instead."""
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
            result = self._outcome_of(body)
            self.view.close()
            self._publish(result)
            self._render(result)
        if cancellation.signum or not result.ok:
            raise Exit(code=result.exit_code or 128 + (cancellation.signum or 0))
        return result

    def _outcome_of(self, body: Callable[["Invocation"], Result]) -> Result:
        try:
            with self.runtime.cancellation.deferred(False):
                self._prepare_reports()
                return body(self)
        except (TasklibError, Interrupted) as error:
            return error.result or Result(command_name(self.task), error=error)
        except Exception as error:
            failure = explained(error, lambda text: self.view.emit(Note(text)))
            return Result(command_name(self.task), error=failure)

    @property
    def _reports(self) -> dict[str, Path | None] | None:
        """The files that CI wants, if it wants anything of this task."""
        files = {name: Path(self[name]) if self.flags.get(name) else None for name in ("report", "junit")}
        wanted = any(files.values()) or in_github(self.environ)
        return files if wanted and "report" in self.flags and not self.runtime.dry else None

    def _prepare_reports(self) -> None:
        if files := self._reports:
            from tasklib.report import ci, masking

            ci.mask(masking.secrets_in(self.environ), self.environ)
            for file in filter(None, files.values()):
                file.parent.mkdir(parents=True, exist_ok=True)

    def _publish(self, result: Result) -> None:
        if result.secrets:
            from tasklib.report import ci

            ci.mask(result.secrets, self.environ)
        if files := self._reports:
            from tasklib.report import ci

            try:
                strict = bool(self.flags.get("strict"))
                ci.publish(result, self.environ, **files, logs=self["report_logs"], strict=strict)
            except OSError as error:
                self.view.emit(Warn(f"Cannot write the report {error.filename}: {error.strerror}."))

    def _render(self, result: Result) -> None:
        if self.runtime.dry:
            result.details["planned"] = [vars(each) for each in self.view.planned]
        elif not self.answer:
            self.view.show(self.summary(result))
        if self.answer and result.ok and not self.flags.get("json"):
            self.view.answer(self.answer(result))
        self.view.show(error_lines(result), aside=True)
        if self.flags.get("json"):
            # Inside a JSON string this escape reads the same, and a CI runner does not obey it.
            write_line(sys.stdout, json.dumps(document(result), indent=2).replace("##[", "#\\u0023["))

    def _choose_view(self) -> PlainView:
        reserved = bool(self.flags.get("json"))
        if self.on_terminal and not self.flags.get("verbose"):
            from tasklib.report.live import LiveView

            return LiveView(self.environ, stdout_is_reserved=reserved)
        return PlainView(self.environ, stdout_is_reserved=reserved)

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()
        # Under nohup a hang-up is meant to be ignored.
        kept = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set()
        handler = self.runtime.cancellation.on_signal
        before = {each: signal.signal(each, handler) for each in SIGNALS if in_main and each not in kept}
        try:
            yield
        finally:
            for each, earlier in before.items():
                signal.signal(each, earlier)


def refuse_arguments(task: str, message: str, context: Any) -> None:
    """Ends a command line that Invoke could not parse as any other bad input is ended."""
    usage = " ".join(["inv", context.name, *(each.name.upper() for each in context.positional_args)])
    hint = f"Usage: {usage}. For its flags: inv --help {context.name}"
    if unknown := re.fullmatch(r"No idea what '(.*)' is!", message):
        is_flag = unknown[1].startswith("-")
        message = f"{context.name} has no {'flag' if is_flag else 'place for the argument'} {unknown[1]}."
        hint = (is_flag and did_you_mean(unknown[1], context.flag_names())) or hint
    elif missing := context.missing_positional_args if "required positional" in message else None:
        message = f"{context.name} needs its {' and '.join(each.name.upper() for each in missing)}."

    def fail(_call: Invocation) -> Result:
        raise UsageError(message, hint)

    Invocation(task, {"json": "--json" in command_line()[0]}, dry=False).perform(fail)
