"""The stack's namespace, ServiceAccount and rights: making them, and logging in as that account."""

from dataclasses import replace

from tasklib.access import rbac
from tasklib.config.stack import Stack
from tasklib.events import Note, Warn
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.workflows.session import Session


def with_check_rights(stack: Stack, client: Client | None) -> Stack:
    """The stack, with what its `ready:` checks need among its rules."""
    if not (stack.ready and stack.service_account):
        return stack
    from tasklib.readiness.needs import rights_for

    return replace(stack, rbac=(*stack.rbac, *rights_for(stack.ready, client, stack.namespace)))


def bootstrap(session: Session) -> list[str]:
    """As the user, not the account. Returns what it created or changed."""
    client, namespace = session.connection.context.client(), session.stack.namespace
    changed = rbac.apply(client, with_check_rights(session.stack, client), namespace) if namespace else []
    if changed:
        session.runtime.emit(Note(f"Bootstrapped {', '.join(changed)}."))
    return changed


def log_in(session: Session, *, bootstraps: bool) -> None:
    """`bootstraps`: this task may act on `bootstrap: auto`. On a sandbox any task does, if it must."""
    connection, automatic = session.connection, session.stack.auto_bootstrap
    if not connection.managed:
        connection.client.get("/api")
        return
    if automatic and bootstraps:
        account = session.stack.service_account
        if connection.identity.service_account != account:  # a preview ran as the user, for want of it
            connection.identity = replace(connection.identity, service_account=account)
        try:
            bootstrap(session)
        except Forbidden as error:
            session.runtime.emit(
                Warn(f"Could not bootstrap, so going on with what is there. {error.message}")
            )
    try:
        connection.identity.login()
    except NotFound:
        if not automatic or bootstraps:
            raise
        if session.target.sandbox:
            bootstrap(session)
        else:
            session.runtime.emit(
                Note("The ServiceAccount does not exist until `up` makes it, so this runs as you.")
            )
            connection.identity = connection.as_source
        connection.identity.login()
