"""The `rights` guard. Without `watch` on what it waits for, the provider hangs past its own timeout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tasklib.errors import AccessError, TasklibError
from tasklib.guards.interface import ClusterView, Facts, Guard, Objection, PreviewNeed, Rights
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.urn import is_default_provider


def check(facts: Facts) -> Iterator[Objection]:
    objects = facts.objects
    if not objects and facts.preview and facts.intent.deploys:
        objects = list(filter(None, map(planned_object, facts.preview.creations)))
    if facts.intent.rights and (missing := find_missing(facts.cluster, objects, facts.intent.rights)):
        yield Objection(missing.message, missing.hint or "", AccessError)


def find_missing(
    cluster: ClusterView, objects: Sequence[DeployedObject], needed: Rights
) -> TasklibError | None:
    """Covers the stage's own identity. A provider with a credential of its own is the program's business."""
    own = [
        # A planned object of a kind that the provider does not know yet has no namespace filled in.
        replace(each, namespace=each.namespace or cluster.default_namespace())
        for each in objects
        if cluster.is_ours(each.provider) or is_default_provider(each.provider)
    ]
    return cluster.missing_rights(own, needed) if own else None


def doubts(facts: Facts) -> Iterator[str]:
    """State cannot say what a first deploy needs, and an account that was set up by hand may well lack it."""
    stack = facts.target.stack
    by_hand = facts.target.manages_kubeconfig and stack.service_account and not stack.auto_bootstrap
    if by_hand and facts.intent.deploys and not facts.objects:
        yield "nothing is deployed"


GUARD = Guard("rights", check, preview=PreviewNeed(doubts, "which rights it needs"), needs_account=True)
