"""Looks at a cluster as it is at one moment, and asks its API server for dry runs. It changes nothing."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.client import APPLY, Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import KubeError
from tasklib.kube.fields import mapping
from tasklib.kube.objects import list_metadata
from tasklib.kube.watch import LAST_APPLIED

#: Helm's records are large, and nothing refers to them.
WITHOUT_HELM = {"Secret": {"fieldSelector": "type!=helm.sh/release.v1"}}
WARNING = re.compile(r'299 \S+ "(.*)"')

T = TypeVar("T")


class Unreadable(Exception):
    """Something could not be looked at. The text names it, and says why."""


@dataclass(frozen=True)
class DryRun:
    #: The object as the server would store it, with its defaults and what webhooks add.
    stored: Json | None = None
    warnings: Sequence[str] = ()
    error: KubeError | None = None


class ClusterReader:
    """Fetches each collection once, with the first client that may. A value of a Secret becomes a digest."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self._clients = clients
        #: This is the stack's own identity.
        self.client = clients[0]
        self._kinds: dict[tuple[str, str], ApiResource | None] = {}
        self._listed: dict[str, dict[str, Json] | None] = {}
        self._found: dict[str, Json | None] = {}

    def anew(self) -> "ClusterReader":
        """Gives a reader that has seen nothing yet."""
        return ClusterReader(self._clients)

    def resource(self, api_version: str, kind: str) -> ApiResource:
        if (api_version, kind) not in self._kinds:
            found = None
            with suppress(AccessError):
                found = self.client.discovery.by_kind(api_version, kind)
            self._kinds[api_version, kind] = found  # Another thread must not see it before it is known.
        if (resource := self._kinds[api_version, kind]) is None:
            raise Unreadable(f"{kind} in {api_version}, which the cluster does not serve")
        return resource

    def list_all(self, api_version: str, kind: str, namespace: str | None = None) -> list[Json]:
        resource = self.resource(api_version, kind)
        if (listed := self._list(resource, namespace)) is None:
            where = f" in {namespace}" if resource.namespaced else ""
            raise Unreadable(f"the {resource.plural}{where}, which could not be listed")
        return list(listed.values())

    def find(self, api_version: str, kind: str, namespace: str | None, name: str) -> Json | None:
        """Returns the object, or None if it surely does not exist."""
        resource = self.resource(api_version, kind)
        if resource.namespaced and (listed := self._list(resource, namespace)) is not None:
            return listed.get(name)
        path = resource.path(namespace, name)
        if self._found.get(path) is None:
            self._found[path] = self._ask(lambda client: _trimmed(resource, client.find(path)))
        if self._found[path] is None:
            raise Unreadable(f"{kind} {name}, which could not be read")
        return self._found[path] or None

    def list_namesakes(self, api_version: str, kind: str, name: str) -> list[Json]:
        """Lists the metadata of the objects of this name in all namespaces, if anyone may."""
        path, query = self.resource(api_version, kind).path(), {"fieldSelector": f"metadata.name={name}"}
        return self._ask(lambda client: list(list_metadata(client, path, query))) or []

    def try_creating(self, obj: Json) -> DryRun:
        path = self.resource(obj["apiVersion"], obj["kind"]).path(obj["metadata"].get("namespace"))
        return self._try("POST", path, obj, "json", {})

    def try_applying(self, obj: Json) -> DryRun:
        metadata = obj["metadata"]
        path = self.resource(obj["apiVersion"], obj["kind"]).path(metadata.get("namespace"), metadata["name"])
        return self._try("PATCH", path, obj, APPLY, {"fieldManager": "invoke-pulumi", "force": "true"})

    def _try(self, method: str, path: str, body: Json, media: str, query: dict[str, str]) -> DryRun:
        headers, query = {"Content-Type": f"application/{media}"}, {**query, "dryRun": "All"}
        try:
            with self.client.open(method, path, body, query=query, headers=headers) as response:
                found = map(WARNING.fullmatch, response.headers.getlist("Warning"))
                warnings = [re.sub(r"\\(.)", r"\1", warning[1]) for warning in found if warning]
                return DryRun(json.loads(response.data), warnings)
        except KubeError as error:
            return DryRun(error=error)

    def _list(self, resource: ApiResource, namespace: str | None) -> dict[str, Json] | None:
        path = resource.path(namespace)

        def fetch(client: Client) -> dict[str, Json]:
            items = client.list_items(path, WITHOUT_HELM.get(resource.kind))
            return {item["metadata"]["name"]: _trimmed(resource, item) for item in items}

        if path not in self._listed:
            self._listed[path] = self._ask(fetch)
        return self._listed[path]

    def _ask(self, question: Callable[[Client], T]) -> T | None:
        """Returns the answer of the first client that gets one."""
        for client in self._clients:
            with suppress(AccessError):
                return question(client)
        return None


def _trimmed(resource: ApiResource, obj: Json) -> Json:
    if not obj:
        return obj
    (obj["metadata"].get("annotations") or {}).pop(LAST_APPLIED, None)
    if (resource.api_version, resource.kind) in (("v1", "ConfigMap"), ("v1", "Secret")):
        values = {**mapping(obj, "data"), **mapping(obj, "binaryData")}
        obj = {"metadata": obj["metadata"], "data": {key: hashed_name(values[key]) for key in values}}
    else:
        obj["metadata"].pop("managedFields", None)
    return {**obj, "apiVersion": resource.api_version, "kind": resource.kind}
