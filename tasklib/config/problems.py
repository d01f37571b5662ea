"""What is wrong with a file, and where."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from tasklib.errors import UsageError, did_you_mean

KeyPath = tuple[str | int, ...]

_MOST_SHOWN = 50
_MOST_CHOICES = 30


@dataclass(frozen=True)
class Problem:
    file: Path
    line: int
    keys: KeyPath
    text: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}"
        return f"{where}: {dotted(self.keys)}: {self.text}" if self.keys else f"{where}: {self.text}"


class ConfigError(UsageError):
    """Everything that is wrong with stacks.yaml and stacks.local.yaml, one problem a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line))
        lines = [str(problem) for problem in self.problems[:_MOST_SHOWN]]
        if len(self.problems) > _MOST_SHOWN:
            lines.append(f"… and {len(self.problems) - _MOST_SHOWN} more.")
        super().__init__("\n".join(lines))


def dotted(keys: KeyPath) -> str:
    # A mistyped `TOKEN=abc` or `TOKEN:abc` is all key, so a key is shown only up to its separator.
    shown = re.compile(r"[^\s=:]{0,60}" if "env" in keys else r"[^\s=]{0,60}")
    text = ""
    for key in keys:
        if isinstance(key, int):
            text += f"[{key}]"
        else:
            start = shown.findall(key)[0]
            text += f".{start}" if start == key and key.isprintable() else f".{repr(start)[1:-1]}…"
    return text.removeprefix(".")


def suggest(typed: str, known: Collection[str]) -> str:
    """The closest names, or else all of them."""
    if not known:
        return "There are none yet."
    more = ", …" if len(known) > _MOST_CHOICES else "."
    return did_you_mean(typed[:100], known) or f"Choose from {', '.join(list(known)[:_MOST_CHOICES])}{more}"
