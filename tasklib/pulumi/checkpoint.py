"""A stack's state straight from a file backend's folder, which spares Pulumi's start-up."""

import json
from pathlib import Path

from tasklib.pulumi.state import State

#: Pulumi prints a checkpoint of this version as it is. Others it migrates, or checks for features.
VERSION = 3
COMPRESSED = (".gz", ".zst")


def read_checkpoint(backend: Path, project: str, stage: str) -> State | None:
    """What `pulumi stack export` would print. None wherever only Pulumi can tell, or say what is wrong."""
    file = backend / ".pulumi" / "stacks" / project / f"{stage}.json"
    try:
        if any(file.with_name(file.name + suffix).exists() for suffix in COMPRESSED):
            return None
        saved = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    match saved:
        # `stack import` writes the key with a capital.
        case {"version": version, "checkpoint": {"latest": dict(latest)} | {"Latest": dict(latest)}}:
            return State({"version": version, "deployment": latest}) if version == VERSION else None
    return None
