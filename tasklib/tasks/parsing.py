"""Amendments to Invoke's parser, for our tasks alone. It has no hook for any of them.

Left as it is, `inv pulumi.up myproject --help` deploys the stage "--help", `--target $UNSET --refresh`
deploys the whole stack, and a typo exits 1, which here means that Pulumi failed.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import invoke.program
from invoke import Exit
from invoke.parser.parser import ParseMachine

from tasklib.config.names import is_name
from tasklib.errors import TasklibError, UsageError, did_you_mean
from tasklib.tasks import usage
from tasklib.tasks.surface import Flag, OurTask, perform
from tasklib.terminal import command_line

_handle, _complete_flag, _error = ParseMachine.handle, ParseMachine.complete_flag, ParseMachine.error
_print_task_help = invoke.program.Program.print_task_help
#: As a flag's value these are a slip, and the task would run for real.
NEVER_VALUES = ("--help", "--dry")

STAGES = ("stage", "source", "other")
NAMED = ("project", "only", *STAGES)


def install() -> None:
    machine: Any = ParseMachine
    machine.handle, machine.complete_flag, machine.error = handle, complete_flag, error
    program: Any = invoke.program
    program.Program.print_task_help = print_task_help
    if _is_completing():
        program.complete = with_stack_names(program.complete)


def print_task_help(program: Any, name: str) -> None:
    """Prints our own help, since Invoke's lists positionals as flags and omits some flags' values."""
    if isinstance(task := program.collection[name], OurTask):
        binary = program.binary.partition("[")[0]  # Invoke calls itself inv[oke].
        print(*usage.help_lines(task, f"{binary} {name}"), sep="\n")
    else:
        _print_task_help(program, name)


def handle(machine: Any, token: str) -> None:
    context = machine.context
    if not _task_of(machine) or token in context.flags or token in context.inverse_flags:
        _handle(machine, token)
    elif machine.waiting_for_flag_value:
        if token in NEVER_VALUES:
            machine.error(f"{machine.flag.names[0]} needs a value, and got {token}.")
        _handle(machine, token)
    elif _missing(context) == ["selector"] and token in machine.contexts:
        context.args["selector"].value = ""  # It is optional, and this word starts the next task.
        _handle(machine, token)
    elif context.missing_positional_args and token in machine.initial.flags:
        _see_core_flag(machine, token)
    elif context.missing_positional_args and token.startswith("-") and not _may_be_value(context, token):
        machine.error(f"No idea what {token!r} is!")
    else:
        _handle(machine, token)


def complete_flag(machine: Any) -> None:
    flag = machine.flag
    if isinstance(flag, Flag) and flag.takes_value and not machine.flag_got_value:
        machine.error(f"--{flag.names[0]} needs a value.")
    _complete_flag(machine)


def error(machine: Any, message: str) -> None:
    task, context = _task_of(machine), machine.context
    if not task or _is_completing():
        _error(machine, message)
    elif "required positional" not in message or _required(context):

        def fail(_call: object) -> NoReturn:
            raise _usage_error(message, context)

        # A command line that cannot be parsed ends as any other bad input does.
        perform(task, {"json": "--json" in command_line()[0]}, fail)


def _usage_error(message: str, context: Any) -> UsageError:
    positionals = [argument.name for argument in context.positional_args]
    form = " ".join(["inv", context.name, *usage.positional_form(positionals)])
    hint = f"Usage: {form}. For its flags: inv --help {context.name}"
    if unknown := re.fullmatch(r"No idea what '(.*)' is!", message):
        is_flag = unknown[1].startswith("-")
        message = f"{context.name} has no {'flag' if is_flag else 'place for the argument'} {unknown[1]}."
        hint = (is_flag and did_you_mean(unknown[1], context.flag_names())) or hint
    elif "required positional" in message:
        message = f"{context.name} needs its {' and '.join(name.upper() for name in _required(context))}."
    return UsageError(message, hint)


def _see_core_flag(machine: Any, token: str) -> None:
    flag = machine.initial.flags[token]
    if flag.name == "help":
        flag.value = machine.context.name
        for argument in machine.context.missing_positional_args:
            argument.value = ""
    else:
        machine.switch_to_flag(token)


def _may_be_value(context: Any, token: str) -> bool:
    """A value may be `-` for standard input, or a negative number."""
    return (
        context.missing_positional_args[0].name == "value" and not token[1:2].isalpha() and token[:2] != "--"
    )


def _required(context: Any) -> list[str]:
    """Lists the missing positionals, but not the optional ones of `kube.logs` and `pulumi.set --secret`."""
    is_secret = "secret" in context.args and context.args["secret"].value
    return [name for name in _missing(context) if name != "selector" and not (name == "value" and is_secret)]


def _missing(context: Any) -> list[str]:
    return [argument.name for argument in context.missing_positional_args]


def _task_of(machine: Any) -> str | None:
    first = next(iter(machine.context.args.values()), None) if machine.context else None
    return first.task if isinstance(first, Flag) else None


def _is_completing() -> bool:
    return "--complete" in command_line()[0]


def with_stack_names(complete: Callable[..., Any]) -> Callable[..., Any]:
    def completing(**state: Any) -> Any:
        try:
            names = _candidates(shlex.split(state["core"].remainder)[1:], state["collection"])
        except (TasklibError, ValueError, OSError):
            names = []  # A prompt is no place for an error.
        if names is None:
            return complete(**state)
        for name in names:
            print(name)
        raise Exit

    return completing


def _candidates(words: list[str], collection: Any) -> list[str] | None:
    """Lists the words to offer, or None to leave that to Invoke. The last word may be unfinished."""
    words = [word for word in words if word != "="]  # Bash makes three words of --stage=dev.
    if not words or (words[-1].startswith("-") and words[-1].removeprefix("--") not in NAMED):
        return None
    *before, last = words
    tasks = [word for name, aliases in collection.task_names.items() for word in (name, *aliases)]
    in_its_place = _names_after(before, collection, tasks)
    if in_its_place and last not in in_its_place and any(word.startswith(last) for word in in_its_place):
        return in_its_place
    following = _names_after(words, collection, tasks)
    if following is None and in_its_place is None:
        return None
    # `app` may be the start of `app-two`.
    longer = [word for word in in_its_place or tasks if word.startswith(last) and word != last]
    return [*([last, *longer] if longer else ()), *(following or ())]


def _names_after(words: Sequence[str], collection: Any, tasks: Sequence[str]) -> list[str] | None:
    """Lists the names that can come next. Returns None if what comes next is no project or stage."""
    task: OurTask | None = None
    expected: list[str] = []
    given: dict[str, str] = {}
    for word in words:
        flag = word.removeprefix("--")
        if task and flag != word and flag in task.flags and not isinstance(task.flags[flag][0], bool):
            expected = [flag, *(other for other in expected if other != flag)]
        elif word.startswith("-"):
            continue
        elif expected:
            given[expected.pop(0)] = word
        elif word in tasks:
            task = collection[word] if isinstance(collection[word], OurTask) else None
            expected, given = list(task.positional) if task else [], {}
    return _names(expected[0], given) if expected and expected[0] in NAMED else None


def _names(kind: str, given: Mapping[str, str]) -> list[str]:
    from tasklib.config import workspace  # It loads pydantic, which `inv --list` does without.

    found = workspace.load(workspace.find(Path.cwd(), os.environ))
    if kind == "only" and "stage" in given:
        return [stack.project for stack in found.stacks(given["stage"])]
    if kind not in STAGES:
        return list(found.projects)
    return list(filter(is_name, found.stages_of(given["project"]) if "project" in given else found.stages))
