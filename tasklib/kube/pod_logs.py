"""Finds the pods that belong to some objects, and reads or follows their logs."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError, Forbidden, KubeError
from tasklib.kube.fields import count, mapping, text
from tasklib.kube.references import (
    statuses_of,
)

#: These kinds stand between a pod and the object that a program declares.
OWNERS = {
    "ReplicaSet": "apis/apps/v1",
    "Deployment": "apis/apps/v1",
    "StatefulSet": "apis/apps/v1",
    "DaemonSet": "apis/apps/v1",
    "Job": "apis/batch/v1",
}
#: A log that is followed is opened again after this many silent seconds, in case its connection is dead.
LONGEST_SILENCE = 120.0

LogQuery = dict[str, str | int | None]


class Container(NamedTuple):
    """One run of a container. A restart makes another."""

    namespace: str
    pod: str
    name: str
    #: This tells a pod from an earlier one of the same name.
    uid: str
    restarts: int


class FoundLog(NamedTuple):
    client: Client
    pod: Json
    container: Container
    is_running: bool


@dataclass
class PodFinder:
    client: Client
    namespace: str
    #: These are pairs of kind and name. A pod counts if it is one of them, or is owned by one at any remove.
    objects: Collection[tuple[str, str]]

    def __post_init__(self) -> None:
        self._verdicts: dict[str, bool] = {}

    def list_containers(self, *, previous: bool) -> Iterator[FoundLog]:
        """Lists the containers that have such a log."""
        for pod in self.client.list_items(f"/api/v1/namespaces/{self.namespace}/pods"):
            metadata = pod["metadata"]
            for status in statuses_of(pod) if self._counts("Pod", metadata) else ():
                state = mapping(status, "state")
                if status.get("lastState") or not (previous or "waiting" in state):
                    run = text(status, "name"), metadata["uid"], count(status, "restartCount")
                    container = Container(self.namespace, metadata["name"], *run)
                    yield FoundLog(self.client, pod, container, "running" in state)

    def _counts(self, kind: str, metadata: Json) -> bool:
        if (kind, metadata["name"]) in self.objects:
            return True
        return any(self._owner_counts(owner) for owner in metadata.get("ownerReferences", ()))

    def _owner_counts(self, owner: Json) -> bool:
        kind, name, uid = owner["kind"], owner["name"], owner["uid"]
        if uid not in self._verdicts:
            self._verdicts[uid] = (kind, name) in self.objects
            if not self._verdicts[uid] and kind in OWNERS:
                with suppress(ApiError):  # The owner is gone, or is not ours to see.
                    path = f"/{OWNERS[kind]}/namespaces/{self.namespace}/{kind.lower()}s/{name}"
                    self._verdicts[uid] = self._counts(kind, self.client.get(path)["metadata"])
        return self._verdicts[uid]


def read(client: Client, container: Container, query: LogQuery) -> Iterator[tuple[str, str]]:
    """Yields each line with its time."""
    path = f"/api/v1/namespaces/{container.namespace}/pods/{container.pod}/log"
    query = query | {"container": container.name, "timestamps": "true"}
    with client.open("GET", path, query=query, timeout=LONGEST_SILENCE) as response:
        for line in response:
            time, _, said = line.decode(errors="replace").rstrip("\r\n").partition(" ")
            yield time, said


class Follower:
    """Follows one container's log in a thread. If the stream breaks, `resume` goes on where it ended."""

    def __init__(
        self, client: Client, container: Container, query: LogQuery, show: Callable[[str], None]
    ) -> None:
        self._client, self._container, self._query, self._show = client, container, query, show
        self._last = ""
        self._thread = threading.Thread()
        self._has_ended = False
        self._refusal: Forbidden | None = None

    def resume(self, *, is_running: bool) -> None:
        """Starts to read again, one last time if the container has stopped. Raises if that is forbidden."""
        if self._refusal:
            raise self._refusal
        if not (self._has_ended or self._thread.is_alive()):
            self._has_ended = not is_running
            self._thread = threading.Thread(target=self._follow, daemon=True)
            self._thread.start()

    def _follow(self) -> None:
        seen = self._last
        query: LogQuery = {"sinceTime": seen} if seen else self._query
        try:
            for time, line in read(self._client, self._container, query | {"follow": "true"}):
                if time > seen:  # The server goes back to the start of that second.
                    self._last = time
                    self._show(line)
        except KubeError as error:
            self._refusal = error if isinstance(error, Forbidden) else None
