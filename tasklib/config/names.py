"""Defines valid names, the placeholders, and the patterns that match stages and `watch:` paths."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

NAME_RULE = "Use 1 to 100 letters, digits, _, . and -, with no - at the start, and not . or .. alone."
NAMESPACE_RULE = "Use at most 63 lower-case letters, digits and -, with a letter or digit at each end."
ACCOUNT_RULE = "Use at most 253 lower-case letters, digits, - and ., with a letter or digit at each end."

#: With this as its `cluster`, a stack has none.
NO_CLUSTER = "none"
#: `init` writes this in place of a context that it cannot find out.
OPEN_CONTEXT = "CHANGE-ME"

#: Pulumi looks for them in this order.
PROJECT_FILES = ("Pulumi.json", "Pulumi.yaml", "Pulumi.yml")

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# `{{stage}}` belongs to a template language, and `${stage}` to a shell.
PLACEHOLDER = re.compile(r"(?<![{$])\{(project|stage)\}")


class Stages:
    """Holds declared stages and patterns, and matches a name without searching them all."""

    def __init__(self, declared: Iterable[str]) -> None:
        self._declared = dict.fromkeys(declared)
        self.names = tuple(self._declared)
        self.patterns = [name for name in self.names if is_pattern(name)]

    def matching(self, stage: str) -> list[str]:
        return [stage] if stage in self._declared else matching(stage, self.patterns)


def is_name(text: str) -> bool:
    """Applies Pulumi's rule, and also refuses what is unsafe as a file name or an argument."""
    return bool(re.fullmatch(r"(?!-|\.\.?\Z)[A-Za-z0-9_.-]{1,100}", text))


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(_LABEL, text))


def is_account(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", text))


def is_pattern(stage: str) -> bool:
    return "*" in stage


def example_of(stage: str) -> str:
    """Makes up a name that the pattern matches. A concrete stage is its own example."""
    return stage.replace("*", "0")


def matching(stage: str, declared: Collection[str]) -> list[str]:
    """Returns the exact name if it is declared, and otherwise every pattern that matches."""
    if stage in declared:
        return [stage]
    return [pattern for pattern in declared if is_pattern(pattern) and fnmatchcase(stage, pattern)]


def parts_from(root: Path, path: Path | str) -> tuple[str, ...]:
    return PurePath(os.path.relpath(root / path, root)).parts


def is_watched(pattern: Sequence[str], path: Sequence[str], *, is_folder: bool = False) -> bool:
    """Matches a path part by part. A folder covers all that is in it, and `**` stands for any depth.

    With `is_folder`, it is enough that something below the path could match.
    """
    # These are the numbers of the path's parts that the pattern can have matched so far.
    ends = [0]
    for part in pattern:
        if is_folder and len(path) in ends:
            return True
        if part == "**" and ends:
            ends = list(range(ends[0], len(path) + 1))
        else:
            ends = [end + 1 for end in ends if end < len(path) and fnmatchcase(path[end], part)]
    return bool(ends)
