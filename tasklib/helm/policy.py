"""Keeps an upgrade from deleting data.

A preview does not render the chart, so nothing tells beforehand which objects an upgrade drops. But Helm
spares one that is annotated in the cluster. So what holds data is annotated for as long as the update runs.
"""

from contextlib import suppress

from tasklib.kube.client import Client
from tasklib.kube.errors import NotFound
from tasklib.kube.fields import text
from tasklib.kube.objects import LiveObject
from tasklib.pulumi.objects import DeployedObject

POLICY, KEEP = "helm.sh/resource-policy", "keep"
#: This field manager tells our annotation from anybody else's, even after a run was killed.
MANAGER = "invoke-pulumi-upgrade"


def is_spared_by_others(found: LiveObject) -> bool:
    """Whether an upgrade spares the object without our annotation. No other value than `keep` does."""
    return found.annotations.get(POLICY) == KEEP and MANAGER not in found.writers_of(POLICY)


def outlives_uninstall(manifest: object) -> bool:
    """Whether the chart marks the object to be kept. An uninstall ignores a mark in the cluster."""
    return text(manifest, "metadata", "annotations", POLICY).strip().lower() == KEEP


def set_policy(client: Client, deployed: DeployedObject, policy: str | None) -> None:
    if path := client.discovery.path_of(*deployed.address):
        with suppress(NotFound):
            client.patch(
                path, {"metadata": {"annotations": {POLICY: policy}}}, query={"fieldManager": MANAGER}
            )
