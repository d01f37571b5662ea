"""Follows a running Pulumi, and decides when waiting any longer is pointless."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from tasklib.deploy.session import Session
from tasklib.deploy.verify import SLOW_DELETION, is_ignored
from tasklib.errors import Failure, TasklibError
from tasklib.events import Finding, ResourceStep, Silent
from tasklib.guards.interface import Intent
from tasklib.pulumi.objects import planned_object
from tasklib.pulumi.state import PROVIDER_TYPE, RELEASE_TYPE, unwrap
from tasklib.pulumi.urn import type_of
from tasklib.readiness.verify import Subject, await_gone
from tasklib.readiness.waiting.failfast import FailFast

CREATING = ("create", "create-replacement")
DELETING = ("delete", "delete-replaced")
CHANGING = ("update", *DELETING)


class Watchdog:
    def __init__(self, session: Session, intent: Intent, *, watches_cluster: bool) -> None:
        #: Says why Pulumi was stopped, if it was.
        self.reason: TasklibError | None = None
        self.findings: list[Finding] = []
        self._session, self._intent, self._watches_cluster = session, intent, watches_cluster
        self._cleanup = ExitStack()
        self._fail_fast: FailFast | None = None
        #: When each step began that Pulumi is waiting on, by URN.
        self._waiting: dict[str, float] = {}
        #: The objects that Pulumi has begun to change, and has not finished with.
        self._unfinished: set[str] = set()
        self._has_failed_release = False
        #: The objects from before the run, and when each deletion began that we have yet to look into.
        self._subjects: list[Subject] = []
        self._deleting: dict[str, float] = {}

    def __enter__(self) -> Self:
        session, verifier = self._session, self._session.verifier
        if self._watches_cluster and (self._intent.deletes or self._intent.deploys):
            self._subjects = verifier.list_subjects(session.connect().client_in_flight)
        if self._watches_cluster and self._intent.deploys:
            connection = session.connect()
            fail_fast = FailFast(
                connection.client_in_flight,
                self._subjects,
                session.runtime,
                namespace=connection.find_namespace(),
                fail_after=verifier.fail_after,
                patience=verifier.timeout if verifier.deadline is None else math.inf,
                is_ignored=partial(is_ignored, session.stack),
                kinds=session.stack.kinds,
            )
            self._fail_fast = self._cleanup.enter_context(fail_fast)
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()
        is_open = not (self.findings or self._session.runtime.cancellation.requested)
        if self._fail_fast and self._has_failed_release and is_open:
            self.findings = with_earlier(self._session.verifier.diagnose(), self._fail_fast.notices.crashes)

    def list_unfinished(self) -> list[str]:
        """Lists the objects whose change a stop has cut short, so that state may be behind the cluster."""
        was_stopped = self.reason or self._session.runtime.cancellation.signum
        return sorted(self._unfinished) if was_stopped else []

    def on_step(self, step: ResourceStep) -> None:
        if step.planning:
            return
        self._session.secret_values.observe(step)
        if step.phase != "started":
            self._waiting.pop(step.urn, None)
        elif step.provider and step.op in (*CREATING, *CHANGING):
            self._waiting[step.urn] = time.monotonic()
        if self._watches_cluster:
            self._watch(step)

    def should_stop(self) -> bool:
        slow = {urn for urn, since in self._deleting.items() if time.monotonic() - since > SLOW_DELETION}
        if slow:
            self._deleting = {urn: since for urn, since in self._deleting.items() if urn not in slow}
            threading.Thread(target=self._tell_of_held, args=[slow], name="deletions", daemon=True).start()
        self.reason = self.reason or self._find_reason()
        return self.reason is not None

    def _tell_of_held(self, urns: Collection[str]) -> None:
        session = self._session
        subjects = [subject for subject in self._subjects if subject.object.urn in urns]
        with suppress(Failure):  # Pulumi says what is wrong with access.
            quietly = replace(session.runtime, observer=Silent())
            session.verifier.warn_of_held(subjects, await_gone(subjects, quietly, timeout=0))

    def _find_reason(self) -> TasklibError | None:
        hold, verifier = self._session.hold, self._session.verifier
        if hold.has_lost_lease:
            return hold.overtaken()
        if self._fail_fast and (findings := self._fail_fast.verdict()):
            self.findings = findings
            return verifier.not_ready(findings, stopped=True)
        if self._is_overdue():
            return verifier.overdue(list(self._waiting))
        return None

    def _watch(self, step: ResourceStep) -> None:
        if type_of(step.urn) == PROVIDER_TYPE and step.inputs:
            self._session.connect().announce(step.urn, unwrap(step.inputs))
        if self._fail_fast:
            self._fail_fast.observe(step)
        self._has_failed_release |= step.phase == "failed" and type_of(step.urn) == RELEASE_TYPE
        if step.phase == "started" and step.op in DELETING:
            self._deleting[step.urn] = time.monotonic()
        else:
            self._deleting.pop(step.urn, None)
        if step.phase == "done":
            self._unfinished.discard(step.urn)
        elif step.op in CHANGING and planned_object(step):
            self._unfinished.add(step.urn)

    def _is_overdue(self) -> bool:
        """Tells whether --timeout or `deadline` has passed. The setting `timeout` never stops Pulumi."""
        deadline, waiting = self._session.verifier.deadline, self._waiting
        if deadline is None or not waiting:
            return False
        is_of_kubernetes = all(type_of(urn).startswith("kubernetes:") for urn in waiting)
        return is_of_kubernetes and time.monotonic() - max(waiting.values()) >= deadline


def with_earlier(findings: Sequence[Finding], earlier: Sequence[Finding]) -> list[Finding]:
    """Adds the crashes that were seen earlier, since Helm may delete a failed hook or undo a release."""
    merged = {(finding.resource, finding.namespace): finding for finding in findings}
    for old in earlier:
        key = old.resource, old.namespace
        now = merged.get(key)
        if now is None or now.passes():
            if not any(finding.urn == old.urn and finding.logs for finding in findings):
                merged[key] = replace(old, message=f"{old.message} (while Helm waited)")
        elif not now.logs:
            merged[key] = replace(now, logs=old.logs)
    return list(merged.values())
