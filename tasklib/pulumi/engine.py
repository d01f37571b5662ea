"""Runs `up`, `preview`, `refresh` or `destroy`, following its output and its event log."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tasklib.errors import TasklibError
from tasklib.events import OutputLine, ResourceStep
from tasklib.pulumi.cli import Pulumi, stack_arguments
from tasklib.pulumi.diagnostics import COLOR_CODES
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.failures import explain
from tasklib.pulumi.process import Tail, stream
from tasklib.pulumi.run_folder import RunFolder

KEPT_LINES = 400


@dataclass
class Outcome:
    log: EventLog = field(default_factory=EventLog)
    error: TasklibError | None = None
    #: The end of what Pulumi printed, without colour.
    output: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT_LINES))


def engine_arguments(
    operation: str, name: str, arguments: Sequence[str], *, event_log: str, color: bool
) -> list[str]:
    """The standard flags come first, so that a team's or the user's own can override them."""
    applies = operation != "preview" and "--preview-only" not in arguments
    return [
        operation,
        *stack_arguments(name),
        *(["--yes", "--skip-preview"] if applies else ["--diff"]),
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
    on_step: Callable[[ResourceStep], None] = lambda step: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Pulumi's failure is in the outcome, since what it did up to then matters too."""
    runtime, outcome = pulumi.runtime, Outcome()
    log_file = folder.new_path("events.jsonl")
    events = Tail(log_file)

    def follow_events() -> None:
        for step in filter(None, map(outcome.log.read, events.lines())):
            on_step(step)
            if not quiet:
                runtime.emit(step)

    def on_line(line: str) -> None:
        line = pulumi.hide_secrets(line)
        outcome.output.append(COLOR_CODES.sub("", line))
        if not quiet:
            runtime.emit(OutputLine(line))

    def follow_and_decide() -> bool:
        follow_events()
        return should_stop()

    argv = engine_arguments(operation, pulumi.name, arguments, event_log=str(log_file), color=runtime.color)
    # --event-log is a debug flag, and plans are experimental in older versions.
    unlocked = {"PULUMI_DEBUG_COMMANDS": "true"}
    if any(argument.startswith(("--plan", "--save-plan")) for argument in arguments):
        unlocked["PULUMI_EXPERIMENTAL"] = "true"
    exit_code = stream(
        pulumi.with_environ(unlocked).command(*argv),
        runtime,
        folder,
        on_line,
        should_stop=follow_and_decide,
        can_stop=lambda: outcome.log.running,
    )
    follow_events()
    runtime.cancellation.check()
    if exit_code:
        causes = list(map(pulumi.hide_secrets, outcome.log.diagnostics.causes()))
        outcome.error = explain(pulumi.stack, operation, exit_code, "\n".join(outcome.output), causes)
    return outcome
