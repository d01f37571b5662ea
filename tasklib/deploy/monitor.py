"""Follows a running Pulumi, decides when waiting any longer is pointless, and tidies up after a stop."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from tasklib.config.values import format_duration
from tasklib.deploy import recovery
from tasklib.deploy.facts import LiveCluster
from tasklib.deploy.session import Session
from tasklib.deploy.stuck import not_ready
from tasklib.deploy.verification import diagnose, is_ignored, list_subjects
from tasklib.errors import AGAIN, AccessError, NotReady, TasklibError
from tasklib.events import Finding, ResourceStep, Warn
from tasklib.guards import rights
from tasklib.guards.interface import Intent
from tasklib.pulumi.objects import RELEASE_TYPE, DeployedObject, planned_object
from tasklib.pulumi.state import PROVIDER_TYPE, unwrap
from tasklib.pulumi.urn import label_of, type_of
from tasklib.readiness.waiting.failfast import FailFast

CREATING = ("create", "create-replacement")
CHANGING = ("update", "delete", "delete-replaced")


class Watchdog:
    def __init__(self, session: Session, intent: Intent, *, watches_cluster: bool) -> None:
        #: Says why Pulumi was stopped, if it was.
        self.reason: TasklibError | None = None
        self.findings: list[Finding] = []
        self._session, self._intent, self._watches_cluster = session, intent, watches_cluster
        self._cleanup = ExitStack()
        self._fail_fast: FailFast | None = None
        self._checked = set(map(_scope, session.state.list_objects()))
        #: When each step began that Pulumi is waiting on, by URN.
        self._waiting: dict[str, float] = {}
        #: The objects that Pulumi has begun to change, and has not finished with.
        self._unfinished: set[str] = set()
        self._has_failed_release = False

    def __enter__(self) -> Self:
        session = self._session
        if self._watches_cluster and self._intent.deploys:
            connection = session.connect()
            fail_fast = FailFast(
                connection.client_in_flight,
                list_subjects(session, connection.client_in_flight),
                session.runtime,
                namespace=connection.find_namespace(),
                fail_after=session.stack.fail_after if session.options.fail_fast else math.inf,
                patience=session.timeout if session.deadline is None else math.inf,
                is_ignored=partial(is_ignored, session.stack),
                kinds=session.stack.kinds,
            )
            self._fail_fast = self._cleanup.enter_context(fail_fast)
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()
        runtime = self._session.runtime
        if (
            self._fail_fast
            and self._has_failed_release
            and not (self.findings or runtime.cancellation.requested)
        ):
            self.findings = with_earlier(diagnose(self._session), self._fail_fast.notices.crashes)
        if self._unfinished and (self.reason or runtime.cancellation.requested):
            try:
                with runtime.cancellation.shielded():
                    recovery.record(self._session, sorted(self._unfinished))
            except TasklibError as error:
                runtime.emit(Warn(f"State was not refreshed. {error.message}", "The next `up` sees to that."))

    def on_step(self, step: ResourceStep) -> None:
        if step.planning or not self._intent.writes:
            return
        self._session.secret_values.observe(step)
        if step.phase != "started":
            self._waiting.pop(step.urn, None)
        elif step.provider and step.op in (*CREATING, *CHANGING):
            self._waiting[step.urn] = time.monotonic()
        if self._watches_cluster:
            self._watch(step)

    def should_stop(self) -> bool:
        session, waiting = self._session, self._waiting
        findings = self._fail_fast and self._fail_fast.verdict()
        if self.reason is None and findings:
            self.findings = findings
            self.reason = not_ready(session, findings, stopped=True)
        if self.reason is None and self._is_overdue():
            self.reason = NotReady(
                f"Stopped Pulumi after it had waited {format_duration(session.timeout)} for "
                f"{', '.join(map(label_of, waiting))}.",
                "Mend what holds it up, or give it a longer --timeout.",
                [[AGAIN]],
            )
        return self.reason is not None

    def _watch(self, step: ResourceStep) -> None:
        if type_of(step.urn) == PROVIDER_TYPE and step.inputs:
            self._session.connect().announce(step.urn, unwrap(step.inputs))
        if self._fail_fast:
            self._fail_fast.observe(step)
        self._has_failed_release |= step.phase == "failed" and type_of(step.urn) == RELEASE_TYPE
        if (planned := planned_object(step)) is None:
            return
        if step.phase == "done":
            self._unfinished.discard(step.urn)
        elif step.op in CHANGING:
            self._unfinished.add(step.urn)
        elif step.phase == "started" and step.op in CREATING:
            self._check_rights(planned)

    def _is_overdue(self) -> bool:
        """Only --timeout or `deadline`, never the setting `timeout`, cuts Pulumi's waiting short."""
        timeout, waiting = self._session.deadline, self._waiting
        if (
            timeout is None
            or not waiting
            or not all(type_of(urn).startswith("kubernetes:") for urn in waiting)
        ):
            return False
        return time.monotonic() - max(waiting.values()) >= timeout

    def _check_rights(self, planned: DeployedObject) -> None:
        """Serves a kind or namespace that is new to the stack, which the guard could not know of."""
        session = self._session
        if self.reason or _scope(planned) in self._checked or rights.GUARD.name in session.options.allow:
            return
        self._checked.add(_scope(planned))
        with suppress(AccessError):  # If the cluster is in trouble, Pulumi will say so.
            self.reason = rights.find_missing(LiveCluster(session.stack, session.connect), [planned], "write")


def with_earlier(findings: Sequence[Finding], earlier: Sequence[Finding]) -> list[Finding]:
    """Helm may delete a failed hook, or undo an atomic release. Then only what we saw before tells why."""
    merged = {(each.resource, each.namespace): each for each in findings}
    for each in earlier:
        now = merged.get(key := (each.resource, each.namespace))
        if now is None or now.passes():
            if not any(other.urn == each.urn and other.logs for other in findings):
                merged[key] = replace(each, message=f"{each.message} (while Helm waited)")
        elif not now.logs:
            merged[key] = replace(now, logs=each.logs)
    return list(merged.values())


def _scope(deployed: DeployedObject) -> tuple[str | None, ...]:
    return deployed.provider, deployed.api_version, deployed.kind, deployed.namespace
