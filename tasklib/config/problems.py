"""Describes what is wrong with a file, and where."""

import heapq
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tasklib.errors import UsageError, did_you_mean, first_few

Location = tuple[str | int, ...]

_MOST_SHOWN = 50
_MOST_CHOICES = 30


@dataclass(frozen=True)
class UnknownName:
    """Stands for a problem's text. A suggestion is slow to find, so it is found only if it is shown."""

    text: str
    typed: str
    known: Collection[str] = field(compare=False)

    def __str__(self) -> str:
        return f"{self.text} {suggest(self.typed, self.known)}"


@dataclass(frozen=True)
class Problem:
    file: Path
    line: int
    keys: Location
    text: str | UnknownName

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}"
        return f"{where}: {dotted(self.keys)}: {self.text}" if self.keys else f"{where}: {self.text}"


class ConfigError(UsageError):
    """Lists what is wrong with stacks.yaml and stacks.local.yaml, with one problem on each line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line))
        lines = [str(problem) for problem in self.problems[:_MOST_SHOWN]]
        if len(self.problems) > _MOST_SHOWN:
            lines.append(f"… and {len(self.problems) - _MOST_SHOWN} more.")
        super().__init__("\n".join(lines))


def dotted(keys: Location) -> str:
    # YAML reads a mistyped `TOKEN=abc` as one key. It is cut at the separator, to hide the secret.
    shown = re.compile(r"[^\s=:]{0,60}" if "env" in keys else r"[^\s=]{0,60}")
    text = ""
    for key in keys:
        if isinstance(key, int):
            text += f"[{key}]"
        else:
            start = shown.findall(key)[0]
            text += f".{start}" if start == key and key.isprintable() else f".{repr(start)[1:-1]}…"
    return text.removeprefix(".")


def closest(typed: str, known: Collection[str]) -> str | None:
    """Suggests similar names. Comparing is slow, so shared pairs of letters first make a short list."""
    typed = typed[:100].lower()
    pairs = re.findall("(?=(..))", typed)

    def likeness(name: str) -> tuple[int, int]:
        return sum(pair in name.lower() for pair in pairs), -abs(len(name) - len(typed))

    return did_you_mean(typed, heapq.nlargest(_MOST_CHOICES, known, key=likeness))


def suggest(typed: str, known: Collection[str]) -> str:
    """Suggests similar names, or lists the choices if none is similar."""
    if not known:
        return "There are none yet."
    return closest(typed, known) or f"Choose from {first_few(list(known), _MOST_CHOICES)}."
