"""Reads a release's manifest as Helm does, and compares it with what is in the cluster."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

import yaml
from yaml.composer import Composer

from tasklib.kube.client import Json
from tasklib.kube.fields import text

#: Controllers and the API server write these fields by themselves.
BOOKKEEPING = re.compile(
    r"(status|metadata\.(resourceVersion|generation|managedFields|annotations\.deprecated\.daemonset))\b"
)
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _AnchorComposer(Composer):
    """Lets a later anchor take an earlier one's name, as Go's YAML does. A template's loop writes such."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[attr-defined]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


class _ManifestLoader(_AnchorComposer, _SafeLoader):  # type: ignore[misc]
    """Types scalars as Go's YAML does. It has `1e+06`, `0o644` and `y`, but neither dates nor `12:30`."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}

    def __init__(self, stream: str) -> None:
        _SafeLoader.__init__(self, stream)
        self.anchors = {}


def _read_int(scalar: str) -> int:
    digits = scalar.replace("_", "")
    return int(digits, 8) if re.fullmatch("[-+]?0[0-7]+", digits) else int(digits, 0)


def _read_float(scalar: str) -> float:
    """Reads a whole number as an int, since Helm hands the server JSON, in which it has no fraction."""
    number = float(scalar.replace("_", ""))
    return int(number) if number.is_integer() else number


_SCALARS: dict[str, tuple[str, Callable[[str], object]]] = {
    "null": ("~|null|Null|NULL|", lambda _: None),
    "merge": ("<<", str),
    "bool": (
        "[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
        lambda scalar: scalar.lower() in ("y", "yes", "true", "on"),
    ),
    "int": (r"[-+]?(0[xX][\da-fA-F_]+|0[oO]?[0-7_]*[0-7]|0[bB][01_]+|0|[1-9][\d_]*)", _read_int),
    "float": (r"[-+]?(\.\d+|\d[\d_]*(\.\d*)?)([eE][-+]?\d{1,2})?", _read_float),
}
for _name, (_pattern, _read) in _SCALARS.items():
    _tag = f"tag:yaml.org,2002:{_name}"
    _ManifestLoader.add_implicit_resolver(_tag, re.compile(f"(?:{_pattern})$"), None)
    _ManifestLoader.add_constructor(_tag, lambda _loader, node, read=_read: read(node.value))


def objects_in(manifest: str) -> list[Json]:
    """Lists the objects, those inside a `List` too. A document that we cannot read hides no other."""
    objects: list[Json] = []
    for document in re.split(r"^---(?!\S)", manifest, flags=re.MULTILINE):
        with suppress(yaml.YAMLError, ValueError):
            objects += _flattened(yaml.load(document, _ManifestLoader))
    return objects


def _flattened(document: object) -> list[Json]:
    if not (isinstance(document, dict) and "kind" in document):
        return []
    if isinstance(document.get("items"), list):
        return [obj for item in document["items"] for obj in _flattened(item)]
    return [document] if "name" in (document.get("metadata") or {}) else []


def merge_patch(before: Json, after: Json) -> Json:
    """Gives the JSON merge patch that leads from one version of an object to another."""
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := merge_patch(before[key], value):
                patch[key] = inner
        elif value != before.get(key):
            patch[key] = value
    for key in before.keys() - after.keys():
        if isinstance(before[key], dict):  # Others may have added to it, as Helm does to annotations.
            patch[key] = merge_patch(before[key], {}) if key in ("labels", "annotations") else None
    return patch


def as_stored(obj: Json) -> Json:
    """Leaves out what is null or empty, which stands for the default, and encodes a Secret's text."""
    stored: Json = _without_blanks(obj)
    stored["metadata"].pop("namespace", None)
    stored.pop("status", None)
    if obj["kind"] == "Secret":
        for key, value in stored.pop("stringData", {}).items():
            stored.setdefault("data", {})[key] = base64.b64encode(str(value).encode()).decode()
    return stored


def differences(wanted: Json, live: Json) -> list[str]:
    """Names the fields that `wanted` sets and `live` has otherwise. The server omits a zero or a false."""
    found = dict(leaves(live))
    differing = (
        path
        for path, value in leaves(wanted)
        if (str(found[path]) != str(value) if path in found else value) and not BOOKKEEPING.match(path)
    )
    fields: list[str] = []
    for path in differing:
        if not any(path.startswith(f"{named}[") for named in fields):
            fields.append(path)
    return fields


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, object]]:
    """Yields each plain value with its path. Items go by their names, or else by place in a counted list."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        names = [text(item, "name") for item in value]
        are_named = all(names) and len(set(names)) == len(names)
        if not are_named:
            yield path, len(value)
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{names[index] if are_named else index}]")
    else:
        yield path, value


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_key(key): _without_blanks(item) for key, item in value.items() if item not in (None, "")}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value


def _as_key(key: object) -> str:
    """Spells a key as text, as JSON wants it. So Helm turns `on:` into `"true"`."""
    return str(key).lower() if isinstance(key, bool) else str(key)
