"""What a caller chooses for one run. Each field is also the one declaration of the flag of that name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any

from tasklib.config.values import format_duration, parse_duration
from tasklib.errors import UsageError, did_you_mean
from tasklib.pulumi import arguments as pulumi_arguments

CONSENT = ("allow", "confirm")
#: --allow takes the names of these guards.
OVERRIDES = (
    "backend",
    "cluster",
    "config",
    "data",
    "downtime",
    "needs",
    "preflight",
    "replace",
    "revision",
    "rights",
    "rollback",
    "unreachable",
)


def flag(default: Any, help: str, parse: Callable[[str], object] | None = None) -> Any:
    """The default gives the flag's type. `parse` turns what was typed into the field's value."""
    return field(default=default, metadata={"help": help, "parse": parse})


def _spelled(name: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    text = format_duration(value) if isinstance(value, int | float) else str(value)
    return [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]


@dataclass(frozen=True)
class Options:
    """Durations are in seconds, and None leaves the stack's own setting in force."""

    replace: Sequence[str] = flag((), "Replace the resources of this selector. Repeatable.")
    target: Sequence[str] = flag((), "Touch only the resources of this selector. Repeatable.")
    exclude: Sequence[str] = flag(
        (), "Leave the resources of this selector alone. Repeatable; needs Pulumi 3.158."
    )
    target_dependents: bool = flag(False, "Also touch what depends on the targets.")
    config: Sequence[str] = flag((), "key=value, for this run only. Repeatable.")
    refresh: bool = flag(False, "Read the cluster first, to undo changes made by hand.")
    preview: bool = flag(False, "Show a preview first.")
    verbose: bool = flag(False, "Print all of Pulumi's output as it is, instead of our diff and live view.")
    plan: Path | None = flag(None, "Apply exactly this plan, from pulumi.diff --save-plan.", Path)
    save_plan: Path | None = flag(None, "Save the plan to this file.", Path)
    exit_code: bool = flag(False, "Exit 6 if there are changes.")
    remove: bool = flag(False, "Also remove the stack, its stack file, and what `bootstrap: auto` made.")
    verify: bool = flag(True, "Check readiness afterwards, and before a project that needs this one starts.")
    fail_fast: bool = flag(True, "Stop waiting for what keeps failing.")
    strict: bool = flag(False, "Fail on what is suspended or in doubt; in a diff, on a refusal.")
    timeout: float | None = flag(None, "How long to wait, like 90s or 10m.", parse_duration)
    settle: float | None = flag(None, "How long a new pod must stay ready.", parse_duration)
    lock_timeout: float | None = flag(None, "How long to wait for another run's lock.", parse_duration)
    yes: bool = flag(False, "Do not ask. A protected stage needs --confirm instead.")
    confirm: str | None = flag(
        None, "The stack's qualified name: go ahead on a protected stage without asking."
    )
    allow: Sequence[str] = flag((), "Override the guard that a refusal names, like cluster. Repeatable.")
    #: What follows `--`, which is handed to Pulumi as it is.
    arguments: Sequence[str] = ()
    #: Set by a run whose stacks are on several clusters, where one unnamed credential would be a guess.
    spans_clusters: bool = False
    rollback_on_failure: bool = flag(False, "Return to the last ready release if this one fails.")
    skip_unchanged: bool = flag(False, "Only verify, if nothing has changed since the last ready release.")
    to: str | None = flag(None, "The number of the release, from pulumi.history.")
    config_only: bool = flag(False, "Restore only the release's config, and keep today's program.")
    rerun_jobs: bool = flag(False, "Also run again the Jobs that had completed in that release.")
    skip_preview: bool = flag(
        False, "Deploy with no preview, so the guards are blind. Refused where data or `keep:` is at stake."
    )
    show_secrets: bool = flag(False, "Print the logs of pods as they are, with any secrets in them.")
    #: `stacks.destroy` lists here the kind, namespace and name of the objects of all its stacks.
    destroyed_too: frozenset[tuple[str, str | None, str]] = frozenset()
    #: `stacks.prune` destroys a stack only if it has not been updated since this time.
    idle_since: datetime | None = None
    #: A run of a stage has built every stack before the first one starts.
    is_built: bool = False
    #: `stacks.destroy` has asked the `needs` guard for all its stacks at once.
    has_checked_dependents: bool = False
    #: `stacks.promote` rolls back because of a failure, so a retry is not refused afterwards.
    is_automatic: bool = False

    def as_flags(self, added: Sequence[str] = ()) -> list[str]:
        """Spells these options as a command line, where `added` wins. Consent is never passed on."""
        words = []
        for option in fields(self):
            if not option.metadata or option.name in CONSENT:
                continue
            name, value = option.name.replace("_", "-"), getattr(self, option.name)
            if option.default == ():
                words += [word for item in value for word in _spelled(name, item)]
            elif value != option.default and f"--{name}" not in added:
                words += _spelled(name, value)
        # Invoke refuses a switch that is given twice.
        words += [
            word for index, word in enumerate(added) if word != "--refresh" or word not in added[:index]
        ]
        return [*words, *(["--", *self.arguments] if self.arguments else [])]

    def __post_init__(self) -> None:
        if not all(selector.strip() for selector in (*self.replace, *self.target, *self.exclude)):
            raise UsageError(
                "A selector is empty.", "If it comes from a shell variable, check that it is set."
            )
        if self.target and self.exclude:
            raise UsageError("Pulumi takes --target or --exclude, not both.", "Leave one out.")
        if self.skip_preview and self.preview:
            raise UsageError("--preview and --skip-preview contradict each other.", "Leave one out.")
        if self.target_dependents and not self.target:
            raise UsageError("--target-dependents has no target to start from.", "Add --target SELECTOR.")
        if not all("=" in pair for pair in self.config):
            raise UsageError("--config was given a key without a value.", "Write it as --config key=value.")
        if self.plan and not self.plan.is_file():
            raise UsageError(
                f"There is no plan at {self.plan}.", "Save one with pulumi.diff --save-plan FILE."
            )
        for name in self.allow:
            if name not in OVERRIDES:
                hint = did_you_mean(name, OVERRIDES) or f"The guards are {', '.join(OVERRIDES)}."
                raise UsageError(f"There is no guard named {name!r}.", hint)
        pulumi_arguments.parse(self.arguments, "the command line")
