"""Tells whether a running container has an old ConfigMap or Secret, from when each was started and written.

Variables and `subPath` mounts never update in a running container. Only metadata is read here, never a value.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from tasklib.kube.fields import Fields, at, mapping, mappings, text
from tasklib.kube.references import (
    Reference,
    is_running,
    references_of_pod,
    statuses_of,
    template_of,
    workload_of,
)

#: With "false" here, on the workload or its template, a workload is neither restarted nor called stale.
RESTART = "invoke-pulumi/restart"
#: A restart sets this on the template.
RESTARTED_AT = "invoke-pulumi/restarted-at"
#: On a ConfigMap or Secret: the time of a write, and the workloads for which that write has changed nothing.
UNCHANGED_FOR = "invoke-pulumi/unchanged-for"
RESTARTABLE = ("DaemonSet", "Deployment", "StatefulSet")
#: The pods of these kinds stay, and so may be stale. Only a person can restart the last two.
LONG_RUNNING = (*RESTARTABLE, "ReplicaSet", "Pod")
#: `kubectl apply` keeps a copy of the object here, which changes only with the rest.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
SAME_DEPLOY = timedelta(seconds=2)


@dataclass(frozen=True)
class Reading:
    """One container has read a ConfigMap or Secret. Times are the API's, which sort as text."""

    reference: Reference
    namespace: str
    #: This is like `Deployment/web`.
    workload: str
    pod: str
    #: This tells it from an earlier pod of the same name.
    pod_uid: str
    started: str


@dataclass(frozen=True)
class Write:
    """The last write of one field manager. Kubernetes does not say which of its fields that changed."""

    time: str
    keys: frozenset[str]
    #: The manager also sets labels or annotations, so the write may have changed nothing else.
    has_metadata: bool


@dataclass(frozen=True)
class SourceHistory:
    """What the metadata of a ConfigMap or Secret says of its keys."""

    created: str
    writes: tuple[Write, ...]
    #: It surely has these keys, and may have more.
    keys: frozenset[str]
    #: Pulumi or Helm has put it there.
    is_deployed: bool
    #: A controller keeps it, and may write to it all the time.
    has_owner: bool
    noted_at: str
    noted_for: tuple[str, ...]

    @classmethod
    def read(cls, metadata: Fields) -> "SourceHistory":
        entries = mappings(metadata, "managedFields")
        noted_at, *noted_for = text(metadata, "annotations", UNCHANGED_FOR).split(" ")
        return cls(
            text(metadata, "creationTimestamp"),
            tuple(
                Write(text(entry, "time"), keys, _sets_metadata(entry))
                for entry in entries
                if (keys := _keys_of([entry], "data", "binaryData", "stringData"))
            ),
            _keys_of(entries, "data", "binaryData"),
            any(text(entry, "manager").startswith(("pulumi", "helm")) for entry in entries),
            bool(mappings(metadata, "ownerReferences")),
            noted_at,
            tuple(noted_for),
        )

    @property
    def written(self) -> str:
        return max((write.time for write in self.writes), default="")

    def list_writes_since(self, reading: Reading) -> list[Write]:
        """Lists the writes that may have changed what the container has read."""
        since, read = self._current_until(reading), reading.reference.keys
        return [write for write in self.writes if write.time > since and (not read or write.keys & set(read))]

    def calls_for_restart(self, reading: Reading) -> bool:
        """Tells whether what the container has read is likely to have changed."""
        return bool(self._list_likely_changes(reading))

    def has_changed(self, reading: Reading) -> bool:
        """Tells whether that is sure enough to fail on. It is not if a label may be all that changed."""
        was_replaced = self.created > self._current_until(reading)
        return any(was_replaced or not write.has_metadata for write in self._list_likely_changes(reading))

    def note_for(self, workloads: Collection[str]) -> str:
        """Gives the value of UNCHANGED_FOR that adds these workloads."""
        kept = self.noted_for if self.noted_at == self.written else ()
        return " ".join([self.written, *sorted({*kept, *workloads})])

    def _current_until(self, reading: Reading) -> str:
        return max(reading.started, self.noted_at if reading.workload in self.noted_for else "")

    def _list_likely_changes(self, reading: Reading) -> list[Write]:
        """Lists a deploy's writes, as ours note a harmless one, and those of others who set no other key."""
        if self.has_owner or self._came_with(reading):
            return []
        read = set(reading.reference.keys)
        writes = self.list_writes_since(reading)
        return [write for write in writes if self.is_deployed or not read or write.keys <= read]

    def _came_with(self, reading: Reading) -> bool:
        """Tells whether it was made with the pod. A simulated pod does not wait for what it needs."""
        if reading.reference.optional or not self.created or self.written > self.created:
            return False
        return datetime.fromisoformat(self.created) - datetime.fromisoformat(reading.started) <= SAME_DEPLOY


def readings_of(pod: Fields) -> Iterator[Reading]:
    """Yields what the containers of a running pod have read once and for all."""
    kind, name = workload_of(pod)
    if kind not in LONG_RUNNING or not is_running(pod):
        return
    metadata = mapping(pod, "metadata")
    for reference in references_of_pod(mapping(pod, "spec")):
        for status in statuses_of(pod):
            started = text(status, "state", "running", "startedAt")
            if not started and at(status, "state", "terminated", "exitCode") == 0:
                started = text(status, "state", "terminated", "startedAt")
            if started and text(status, "name") == reference.read_once_by:
                yield Reading(
                    reference,
                    text(metadata, "namespace"),
                    f"{kind}/{name}",
                    text(metadata, "name"),
                    text(metadata, "uid"),
                    # A node's clock may be behind the API server's.
                    max(started, text(metadata, "creationTimestamp")),
                )


def has_opted_out(workload: Fields) -> bool:
    holders = workload, template_of(workload)
    return any(text(holder, "metadata", "annotations", RESTART).lower() == "false" for holder in holders)


def _sets_metadata(entry: Fields) -> bool:
    owned = mapping(entry, "fieldsV1", "f:metadata")
    annotations = mapping(owned, "f:annotations").keys() - {".", f"f:{LAST_APPLIED}"}
    return bool(annotations or owned.keys() - {"f:annotations"})


def _keys_of(entries: Iterable[Fields], *fields: str) -> frozenset[str]:
    owned = (key for entry in entries for field in fields for key in mapping(entry, "fieldsV1", f"f:{field}"))
    return frozenset(key.removeprefix("f:") for key in owned if key != ".")
