"""Reads config keys as Pulumi writes them, such as `aws:region`, `labels["app.io/name"]` or `hosts[0]`."""

import json
import re

from tasklib.errors import UsageError

#: The first part is the top-level key, with its namespace.
KeyPath = tuple[str | int, ...]

_PART = re.compile(
    r"""\.?\[(?:(?P<index>\d+)|"(?P<double>[^"]+)"|'(?P<single>[^']+)')\]|\.?(?P<bare>[^.\[\]]+)"""
)


def qualify(key: str, project: str) -> str:
    """Pulumi reads `key` and `project:config:key` as `project:key`."""
    return key.replace(":config:", ":", 1) if ":" in key else f"{project}:{key}"


def parse_key(text: str, project: str) -> KeyPath:
    parts: list[str | int] = []
    position = 0
    while found := _PART.match(text, position):
        if found["bare"] and "/" in found["bare"]:
            raise UsageError(
                f"The key {text!r} is ambiguous: a dot may separate keys or belong to one.",
                """Quote the key that holds it: 'annotations["prometheus.io/port"]'""",
            )
        parts.append(int(found["index"]) if found["index"] else found[found.lastgroup or ""])
        position = found.end()
    first = qualify(parts[0], project) if parts and isinstance(parts[0], str) else ""
    if position < len(text) or text.startswith(".") or not re.fullmatch(r"[^:\s]+:[^:\s]+", first):
        raise UsageError(
            f"{text!r} is not a config key.",
            """Write it like replicas, aws:region, db.port, hosts[0] or 'labels["app.io/name"]'.""",
        )
    return (first, *parts[1:])


def spell_key(path: KeyPath, project: str) -> str:
    """Writes a key as `pulumi.set` takes it."""
    parts = (f".{part}" if str(part).isidentifier() else f"[{json.dumps(part)}]" for part in path[1:])
    return str(path[0]).removeprefix(f"{project}:") + "".join(parts)
