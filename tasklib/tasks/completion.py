"""Shell completion of project and stage names, where Invoke would offer only tasks."""

import shlex
from collections.abc import Callable
from typing import Any

from invoke import Exit

from tasklib.config.names import is_pattern
from tasklib.errors import TasklibError
from tasklib.tasks.surface import OurTask


def with_stack_names(complete: Callable[..., Any]) -> Callable[..., Any]:
    def completing(**state: Any) -> Any:
        try:
            names = _names(shlex.split(state["core"].remainder), state["collection"])
        except (TasklibError, ValueError):
            names = []
        if not names:
            return complete(**state)
        print("\n".join(names))
        raise Exit

    return completing


def _names(words: list[str], collection: Any) -> list[str]:
    """The shell filters by what has been typed, but does not tell us whether the last word is finished."""
    from tasklib.api import load

    start = next((index for index in reversed(range(len(words))) if words[index] in collection), None)
    task = collection[words[start]] if start is not None else None
    if start is None or not isinstance(task, OurTask) or words[-1].startswith("-"):
        return []
    workspace, typed = load(), words[start + 1 :]
    stages = workspace.stages
    for position, argument in enumerate(task.positional):
        known = {"project": workspace.projects, "stage": stages}.get(argument, ())
        word = typed[position] if position < len(typed) else None
        if word not in known:
            return [name for name in known if not is_pattern(name)] if len(typed) <= position + 1 else []
        if argument == "project":
            stages = workspace.stages_of(str(word))
    return []
