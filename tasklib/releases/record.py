"""Keeps a stack's verdicts in a ConfigMap, where every machine finds them. It never decides what is run."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.client import Json
from tasklib.kube.errors import ApiError, is_transient
from tasklib.releases.inventory import Inventory
from tasklib.results import BAD_VERDICTS, ReleaseRow, ReleaseVerdict
from tasklib.stack.config_map import StackConfigMap

#: A commit is handed to git, so it must not be able to pass for an option.
COMMIT = r"^[0-9a-f]{40}([0-9a-f]{24})?$"

FORMAT = 1
MOST_RELEASES = 50
MOST_OBJECTS = 200
LONGEST_TEXT = 200

KEY = "record.json"
#: A write is tried this often while other writers are faster, and while the server fails.
ATTEMPTS, ATTEMPTS_ON_ERROR = 10, 4
#: These start the key of a release's inventory, and of what a rollback by hand has taken away of a release.
DEPLOYED, REJECTED = "inventory-", "rejected-"
#: So many of the newest releases keep their inventory, and so many of the ready and of the rejected ones.
KEPT_INVENTORIES = 5
#: A ConfigMap holds 1 MiB.
ROOM_FOR_INVENTORIES = 900_000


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
    #: This digest is equal for two releases that have deployed the same.
    contents: str | None = None
    #: The config had a new version, but that changed nothing.
    ignores_version: bool = False

    @property
    def update_id(self) -> str:
        """Names the update in Pulumi's history that this entry judges."""
        return self.update or self.id

    @property
    def is_bad(self) -> bool:
        return self.verdict in BAD_VERDICTS

    def deploys_the_same(self, other: "Entry") -> bool:
        return (self.commit, self.dirty, self.config) == (other.commit, other.dirty, other.config)

    def describe(self) -> str:
        return f"by {self.by} at {self.time:%Y-%m-%d %H:%M %Z}"

    def as_row(self) -> ReleaseRow:
        return {
            "number": self.number,
            "time": self.time.isoformat(),
            "by": self.by,
            "commit": self.commit,
            "dirty": self.dirty,
            "version": self.version,
            "verdict": self.verdict,
        }


class LastRun(_Frozen):
    """What the latest `up` left behind, whether it was a release or not."""

    started: AwareDatetime
    #: State had this time afterwards.
    state_time: str
    #: A digest of that state.
    state: str | None = None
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
    #: The stack has had these projects before it was renamed, and history has its config under their names.
    former_projects: tuple[str, ...] = ()
    #: Each packed inventory is a key of its own in the ConfigMap.
    inventories: dict[str, str] = Field(default_factory=dict, exclude=True)

    @property
    def last(self) -> Entry | None:
        return self.releases[-1] if self.releases else None

    def read_inventory(self, release_id: str) -> Inventory | None:
        return Inventory.unpack(self.inventories.get(DEPLOYED + release_id))

    def list_rejected(self) -> list[tuple[Entry, Inventory]]:
        found = (
            (entry, Inventory.unpack(self.inventories.get(REJECTED + entry.id))) for entry in self.releases
        )
        return [(entry, taken_away) for entry, taken_away in found if taken_away]

    def with_inventories(self, changed: Mapping[str, Inventory | None]) -> Self:
        """Adds or removes inventories, and drops the oldest of those that no longer fit."""
        given = self.inventories | {
            key: inventory.pack() if inventory else "" for key, inventory in changed.items()
        }
        newest = self.releases[::-1]
        groups = (
            [DEPLOYED + entry.update_id for entry in newest if entry.verdict == "ready"],
            [REJECTED + entry.id for entry in newest],
            [DEPLOYED + entry.update_id for entry in newest],
        )
        kept, room = {}, ROOM_FOR_INVENTORIES
        for group in groups:
            for key in [key for key in dict.fromkeys(group) if given.get(key)][:KEPT_INVENTORIES]:
                if key not in kept and len(given[key]) <= room:
                    kept[key], room = given[key], room - len(given[key])
        return self.model_copy(update={"inventories": kept})

    def with_run(self, entry: Entry, run: LastRun | None, *, changed: bool) -> Self:
        """Notes a run, as a release if it changed something or has another commit, config or verdict."""
        last, releases = self.last, self.releases
        if changed or not (last and last.deploys_the_same(entry) and last.verdict == entry.verdict):
            numbered = entry.model_copy(update={"number": max(entry.number, last.number + 1 if last else 1)})
            releases = (*releases, numbered)[-MOST_RELEASES:]
        return self.model_copy(update={"releases": releases, "last_run": run})


@dataclass(frozen=True)
class RecordStore:
    place: StackConfigMap

    def read(self) -> Record:
        """A record that is missing or damaged reads as an empty one."""
        return parse(self.place.read())

    def update(self, change: Callable[[Record], Record]) -> Record:
        """Applies the change to what is stored. It retries after a conflict or a passing server error."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                if (written := self._try_update(change)) is not None:
                    return written
            except ApiError as error:
                if not is_transient(error) or attempt >= ATTEMPTS_ON_ERROR:
                    raise
                time.sleep(0.5)
        raise AccessError(f"Other runs kept changing the ConfigMap {self.place.name}.")

    def _try_update(self, change: Callable[[Record], Record]) -> Record | None:
        found = self.place.read()
        before = parse(found)
        if before.format > FORMAT:
            raise AccessError("A later version of invoke-pulumi wrote the record.")
        after = change(before)
        data = dict.fromkeys(before.inventories, None) | after.inventories | {KEY: after.model_dump_json()}
        return after if after == before or self.place.write(data, found) else None


def parse(config_map: Json) -> Record:
    try:
        text = config_map["data"][KEY]
        version = json.loads(text)["format"]
        if version > FORMAT:
            return Record(format=version)
        packed = {
            key: value for key, value in config_map["data"].items() if key.startswith((DEPLOYED, REJECTED))
        }
        # Unlike `json`, Pydantic's parser refuses text that could not be written back.
        return Record.model_validate_json(text).model_copy(update={"inventories": packed})
    except (KeyError, TypeError, ValueError, RecursionError):
        return Record()
