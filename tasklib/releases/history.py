"""Finds the releases in Pulumi's history. What a release ran comes from there, which the namespace's other
writers cannot change. The record adds only the verdict.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

from tasklib.pulumi.changes import UNCHANGING
from tasklib.releases.config import SECRET
from tasklib.releases.program import Revision
from tasklib.releases.record import COMMIT, Record
from tasklib.results import ReleaseVerdict

AGENT = "invoke-pulumi?"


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

    def as_agent(self) -> str:
        values = {"id": self.id, "by": self.by, **asdict(self.revision), "restores": self.restores}
        values["config"] = self.config
        return f"{AGENT}{urlencode({key: value for key, value in values.items() if value})}"

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Without our stamp there is Pulumi's own note, for which any change in the repository is dirty."""
        agent = environment.get("exec.agent", "")
        values = dict(parse_qsl(agent.removeprefix(AGENT))) if agent.startswith(AGENT) else {}
        commit = values.get("commit", "") if values else environment.get("git.head", "")
        dirty = "dirty" in values if values else environment.get("git.dirty") == "true"
        revision = Revision(commit if re.fullmatch(COMMIT, commit) else None, dirty, values.get("files"))
        return cls(values.get("id"), values.get("by"), revision, values.get("restores"), values.get("config"))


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

    def repeats(self, other: "Release") -> bool:
        mine, theirs = (
            (update.commit, update.stamp.revision.dirty, update.config, update.succeeded)
            for update in (self, other)
        )
        return mine == theirs and not self.stamp.restores


def list_releases(updates: Sequence[Mapping[str, Any]], record: Record) -> list[Release]:
    """Takes what `pulumi stack history --json` prints, and returns the releases with the oldest first."""
    entries = defaultdict(list)
    for entry in record.releases:
        entries[entry.update or entry.id].append(entry)
    releases: list[Release] = []
    for update in reversed(updates):
        if update["kind"] != "update" or update.get("result") not in ("succeeded", "failed"):
            continue
        release = _read(update, releases[-1].number + 1 if releases else 1)
        for entry in entries[release.key]:
            # An update that Pulumi saw fail is no place to return to, whatever the record says.
            verdict = entry.verdict if release.succeeded or entry.is_bad else "failed"
            # The record does not count plain Pulumi's updates, and history misses a mere change of verdict.
            number = max(releases[-1].number + 1 if releases else 1, entry.number)
            releases.append(replace(release, number=number, verdict=verdict, recorded_version=entry.version))
        is_repeat = releases and not release.changed and release.repeats(releases[-1])
        if not entries[release.key] and not is_repeat:
            releases.append(release)
    return releases


def newest_update(updates: Sequence[Mapping[str, Any]]) -> Release | None:
    """Finds the newest update, whether it has ended or not, and whether it was a release or not."""
    return next((_read(update, 0) for update in updates if update["kind"] == "update"), None)


def last_ready(releases: Sequence[Release]) -> Release | None:
    """It passes over what a rollback has left behind, even if that rollback did not work."""
    while releases and releases[-1].verdict != "ready":
        releases = before_current(releases)
    return releases[-1] if releases else None


def before_current(releases: Sequence[Release]) -> Sequence[Release]:
    """Lists where a rollback may go. After a rollback, that is only what came before the restored release."""
    positions = {release.key: index for index, release in reversed(list(enumerate(releases)))}
    index = len(releases) - 1
    while index > 0 and (restored := positions.get(releases[index].stamp.restores or "", index)) < index:
        if not releases[index].succeeded and releases[index].verdict != "not-ready":
            return releases[: restored + 1]  # That rollback did not get there, so it is tried again.
        index = restored
    return releases[: max(index, 0)]


def find_objects(updates: Sequence[Mapping[str, Any]], release: Release) -> dict[str, Any]:
    """Gives the objects in a release's config, which are decrypted if history was asked for secrets."""
    own = (update for update in updates if update["kind"] == "update" and _read(update, 0).key == release.key)
    config = next((update.get("config") or {} for update in own), {})
    return {key: setting["objectValue"] for key, setting in config.items() if "objectValue" in setting}


def _read(update: Mapping[str, Any], number: int) -> Release:
    values, counts = update.get("config") or {}, update.get("resourceChanges") or {}
    return Release(
        number=number,
        time=update["startTime"],
        stamp=Stamp.read(update.get("environment") or {}),
        config={
            key: SECRET if setting["secret"] else setting.get("objectValue", setting.get("value"))
            for key, setting in values.items()
        },
        succeeded=update.get("result") == "succeeded",
        changed=any(count for op, count in counts.items() if op not in UNCHANGING),
    )
