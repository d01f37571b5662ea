"""Finds a compiler's own message in what a build has printed."""

import re
from collections.abc import Iterable

from tasklib.terminal import COLOR_CODES

#: TypeScript and C# write `file(line,column): `. Go and most others write `file:line:column: `.
LOCATED = re.compile(r"[\w./\\@-]+\.[A-Za-z]+(\(\d+,\d+\)|:\d+:\d+)(:| -) (?!warning)\S.*")
LONGEST = 200


def find_compile_error(lines: Iterable[str]) -> str | None:
    """Returns the first message that names a file and a line, since the later ones often follow from it."""
    for line in lines:
        if found := LOCATED.fullmatch(COLOR_CODES.sub("", line).strip()):
            return found[0] if len(found[0]) <= LONGEST else f"{found[0][:LONGEST]}…"
    return None
