"""The part of the `data` guard that keeps a workload on its data, even where no claim is deleted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.claims import WORKLOADS, list_mounted, list_templated, starts_empty, was_bound
from tasklib.kube.fields import text
from tasklib.kube.objects import CLAIM
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import inputs_of, metadata_of
from tasklib.pulumi.urn import kind_of


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to move a workload from a claim that has data to one that starts empty."""
    for workload, left in find_uprooted(facts).items():
        yield Objection(
            f"{workload.label} would come back on new, empty claims, without the data on {first_few(left)}.",
            "Keep its name and those of its claims. A StatefulSet's claim template cannot change, so to grow "
            "a claim, take that change back and edit the claim itself.",
        )


def find_uprooted(facts: Facts) -> dict[DeployedObject, list[str]]:
    """Gives each such workload with the claims that it would leave."""
    updated = {change.old["urn"]: change.new for change in facts.changes.changing if change.op == "update"}
    successors = updated | {removal.urn: removal.successor for removal in facts.removals}
    uprooted = {}
    for workload in facts.objects:
        successor = successors.get(workload.urn)
        is_own_workload = workload.kind in WORKLOADS and not workload.in_release
        if successor and is_own_workload and (left := _list_left(facts, workload, inputs_of(successor))):
            uprooted[workload] = left
    return uprooted


def _list_left(facts: Facts, workload: DeployedObject, successor: Mapping[str, Any]) -> list[str]:
    def as_claims(names: set[str], namespace: str | None) -> set[DeployedObject]:
        model = DeployedObject("", workload.provider, "v1", CLAIM, "", namespace)
        return {replace(model, name=name) for name in names}

    before = as_claims(list_mounted(workload.recorded), workload.namespace)
    after = as_claims(list_mounted(successor), text(successor, "metadata", "namespace") or workload.namespace)
    if not (before - after and after - before):
        return []
    live = facts.cluster.find(list(before ^ after))
    made = dict(list_templated(successor))
    for change in facts.changes.changing:
        if kind_of(change.urn) == CLAIM and change.op in ("create", "replace"):
            made[metadata_of(change.new).get("name", "")] = inputs_of(change.new)
    is_fresh = any(
        not live.get(claim) and claim.name in made and starts_empty(made[claim.name])
        for claim in after - before
    )
    # A claim that we may not look at counts as holding data.
    left = [
        claim
        for claim in before - after
        if claim not in live or ((found := live[claim]) and was_bound(found))
    ]
    return sorted(claim.name for claim in left) if is_fresh else []


GUARD = Guard("data", check, "changes")
