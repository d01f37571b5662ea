"""Keeps an upgrade from losing data. A preview does not render the chart, so it shows neither way to that.

An upgrade may drop an object. Helm spares one that is annotated in the cluster, so what holds data is
annotated for as long as the update runs.

An upgrade may move a workload to an empty claim, as when a chart renames one. The claim that was left gets
an annotation, so that every later look finds it too.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tasklib.events import Finding
from tasklib.helm.records import list_release_objects
from tasklib.kube.claims import WORKLOADS, list_mounted, list_templated, starts_empty, was_bound
from tasklib.kube.client import Client
from tasklib.kube.errors import NotFound
from tasklib.kube.fields import text
from tasklib.kube.objects import CLAIM, LiveObject, list_metadata
from tasklib.pulumi.objects import DeployedObject

POLICY, KEEP = "helm.sh/resource-policy", "keep"
#: This field manager tells our annotation from anybody else's, even after a run was killed.
MANAGER = "invoke-pulumi-upgrade"
LEFT_BY = "invoke-pulumi/left-by-release"


def is_spared_by_others(found: LiveObject) -> bool:
    """Whether an upgrade spares the object without our annotation. No other value than `keep` does."""
    return found.annotations.get(POLICY) == KEEP and MANAGER not in found.writers_of(POLICY)


def outlives_uninstall(manifest: object) -> bool:
    """Whether the chart marks the object to be kept. An uninstall ignores a mark in the cluster."""
    return text(manifest, "metadata", "annotations", POLICY).strip().lower() == KEEP


def set_policy(client: Client, deployed: DeployedObject, policy: str | None) -> None:
    if path := client.discovery.path_of(*deployed.address):
        with suppress(NotFound):
            patch = {"metadata": {"annotations": {POLICY: policy}}}
            client.patch(path, patch, query={"fieldManager": MANAGER})


class ClaimsOfRelease:
    """Looks at the claims before an upgrade, to compare with those after it."""

    def __init__(self, client: Client, release: DeployedObject) -> None:
        self._client, self._release = client, release
        self._existing = _read_claims(client, release)
        mounted = _list_mounted(list_release_objects(client, release))
        self.with_data = sorted(
            name for name in mounted if name in self._existing and was_bound(self._existing[name])
        )

    def mark_left(self) -> None:
        objects = list_release_objects(self._client, self._release)
        mounted, made = _list_mounted(objects), dict[str, Mapping[str, Any]]()
        for deployed in objects:
            made |= list_templated(deployed.recorded)
            if deployed.kind == CLAIM:
                made[deployed.name] = deployed.recorded
        has_fresh = any(name in made and starts_empty(made[name]) for name in mounted - self._existing.keys())
        for name, claim in _read_claims(self._client, self._release).items():
            is_left = has_fresh and name in self.with_data and name not in mounted
            if is_left or (name in mounted and LEFT_BY in claim.annotations):
                mark = {"metadata": {"annotations": {LEFT_BY: self._release.name if is_left else None}}}
                self._client.patch(f"{_path(self._release)}/{name}", mark)


def find_left(client: Client, release: DeployedObject) -> list[Finding]:
    """Gives a failure for each claim that an upgrade has left, and that the release still does not use."""
    claims = _read_claims(client, release)
    left = [name for name in claims if claims[name].annotations.get(LEFT_BY) == release.name]
    mounted = _list_mounted(list_release_objects(client, release)) if left else set()
    return [
        Finding(
            f"{CLAIM}/{name}",
            "failed",
            f"{release.label} has left the data on this claim, and has started on an empty one",
            release.namespace,
            evidence=(
                "Give the claim its old name in the chart or its values again, or roll back.",
                f"If the new start is meant, delete the claim, or remove its annotation {LEFT_BY}.",
            ),
        )
        for name in left
        if name not in mounted
    ]


def _list_mounted(objects: Sequence[DeployedObject]) -> set[str]:
    return {
        name for deployed in objects if deployed.kind in WORKLOADS for name in list_mounted(deployed.recorded)
    }


def _read_claims(client: Client, release: DeployedObject) -> dict[str, LiveObject]:
    return {
        metadata["name"]: LiveObject(CLAIM, metadata) for metadata in list_metadata(client, _path(release))
    }


def _path(release: DeployedObject) -> str:
    return f"/api/v1/namespaces/{release.namespace}/persistentvolumeclaims"
