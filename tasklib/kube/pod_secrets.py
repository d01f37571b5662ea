"""Tells the redactor what the Secrets of a pod hold, whoever owns them, before the pod's log is shown."""

from datetime import datetime, timedelta
from typing import NamedTuple

from tasklib.errors import AccessError, TasklibError
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.kube.fields import Fields, at, mappings, text
from tasklib.kube.references import (
    containers_of,
    references_of_pod,
    statuses_of,
)
from tasklib.redaction import Redactor

#: Kubernetes counts in whole seconds, and a node's clock may be a little behind the API server's.
CLOCK_MARGIN = timedelta(seconds=1)
#: A certificate is renewed under its running pods as a matter of course, and programs do not log its key.
RENEWED_IN_PLACE = "kubernetes.io/tls"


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
