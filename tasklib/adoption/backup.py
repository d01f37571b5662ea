"""Keeps what a move changed and what was there before. It is private, as it may hold a plain kubeconfig."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tasklib import files
from tasklib.adoption.edits import Edit
from tasklib.errors import UsageError
from tasklib.target import Target

FORMAT = 1


@dataclass(frozen=True)
class Backup:
    stack: str
    edits: list[Edit]
    stack_file_before: str
    stack_file_after: str
    #: This is what `pulumi stack export` printed, so its secrets are encrypted.
    state: dict[str, Any]


def save(target: Target, backup: Backup) -> Path:
    path = files.private_dir(_folder(target)) / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
    files.write_atomically(path, json.dumps({"format": FORMAT, **asdict(backup)}, indent=2))
    return path


def latest(target: Target) -> Path | None:
    """Finds the backup of the last move that has not been undone."""
    return max(_folder(target).glob("*Z.json"), default=None)


def load(path: Path) -> Backup:
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) != FORMAT:
            raise UsageError(
                f"The backup {path} has format {found}, and this version reads format {FORMAT}.",
                "Undo with the version of invoke-pulumi that made the move.",
            )
        return Backup(**fields | {"edits": [Edit(**each) for each in fields["edits"]]})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"The backup {path} is damaged.", "Restore that file, or remove it.") from None


def mark_undone(path: Path) -> Path:
    return path.rename(path.with_suffix(".undone.json"))


def _folder(target: Target) -> Path:
    # Released versions stored backups under this name, so it cannot be `files.hashed_name`.
    digest = hashlib.sha256(f"{target.backend.identity}\n{target.name}".encode()).hexdigest()[:16]
    return files.state_dir() / "backups" / f"{target.project.name}-{target.stack.stage}-{digest}"
