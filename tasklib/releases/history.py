"""Finds the releases in Pulumi's history.

What a release ran comes from there, since the namespace's other writers cannot change it. The record in the
cluster adds only the verdict.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

from tasklib.pulumi.changes import UNCHANGING
from tasklib.releases.config import SECRET
from tasklib.releases.program import Revision
from tasklib.releases.record import COMMIT, Record
from tasklib.results import ReleaseVerdict

AGENT = "invoke-pulumi?"
AS_TEXT = ("id", "by", "restores", "config", "salt")
DIGESTS = ("files", "shared", "code")
AS_JSON = ("landmarks", "plain_parts", "imported", "unsaved")


@dataclass(frozen=True)
class Stamp:
    """What we add to an update in Pulumi's history, where a self-managed backend gives it no identity."""

    id: str | None = None
    by: str | None = None
    revision: Revision = field(default_factory=Revision)
    #: A rollback names the release that it returns to by its key.
    restores: str | None = None
    #: This is a digest of the config.
    config: str | None = None
    #: The digests of the release's inventory have this salt.
    salt: str | None = None
    #: These tell the cluster from any other.
    landmarks: Sequence[str] = ()
    #: History hides all of an object that holds a secret, so this has the plain parts of each such key.
    plain_parts: Mapping[str, Any] = field(default_factory=dict)
    #: Pulumi ESC gave these config keys.
    imported: Sequence[str] = ()
    #: These keys had a version in the stack file that was not committed.
    unsaved: Sequence[str] = ()
    #: The stack file had no config of its own.
    is_bare: bool = False

    def as_agent(self) -> str:
        values = {name: getattr(self, name) for name in AS_TEXT} | {"bare": self.is_bare}
        values |= {name: getattr(self.revision, name) for name in ("commit", "dirty", *DIGESTS)}
        for name in AS_JSON:
            values[name] = getattr(self, name) and json.dumps(getattr(self, name), separators=(",", ":"))
        return f"{AGENT}{urlencode({key: value for key, value in values.items() if value})}"

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Reads our stamp, or else Pulumi's own note, which counts any change in the repository as dirty."""
        agent = environment.get("exec.agent", "")
        values = dict(parse_qsl(agent.removeprefix(AGENT))) if agent.startswith(AGENT) else {}
        commit = values.get("commit", "") if values else environment.get("git.head", "")
        dirty = "dirty" in values if values else environment.get("git.dirty") == "true"
        fields: dict[str, Any] = {name: values.get(name) for name in AS_TEXT}
        fields |= {name: json.loads(values[name]) for name in AS_JSON if name in values}
        digests: dict[str, Any] = {name: values.get(name) for name in DIGESTS}
        revision = Revision(commit if re.fullmatch(COMMIT, commit) else None, dirty, **digests)
        return cls(revision=revision, is_bare="bare" in values, **fields)


@dataclass(frozen=True)
class Release:
    number: int
    time: str
    stamp: Stamp
    #: Maps each qualified key to its value, or to SECRET.
    config: Mapping[str, Any]
    succeeded: bool
    #: Whether the update changed any resource.
    changed: bool = True
    verdict: ReleaseVerdict | None = None
    #: The record has the version even if it shares an object with a secret. It is only ever shown.
    recorded_version: str | None = None
    #: The config's version is not what runs, since it changed nothing.
    ignores_version: bool = False
    #: This digest is equal for two releases that have deployed the same.
    contents: str | None = None
    #: For a rollback, this is the key of the release that first deployed what it restored.
    origin: str | None = None
    #: This is the number of its resources.
    size: int = 0

    @property
    def key(self) -> str:
        """Identifies the release for good, whereas numbers may change if the record is lost."""
        return self.stamp.id or self.time

    @property
    def commit(self) -> str | None:
        return self.stamp.revision.commit

    def describe(self) -> str:
        return (
            f"by {self.stamp.by or 'plain Pulumi'} at {datetime.fromisoformat(self.time):%Y-%m-%d %H:%M %Z}"
        )

    def renamed(self, record: Record, project: str) -> Self:
        """Gives the config keys of a project's earlier names its present one."""
        config = {}
        for key, value in self.config.items():
            prefix, _, name = key.partition(":")
            config[f"{project}:{name}" if prefix in record.former_projects else key] = value
        return replace(self, config=config)

    @property
    def is_restorable(self) -> bool:
        """Whether a commit has its program."""
        return bool(self.commit) and not self.stamp.revision.dirty

    def deploys_the_same(self, other: "Release") -> bool:
        if (self.origin or self.key) == (other.origin or other.key):
            return True
        if self.contents and other.contents:
            return self.contents == other.contents
        # Without inventories, only the same program and config are surely the same.
        files = self.stamp.revision.files
        return (
            bool(files)
            and (files, self.config) == (other.stamp.revision.files, other.config)
            and not other.changed
        )

    def repeats(self, other: "Release") -> bool:
        mine, theirs = (
            (update.commit, update.stamp.revision.dirty, update.config, update.succeeded)
            for update in (self, other)
        )
        return mine == theirs and not self.stamp.restores


