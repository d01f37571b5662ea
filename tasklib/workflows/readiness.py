"""Checking a stack's objects: which of them count, and what their findings mean for the exit code."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tasklib.errors import AccessError, NotReady, first_few
from tasklib.events import Finding, Result, Step, Warn
from tasklib.kube.client import Client
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import HIDDEN
from tasklib.readiness.verify import Checks, Subject, snapshot, verify
from tasklib.workflows.redaction import without_stack_secrets
from tasklib.workflows.session import Session


def subjects_of(
    session: Session,
    *,
    only: Collection[str] | None = None,
    client_for: Callable[[str], Client | None] | None = None,
) -> list[Subject]:
    """`only`: the URNs that may fail the run. Objects whose provider gives no client are left out."""
    find_client = client_for or session.connection.client_for
    clients = {provider: find_client(provider) for provider in {each.provider for each in session.objects}}
    ignored = _ignored(session, warn=client_for is None)

    def advisory(deployed: DeployedObject) -> str | None:
        if deployed.urn in ignored or _own_urn(deployed) in ignored:
            return "ignored"
        return None if only is None or deployed.urn in only else "not targeted"

    return [
        Subject(client, each, advisory(each))
        for each in session.objects
        if (client := clients[each.provider])
    ]


def check_readiness(session: Session, result: Result, *, only: Collection[str] | None = None) -> None:
    """With `only`, the stack's `ready:` checks are left out too: they are about the whole."""
    stack, options = session.stack, session.options
    checks = None
    if stack.ready and only is None:
        namespace = stack.namespace or session.connection.namespace
        checks = Checks(stack.ready, session.connection.client, namespace, lambda: _outputs(session))
    session.runtime.emit(Step("Checking readiness"))
    findings = verify(
        subjects_of(session, only=only),
        checks,
        session.runtime,
        timeout=session.timeout,
        settle=stack.settle if options.settle is None else options.settle,
        fail_after=stack.fail_after if options.fail_fast else float("inf"),
    )
    result.readiness = without_stack_secrets(session, findings)
    if not all(finding.passes(options.strict) for finding in result.readiness):
        raise not_ready(session, result.readiness)


def diagnose(session: Session) -> list[Finding]:
    """After Pulumi has failed. Its error is the one that counts, so this never raises one of its own."""
    try:
        return snapshot(subjects_of(session), session.runtime)
    except AccessError as error:
        session.runtime.emit(Warn(f"Could not look at the cluster for a diagnosis. {error.message}"))
        return []


def not_ready(session: Session, findings: Sequence[Finding], *, stopped: bool = False) -> NotReady:
    failing = [finding for finding in findings if not finding.passes(session.options.strict)]
    definite = [finding for finding in failing if finding.status == "failed"]
    listed = first_few([finding.resource for finding in definite or failing])
    up, again = session.stack.command("pulumi.up"), session.stack.command("pulumi.verify")
    if stopped:
        return NotReady(
            f"Stopped Pulumi, which was waiting for what keeps failing: {listed}.",
            f"Mend the cause above, then run: {up}. To wait regardless, add --no-fail-fast.",
        )
    if definite:
        hint = f"Mend the cause above, then run: {up}. Add --refresh if the cluster was changed by hand."
    elif any(finding.status == "progressing" for finding in failing):
        hint = f"To wait longer: {again} --timeout 10m"
    else:
        hint = "Under --strict, what is suspended or shows no sign of health fails. List it under `ignore:`."
    return NotReady(f"Not ready: {listed}.", hint)


def _outputs(session: Session) -> Mapping[str, Any]:
    outputs = session.state.outputs()
    return session.revealed_state.outputs(reveal=True) if HIDDEN in str(outputs) else outputs


def _ignored(session: Session, *, warn: bool) -> set[str]:
    if not session.stack.ignore:
        return set()
    in_releases = [
        {"urn": _own_urn(each), "type": _type(each), "custom": True, "id": f"{each.namespace}/{each.name}"}
        for each in session.objects
        if each.in_release
    ]
    catalog, ignored = Catalog([*session.state.resources, *in_releases]), set[str]()
    for selector in session.stack.ignore:
        matched = catalog.matches(selector)
        ignored.update(entry.urn for entry in matched)
        if warn and not matched:
            session.runtime.emit(
                Warn(f"`ignore:` lists {selector!r}, which matches no resource of this stack.")
            )
    return ignored


def _own_urn(deployed: DeployedObject) -> str:
    """The objects of a Helm release share its URN, so each gets a made-up one for selectors to match."""
    return (
        f"urn:release::{deployed.namespace}::{_type(deployed)}::{deployed.name}"
        if deployed.in_release
        else ""
    )


def _type(deployed: DeployedObject) -> str:
    return f"kubernetes:{deployed.api_version}:{deployed.kind}"
