"""The `needs` guard keeps a destroy from taking a stack away from under one that is deployed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from tasklib.errors import AccessError, Refused, UsageError
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.urn import type_of
from tasklib.stack.deployed import Dependents


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to destroy a stack that a deployed one needs. A destroy that leaves resources only warns."""
    if facts.intent.rights != "delete" or not facts.state.resources:
        return
    for objection in objections(facts.find_dependents()):
        yield replace(objection, stops="no run") if _leaves_resources(facts) else objection


def objections(dependents: Dependents) -> Iterator[Objection]:
    if failure := dependents.failure:
        message = f"Cannot tell whether a deployed stack needs what would be destroyed. {failure.message}"
        kind = next((kind for kind in (UsageError, AccessError) if isinstance(failure, kind)), Refused)
        yield Objection(message, failure.hint or "Check that its state can be read.", kind)
    if not dependents.needs:
        return
    first = [
        f"`inv stacks.destroy {stage} --only {','.join(ref.project for ref in refs)}`"
        for stage, refs in groupby(dependents.needs, key=lambda ref: ref.stage)
    ]
    yield Objection(
        f"Still deployed, and in need of what would be destroyed: {', '.join(map(str, dependents.needs))}.",
        f"If they are to go too, first run {', then '.join(first)}.",
    )


def _leaves_resources(facts: Facts) -> bool:
    deleted = {change.urn for change in facts.changes.changing if change.op == "delete"}
    return facts.changes.is_complete and any(
        resource.get("custom")
        and not resource.get("external")
        and not type_of(resource["urn"]).startswith("pulumi:")
        and resource["urn"] not in deleted
        for resource in facts.state.resources
    )


GUARD = Guard("needs", check, "changes", needs_cluster=False)