def list_releases(updates: Sequence[Mapping[str, Any]], record: Record, project: str = "") -> list[Release]:
    """Takes what `pulumi stack history --json` prints, and returns the releases with the oldest first."""
    entries = defaultdict(list)
    for entry in record.releases:
        entries[entry.update_id].append(entry)
    releases: list[Release] = []
    origins: dict[str, str | None] = {}
    for update in reversed(updates):
        if update["kind"] != "update" or update.get("result") not in ("succeeded", "failed"):
            continue
        release = _read(update, releases[-1].number + 1 if releases else 1)
        origins[release.key] = origin = origins.get(release.stamp.restores or "") or release.stamp.restores
        release = replace(release.renamed(record, project), origin=origin)
        for entry in entries[release.key]:
            # An update that Pulumi saw fail is no place to return to, whatever the record says.
            verdict = entry.verdict if release.succeeded or entry.is_bad else "failed"
            # The record does not count plain Pulumi's updates, and history misses a mere change of verdict.
            number = max(releases[-1].number + 1 if releases else 1, entry.number)
            known = replace(release, number=number, verdict=verdict, contents=entry.contents)
            releases.append(
                replace(known, recorded_version=entry.version, ignores_version=entry.ignores_version)
            )
        is_repeat = releases and not release.changed and release.repeats(releases[-1])
        if not entries[release.key] and not is_repeat:
            releases.append(release)
    return releases


def newest_update(updates: Sequence[Mapping[str, Any]]) -> Release | None:
    """Finds the newest update, whether it has ended or not, and whether it was a release or not."""
    return next((_read(update, 0) for update in updates if update["kind"] == "update"), None)


def newest_salted(updates: Sequence[Mapping[str, Any]]) -> Stamp | None:
    stamps = (Stamp.read(update.get("environment") or {}) for update in updates)
    return next((stamp for stamp in stamps if stamp.salt), None)


def list_ways_back(releases: Sequence[Release]) -> list[Release]:
    """Lists the ready releases that differ from what runs, newest first, but none that a rollback left."""
    if not releases:
        return []
    current = releases[-1]
    first_of = {release.key: index for index, release in reversed(list(enumerate(releases)))}
    left_behind: set[int] = set()
    for index, release in enumerate(releases):
        restored = first_of.get(release.stamp.restores or "", index)
        left_behind.update(
            later for later in range(restored, index) if releases[later].key != release.stamp.restores
        )
    ready = [
        release
        for index, release in enumerate(releases)
        if release.verdict == "ready" and index not in left_behind
    ]
    if is_unfinished_rollback(current):
        # It did not get there, so what runs is neither the release that it left nor the one that it wanted.
        wanted = first_of.get(current.stamp.restores or "")
        earlier = [] if wanted is None else [releases[wanted], *list_ways_back(releases[: wanted + 1])]
        return earlier or ready[::-1]
    return [release for release in reversed(ready) if not release.deploys_the_same(current)]


def is_unfinished_rollback(release: Release) -> bool:
    return bool(release.stamp.restores) and release.verdict not in ("ready", "not-ready")


def list_ways_back_from_failure(releases: Sequence[Release]) -> list[Release]:
    """Works like `list_ways_back`, but gives none if the last ready release had deployed the very same."""
    ways_back = list_ways_back(releases)
    ready = [release for release in releases if release.verdict == "ready"]
    return [] if ready and ready[-1].deploys_the_same(releases[-1]) else ways_back


def _read(update: Mapping[str, Any], number: int) -> Release:
    values, counts = update.get("config") or {}, update.get("resourceChanges") or {}
    stamp = Stamp.read(update.get("environment") or {})
    return Release(
        number=number,
        time=update["startTime"],
        stamp=stamp,
        config={key: stamp.plain_parts.get(key) or _read_value(entry) for key, entry in values.items()},
        succeeded=update.get("result") == "succeeded",
        changed=any(count for op, count in counts.items() if op not in UNCHANGING),
        size=sum(counts.get(op, 0) for op in ("same", "create", "update", "replace", "import")),
    )


def _read_value(entry: Mapping[str, Any]) -> Any:
    if entry["secret"]:
        return SECRET
    # In `objectValue`, every number has been through a float.
    return json.loads(entry["value"]) if "objectValue" in entry else entry.get("value")
