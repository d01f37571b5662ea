"""Compares an object in the cluster with the manifest that it was made from."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.kube.client import Json
from tasklib.kube.fields import text

#: Controllers and the API server write these fields by themselves.
BOOKKEEPING = re.compile(
    r"(status|metadata\.(resourceVersion|generation|managedFields|annotations\.deprecated\.daemonset))\b"
)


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
        if not any(path.startswith(f"{each}[") for each in fields):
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
        return {str(key): _without_blanks(item) for key, item in value.items() if item not in (None, "")}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value
