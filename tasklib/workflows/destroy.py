"""`pulumi.destroy`: delete the stack's resources, check that they are gone, and perhaps remove the stack."""

from dataclasses import replace

from tasklib.access import kubeconfig, rbac
from tasklib.errors import NotReady, UsageError
from tasklib.events import Note, Result, Step
from tasklib.readiness.verify import Subject, await_gone
from tasklib.workflows import dry
from tasklib.workflows.arguments import pulumi_arguments
from tasklib.workflows.guards import protection
from tasklib.workflows.hooks import hooks
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.preflight import DESTROY, check_guards, credentials
from tasklib.workflows.selection import select
from tasklib.workflows.session import Session
from tasklib.workflows.stack_setup import remove_stack
from tasklib.workflows.waits import Waits


def destroy(session: Session, result: Result) -> None:
    options = session.options
    if options.remove and (options.target or options.exclude):
        raise UsageError("--remove needs the whole stack destroyed.", "Leave out --target and --exclude.")
    asks = protection.needs_asking(session.target, options, session.runtime, always=True)
    if session.runtime.dry:
        _describe(session, asks)
        return
    if not session.exists:
        session.runtime.emit(Note(f"{session.target.name} does not exist, so there is nothing to destroy."))
        return
    check_guards(session, DESTROY)
    arguments = pulumi_arguments(session, "destroy", select(session, runs_program=False))
    if asks:
        _ask(session, arguments)
    with credentials(session, DESTROY), hooks(session, "destroy"):
        _delete_resources(session, result, arguments)
    if options.remove:
        result.details["removed"] = _remove(session)


def _ask(session: Session, arguments: list[str]) -> None:
    with credentials(session, replace(DESTROY, writes=False, rights=None)):
        outcome = session.run(
            "destroy", [*config_arguments(session, "destroy"), "--preview-only", *arguments]
        )
    if outcome.error:
        raise outcome.error
    if session.stack.protected:
        protection.ask_name(session.runtime, session.target, "destroy it")
    else:
        protection.ask_yes(session.runtime, f"Destroy these resources of {session.target.name}?")


def _delete_resources(session: Session, result: Result, arguments: list[str]) -> None:
    session.runtime.emit(Step(f"Destroying {session.target.name}"))
    waits = Waits(session.options.timeout)
    arguments = [*config_arguments(session, "destroy"), *arguments]
    outcome = session.run("destroy", arguments, on_step=waits.observe, should_stop=waits.is_overdue)
    result.changes = outcome.log.counts
    result.details["resources"] = outcome.log.changed_resources()
    deleted = {urn for urn, change in outcome.log.changes.items() if change.op == "delete"}
    if subjects := _to_see_gone(session, deleted):
        session.runtime.emit(Step("Checking that the objects are gone"))
        timeout = 0 if outcome.error else session.timeout
        result.readiness = await_gone(subjects, session.runtime, timeout=timeout)
    held = [each.resource for each in result.readiness if not each.passes()]
    if outcome.error and not (waits.overdue and held):
        raise outcome.error
    if held:
        raise NotReady(
            f"Still in the cluster: {', '.join(held)}.",
            "A finalizer is removed by the controller that set it; check that it runs. Then destroy again.",
        )


def _to_see_gone(session: Session, deleted: set[str]) -> list[Subject]:
    if not session.objects or session.connection.offline:
        return []
    objects = [each for each in session.objects if each.urn in deleted and not each.outlives_stack]
    # This very run may have deleted the cluster of a provider that is not ours.
    clients = {urn: session.connection.answering_client(urn) for urn in {each.provider for each in objects}}
    return [Subject(client, each) for each in objects if (client := clients[each.provider])]


def _remove(session: Session) -> list[str]:
    """The stack goes last: while it exists, a run that failed half way can be repeated."""
    stack, target, removed = session.stack, session.target, []
    if target.manages_kubeconfig:
        connection = session.connection
        if stack.auto_bootstrap and stack.namespace and not connection.offline:
            removed += rbac.remove(connection.context.client(), stack, stack.namespace)
            if f"Namespace/{stack.namespace}" not in removed:
                why = "bootstrap did not create it, or something else is in it"
                session.runtime.emit(Note(f"The namespace {stack.namespace} stays: {why}."))
        connection.identity.logout()
        if kubeconfig.is_generated(target.kubeconfig_file):
            target.kubeconfig_file.unlink()
    remove_stack(session)
    session.stack_file.path.unlink(missing_ok=True)
    removed += [target.name, session.stack_file.path.name]
    session.runtime.emit(Note(f"Removed {', '.join(removed)}."))
    return removed


def _describe(session: Session, asks: bool) -> None:
    arguments = pulumi_arguments(session, "destroy", dry.dry_selection(session))
    dry.plan_access(session)
    if asks:
        dry.plan(session, "show what would be deleted, and ask")
    checks = ["check that the objects are gone"] if session.stack.cluster else []
    dry.plan_engine(session, "destroy", "destroy", arguments, *checks)
    if session.options.remove:
        dry.plan(session, f"remove {session.target.name}, its stack file, and what bootstrap made for it")
