"""Keeps up with a set of objects: lists it, then watches from where the list left off."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import urllib3

from tasklib.kube.client import Client, Json, as_metadata
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, Forbidden, NotFound
from tasklib.kube.fields import text

#: A request that stays silent for this many seconds is given up and made again.
SILENCE = 10.0
#: Watches are short because a connection that died unnoticed looks the same as one with no news.
WATCH_SECONDS = 10
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
#: We add this top-level field. It says when anyone last wrote to the object, its status included.
CHANGED_AT = "tasklib/changedAt"
#: Only of these kinds do we ask who has written what. The answer is bulky, so the others do not keep it.
WITH_MANAGERS = (
    "ConfigMap",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "Secret",
    "StatefulSet",
)


@dataclass(frozen=True)
class Collection:
    resource: ApiResource
    namespace: str | None = None
    name: str | None = None
    labels: str | None = None
    fields: str | None = None
    metadata_only: bool = False
    #: Cuts each object down to what will be read, before the next page is fetched.
    slim: Callable[[Json], Json] | None = None


@dataclass(frozen=True)
class Observed:
    objects: Sequence[Json]
    #: If set, the objects are the whole collection, and not a change to it.
    complete: bool = False
    deleted: bool = False


class Reflector:
    def __init__(self, client: Client, collection: Collection) -> None:
        self._client = client
        self._collection = collection
        self._headers = as_metadata() if collection.metadata_only else {}
        self._version: str | None = None
        self._can_watch = True
        self._response: urllib3.BaseHTTPResponse | None = None
        self._closed = False

    @property
    def pause(self) -> float:
        """The number of seconds to wait before the next `fetch`."""
        return 0.1 if self._version else 1.0

    def fetch(self) -> Iterator[Observed]:
        """Makes one list or watch. After a KubeError, or a version that has expired, the next is a list."""
        version, self._version = self._version, None
        if version:
            yield from self._watch(version)
        else:
            yield Observed(self._list(), complete=True)

    def close(self) -> None:
        """Ends an open watch, from any thread."""
        self._closed = True
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # It has just ended by itself.
                response.shutdown()

    def _list(self) -> list[Json]:
        try:
            return self._list_pages()
        except NotFound:
            return []  # The kind itself was deleted.
        except Forbidden as denial:
            if not self._collection.name:
                raise
            return self._get_one(denial)

    def _list_pages(self) -> list[Json]:
        objects: list[Json] = []
        only = self._collection.metadata_only
        for page in self._client.list_pages(
            self._path(), self._selectors(), metadata_only=only, timeout=SILENCE
        ):
            objects += map(self._trim, page.get("items") or ())
        self._version = text(page, "metadata", "resourceVersion") if self._can_watch else None
        return objects

    def _get_one(self, denial: Forbidden) -> list[Json]:
        """Gets the object by name. That right is all that Pulumi needs for one that it only reads."""
        path = self._path(self._collection.name)
        try:
            return [self._trim(self._client.request("GET", path, headers=self._headers, timeout=SILENCE))]
        except NotFound:
            return []
        except Forbidden:
            raise denial from None

    def _watch(self, version: str) -> Iterator[Observed]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        try:
            with self._client.open(
                "GET",
                self._path(),
                query={**self._selectors(), **query, "resourceVersion": version},
                headers=self._headers,
                timeout=WATCH_SECONDS + SILENCE / 2,
            ) as response:
                self._version, self._response = version, response
                try:
                    if not self._closed:
                        yield from self._follow(response)
                finally:
                    self._response = None
        except ApiError as error:
            if error.status not in (403, 404, 405, 410):
                raise
            self._can_watch = error.status in (404, 410)  # Otherwise we poll with lists.

    def _follow(self, response: urllib3.BaseHTTPResponse) -> Iterator[Observed]:
        # A connection that drops, even within a line, is resumed from the last whole event.
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    self._version = None
                    return
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield Observed([self._trim(event["object"])], deleted=event["type"] == "DELETED")

    def _path(self, name: str | None = None) -> str:
        return self._collection.resource.path(self._collection.namespace, name)

    def _selectors(self) -> dict[str, str | None]:
        wanted = self._collection
        fields = f"metadata.name={wanted.name}" if wanted.name else wanted.fields
        return {"labelSelector": wanted.labels, "fieldSelector": fields}

    def _trim(self, obj: Json) -> Json:
        wanted = self._collection
        metadata = obj["metadata"]
        writes = [entry.get("time") or "" for entry in metadata.get("managedFields") or ()]
        if wanted.resource.kind not in WITH_MANAGERS:
            metadata.pop("managedFields", None)
        (metadata.get("annotations") or {}).pop(LAST_APPLIED, None)
        if wanted.metadata_only:
            obj = {"metadata": metadata}
        elif wanted.slim:
            obj = wanted.slim(obj)
        obj["apiVersion"], obj["kind"] = wanted.resource.api_version, wanted.resource.kind
        obj[CHANGED_AT] = max(writes, default="")
        return obj
