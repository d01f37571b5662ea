"""Declares a task by the names of its flags, with a body that gets them as one Invocation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from invoke import Argument, Context, Task

from tasklib.options import Options

#: Flags by name, each with its default and its help text.
Flags = dict[str, tuple[Any, str]]

FLAGS: Flags = {
    "project": (None, "A project in stacks.yaml."),
    "stage": (None, "A stage in stacks.yaml."),
    # These choose how a run is shown. Those that change what it does are the fields of Options.
    "json": (False, "Print one JSON document, on failure too; everything else goes to standard error."),
    "all": (False, "List every row, however many there are. --json always does."),
    "report": (None, "Write a Markdown report to this file."),
    "report-logs": (False, "Include pod logs in reports."),
    "report-values": (False, "Include every changed value in reports and JSON, but never a secret."),
    "junit": (None, "Write the readiness results to this file as JUnit XML."),
    **{
        option.name.replace("_", "-"): (
            [] if option.default == () else option.default,
            option.metadata["help"],
        )
        for option in fields(Options)
        if option.metadata
    },
}

STACK = ("project", "stage")
SELECTORS = ("target", "exclude", "target-dependents")
READINESS = ("timeout", "settle", "strict", "fail-fast", "show-secrets")
RELEASE = ("rollback-on-failure", "skip-unchanged")
REPORTS = ("report", "report-logs", "junit")
#: Every task that runs Pulumi's engine takes these.
ENGINE = ("config", "allow", "lock-timeout", "verbose", *REPORTS, "report-values", "json")


if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.tasks.invocation import Invocation

Body = Callable[["Invocation"], "Result"]


class Flag(Argument):
    """Marks the arguments of our tasks, so that the parser's amendments can tell them from a team's own."""

    #: This is the name of its task.
    task = ""


class OurTask(Task[Any]):
    def __init__(
        self,
        body: Body,
        name: str,
        positional: tuple[str, ...],
        flags: Flags,
        aliases: Iterable[str],
    ) -> None:
        self.full_name = name
        self.flags = flags
        super().__init__(body, name.rpartition(".")[2], aliases, positional, auto_shortflags=False)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        arguments: list[Argument] = []
        for name, (default, text) in self.flags.items():
            flag = Flag(
                name=name,
                kind=str if default is None else type(default),
                default=default,
                help=text,
                positional=name in self.positional,
                attr_name=name.replace("-", "_") if "-" in name else None,
            )
            flag.task = self.full_name
            arguments.append(flag)
        return arguments

    def __call__(self, context: Context, *positional: str, **given: Any) -> "Result":
        defaults = {name.replace("-", "_"): default for name, (default, _) in self.flags.items()}
        if unknown := given.keys() - defaults.keys():
            raise TypeError(f"{self.full_name} takes no argument {', '.join(sorted(unknown))}")
        values = defaults | dict(zip(self.positional, positional, strict=False)) | given
        self.times_called += 1
        return perform(self.full_name, values, self.body, dry=bool(context.config.run.dry))


def perform(task: str, flags: Mapping[str, Any], body: Body, *, dry: bool = False) -> "Result":
    # All that a run needs is loaded only now, and not for `inv --list`.
    from tasklib.tasks.invocation import Invocation

    return Invocation(task, flags, dry=dry).perform(body)


def task(
    name: str,
    positional: tuple[str, ...] = (),
    shared: Iterable[str] = (),
    own: Flags | None = None,
    aliases: Iterable[str] = (),
) -> Callable[[Body], OurTask]:
    """`shared` names flags from FLAGS; `own` describes those that only this task has."""
    own = own or {}
    flags = {flag: own.get(flag) or FLAGS[flag] for flag in (*positional, *own, *shared)}
    return lambda body: OurTask(body, name, positional, flags, aliases)
