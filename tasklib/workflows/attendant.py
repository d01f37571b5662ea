"""Follows a running update, and decides when waiting any longer is pointless."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from tasklib.config.values import format_duration
from tasklib.errors import AccessError, NotReady, TasklibError
from tasklib.events import Finding, ResourceStep
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.urn import type_of
from tasklib.runtime import lazy
from tasklib.workflows.guards.rights import rights_refusal
from tasklib.workflows.session import Session
from tasklib.workflows.waits import Waits

if TYPE_CHECKING:
    from tasklib.readiness.failfast import FailFast

CREATING = ("create", "create-replacement")


class Attendant:
    def __init__(self, session: Session) -> None:
        #: Why Pulumi was stopped, if it was.
        self.reason: TasklibError | None = None
        self.findings: list[Finding] = []
        self._session = session
        self._cleanup = ExitStack()
        self._checked = set(map(_scope, session.objects))
        self._waits = Waits(session.options.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    @lazy
    def _fail_fast(self) -> "FailFast | None":
        """First used once Pulumi is starting, so that the readiness rules load meanwhile."""
        session = self._session
        if not session.stack.cluster or not session.options.fail_fast or session.connection.offline:
            return None
        from tasklib.readiness.failfast import FailFast
        from tasklib.workflows.readiness import subjects_of

        client_for, namespace = session.connection.client_in_flight, session.connection.namespace
        subjects, fail_after = subjects_of(session, client_for=client_for), session.stack.fail_after
        return self._cleanup.enter_context(
            FailFast(client_for, subjects, session.runtime, namespace=namespace, fail_after=fail_after)
        )

    def on_step(self, step: ResourceStep) -> None:
        if not self._session.stack.cluster or self._session.connection.offline:
            return
        self._session.connection.learn(step)
        if self._fail_fast:
            self._fail_fast.observe(step)
        self._waits.observe(step)
        if step.phase == "started" and step.op in CREATING:
            self._check_rights(planned_object(step))

    def should_stop(self) -> bool:
        findings = self._fail_fast and self._fail_fast.verdict()
        if self.reason is None and findings and not any(map(self._is_ignored, findings)):
            from tasklib.workflows.readiness import not_ready

            self.findings, self.reason = findings, not_ready(self._session, findings, stopped=True)
        if self.reason is None and self._waits.is_overdue():
            waited = format_duration(self._session.timeout)
            self.reason = NotReady(
                f"Stopped Pulumi after it had waited {waited} for {', '.join(self._waits.overdue)}.",
                "Run it again once that is mended, or with a longer --timeout.",
            )
        return self.reason is not None and not self._waits.on_helm

    def _is_ignored(self, finding: Finding) -> bool:
        """For a resource that is new in this run, which `ignore:` could not be matched with beforehand."""
        if not finding.urn:
            return False
        name = finding.resource.partition("/")[2]
        catalog = Catalog([{"urn": finding.urn, "type": type_of(finding.urn), "custom": True, "id": name}])
        return any(map(catalog.matches, self._session.stack.ignore))

    def _check_rights(self, planned: DeployedObject | None) -> None:
        """For a kind or namespace that is new to the stack, which the guard could not know of."""
        if planned is None or _scope(planned) in self._checked or "rights" in self._session.options.allow:
            return
        self._checked.add(_scope(planned))
        try:
            self.reason = self.reason or rights_refusal(self._session, [planned], "write")
        except AccessError:
            return  # if the cluster is in trouble, Pulumi will say so


def _scope(deployed: DeployedObject) -> tuple[str | None, ...]:
    return deployed.provider, deployed.api_version, deployed.kind, deployed.namespace
