"""Finds the kinds that a server offers. A missing kind is asked for again, since its CRD may yet arrive."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from tasklib.kube.errors import ApiError, Forbidden, NotFound, Unauthorized
from tasklib.kube.fields import group_of


@dataclass(frozen=True)
class ApiResource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    short_names: tuple[str, ...] = field(default=(), compare=False)
    #: A status subresource suggests that a controller reports on objects of this kind.
    has_status: bool = field(default=False, compare=False)
    verbs: tuple[str, ...] = field(default=(), compare=False)

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        parts = [_root(self.api_version)]
        if self.namespaced and namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(self.plural)
        if name:
            parts.append(quote(name, safe=":"))
        return "/".join(parts)


class Discovery:
    def __init__(self, get: Callable[[str], dict[str, Any]]) -> None:
        self._get = get
        self._served: dict[str, list[ApiResource]] = {}

    def by_kind(self, api_version: str, kind: str) -> ApiResource | None:
        known = self._served.get(api_version, [])
        if not any(resource.kind == kind for resource in known):
            known = self.served(api_version)
        return next((resource for resource in known if resource.kind == kind), None)

    def path_of(self, api_version: str, kind: str, namespace: str | None, name: str) -> str | None:
        """Returns the object's path, or None if the server does not offer the kind."""
        resource = self.by_kind(api_version, kind)
        return resource.path(namespace, name) if resource else None

    def by_name(self, typed: str) -> ApiResource | None:
        """Finds a kind as kubectl does: by `deploy`, `Deployment`, `deployments` or `deployments.apps`."""
        name, _, group = typed.lower().partition(".")
        groups = self._get("/apis")["groups"]
        versions = [
            version["groupVersion"]
            for api_group in groups
            if group in ("", api_group["name"])
            for version in (api_group["preferredVersion"], *api_group["versions"])
        ]
        for api_version in dict.fromkeys(versions if group else ["v1", *versions]):
            try:
                resources = self.served(api_version)
            except (Unauthorized, Forbidden):
                raise
            except ApiError:
                continue  # One aggregated API that is down must not hide the others.
            for resource in resources:
                if name in (resource.plural, resource.kind.lower(), *resource.short_names):
                    return resource
        return None

    def served(self, api_version: str) -> list[ApiResource]:
        """Lists what the server offers in one group and version right now."""
        try:
            entries = self._get(_root(api_version)).get("resources") or []
        except NotFound:
            entries = []
        names = {entry["name"] for entry in entries}
        self._served[api_version] = resources = [
            ApiResource(
                api_version,
                entry["kind"],
                entry["name"],
                entry["namespaced"],
                tuple(entry.get("shortNames") or ()),
                has_status=f"{entry['name']}/status" in names,
                verbs=tuple(entry.get("verbs") or ()),
            )
            for entry in entries
            if "/" not in entry["name"]
        ]
        return resources


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
