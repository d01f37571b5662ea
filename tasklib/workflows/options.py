"""What a caller chooses for one run. The names are those of the tasks' flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tasklib.errors import UsageError, did_you_mean

GUARDS = ("cluster", "replace", "rights", "unreachable")
#: Long, or short and perhaps run together with other short flags.
OURS_TO_SET = re.compile(r"--(stack|cwd|event-log)(=|$)|-[yfdjeQr]*[sC]")
#: Flags of `pulumi up` that `pulumi preview` does not take. None has a separate value.
UP_ONLY = ("--plan", "--yes", "-y", "--skip-preview", "-f", "--continue-on-error", "--show-full-output")


def for_preview(arguments: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in arguments if each.partition("=")[0] not in UP_ONLY)


def command_name(task: str) -> str:
    """The `command` of a task's result."""
    return task.removeprefix("pulumi.")


@dataclass(frozen=True)
class Options:
    """Durations are in seconds; None leaves the stack's own."""

    replace: Sequence[str] = ()
    target: Sequence[str] = ()
    exclude: Sequence[str] = ()
    target_dependents: bool = False
    #: `key=value`, for this run only.
    config: Sequence[str] = ()
    refresh: bool = False
    preview: bool = False
    plan: Path | None = None
    save_plan: Path | None = None
    exit_code: bool = False
    remove: bool = False
    verify: bool = True
    fail_fast: bool = True
    strict: bool = False
    timeout: float | None = None
    settle: float | None = None
    lock_timeout: float | None = None
    yes: bool = False
    confirm: str | None = None
    allow: Sequence[str] = ()
    #: Handed to Pulumi as they are.
    arguments: Sequence[str] = ()
    #: Set by a run whose stacks are on several clusters, where one unnamed credential would be a guess.
    spans_clusters: bool = False

    def __post_init__(self) -> None:
        for guard in self.allow:
            if guard not in GUARDS:
                hint = did_you_mean(guard, GUARDS) or f"The guards are {', '.join(GUARDS)}."
                raise UsageError(f"There is no guard named {guard!r}.", hint)
        if not all(selector.strip() for selector in (*self.replace, *self.target, *self.exclude)):
            raise UsageError(
                "A selector is empty.", "If it comes from a shell variable, check that it is set."
            )
        if self.target and self.exclude:
            raise UsageError("Pulumi takes --target or --exclude, not both.", "Leave one out.")
        if self.target_dependents and not self.target:
            raise UsageError("--target-dependents has no target to start from.", "Add --target SELECTOR.")
        if not all("=" in pair for pair in self.config):
            raise UsageError("--config was given a key without a value.", "Write it as --config key=value.")
        if self.plan and not self.plan.is_file():
            raise UsageError(
                f"There is no plan at {self.plan}.", "Save one with pulumi.diff --save-plan FILE."
            )
        for argument in self.arguments:
            if OURS_TO_SET.match(argument):
                raise UsageError(
                    f"{argument.partition('=')[0]} cannot be passed to Pulumi: the guards would check one "
                    "stack while it ran on another.",
                    "Name the project and stage as the task's arguments.",
                )
