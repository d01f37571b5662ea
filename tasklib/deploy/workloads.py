"""Gets running workloads through two updates that Kubernetes handles badly."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from tasklib.deploy.actions import DeployAction, announced
from tasklib.errors import AccessError, first_few
from tasklib.events import Note, Warn
from tasklib.guards.interface import Facts
from tasklib.kube.client import APPLY, Client, Json
from tasklib.kube.errors import Forbidden
from tasklib.kube.fields import at, condition, count, is_unseen, mapping, mappings, text
from tasklib.kube.references import (
    REVISION_HASH,
    is_below_partition,
    spell_selector,
)
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import inputs_of
from tasklib.runtime import Runtime
from tasklib.stack.connection import Connection

SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet")
MANAGER = "invoke-pulumi-hand-over"
POLL_SECONDS = 0.5
OUTLINE = (
    "keep a workload's replicas as they are, if the program no longer sets them",
    "delete a StatefulSet's unready pod, if it holds up the new revision",
)


def plan_hand_over(facts: Facts, connection: Connection) -> tuple[list[DeployAction], list[DeployAction]]:
    """Returns the actions before and after an update that takes `replicas` out of a workload.

    A field that its last manager drops is reset, here to 1. So we manage it too until the update is over.
    """
    before, after = [], []
    for deployed in facts.objects:
        change = facts.changes.by_urn.get(deployed.urn)
        if deployed.kind not in SCALABLE or deployed.in_release or not (change and change.op == "update"):
            continue
        had, has = (at(inputs_of(side), "spec", "replicas") is not None for side in (change.old, change.new))
        client = connection.client_for(deployed.provider)
        if had and not has and (path := client.discovery.path_of(*deployed.address)):
            description = (
                f"keep the replicas of {deployed.label} as they are, since the program no longer sets them"
            )
            before.append(announced(description, partial(_manage_replicas, client, path)))
            description = f"leave the replicas of {deployed.label} to whoever scales it next"
            after.append(DeployAction(description, partial(_stop_managing, client, path), always=True))
    return before, after


def _manage_replicas(client: Client, path: str) -> None:
    if live := client.find(path):
        body = {key: live[key] for key in ("apiVersion", "kind")}
        body |= {
            "metadata": {"name": live["metadata"]["name"]},
            "spec": {"replicas": live["spec"]["replicas"]},
        }
        client.patch(path, body, APPLY, {"fieldManager": MANAGER})


def _stop_managing(client: Client, path: str) -> None:
    """Removes only our entry. To apply nothing would reset the field, and to stay would conflict."""
    for index, entry in enumerate(mappings(client.find(path), "metadata", "managedFields")):
        if entry.get("manager") == MANAGER:
            place = f"/metadata/managedFields/{index}"
            steps = [
                {"op": "test", "path": f"{place}/manager", "value": MANAGER},
                {"op": "remove", "path": place},
            ]
            client.request("PATCH", path, steps, headers={"Content-Type": "application/json-patch+json"})


@dataclass(frozen=True)
class _Watched:
    label: str
    client: Client
    path: str
    #: These are the revisions of the pods that were unready before the update.
    revisions: set[str]
    #: The stack's account may be older than its right to delete pods, so the user may have to.
    deleters: list[Client]


class StuckPods:
    """Deletes a StatefulSet's unready pod. It replaces none while there is one, so its fix would not start.

    That has to happen after the new revision is applied, while Pulumi waits for it, and so in a thread.
    """

    def __init__(self, runtime: Runtime, may_write: Callable[[], bool]) -> None:
        self._runtime, self._may_write, self._done = runtime, may_write, threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._done.set()

    def plan(self, facts: Facts, connection: Connection) -> list[DeployAction]:
        actions, changing = [], {change.urn for change in facts.changes.changing}
        for deployed in facts.objects:
            if deployed.kind == "StatefulSet" and not deployed.external:
                with suppress(AccessError):  # The diagnosis then names the pod.
                    actions += self._plan_for(deployed, connection, changes=deployed.urn in changing)
        return actions

    def _plan_for(
        self, deployed: DeployedObject, connection: Connection, *, changes: bool
    ) -> list[DeployAction]:
        client = connection.client_for(deployed.provider)
        if (path := client.discovery.path_of(*deployed.address)) is None:
            return []
        live = client.find(path)
        pods = list(_list_unready(client, live))
        if not any(changes or _is_outdated(pod, live) for pod in pods):
            return []
        deleters = list(connection.own_clients()) if connection.is_ours(deployed.provider) else [client]
        watched = _Watched(deployed.label, client, path, set(map(_revision_of, pods)), deleters)
        names = first_few([text(pod, "metadata", "name") for pod in pods])
        description = f"delete the unready pod {names}, if {deployed.label} has a newer revision"
        return [
            DeployAction(description, threading.Thread(target=self._watch, args=[watched], daemon=True).start)
        ]

    def _watch(self, watched: _Watched) -> None:
        while self._may_write():
            try:
                live = watched.client.find(watched.path)
                for pod in _list_unready(watched.client, live):
                    if _revision_of(pod) in watched.revisions and _is_outdated(pod, live):
                        self._delete(watched, pod)
            except Forbidden as error:
                self._runtime.emit(
                    Warn(f"Cannot delete the pod that holds up {watched.label}. {error.message}")
                )
                return
            except AccessError:
                pass  # The next look may get through.
            if self._done.wait(POLL_SECONDS):
                return

    def _delete(self, watched: _Watched, pod: Json) -> None:
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        for client in watched.deleters:
            try:
                client.delete(path, preconditions={"uid": metadata["uid"]})
                break
            except Forbidden:
                if client is watched.deleters[-1]:
                    raise
        self._runtime.emit(
            Note(f"Deleted the unready pod {metadata['name']}, which held up {watched.label}.")
        )


def _list_unready(client: Client, stateful_set: Json) -> Iterator[Json]:
    """Yields its unready pods, among those that a rolling update may replace."""
    has_all = count(stateful_set, "status", "readyReplicas") >= count(stateful_set, "status", "replicas")
    if has_all or text(stateful_set, "spec", "updateStrategy", "type") == "OnDelete":
        return
    metadata, labels = stateful_set["metadata"], mapping(stateful_set, "spec", "selector", "matchLabels")
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods"
    for pod in client.list_items(path, {"labelSelector": spell_selector(labels)}):
        owners = [owner.get("uid") for owner in mappings(pod, "metadata", "ownerReferences")]
        is_unready = not (at(pod, "metadata", "deletionTimestamp") or condition(pod, "Ready").holds)
        if metadata["uid"] in owners and is_unready and not is_below_partition(pod, stateful_set):
            yield pod


def _revision_of(pod: Json) -> str:
    return text(pod, "metadata", "labels", REVISION_HASH)


def _is_outdated(pod: Json, stateful_set: Json) -> bool:
    return not is_unseen(stateful_set) and _revision_of(pod) != text(stateful_set, "status", "updateRevision")
