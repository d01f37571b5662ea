"""The `rights` guard. Without `watch` on what it waits for, the provider hangs past its own timeout."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from tasklib.access import rights
from tasklib.errors import AccessError
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.urn import is_default_provider
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.session import Session

Need = Literal["write", "read", "delete"]


def check_rights(session: Session, objects: Iterable[DeployedObject], need: Need, *, writes: bool) -> None:
    if refusal := rights_refusal(session, objects, need):
        raise_objection(
            session, "rights", refusal.message, refusal.hint or "", writes=writes, kind=AccessError
        )


def rights_refusal(session: Session, objects: Iterable[DeployedObject], need: Need) -> AccessError | None:
    """Covers the stage's own identity. A provider with a credential of its own is the program's business."""
    connection = session.connection
    own = [
        # A planned object of a kind that the provider does not know yet has no namespace filled in.
        replace(each, namespace=each.namespace or connection.namespace)
        for each in objects
        if connection.is_ours(each.provider) or is_default_provider(each.provider)
    ]
    missing = rights.missing(connection.client, own, need) if own else None
    return rights.refusal(missing, session.stack, rights.whoami(connection.client)) if missing else None
