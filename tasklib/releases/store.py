"""Keeps a stack's record in a ConfigMap, where every machine and CI job finds the same one."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from tasklib.access.namespaces import RECORD_MARK
from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError
from tasklib.releases.record import FORMAT, Record

PREFIX = "invoke-pulumi-releases-"
KEY = "record.json"
#: Nothing depends on the record enough to wait long for it.
TIMEOUT = 5.0
ATTEMPTS = 10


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
