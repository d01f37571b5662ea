"""Reads YAML into dicts, lists and text, and says on which line each problem is.

It works from the parser's events, because PyYAML's loaders keep the last of two equal keys, turn `no` and
`1.10` into other things, and set no limit on aliases or depth.
"""

import heapq
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import yaml

from tasklib.errors import UsageError, did_you_mean, first_few

Location = tuple[str | int, ...]

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 50
#: Limits the size with aliases written out. A value weighs its characters plus `_NODE_WEIGHT`.
_MAX_WEIGHT = 4 * MAX_BYTES
_NODE_WEIGHT = 20
_MOST_SHOWN = 50
_MOST_CHOICES = 30

NULLS = ("null", "Null", "NULL", "~")
_COLON = re.compile(r"\s*:")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_QUOTE_BRACES = 'Put quotes around a value that starts with a brace: "{project}-{stage}".'
_BARE_BRACES = f"YAML reads this as a mapping. {_QUOTE_BRACES}"
_NO_VALUE = "has a key without a value. Write key: value, with a space, and quote text that holds a comma."
#: Under these keys, `{a, b}` is a set of names rather than a mistake.
_NAME_SETS = (("stages",), ("projects",))

_QUOTED_OR_COMMENT = re.compile(r""""[^"]*"|'[^']*'|(?<!\S)#.*""")
#: These are matched against the line where the parser stopped, and the line above it.
_SYNTAX_HINTS = {
    r"^[\s-]*\t": "YAML is indented with spaces: replace the tabs.",
    r"^(<{7}|={7}|>{7})": "Resolve the merge conflict.",
    r"^```": "Remove the Markdown fence.",
    r"\xa0": "Replace the no-break spaces with ordinary ones.",
    r"([:-] +|[\[{].*)\{(project|stage|outputs\.[^}]*|\.[^}]*)\}": (
        'Put quotes around a value with braces in it: "{project}-{stage}".'
    ),
    r"(?<![^\s\[{,])\*(?!\w)": 'Put quotes around a value that starts with a star: "*".',
}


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


class Plain(str):
    """Marks a scalar without quotes, which `config` may read as a number or a boolean."""

    __slots__ = ()


def is_blank(value: object) -> bool:
    """Tells whether nothing was written after the key."""
    return isinstance(value, Plain) and not value


@dataclass(slots=True)
class _Node:
    data: Any
    line: int
    weight: int = _NODE_WEIGHT
    height: int = 0
    #: Maps each key or index to the line of its entry and to its value.
    entries: dict[str | int, tuple[int, "_Node"]] = field(default_factory=dict)


class Document:
    """Holds one file's data and collects its problems. A file that is not YAML raises ConfigError."""

    def __init__(self, content: bytes, file: Path) -> None:
        self.file = file
        reader = _Reader(content, file)
        self._root = reader.read()
        self.data = self._root.data
        self.problems = reader.problems

    def problem(self, keys: Location, text: str | UnknownName) -> Problem:
        """Makes a problem that points at the deepest of these keys that the file has."""
        node = self._root
        line = node.line
        found = 0
        for key in keys:
            if key not in node.entries:
                break
            line, node = node.entries[key]
            found += 1
        return Problem(self.file, line, keys[:found], text)

    def report(self, keys: Location, text: str | UnknownName) -> None:
        self.problems.append(self.problem(keys, text))


