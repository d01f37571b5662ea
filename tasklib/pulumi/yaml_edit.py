"""Changes one value in YAML or JSON text and leaves every other byte, comments included, as it was."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml

YamlPath = Sequence[str | int]


class Uneditable(ValueError):
    pass


class _Composer(yaml.SafeLoader):
    """Makes an alias a node of its own. PyYAML's node for one has the position of its anchor."""

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode("alias", alias.anchor, alias.start_mark, alias.end_mark)


def with_value(text: str, path: YamlPath, value: Any) -> str:
    """Sets a value, and creates the mappings and lists that lead to it. A list grows only at its end."""
    root = yaml.compose(text, _Composer)
    if root is None:
        text += "" if text.endswith("\n") or not text else _newline(text)
        return text + _block(_nest(path, value), 0, _newline(text)) + _newline(text)
    node, key, rest = _descend(root, path)
    if not rest or _is_empty(node):
        edited = _replace(text, key, node, _nest(rest, value))
    elif isinstance(node, yaml.MappingNode) and isinstance(rest[0], str) and not _is_secret(node):
        edited = _append(text, node, _nest(rest, value))
    elif isinstance(node, yaml.SequenceNode) and rest[0] == len(node.value):
        edited = _append(text, node, [_nest(rest[1:], value)])
    else:
        raise Uneditable(f"what is there has no place for {rest[0]!r}")
    return _checked(text, edited, path, yaml.load(_json(value), yaml.BaseLoader))


def without_key(text: str, path: YamlPath) -> str:
    root = yaml.compose(text, _Composer)
    if root is None:
        return text
    node, key, rest = _descend(root, path)
    if rest or key is None:
        return text
    start, end = key.start_mark.index, max(_end(text, node), key.end_mark.index)
    before, after = text[:start], text[end:]
    parent = _descend(root, path[:-1])[0]
    if not getattr(parent, "flow_style", False):
        edited = before[: before.rfind("\n") + 1] + after.partition("\n")[2]
    elif re.match(r"\s*,", after):
        edited = before + re.sub(r"\s*,\s*", "", after, count=1)
    else:
        edited = re.sub(r",?\s*$", "", before, count=1) + after
    return _checked(text, edited, path, None)


def _descend(root: yaml.Node, path: YamlPath) -> tuple[yaml.Node, yaml.Node | None, YamlPath]:
    """Returns the deepest node on the path, the key that it stands under, and the rest of the path."""
    node, key = root, None
    for depth, part in enumerate(path):
        found: list[tuple[yaml.Node | None, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            found = [pair for pair in node.value if pair[0].value == part]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            found = [(None, item) for item in node.value[part : part + 1]]
        if not found:
            return node, key, path[depth:]
        key, node = found[-1]
    return node, key, ()


def _replace(text: str, key: yaml.Node | None, node: yaml.Node, value: Any) -> str:
    start, end = node.start_mark.index, _end(text, node)
    if key is None or _is_json(text):
        return text[:start] + _json(value) + text[end:]
    if _is_empty(node) and start == end and isinstance(value, dict) and value:
        lines = _block(value, key.start_mark.column + 2, _newline(text))
        return _insert_after_line(text, end, lines)
    return f"{text[: key.end_mark.index]}: {_json(value)}{text[end:]}"


def _append(text: str, node: yaml.CollectionNode, added: dict[str, Any] | list[Any]) -> str:
    last = node.value[-1]
    key, item = last if isinstance(node, yaml.MappingNode) else (None, last)
    end = _end(text, item)
    if node.flow_style:
        return f"{text[:end]}, {_json(added)[1:-1]}{text[end:]}"
    column = (key or node).start_mark.column
    if isinstance(added, dict):
        return _insert_after_line(text, end, _block(added, column, _newline(text)))
    return _insert_after_line(text, end, f"{' ' * column}- {_json(added[0])}")


def _insert_after_line(text: str, position: int, lines: str) -> str:
    line_end = position + len(re.split(r"[\r\n]", text[position:], maxsplit=1)[0])
    return text[:line_end] + _newline(text) + lines + text[line_end:]


def _block(mapping: dict[str, Any], column: int, newline: str) -> str:
    lines = []
    for key, value in mapping.items():
        head = f"{' ' * column}{_scalar(key)}:"
        if isinstance(value, dict) and value:
            lines.append(head + newline + _block(value, column + 2, newline))
        else:
            lines.append(f"{head} {_scalar(value)}")
    return newline.join(lines)


def _scalar(value: Any) -> str:
    """Leaves out the quotes only where every YAML dialect reads the value as this text."""
    looks_bare = isinstance(value, str) and re.fullmatch(r"\.?[A-Za-z][\w./+=:-]*[\w/+=]", value, re.ASCII)
    return str(value) if looks_bare and yaml.safe_load(value) == value else _json(value)


def _json(value: Any) -> str:
    # YAML has no surrogate pairs, so only what it may not hold, or takes for a line end, is escaped.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _nest(path: YamlPath, value: Any) -> Any:
    for part in reversed(path):
        if isinstance(part, int) and part:
            raise Uneditable(f"a new list starts at 0, not {part}")
        value = [value] if isinstance(part, int) else {part: value}
    return value


def _end(text: str, node: yaml.Node) -> int:
    """Finds where a node's text ends. PyYAML's own mark for a block includes the comments after it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(text, last[1] if isinstance(node, yaml.MappingNode) else last)
    start: int = node.start_mark.index
    return start + len(text[start : node.end_mark.index].rstrip())


def _checked(text: str, edited: str, path: YamlPath, wanted: Any) -> str:
    """Refuses an edit that does not read back as `wanted`, or that has changed another value too."""
    others, _ = _take_out(text, path)
    with suppress(yaml.YAMLError):
        if _take_out(edited, path) == (others, wanted):
            return edited
    raise Uneditable("it cannot be changed alone, perhaps because of an anchor or a key that is there twice")


def _take_out(text: str, path: YamlPath) -> tuple[list[dict[Any, Any]], Any]:
    """Returns the other values at each level of the path, and the value at its end."""
    value, levels = yaml.load(text, yaml.BaseLoader), []
    for part in path:
        if isinstance(value, list):
            value = dict(enumerate(value))
        items = dict(value) if isinstance(value, dict) else {}
        value = items.pop(part, None)
        levels.append(items)
    return levels, value


def _is_empty(node: yaml.Node) -> bool:
    return node.tag.endswith(":null") or node.value == []


def _is_secret(node: yaml.MappingNode) -> bool:
    return [key.value for key, _ in node.value] == ["secure"]


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
