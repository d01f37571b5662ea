"""Reads the records that Helm keeps in the cluster, one for each revision of a release."""

import base64
import gzip
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tasklib.helm.manifests import objects_in
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import Forbidden
from tasklib.kube.fields import text
from tasklib.kube.watch import Collection, Reflector
from tasklib.pulumi.objects import DeployedObject
from tasklib.redaction import HIDDEN

#: Helm's drivers, the default first. The records of its SQL driver are out of our reach.
STORES = (ApiResource("v1", "Secret", "secrets", True), ApiResource("v1", "ConfigMap", "configmaps", True))
PENDING = ("pending-install", "pending-upgrade", "pending-rollback")


class HelmRevision:
    def __init__(self, record: Json) -> None:
        self.record = record
        packed = base64.b64decode(record["data"]["release"])
        if record["kind"] == "Secret":
            packed = base64.b64decode(packed)
        self.body: Json = json.loads(gzip.decompress(packed))
        self.number: int = self.body["version"]
        self.status: str = self.body["info"]["status"]
        self.description: str = self.body["info"].get("description", "")
        self.hooks: list[Json] = self.body.get("hooks") or []

    @cached_property
    def objects(self) -> list[Json]:
        return objects_in(self.body.get("manifest", ""))

    @property
    def unfinished_hook(self) -> Json | None:
        """The first hook that has not succeeded. One that is recorded as "Running" may have ended since."""
        return next((hook for hook in self.hooks if phase_of(hook) not in ("", "Succeeded")), None)

    def hooks_before(self) -> list[Json]:
        """Lists the hooks that have to succeed before Helm applies this revision's objects."""
        is_install = self.status == "pending-install" or self.number == 1
        event = "pre-install" if is_install else "pre-upgrade"
        return [hook for hook in self.hooks if event in hook.get("events", ())]

    def install_hooks(self) -> list[Json]:
        """Lists the hooks that an install runs, but an upgrade does not."""
        return [
            hook
            for hook in self.hooks
            if any(
                f"{moment}-install" in hook["events"] and f"{moment}-upgrade" not in hook["events"]
                for moment in ("pre", "post")
            )
        ]

    def list_secrets(self, values: object) -> Iterator[str]:
        """Yields what its Secrets hold, and the values that are hidden in Pulumi's copy, `values`."""
        in_hooks = (obj for hook in self.hooks for obj in objects_in(hook["manifest"]))
        for secret in (obj for obj in (*self.objects, *in_hooks) if obj["kind"] == "Secret"):
            yield from _hidden_in([secret.get("data"), secret.get("stringData")], HIDDEN)
        yield from _hidden_in(self.body.get("config"), values)

    def as_deployed(self, release: DeployedObject) -> list[DeployedObject]:
        """Lists its objects as those of the release."""
        return [
            replace(
                release,
                api_version=obj["apiVersion"],
                kind=obj["kind"],
                name=text(obj, "metadata", "name"),
                namespace=text(obj, "metadata", "namespace") or release.namespace,
                recorded=obj,
                in_release=True,
            )
            for obj in self.objects
        ]

    def set_status(self, client: Client, status: str, description: str) -> None:
        """Saves the record with this status. It fails if the record has changed since it was read."""
        self.status, self.description = status, description
        self.body["info"] |= {"status": status, "description": description}
        packed = base64.b64encode(gzip.compress(json.dumps(self.body).encode()))
        if self.record["kind"] == "Secret":
            packed = base64.b64encode(packed)
        self.record["data"]["release"] = packed.decode()
        self.record["metadata"]["labels"]["status"] = status
        self.record = client.request("PUT", _path(self.record), self.record)


def history_of(store: ApiResource, namespace: str | None, name: str) -> Collection:
    """Describes a release's records. Each holds the whole chart, so only their metadata is asked for."""
    return Collection(store, namespace, labels=f"owner=helm,name={name}", metadata_only=True)


def list_history(client: Client, namespace: str | None, name: str) -> list[Json]:
    """Lists the records' metadata, oldest first. The list is empty if they may not be read."""
    for store in STORES:
        with suppress(Forbidden):
            if records := next(Reflector(client, history_of(store, namespace, name)).fetch()).objects:
                return sorted(records, key=number_of)
    return []


def read_revision(client: Client, listed: Json) -> HelmRevision:
    return HelmRevision(client.get(_path(listed)))


def list_release_objects(client: Client, release: DeployedObject) -> list[DeployedObject]:
    """Lists the objects in the manifest of the newest revision."""
    history = list_history(client, release.namespace, release.name)
    return read_revision(client, history[-1]).as_deployed(release) if history else []


def number_of(record: Json) -> int:
    return int(record["metadata"]["labels"]["version"])


def status_of(record: Json) -> str:
    return str(record["metadata"]["labels"].get("status"))


def phase_of(hook: Json) -> str:
    return str((hook.get("last_run") or {}).get("phase") or "")


def _path(record: Json) -> str:
    store = next(store for store in STORES if store.kind == record["kind"])
    return store.path(record["metadata"]["namespace"], record["metadata"]["name"])


def _hidden_in(value: Any, shown: Any) -> Iterator[str]:
    if isinstance(value, str) and shown == HIDDEN:
        yield value
    elif isinstance(value, Mapping | list):
        counterparts = dict(enumerate(shown)) if isinstance(shown, list) else shown
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _hidden_in(item, counterparts.get(key) if isinstance(counterparts, dict) else shown)
