"""The `rights` guard. Without `watch` on what it waits for, the provider hangs past its own timeout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tasklib.errors import AccessError
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.urn import is_default_provider


def check_deployed(facts: Facts) -> Iterator[Objection]:
    """Objects if the identity lacks a right that the task needs for what is deployed."""
    return _check(facts, facts.objects)


def check_planned(facts: Facts) -> Iterator[Objection]:
    """Objects if the identity lacks a right for an object that the update would create."""
    return _check(facts, [planned for planned in map(planned_object, facts.changes.creations) if planned])


def _check(facts: Facts, objects: Sequence[DeployedObject]) -> Iterator[Objection]:
    """Covers the stage's own identity. A provider with a credential of its own is the program's business."""
    cluster = facts.cluster
    if facts.needs_bootstrap or not facts.intent.rights:
        return  # A run looks again once bootstrap has granted the rights.
    own = [
        # A planned object of a kind that the provider does not know yet has no namespace filled in.
        replace(deployed, namespace=deployed.namespace or cluster.default_namespace())
        for deployed in objects
        if cluster.is_ours(deployed.provider) or is_default_provider(deployed.provider)
    ]
    if own and (missing := cluster.missing_rights(own, facts.intent.rights)):
        yield Objection(missing.message, missing.hint or "", AccessError)


DEPLOYED = Guard("rights", check_deployed)
PLANNED = Guard("rights", check_planned, "changes")