def read(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            return Document(stream.read(MAX_BYTES + 1), file)
    except OSError as error:
        text = f"cannot be read: {error.strerror}. Check its path and permissions."
        raise ConfigError([Problem(file, 1, (), text)]) from None


class _Reader:
    def __init__(self, content: bytes, file: Path) -> None:
        self._file = file
        self.problems: list[Problem] = []
        if len(content) > MAX_BYTES:
            self._refuse(1, (), "larger than 1 MB. Keep big values in files of their own.")
        try:
            self._text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self._refuse(line, (), "not UTF-8 text. Save the file as UTF-8.")
        # A mark may stand just past the last line.
        self._lines = [*self._text.splitlines(), ""]
        self._events = yaml.parse(self._text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        #: An anchor maps to None until its value has been read to the end.
        self._anchors: dict[str, _Node | None] = {}

    def read(self) -> _Node:
        root = _Node(Plain(), 1)
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    node = self._node(event, ())
                    if is_blank(root.data):
                        root = node
                    elif not is_blank(node.data):
                        self._refuse(node.line, (), "a second YAML document. Remove the --- above it.")
        except yaml.MarkedYAMLError as error:
            line, text = explain(error, self._lines[:-1])
            raise ConfigError([Problem(self._file, line, (), text)]) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, max(self._text.find(chr(error.character)), 0)) + 1
            self._refuse(line, (), "a control character. Remove it, and save the file as UTF-8.")
        return root

    def _refuse(self, line: int, keys: Location, text: str) -> NoReturn:
        raise ConfigError([*self.problems, Problem(self._file, line, keys, text)]) from None

    def _report(self, line: int, keys: Location, text: str) -> None:
        self.problems.append(Problem(self._file, line, keys, text))

    def _node(self, event: Any, keys: Location) -> _Node:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(event.anchor or "", line, keys)
            self._check_depth(len(keys) + node.height, line, keys)
            return node
        self._check_depth(len(keys), line, keys)
        if event.tag and event.tag not in _TEXT_TAGS:
            self._report(line, keys, "YAML tags are not read. Put quotes around a value that starts with !.")
        if event.anchor:
            self._anchors[event.anchor] = None
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, line, keys)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._sequence(line, keys)
        else:
            node = self._mapping(line, keys)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_depth(self, depth: int, line: int, keys: Location) -> None:
        if depth > MAX_DEPTH:
            self._refuse(line, keys[:4], f"nested more than {MAX_DEPTH} levels deep. Flatten it.")

    def _alias(self, name: str, line: int, keys: Location) -> _Node:
        if name not in self._anchors:
            hint = "Define it with & further up, or put quotes around a value that starts with *."
            self._refuse(line, keys, f"an alias without an anchor. {hint}")
        node = self._anchors[name]
        if node is None:
            self._refuse(line, keys, "an alias inside its own anchor. Move it out, or write the value.")
        return node

    def _scalar(self, event: yaml.ScalarEvent, line: int, keys: Location) -> _Node:
        if "\0" in event.value:
            self._report(line, keys, "holds a NUL character, which no command can take. Remove it.")
        text = event.value if event.style or event.tag else Plain(event.value)
        return _Node(text, line, _NODE_WEIGHT + len(text))

    def _sequence(self, line: int, keys: Location) -> _Node:
        node = _Node([], line)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item = self._node(event, (*keys, len(node.data)))
            self._grow(node, item, keys)
            node.entries[len(node.data)] = (_line(event), item)
            node.data.append(item.data)
        return node

    def _mapping(self, line: int, keys: Location) -> _Node:
        node = _Node({}, line)
        merged: list[_Node] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = None if isinstance(event, yaml.CollectionStartEvent) else self._node(event, keys)
            if key is None or not isinstance(key.data, str):
                self._refuse(_line(event), keys, f"a list or a mapping is used as a key. {_QUOTE_BRACES}")
            name = str(key.data)
            key_line = _line(event)
            value = self._node(next(self._events), (*keys, name))
            self._grow(node, value, keys)
            if is_blank(value.data) and self._lacks_colon(event) and keys[-1:] not in _NAME_SETS:
                self._report(key_line, keys, _BARE_BRACES if name in ("project", "stage") else _NO_VALUE)
            elif name == "<<" and isinstance(key.data, Plain):
                if merged:
                    self._report(key_line, (*keys, name), "is there twice. Write <<: [*first, *second].")
                merged += self._merge_sources(value, key_line, keys)
            elif name in node.entries:
                first = node.entries[name][0]
                self._report(key_line, (*keys, name), f"already set on line {first}. Keep one of the two.")
            else:
                node.entries[name] = (key_line, value)
        for source in merged:
            node.entries |= {
                name: entry for name, entry in source.entries.items() if name not in node.entries
            }
        for entry_key, (_, value) in node.entries.items():
            is_null = isinstance(value.data, Plain) and value.data in NULLS
            node.data[entry_key] = None if is_null else value.data
        return node

    def _lacks_colon(self, key: Any) -> bool:
        """Tells whether no colon follows the key. YAML takes the `b` of `{a: x,b}` for a key."""
        return not _COLON.match(self._lines[key.end_mark.line], key.end_mark.column)

    def _merge_sources(self, value: _Node, line: int, keys: Location) -> list[_Node]:
        sources = [item for _, item in value.entries.values()] if isinstance(value.data, list) else [value]
        if all(isinstance(source.data, dict) or is_blank(source.data) for source in sources):
            return sources
        self._report(line, (*keys, "<<"), "only mappings can be merged. Write <<: *anchor.")
        return []

    def _grow(self, parent: _Node, child: _Node, keys: Location) -> None:
        parent.weight += child.weight
        parent.height = max(parent.height, child.height + 1)
        if parent.weight > _MAX_WEIGHT:
            text = "too large once its aliases are written out. Use fewer aliases or fewer values."
            self._refuse(parent.line, keys, text)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def explain(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Returns the line number and a message. It avoids str(error), which may quote a secret."""
    numbers = [min(mark.line + 1, len(lines)) for mark in (error.problem_mark, error.context_mark) if mark]
    for number in (*numbers, max(numbers[0] - 1, 1)):
        line = _QUOTED_OR_COMMENT.sub("", lines[number - 1][:500])
        for pattern, hint in _SYNTAX_HINTS.items():
            if re.search(pattern, line):
                return number, f"not valid YAML. {hint}"
    start = f" {error.context} from line {numbers[-1]}" if error.context_mark else ""
    hint = "Check the indentation, quotes and brackets here and just above."
    return numbers[0], f"not valid YAML: {error.problem}{start}. {hint}"
