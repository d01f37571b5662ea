"""Says how a task is typed, for `--help` and for the reference. It is derived from the task's declaration."""

import inspect
import shlex
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path

from tasklib.config.values import parse_duration
from tasklib.options import Options
from tasklib.tasks.surface import OurTask

#: This says what kind of value a flag takes. Any other flag's is called VALUE.
VALUE_NAMES = {
    **{
        option.name.replace("_", "-"): name
        for option in fields(Options)
        for parse, name in ((parse_duration, "DURATION"), (Path, "FILE"))
        if option.metadata.get("parse") is parse
    },
    **dict.fromkeys(("replace", "target", "exclude", "match"), "SELECTOR"),
    **dict.fromkeys(("ttl", "since", "older-than"), "DURATION"),
    **dict.fromkeys(("report", "junit", "out"), "FILE"),
    **dict.fromkeys(("jobs", "max-waves", "tail", "to"), "NUMBER"),
    **dict.fromkeys(("project", "only"), "PROJECT"),
    **dict.fromkeys(("stage", "keep"), "STAGE"),
    **{name: name.upper() for name in ("key", "name", "namespace", "shell", "type", "version")},
    "config": "KEY=VALUE",
    "allow": "GUARD",
    "confirm": "STACK",
    "changed": "REF",
    "selector": "LABELS",
    "for": "CONDITION",
}
#: Invoke has no optional positionals, but `parsing.py` lets these be left out.
OPTIONAL = ("selector", "value")
#: An example has these for its positional arguments.
SAMPLES = {"project": "web", "stage": "dev", "other": "prod", "pattern": "pr-*"}
#: These tasks need more than that, or are better shown with more.
EXAMPLES = {
    "pulumi.up": "web dev --config replicas=3",
    "pulumi.diff": "web dev --exit-code",
    "pulumi.promote": "web dev prod",
    "pulumi.output": "web dev --key url",
    "pulumi.set": "web dev replicas 3 --type int",
    "pulumi.bump": "web dev --version 1.4.2",
    "pulumi.run": "web dev -- stack export",
    "kube.mint": "web dev --out kubeconfig.yaml --ttl 2h",
    "kube.logs": "web dev --since 10m",
    "kube.wait": "web dev deployment/api --for condition=Available",
    "stacks.up": "dev --only web",
    "stacks.promote": "dev prod --rollback-on-failure",
    "stacks.prune": "'pr-*' --older-than 7d",
    "doctor": "--stage dev",
}
WIDEST = 110


def positional_form(names: Iterable[str]) -> list[str]:
    return [f"[{name.upper()}]" if name in OPTIONAL else name.upper() for name in names]


def synopsis(task: OurTask, command: str) -> str:
    """`command` is the program's name and the task's."""
    return " ".join([command, *positional_form(task.positional), *(["[FLAGS]"] if list_flags(task) else [])])


def example(task: OurTask, command: str) -> str:
    samples = shlex.join(SAMPLES.get(name, name.upper()) for name in task.positional)
    return f"{command} {EXAMPLES.get(task.full_name, samples)}".rstrip()


def list_arguments(task: OurTask) -> list[tuple[str, str]]:
    return [(name.upper(), task.flags[name][1]) for name in task.positional]


def list_flags(task: OurTask) -> list[tuple[str, str]]:
    """Gives each flag as it is typed, with its value if it takes one, and what it does."""
    rows = []
    for name, (default, text) in sorted(task.flags.items()):
        if name in task.positional:
            continue
        if default is True:
            rows.append((f"--[no-]{name}", f"{text} On by default."))
        elif default is False:
            rows.append((f"--{name}", text))
        else:
            described = f"{text} By default {default}." if default else text
            rows.append((f"--{name} {VALUE_NAMES.get(name, 'VALUE')}", described))
    return rows


def help_lines(task: OurTask, command: str) -> Iterator[str]:
    yield from (f"Usage: {synopsis(task, command)}", "", inspect.getdoc(task) or "", "")
    yield from ("Example:", f"  {example(task, command)}")
    width = min(shutil.get_terminal_size().columns, WIDEST)
    for title, rows in (("Arguments:", list_arguments(task)), ("Flags:", list_flags(task))):
        if rows:
            yield from ("", title, *_wrapped(rows, width))


def _wrapped(rows: list[tuple[str, str]], width: int) -> Iterator[str]:
    margin = max(len(name) for name, _ in rows) + 4
    for name, text in rows:
        lines = textwrap.wrap(text, max(width - margin, 30), break_on_hyphens=False)
        yield f"  {name}".ljust(margin) + f"\n{' ' * margin}".join(lines)
