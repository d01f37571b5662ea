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
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.cli import Pulumi, stack_arguments
from tasklib.pulumi.failures import CANCELLED, LONGEST_HEADLINE, SAYS_NOTHING, explain, shortened, text_of
from tasklib.pulumi.process import RunFolder, Tail, stream
from tasklib.terminal import COLOR_CODES

KEPT_LINES = 400
#: With fewer free bytes than this, a disk is as good as full.
LEAST_FREE = 65536
#: A bucket has a "Permalink" instead, which is signed and so not for a report.
LINK = re.compile(r"View Live: (https?://[\w.:/@%~-]+)")
SUMMARY = re.compile(r"(Outputs|Resources):")
#: A destroy ends with this. Our own --remove does that, and also removes what bootstrap made.
STACK_STAYS = re.compile(r"The resources in the stack have been deleted, but|If you want to remove the stack")
FINISHED_STEP = re.compile(r" [ +\-~]{2} (?!pulumi:pulumi:Stack)\S+ [^*]* \w+ed( \w+)? \([\d.]+s\)")

#: A saved plan has the stack's key here, as a stack file would. Pulumi ignores a field that it does not know.
FIELD = "invokePulumiKey"


@dataclass
class Outcome:
    log: EventLog = field(default_factory=EventLog)
    error: TasklibError | None = None
    #: The end of what Pulumi printed, without colour.
    output: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT_LINES))
    #: This is the update's page in Pulumi Cloud.
    link: str | None = None

    def without_diff(self) -> list[str]:
        """Gives only what was said. Pulumi's diff shows every value that is not marked as a secret."""
        if not self.log.changes.by_urn:
            return list(self.output)
        texts = (text_of(event) for event in self.log.messages if not event.get("ephemeral"))
        return [line for text in texts if not SAYS_NOTHING.match(text) for line in text.splitlines()]


class NoiseFilter:
    """Tells which lines only distract from the cause of a failure, and are left to --verbose."""

    def __init__(self) -> None:
        self._is_in_summary = False

    def is_noise(self, line: str, *, is_stopping: bool) -> bool:
        """Takes each line in turn, without colour. After our interrupt, Pulumi says mostly that it came."""
        self._is_in_summary |= bool(SUMMARY.match(line))
        if not is_stopping:
            return bool(STACK_STAYS.match(line))
        if line.startswith("error: "):  # This is the CLI's own, such as a failure to save state.
            return bool(SAYS_NOTHING.match(line.removeprefix("error: ")) or CANCELLED.search(line))
        return not (self._is_in_summary or FINISHED_STEP.match(line))


def engine_arguments(
    operation: str, name: str, arguments: Sequence[str], event_log: Path, color: bool
) -> list[str]:
    """Gives Pulumi's command line. Our flags come first, so that a team's or the user's can override them."""
    only_reads = Arguments.from_words(arguments).only_reads(operation)
    return [
        operation,
        *stack_arguments(name),
        *(["--diff"] if only_reads else ["--yes", "--skip-preview"]),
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
    """Runs the operation. A failure is in the outcome, since what Pulumi did up to then matters too."""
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
    exit_code = stream(
        pulumi.with_environ(_enabling_variables(Arguments.from_words(arguments))).command(*argv),
        runtime,
        folder,
        on_line,
        should_stop=follow_and_decide,
        can_stop=lambda: outcome.log.is_running,
    )
    follow_events()
    if diagnostics.is_stopping and not quiet:
        for error in diagnostics.errors:  # Pulumi lists these among those that our interrupt has caused.
            runtime.emit(Warn(f"Pulumi had failed too: {error}"))
    runtime.cancellation.check()
    is_shown = not quiet or operation == "preview"  # A failed preview is printed afterwards.
    if not outcome.log.has_summary and (not exit_code or shutil.disk_usage(folder.make()).free < LEAST_FREE):
        outcome.error = _unrecorded(operation, exit_code, folder.make().parent)
    elif exit_code:
        outcome.error = _explain(pulumi, operation, exit_code, outcome, is_shown=is_shown)
    outcome.log.changes.is_complete = outcome.error is None
    return outcome


def _enabling_variables(arguments: Arguments) -> dict[str, str]:
    """Switches on --event-log, which is a debug flag, and plans, which are experimental in older versions."""
    variables = {"PULUMI_DEBUG_COMMANDS": "true"}
    if arguments.is_on("plan") or arguments.is_on("save-plan"):
        variables["PULUMI_EXPERIMENTAL"] = "true"
    return variables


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
    """Gives the error for a cut-off event log. Pulumi goes on without a word when it cannot write that."""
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
