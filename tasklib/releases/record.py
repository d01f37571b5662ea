"""Keeps a stack's verdicts in a ConfigMap, where every machine finds them. It never decides what is run."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.client import Json
from tasklib.results import ReleaseVerdict
from tasklib.stack.config_map import StackConfigMap

#: A commit is handed to git, so it must not be able to pass for an option.
COMMIT = r"^[0-9a-f]{40}([0-9a-f]{24})?$"

FORMAT = 1
MOST_RELEASES = 50
MOST_OBJECTS = 200
LONGEST_TEXT = 200

KEY = "record.json"
ATTEMPTS = 10


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Entry(_Frozen):
    #: The update in Pulumi's history carries the same id.
    id: str
    number: Annotated[int, Field(ge=0, lt=2**53)] = 0
    time: AwareDatetime
    by: str
    commit: Annotated[str, StringConstraints(pattern=COMMIT)] | None
    dirty: bool
    version: str | None
    #: This is a digest of the config.
    config: str
    verdict: ReleaseVerdict
    #: A run that had nothing to update, but found another verdict, names here the update that it judged.
    update: str | None = None

    @property
    def is_bad(self) -> bool:
        return self.verdict in ("failed", "not-ready")

    def deploys_the_same(self, other: "Entry") -> bool:
        return (self.commit, self.dirty, self.config) == (other.commit, other.dirty, other.config)

    def describe(self) -> str:
        return f"by {self.by} at {self.time:%Y-%m-%d %H:%M %Z}"


class LastRun(_Frozen):
    """What the latest `up` left behind, whether it was a release or not."""

    started: AwareDatetime
    #: State had this time afterwards.
    state_time: str
    #: A digest of the program, settings and config. It is None if only a part of them was deployed.
    inputs: str | None
    #: A digest of the outputs of the stack's needs, if the run had read them.
    needs: str | None
    #: The apiVersion, kind, name and namespace of each object, unless only state can tell them.
    objects: tuple[tuple[str, str, str, str | None], ...] | None
    #: A digest of the objects and the version. It shows an edit by hand, though it cannot stop a forger.
    checksum: str | None = None

    def find_checksum(self, version: str | None) -> str:
        return hashed_name(self.objects, version)


class Record(_Frozen):
    format: int = FORMAT
    backend: str | None = None
    #: The oldest is first.
    releases: tuple[Entry, ...] = ()
    last_run: LastRun | None = None

    @property
    def last(self) -> Entry | None:
        return self.releases[-1] if self.releases else None

    @property
    def has_ready(self) -> bool:
        return any(entry.verdict == "ready" for entry in self.releases)

    def with_run(self, entry: Entry, run: LastRun | None, *, changed: bool) -> Self:
        """Notes a run.

        It is a release if it changed something, or differs from the last in commit, config or verdict.
        """
        last, releases = self.last, self.releases
        if changed or not (last and last.deploys_the_same(entry) and last.verdict == entry.verdict):
            numbered = entry.model_copy(update={"number": last.number + 1 if last else 1})
            releases = (*releases, numbered)[-MOST_RELEASES:]
        return self.model_copy(update={"releases": releases, "last_run": run})


@dataclass(frozen=True)
class RecordStore:
    place: StackConfigMap

    def read(self) -> Record:
        """A record that is missing or damaged reads as an empty one."""
        return parse(self.place.read())

    def update(self, change: Callable[[Record], Record]) -> Record:
        """Applies the change to what is stored, and again whenever another writer was faster."""
        for _ in range(ATTEMPTS):
            found = self.place.read()
            before = parse(found)
            if before.format > FORMAT:
                raise AccessError("A later version of invoke-pulumi wrote the record.")
            after = change(before)
            if after == before or self.place.write({KEY: after.model_dump_json()}, found):
                return after
        raise AccessError(f"Other runs kept changing the ConfigMap {self.place.name}.")


def parse(config_map: Json) -> Record:
    try:
        text = config_map["data"][KEY]
        version = json.loads(text)["format"]
        # Unlike `json`, Pydantic's parser refuses text that could not be written back.
        return Record(format=version) if version > FORMAT else Record.model_validate_json(text)
    except (KeyError, TypeError, ValueError, RecursionError):
        return Record()
