"""Backends that are only storage: a bucket or database, or a folder, whose locks we can read too."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, unquote

from tasklib.files import as_pulumi_expands
from tasklib.pulumi.backends.base import Backend
from tasklib.pulumi.locks import Holder
from tasklib.pulumi.project import Project

#: Pulumi accepts no other organization in these backends.
ORGANIZATION = "organization"
CHECKPOINT_SUFFIXES = (".json", ".json.gz", ".json.zst")


@dataclass
class BucketBackend(Backend):
    url: str | None
    #: This is the URL of a folder as it reads from anywhere. Pulumi takes a relative one from the project.
    resolved_url: str | None = None

    @property
    def absolute_url(self) -> str | None:
        return self.resolved_url or self.url

    def qualify(self, org: str | None, project: str, stage: str) -> str:
        return f"{ORGANIZATION}/{project}/{stage}"


class FolderBackend(BucketBackend):
    def __init__(self, url: str, resolved_url: str, folder: Path) -> None:
        super().__init__(url, resolved_url)
        self.folder = self._folder = folder

    @property
    def identity(self) -> str:
        # `file://.state` is another backend in each repository.
        return str(self._folder.resolve())

    def is_blank(self) -> bool:
        # Pulumi fails on a folder that is missing, and writes into one that is empty.
        return not (self._folder / ".pulumi").is_dir()

    def fingerprint(self, name: str) -> str:
        checkpoint = self._folder / ".pulumi" / "stacks" / name.partition("/")[2]
        digest = hashlib.sha256()
        for suffix in CHECKPOINT_SUFFIXES:
            with suppress(OSError):
                digest.update(Path(f"{checkpoint}{suffix}").read_bytes())
        return digest.hexdigest()

    def prepare(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def lock_holders(self, name: str) -> list[Holder | None]:
        return list(map(_holder, sorted((self._folder / ".pulumi" / "locks" / name).glob("*.json"))))

    def unlock_warning(self) -> str:
        return "If that run goes on, it and the next will overwrite each other's state."


def open_folder(url: str, project: Project) -> BucketBackend:
    """A file backend with a `prefix` keeps its state elsewhere, so it is treated as a bucket."""
    location, mark, query = url.partition("?")
    folder = project.directory / as_pulumi_expands(unquote(location.removeprefix("file://")))
    resolved = f"{folder.as_uri()}{mark}{query}"
    return (
        BucketBackend(url, resolved) if "prefix" in parse_qs(query) else FolderBackend(url, resolved, folder)
    )


def _holder(file: Path) -> Holder | None:
    try:
        lock = json.loads(file.read_bytes())
        return Holder(
            lock["username"], datetime.fromisoformat(lock["timestamp"]), lock["hostname"], lock["pid"]
        )
    except (OSError, ValueError, KeyError):  # The lock was just released, or a kill cut it short.
        return None
