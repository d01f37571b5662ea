"""`pulumi.destroy` deletes the resources, checks that they are gone, and perhaps removes the stack."""

from functools import partial

from tasklib.access import kubeconfig, rbac
from tasklib.deploy import selection
from tasklib.deploy.plan import Applied, Plan
from tasklib.deploy.questions import Question, question_for
from tasklib.deploy.review import Review
from tasklib.deploy.runner import carry_out
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, NotReady, UsageError
from tasklib.events import Note, Step, Warn
from tasklib.results import Result
from tasklib.guards import backend
from tasklib.guards.interface import DESTROY
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden, Unauthorized
from tasklib.readiness.verify import Subject, await_gone


def destroy(session: Session, result: Result) -> None:
    target, options, runtime = session.target, session.options, session.runtime
    is_whole = selection.is_whole(session, "destroy")
    if options.remove and not is_whole:
        raise UsageError("--remove needs the whole stack destroyed.", "Leave out --target and --exclude.")
    text = f"Destroy these resources of {target.name}?"
    question = question_for(target, options, runtime, text, always=True)
    if question and target.stack.protected:
        question = Question(f"{target.name} is protected. Type its name to destroy it:", target.name)
    if not runtime.dry and not session.state.read().exists:
        Review(session, DESTROY, [backend.GUARD]).check()  # It may exist in another backend.
        runtime.emit(Note(f"{target.name} does not exist, so there is nothing to destroy."))
        return
    plan = Plan(
        task="destroy",
        operation="destroy",
        intent=DESTROY,
        title=f"Destroying {target.name}",
        shows_preview=question is not None,
        question=question,
        verify=partial(_verify, session, result),
        verifies="check that the objects are gone" if target.stack.cluster else None,
    )
    applied = carry_out(session, plan)
    if is_whole and not (runtime.dry or applied.offline):
        _remove_record(session, was_deployed=bool(applied.outcome.log.changes))
    removal = f"remove {target.name}, its stack file, and what bootstrap made for it"
    if options.remove and not runtime.would(removal):
        result.details["removed"] = _remove(session, offline=applied.offline)


def _verify(session: Session, result: Result, applied: Applied) -> None:
    log, error = applied.outcome.log, applied.outcome.error
    result.changes = log.counts
    result.details["resources"] = log.changed_resources()
    deleted = {urn for urn, change in log.changes.items() if change.op == "delete"}
    going = [each for each in applied.before if each.object.urn in deleted and not each.object.outlives_stack]
    clients = set(filter(partial(_is_still_there, session), {each.client for each in going}))
    if subjects := [Subject(each.client, each.object) for each in going if each.client in clients]:
        session.runtime.emit(Step("Checking that the objects are gone"))
        result.readiness = await_gone(subjects, session.runtime, timeout=0 if error else session.timeout)
    held = [each.resource for each in result.readiness if not each.passes()]
    if held and (applied.stopped or not error):
        raise NotReady(
            f"Still in the cluster: {', '.join(held)}.",
            "A finalizer is removed by the controller that set it; check that it runs. Then destroy again.",
        )


def _is_still_there(session: Session, client: Client) -> bool:
    """This very run may have deleted a cluster, though never the stage's own."""
    try:
        if client.endpoint != session.connect().account.context.endpoint:
            client.get("/api")
    except AccessError as error:
        session.runtime.emit(Warn(f"Cannot check that the objects are gone. {error.message}"))
        return False
    return True


def _remove_record(session: Session, *, was_deployed: bool) -> None:
    """A record from before `releases: false` goes too."""
    try:
        if session.stack.cluster:
            store = session.releases.open_store()
            # Beside a stack that was empty, the record may be that of another backend's.
            if was_deployed or store.read().backend in (None, session.target.backend.identity):
                store.delete()
    except AccessError as error:
        # Whoever may not write the record has none, and a destroyed namespace has taken it along.
        if session.releases.are_recorded and not isinstance(error, Forbidden | Unauthorized):
            session.runtime.emit(Warn(f"The record of releases could not be removed. {error.message}"))


def _remove(session: Session, *, offline: bool) -> list[str]:
    """The stack goes last, because a run that failed half way can be repeated while it exists."""
    stack, target, removed = session.stack, session.target, []
    if target.manages_kubeconfig:
        account = session.connect().account
        if stack.auto_bootstrap and stack.namespace and not offline:
            removed += rbac.remove(account.context.client(), stack, stack.namespace)
            if f"Namespace/{stack.namespace}" not in removed:
                why = "bootstrap did not create it, or something else is in it"
                session.runtime.emit(Note(f"The namespace {stack.namespace} stays: {why}."))
        account.identity.logout()
        if kubeconfig.is_generated(target.kubeconfig_file):
            target.kubeconfig_file.unlink()
    session.setup.remove()
    file = target.project.stack_file(stack.stage)
    file.unlink(missing_ok=True)
    removed += [target.name, file.name]
    session.runtime.emit(Note(f"Removed {', '.join(removed)}."))
    return removed
