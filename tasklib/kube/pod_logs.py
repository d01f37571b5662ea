"""Finds the pods of some objects, tells the redactor what their Secrets hold, and reads their logs."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from tasklib.errors import AccessError, TasklibError
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError, Forbidden, KubeError, NotFound
from tasklib.kube.fields import Fields, at, count, mapping, mappings, text
from tasklib.kube.references import (
    containers_of,
    references_of_pod,
    statuses_of,
)
from tasklib.redaction import Redactor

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

#: Kubernetes counts in whole seconds, and a node's clock may be a little behind the API server's.
CLOCK_MARGIN = timedelta(seconds=1)
#: A certificate is renewed under its running pods as a matter of course, and programs do not log its key.
RENEWED_IN_PLACE = "kubernetes.io/tls"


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


class LogWithheld(AccessError):
    """A log may hold a secret that we do not know, and so could not hide."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"its logs are withheld, since {reason}; --show-secrets prints them")


class SecretUse(NamedTuple):
    name: str
    is_optional: bool


class PodSecrets:
    """Reads each Secret of one cluster once, until `refresh`."""

    def __init__(self, client: Client, redactor: Redactor) -> None:
        self._client, self._redactor = client, redactor
        #: Says why a Secret could not be read when it was last tried, or None if it could.
        self._answers: dict[str, Forbidden | NotFound | None] = {}
        #: We have seen a Secret's values from this time on. None means that their age does not matter.
        self._known_since: dict[str, datetime | None] = {}

    def refresh(self) -> None:
        self._answers.clear()

    def learn(self, pod: Json, container: str, *, previous: bool = False) -> None:
        """Raises LogWithheld unless the redactor now knows all that this run of the container was given."""
        if self._redactor.shows_logs:
            return
        folder = f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets"
        for use in secrets_read_by(pod["spec"]):  # Containers hand secrets to each other.
            self._read(f"{folder}/{use.name}")
        started = _start_of(pod, container, previous=previous)
        for name, is_optional in secrets_read_by(pod["spec"], container):
            path = f"{folder}/{name}"
            if isinstance(self._answers.get(path), Forbidden):
                raise LogWithheld(f"there is no permission to read its Secret {name}")
            if started and path not in self._known_since and not is_optional:
                raise LogWithheld(f"its Secret {name} is gone")
            if started and (since := self._known_since.get(path)) and since > started + CLOCK_MARGIN:
                raise LogWithheld(f"its Secret {name} has changed since the container started")

    def _read(self, path: str) -> None:
        if path in self._answers:
            return
        try:
            secret = self._client.get(path)
        except (Forbidden, NotFound) as error:
            self._answers[path] = error
            return
        self._redactor.add((secret.get("data") or {}).values())
        self._known_since.setdefault(path, _last_change(secret))
        self._answers[path] = None


def why_not_shown(error: Exception | None, obstacle: TasklibError | None) -> str:
    """Words the evidence for a missing log. `error` is from fetching it, and `obstacle` the redactor's."""
    if isinstance(error, Forbidden):
        return "no permission to read its logs"
    if obstacle:
        cause = obstacle.message.partition("\n")[0].rstrip(".")
        error = LogWithheld(f"the stack's secrets cannot be read ({cause})")
    return error.message if isinstance(error, LogWithheld) else "its logs cannot be read"


def secrets_read_by(spec: Fields, container_name: str | None = None) -> list[SecretUse]:
    """Lists the Secrets that a pod's containers, or only the named one, get as variables or files."""
    containers = [
        container for container in containers_of(spec) if container_name in (None, container.get("name"))
    ]
    optional: dict[str, bool] = {}
    for reference in references_of_pod({"containers": containers, "volumes": spec.get("volumes")}):
        if reference.kind == "Secret":
            optional[reference.name] = optional.get(reference.name, True) and reference.optional
    return [SecretUse(*use) for use in sorted(optional.items())]


def _start_of(pod: Json, container: str, *, previous: bool) -> datetime | None:
    """Returns when the run began whose log is meant. A container that is waiting has its last run's."""
    status = next((status for status in statuses_of(pod) if status.get("name") == container), None)
    last = text(status, "lastState", "terminated", "startedAt")
    current = text(status, "state", "running", "startedAt") or text(
        status, "state", "terminated", "startedAt"
    )
    started = (last or current) if previous else (current or last)
    return datetime.fromisoformat(started) if started else None


def _last_change(secret: Json) -> datetime | None:
    """Returns the latest time at which its values may have been written."""
    if secret.get("type") == RENEWED_IN_PLACE:
        return None
    times = [
        text(manager, "time")
        for manager in mappings(secret, "metadata", "managedFields")
        if at(manager, "fieldsV1", "f:data") or at(manager, "fieldsV1", "f:stringData")
    ]
    return datetime.fromisoformat(max([secret["metadata"]["creationTimestamp"], *times]))
