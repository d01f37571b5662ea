"""Finds the claims that a workload keeps its data on."""

from collections.abc import Mapping
from typing import Any

from tasklib.kube.fields import at, count, mappings, text
from tasklib.kube.objects import LiveObject
from tasklib.kube.references import (
    claims_in,
    pod_spec_of,
)

#: A Job's or a Pod's data is not expected to outlast it.
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "CronJob")


def list_mounted(workload: Mapping[str, Any]) -> set[str]:
    """Names the workload's claims. Those of a StatefulSet's first pod stand for those of all its pods."""
    return {*claims_in(pod_spec_of(workload)), *list_templated(workload)}


def list_templated(workload: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Gives the claims of a StatefulSet's first pod, each with its template."""
    pod = f"{text(workload, 'metadata', 'name')}-{count(workload, 'spec', 'ordinals', 'start')}"
    templates = mappings(workload, "spec", "volumeClaimTemplates")
    return {f"{text(template, 'metadata', 'name')}-{pod}": template for template in templates}


def starts_empty(claim: Mapping[str, Any]) -> bool:
    return not any(
        at(claim, "spec", source) for source in ("dataSource", "dataSourceRef", "volumeName", "selector")
    )


def was_bound(claim: LiveObject) -> bool:
    """Whether the claim has ever had a volume, and so may hold data."""
    return "pv.kubernetes.io/bind-completed" in claim.annotations
