"""Serves a program that declares the very Namespace or ServiceAccount that bootstrap makes for it."""

from collections.abc import Iterable

from tasklib.deploy import recovery, remedies
from tasklib.deploy.session import Session
from tasklib.events import Note
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.urn import kind_of
from tasklib.stack.target import Target


def is_bootstrapped(target: Target, kind: str, namespace: str | None, name: str | None) -> bool:
    stack = target.stack
    made = [("Namespace", None, stack.namespace), ("ServiceAccount", stack.namespace, stack.service_account)]
    return target.manages_kubeconfig and name is not None and (kind, namespace, name) in made


def adopt(session: Session, log: EventLog) -> bool:
    """Imports those that an update could not create, as from provider 4.29. Returns whether it did."""
    adopted = False
    for step in remedies.failed_steps(log):
        name = remedies.existing_name(step)
        if is_bootstrapped(session.target, kind_of(step.urn), step.namespace, name):
            session.runtime.emit(Note(f"Bootstrap made {kind_of(step.urn)}/{name}, so the stack imports it."))
            session.state.forget()
            session.engine.open().ask(
                "import", *session.config.write_overlay(), *remedies.import_arguments(step)
            )
            adopted = True
    return adopted


def retain(session: Session, objects: Iterable[DeployedObject]) -> None:
    """A destroy that deleted its own account would lose its access half way. `--remove` takes that away."""
    account = session.connect().account.identity.service_account
    own = [
        each
        for each in objects
        if account and is_bootstrapped(session.target, each.kind, each.namespace, each.name)
    ]
    state = session.state.read()
    if (urns := {each.urn for each in own if not each.outlives_stack}) and not state.pending_operations:
        labels = " and ".join(each.label for each in own)
        session.runtime.emit(Note(f"Leaving {labels} in the cluster, since this run acts through them."))
        recovery.edit_state(session, lambda now: now.with_field(urns, "retainOnDelete", True))
