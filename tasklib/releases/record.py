"""Keeps a stack's verdicts in a ConfigMap, where every machine finds them. It never decides what is run."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

from tasklib.access.tenancy import RECORD_MARK
from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError

ReleaseVerdict = Literal["ready", "not-ready", "failed", "unverified"]
#: A commit is handed to git, so it must not be able to pass for an option.
COMMIT = r"^[0-9a-f]{40}([0-9a-f]{24})?$"

FORMAT = 1
MOST_RELEASES = 50
MOST_OBJECTS = 200
LONGEST_TEXT = 200

PREFIX = "invoke-pulumi-releases-"
KEY = "record.json"
#: Nothing depends on the record enough to wait long for it.
TIMEOUT = 5.0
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

    def with_update(self, entry: Entry, *, changed: bool) -> Self:
        """Adds an update as soon as Pulumi has ended, if it is a release whatever its verdict will be."""
        is_release = changed or not (self.last and self.last.deploys_the_same(entry))
        return self._with_new(entry) if is_release else self

    def with_verdict(self, entry: Entry, run: LastRun | None, *, newest: str | None) -> Self:
        """`newest` is the id of the last release when Pulumi ended. Others may have deployed since then."""
        releases = tuple(
            each.model_copy(update={"verdict": entry.verdict}) if each.id == entry.id else each
            for each in self.releases
        )
        judged = self.model_copy(update={"releases": releases})
        if judged.last and judged.last.id != newest:
            return judged
        if not (judged.last and judged.last.verdict == entry.verdict):
            judged = judged._with_new(entry)
        return judged.model_copy(update={"last_run": run})

    def _with_new(self, entry: Entry) -> Self:
        numbered = entry.model_copy(update={"number": self.last.number + 1 if self.last else 1})
        releases = (*self.releases, numbered)[-MOST_RELEASES:]
        return self.model_copy(update={"releases": releases, "last_run": None})


@dataclass(frozen=True)
class RecordStore:
    client: Client
    namespace: str
    #: The name has neither backend nor organization in it, so that a run on the wrong one finds it too.
    project: str
    stage: str

    def read(self) -> Record:
        """A record that is missing or damaged reads as an empty one."""
        return parse(self.client.find(self._path, timeout=TIMEOUT))

    def update(self, change: Callable[[Record], Record]) -> Record:
        """Applies the change to what is stored, and again whenever another writer was faster."""
        for _ in range(ATTEMPTS):
            found = self.client.find(self._path, timeout=TIMEOUT)
            before = parse(found)
            if before.format > FORMAT:
                raise AccessError("A later version of invoke-pulumi wrote the record.")
            after = change(before)
            if after == before or self._put(after, found):
                return after
        raise AccessError(f"Other runs kept changing the ConfigMap {self._name}.")

    def delete(self) -> None:
        self.client.delete(self._path, timeout=TIMEOUT)

    @property
    def _name(self) -> str:
        return PREFIX + hashed_name(self.project, self.stage)[:12]

    @property
    def _collection(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/configmaps"

    @property
    def _path(self) -> str:
        return f"{self._collection}/{self._name}"

    def _put(self, record: Record, found: Json) -> bool:
        """It patches, because a stack's Role has no `update` on ConfigMaps."""
        metadata = {
            "name": self._name,
            "labels": {"app.kubernetes.io/managed-by": "invoke-pulumi"},
            "annotations": {RECORD_MARK: f"{self.project}/{self.stage}"},
            "resourceVersion": found.get("metadata", {}).get("resourceVersion"),
        }
        body = {"metadata": metadata, "data": {KEY: record.model_dump_json()}}
        try:
            if found:
                self.client.patch(self._path, body, timeout=TIMEOUT)
            else:
                self.client.request("POST", self._collection, body, timeout=TIMEOUT)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True


def parse(config_map: Json) -> Record:
    try:
        text = config_map["data"][KEY]
        version = json.loads(text)["format"]
        # Unlike `json`, Pydantic's parser refuses text that could not be written back.
        return Record(format=version) if version > FORMAT else Record.model_validate_json(text)
    except (KeyError, TypeError, ValueError, RecursionError):
        return Record()
