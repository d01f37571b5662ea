"""Keeps other people's text (pod logs, resource names, Pulumi's output) from acting on where it is shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tasklib.terminal import COLOR_CODES

COLOR = COLOR_CODES.pattern
CONTROL = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
#: GitHub's runner obeys `::command` at the start of a line, and `##[command]` anywhere in it.
WORKFLOW_COMMAND = re.compile(rf"^((?:\s|{COLOR})*:)(?=:)|(#)(?=#\[)", re.MULTILINE)


@dataclass(frozen=True)
class Line:
    text: str
    #: This is a Rich style, which plain output ignores.
    style: str = ""


def printable(text: str, *, keep_color: bool = False) -> str:
    def shown(found: re.Match[str]) -> str:
        if len(found[0]) > 1:
            return found[0] if keep_color else ""
        return found[0].encode("unicode_escape").decode()

    return re.sub(f"{COLOR}|[{CONTROL}]", shown, text)


def one_line(text: str) -> str:
    """Works like `printable`, where a line break would pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def in_github(environ: Mapping[str, str]) -> bool:
    return environ.get("GITHUB_ACTIONS") == "true"


def without_workflow_commands(text: str) -> str:
    return WORKFLOW_COMMAND.sub(lambda found: f"{found[0]} ", text)


def columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def hint_lines(hint: str | None) -> list[Line]:
    return [Line(f"hint: {hint}", "cyan")] if hint else []
