"""Checks a stack's objects: which of them count, and what their findings mean for the exit code."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tasklib.config.stack import Stack
from tasklib.deploy.session import Session
from tasklib.deploy.stuck import not_ready
from tasklib.errors import AccessError
from tasklib.events import Finding, Result, Step, Warn
from tasklib.kube.client import Client
from tasklib.pulumi.objects import DeployedObject, as_resource, deployed_releases
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.urn import type_of
from tasklib.readiness.verify import Checks, Subject, snapshot, verify
from tasklib.redaction import HIDDEN
from tasklib.stack.state import StateStore


def check_readiness(session: Session, result: Result, *, only: Collection[str] | None = None) -> None:
    """`only` has the URNs that may fail the run. The `ready:` checks, being about all, are then left out."""
    stack, options, connection = session.stack, session.options, session.connect()
    checks = None
    if stack.ready and only is None:
        namespace = stack.namespace or connection.find_namespace()
        checks = Checks(stack.ready, connection.default_client(), namespace, lambda: _outputs(session))
    session.runtime.emit(Step("Checking readiness"))
    for selector, urns in _match_ignored(stack, session.state).items():
        if not urns:
            session.runtime.emit(
                Warn(f"`ignore:` lists {selector!r}, which matches no resource of this stack.")
            )
    session.secret_values.register()
    result.readiness = verify(
        list_subjects(session, connection.client_for, only),
        checks,
        session.runtime,
        timeout=session.timeout,
        settle=stack.settle if options.settle is None else options.settle,
        fail_after=stack.fail_after if options.fail_fast else float("inf"),
        kinds=stack.kinds,
    )
    if not all(finding.passes(options.strict) for finding in result.readiness):
        raise not_ready(session, result.readiness)


def diagnose(session: Session) -> list[Finding]:
    """Looks once, after Pulumi has failed. Its error is the one that counts, so this raises none."""
    session.secret_values.register()
    try:
        subjects = list_subjects(session, session.connect().client_for)
        return snapshot(subjects, session.runtime, session.stack.kinds)
    except AccessError as error:
        session.runtime.emit(Warn(f"Could not look at the cluster for a diagnosis. {error.message}"))
        return []


def list_subjects(
    session: Session, client_for: Callable[[str], Client | None], only: Collection[str] | None = None
) -> list[Subject]:
    """Leaves out the objects whose provider gives no client."""
    objects = [*session.state.list_objects(), *deployed_releases(session.state.read())]
    clients = {provider: client_for(provider) for provider in {each.provider for each in objects}}
    ignored = set[str]().union(*_match_ignored(session.stack, session.state).values())

    def advisory(deployed: DeployedObject) -> str | None:
        if deployed.urn in ignored or (deployed.in_release and as_resource(deployed)["urn"] in ignored):
            return "ignored"
        return None if only is None or deployed.urn in only else "not targeted"

    return [Subject(client, each, advisory(each)) for each in objects if (client := clients[each.provider])]


def is_ignored(stack: Stack, deployed: DeployedObject) -> bool:
    """Serves an object that is new in this run, which `ignore:` could not be matched with beforehand."""
    own = {"urn": deployed.urn, "type": type_of(deployed.urn), "custom": True}
    if deployed.in_release:
        return any(map(Catalog([own, as_resource(deployed)]).matches, stack.ignore))
    return any(map(Catalog([own | {"id": f"{deployed.namespace}/{deployed.name}"}]).matches, stack.ignore))


def _outputs(session: Session) -> Mapping[str, Any]:
    outputs = session.state.read().outputs()
    return session.encryption.decrypt_state().outputs(reveal=True) if HIDDEN in str(outputs) else outputs


def _match_ignored(stack: Stack, state: StateStore) -> dict[str, set[str]]:
    """Gives the URNs that each selector of `ignore:` matches."""
    if not stack.ignore:
        return {}
    in_releases = [as_resource(each) for each in state.list_objects() if each.in_release]
    catalog = Catalog([*state.read().resources, *in_releases])
    return {selector: {entry.urn for entry in catalog.matches(selector)} for selector in stack.ignore}
