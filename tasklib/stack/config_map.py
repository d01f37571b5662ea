"""A ConfigMap in which we keep something about a stack, where every machine and CI job finds it."""

from dataclasses import dataclass, replace
from http import HTTPStatus

from tasklib.access.tenancy import RECORD_MARK
from tasklib.files import hashed_name
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError
from tasklib.kube.fields import text

#: Nothing depends on one of these enough to wait long for it.
TIMEOUT = 5.0


@dataclass(frozen=True)
class StackConfigMap:
    client: Client
    namespace: str
    purpose: str
    #: The name has neither backend nor organization in it, so that a run on the wrong one finds it too.
    project: str
    stage: str

    @property
    def name(self) -> str:
        return f"invoke-pulumi-{self.purpose}-{hashed_name(self.project, self.stage)[:12]}"

    def read(self) -> Json:
        """Returns the ConfigMap, which is empty if there is none."""
        return self.client.find(self._path, timeout=TIMEOUT)

    def list_others(self) -> dict["StackConfigMap", Json]:
        """Reads those that other stacks have in this namespace for the same purpose."""
        query = {"labelSelector": "app.kubernetes.io/managed-by=invoke-pulumi"}
        others = {}
        for found in self.client.request("GET", self._collection, query=query, timeout=TIMEOUT)["items"]:
            project, _, stage = text(found, "metadata", "annotations", RECORD_MARK).partition("/")
            place = replace(self, project=project, stage=stage)
            if place != self and place.name == found["metadata"]["name"]:
                others[place] = found
        return others

    def write(self, data: dict[str, str | None], found: Json, *, dry: bool = False) -> bool:
        """Writes over what `read` has found. Returns False if another writer was faster."""
        metadata = {
            "name": self.name,
            "labels": {"app.kubernetes.io/managed-by": "invoke-pulumi"},
            "annotations": {RECORD_MARK: f"{self.project}/{self.stage}"},
            "resourceVersion": found.get("metadata", {}).get("resourceVersion"),
        }
        body, query = {"metadata": metadata, "data": data}, {"dryRun": "All" if dry else None}
        try:
            if found:  # A stack's Role may patch ConfigMaps, but not update them.
                self.client.patch(self._path, body, query=query, timeout=TIMEOUT)
            else:
                self.client.request("POST", self._collection, body, query=query, timeout=TIMEOUT)
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT or (found and error.status == HTTPStatus.NOT_FOUND):
                return False
            raise
        return True

    def delete(self, found: Json | None = None) -> None:
        """Deletes it. With `found`, it raises if another writer has been at it since that was read."""
        unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]} if found else None
        self.client.delete(self._path, timeout=TIMEOUT, preconditions=unchanged)

    @property
    def _collection(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/configmaps"

    @property
    def _path(self) -> str:
        return f"{self._collection}/{self.name}"
