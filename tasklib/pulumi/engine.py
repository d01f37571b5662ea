"""Runs `up`, `preview`, `refresh` or `destroy`, following its output and its event log."""

import json
import re
import shutil
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tasklib.errors import PulumiError, TasklibError
from tasklib.events import OutputLine, ResourceStep, Warn
from tasklib.files import write_atomically
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.cli import Pulumi, stack_arguments
from tasklib.pulumi.failures import LONGEST_HEADLINE, Diagnostics, explain, shortened
from tasklib.pulumi.noise import NoiseFilter
from tasklib.pulumi.process import Tail, stream
from tasklib.pulumi.run_folder import RunFolder
from tasklib.runtime import Runtime
from tasklib.terminal import COLOR_CODES

KEPT_LINES = 400
#: With fewer free bytes than this, a disk is as good as full.
LEAST_FREE = 65536
#: A bucket has a "Permalink" instead, which is signed and so not for a report.
LINK = re.compile(r"View Live: (https?://[\w.:/@%~-]+)")

#: Pulumi ignores a field that it does not know. This one holds only what a stack file would.
FIELD = "invokePulumiKey"


@dataclass
class Outcome:
    log: EventLog = field(default_factory=EventLog)
    error: TasklibError | None = None
    #: The end of what Pulumi printed, without colour.
    output: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT_LINES))
    #: This is the update's page in Pulumi Cloud.
    link: str | None = None


def applies(operation: str, arguments: Sequence[str]) -> bool:
    return operation != "preview" and "--preview-only" not in arguments


def engine_arguments(
    operation: str, name: str, arguments: Sequence[str], event_log: Path, color: bool
) -> list[str]:
    """The standard flags come first, so that a team's or the user's own can override them."""
    return [
        operation,
        *stack_arguments(name),
        *(["--yes", "--skip-preview"] if applies(operation, arguments) else ["--diff"]),
        "--suppress-progress",
        f"--color={'always' if color else 'never'}",
        f"--event-log={event_log}",
        *arguments,
    ]


def run_engine(
    pulumi: Pulumi,
    folder: RunFolder,
    operation: str,
    arguments: Sequence[str],
    *,
    quiet: bool = False,
    log: EventLog | None = None,
    on_step: Callable[[ResourceStep], None] = lambda step: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Pulumi's failure is in the outcome, since what it did up to then matters too."""
    runtime, outcome = pulumi.runtime, Outcome(log or EventLog())
    log_file = folder.new_path("events.jsonl")
    events, noise, diagnostics = Tail(log_file), NoiseFilter(), outcome.log.diagnostics

    def follow_events() -> None:
        for step in filter(None, map(outcome.log.read, events.lines())):
            on_step(step)
            if not quiet:
                runtime.emit(step)

    def on_line(line: str) -> None:
        follow_events()  # A step may announce a secret that this line quotes.
        outcome.output.append(COLOR_CODES.sub("", line))
        if not outcome.link and (found := LINK.fullmatch(outcome.output[-1].rstrip())):
            outcome.link = found[1]
        if not quiet:
            is_noise = noise.is_noise(outcome.output[-1], is_stopping=diagnostics.is_stopping)
            runtime.emit(OutputLine(line, is_detail=is_noise))

    def follow_and_decide() -> bool:
        follow_events()
        is_wanted = should_stop()
        diagnostics.is_stopping |= is_wanted or runtime.cancellation.requested
        return is_wanted

    argv = engine_arguments(operation, pulumi.name, arguments, log_file, runtime.color)
    # --event-log is a debug flag, and plans are experimental in older versions.
    enabled = {"PULUMI_DEBUG_COMMANDS": "true"}
    if any(argument.startswith(("--plan", "--save-plan")) for argument in arguments):
        enabled["PULUMI_EXPERIMENTAL"] = "true"
    exit_code = stream(
        pulumi.with_environ(enabled).command(*argv),
        runtime,
        folder,
        on_line,
        should_stop=follow_and_decide,
        can_stop=lambda: outcome.log.is_running,
    )
    follow_events()
    if diagnostics.is_stopping and not quiet:
        _tell_other_errors(diagnostics, runtime)
    runtime.cancellation.check()
    if exit_code:
        is_shown = not quiet or operation == "preview"  # A failed preview is printed afterwards.
        outcome.error = _explain(pulumi, operation, exit_code, outcome, is_shown=is_shown)
    if not outcome.log.has_summary and (not exit_code or shutil.disk_usage(folder.make()).free < LEAST_FREE):
        outcome.error = _unrecorded(operation, exit_code, folder.make().parent)
    outcome.log.changes.is_complete = outcome.error is None
    return outcome


def _tell_other_errors(diagnostics: Diagnostics, runtime: Runtime) -> None:
    """Repeats the errors that our interrupt has not caused. Pulumi lists them among those that it has."""
    for error in diagnostics.errors:
        runtime.emit(Warn(f"Pulumi had failed too: {error}"))


def _explain(
    pulumi: Pulumi, operation: str, exit_code: int, outcome: Outcome, *, is_shown: bool
) -> TasklibError:
    """Gives an error whose first line is short. The whole line follows if Pulumi's output is not shown."""
    output, causes = "\n".join(outcome.output), outcome.log.diagnostics.causes()
    error = explain(pulumi.stack, operation, exit_code, output, causes)
    first, *others = error.message.split("\n")
    short = shortened(first, pulumi.runtime.redactor)
    whole = [] if is_shown or len(first) <= LONGEST_HEADLINE else [f"  {first}"]
    error.message = "\n".join([short, *whole, *others])
    return error


def _unrecorded(operation: str, exit_code: int, temporary: Path) -> PulumiError:
    """Pulumi goes on without a word when it cannot write its event log, which then looks like no change."""
    return PulumiError(
        f"pulumi {operation} exited with {exit_code}, but its event log has no summary, so what it did is "
        f"not known. That happens when the disk of {temporary} is full.",
        "Free some space there, or point TMPDIR at another disk, and run this again.",
    )


def add_key(plan: Path, key: Mapping[str, str]) -> None:
    if plan.is_file():
        document = json.loads(plan.read_bytes()) | {FIELD: dict(key)}
        write_atomically(plan.resolve(), json.dumps(document, indent=4), plan.stat().st_mode)


def read_key(plan: Path) -> dict[str, str]:
    try:
        return dict(json.loads(plan.read_bytes())[FIELD])
    except (OSError, ValueError, KeyError, TypeError):  # Pulumi says what is wrong with a damaged plan.
        return {}
