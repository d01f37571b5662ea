"""`pulumi.verify` checks a stack as state records it; `kube.wait` makes one check of the caller's."""

from tasklib.config.stack import ResourceCheck
from tasklib.errors import NotReady
from tasklib.events import Note, Result, Warn
from tasklib.readiness import verify as readiness
from tasklib.workflows import dry
from tasklib.workflows.account import log_in
from tasklib.workflows.guards.legacy import legacy_refusal
from tasklib.workflows.preflight import check_cluster
from tasklib.workflows.readiness import check_readiness
from tasklib.workflows.redaction import without_stack_secrets
from tasklib.workflows.session import Session


def verify(session: Session, result: Result) -> None:
    if session.runtime.dry:
        dry.plan(session, f"read the state of {session.target.name}", "wait until its objects are ready")
        return
    if not session.state.resources:
        raise NotReady(
            f"{session.target.name} is not deployed.", f"Deploy it: {session.stack.command('pulumi.up')}"
        )
    result.outputs = session.state.outputs()
    if session.stack.cluster is None:
        session.runtime.emit(Note(f"{session.target.name} is deployed, and has no cluster to check."))
        return
    check_cluster(session, writes=False)
    if session.connection.managed and (legacy := legacy_refusal(session, uses_state=True)):
        session.runtime.emit(Warn(legacy.message, legacy.hint))
    log_in(session, bootstraps=False)
    check_readiness(session, result)


def wait(session: Session, result: Result, check: ResourceCheck) -> None:
    if session.runtime.dry:
        dry.plan(session, f"wait for {check.resource} ({check.wait_for or 'ready'})")
        return
    has_state = check_cluster(session, writes=False)
    log_in(session, bootstraps=False)
    stack, connection = session.stack, session.connection
    checks = readiness.Checks([check], connection.client, connection.namespace, dict)
    findings = readiness.verify(
        [], checks, session.runtime, timeout=session.timeout, settle=stack.settle, fail_after=stack.fail_after
    )
    result.readiness = without_stack_secrets(session, findings) if has_state else findings
    for finding in result.readiness:
        if not finding.passes(session.options.strict):
            raise NotReady(f"{finding.resource}: {finding.message}")
