"""Waits until what was deployed works, or it is clear that it will not, and says why."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from tasklib.config.stack import KindRule
from tasklib.events import Finding
from tasklib.kube.errors import ApiError, Unreachable, is_transient
from tasklib.readiness.waiting.checks import Checks, item_for
from tasklib.readiness.waiting.monitor import Item, Monitor, with_logs
from tasklib.readiness.waiting.subjects import Subject, absent, find_crowded, present
from tasklib.runtime import Runtime

__all__ = ["Checks", "Subject", "await_gone", "snapshot", "verify"]

#: Once the timeout has passed, the cluster gets this many seconds to answer about each item a last time.
LAST_LOOK = 15.0


def verify(
    subjects: Sequence[Subject],
    checks: Checks | None,
    runtime: Runtime,
    *,
    timeout: float,
    settle: float | None,
    fail_after: float,
    kinds: Sequence[KindRule] = (),
) -> list[Finding]:
    """Returns a finding for each subject and then each check. Raises a KubeError if one cannot be read.

    With `settle` None, each container's probes decide how long it must stay up.
    """
    crowded = find_crowded(subjects)
    items = [present(subject, crowded) for subject in subjects]
    if checks:
        items += [item_for(check, checks, runtime) for check in checks.checks]
    return _wait(items, Monitor(runtime, settle=settle, kinds=kinds), timeout, fail_after)


def await_gone(subjects: Sequence[Subject], runtime: Runtime, *, timeout: float) -> list[Finding]:
    """Waits until each object is gone, or another has taken its name, and returns a finding for each."""
    crowded = find_crowded(subjects)
    items = [absent(subject, crowded) for subject in subjects]
    return _wait(items, Monitor(runtime, settle=0), timeout, timeout)


def snapshot(subjects: Sequence[Subject], runtime: Runtime, kinds: Sequence[KindRule] = ()) -> list[Finding]:
    """Judges and diagnoses each subject once, without waiting for it."""
    return verify(subjects, None, runtime, timeout=0, settle=0, fail_after=0, kinds=kinds)


def _wait(items: list[Item], monitor: Monitor, timeout: float, fail_after: float) -> list[Finding]:
    for item in items:
        monitor.add(item)
    deadline = time.monotonic() + timeout
    unannounced: set[Item] = set()
    with closing(monitor.cache):
        while items:
            monitor.runtime.cancellation.check()
            changed = monitor.refresh()
            overdue = time.monotonic() - deadline
            _raise_if_unreadable(items, is_late=overdue >= 0)
            has_verdict = monitor.should_give_up(fail_after, deadline) or _is_decided(items) or overdue >= 0
            if monitor.confirm(has_verdict):
                break
            if overdue >= LAST_LOOK:
                _give_up_on(monitor.unconfirmed())
                break
            unannounced.update(changed)
            if not has_verdict:  # A verdict is not shown before it is confirmed.
                monitor.announce(
                    (item, item.finding()) for item in items if item in unannounced and item.health
                )
                if any(map(_is_awaited, unannounced)):
                    monitor.cache.follow()
                unannounced.clear()
    findings = list(_with_advice(items, with_logs(items, monitor.runtime)))
    monitor.announce(zip(items, findings, strict=True))
    return findings


def _with_advice(items: list[Item], findings: list[Finding]) -> Iterator[Finding]:
    """Gives the advice for a kind once, since a stack may hold dozens of its objects."""
    given = set()
    for item, finding in zip(items, findings, strict=True):
        advice = item.health.advice if item.health and finding.status == "unverified" else ()
        if advice and not finding.advisory and advice[:-1] not in given:
            given.add(advice[:-1])
            yield replace(finding, evidence=(*finding.evidence, *advice))
        else:
            yield finding


def _counts(item: Item) -> bool:
    return not item.advisory and not (item.health and item.health.advisory)


def _is_awaited(item: Item) -> bool:
    health = item.health
    return health is not None and _counts(item) and not health.passes and health.trend != "final"


def _is_decided(items: list[Item]) -> bool:
    """Tells whether nothing is left to wait for, or only items that mirror one that has failed for good."""
    if not all(item.health for item in items):
        return False
    left = {item.health.trend for item in items if item.health and _counts(item) and not item.health.passes}
    return not left or left - {"following"} == {"final"}


def _raise_if_unreadable(items: list[Item], *, is_late: bool) -> None:
    """Raises if an item cannot be read. An outage is waited out until the deadline; a 500 is a finding."""
    for item in filter(_counts, items):
        if item.error is None:
            continue
        may_pass = is_transient(item.error) and item.client.has_answered
        if not may_pass or (is_late and not isinstance(item.error, ApiError)):
            raise item.error


def _give_up_on(unanswered: list[Item]) -> None:
    for item in filter(_counts, unanswered):
        if not item.slow:
            raise Unreachable(
                f"{item.client.endpoint.server} did not answer in time about {item.resource}.",
                "Check that the cluster is running, and your network or VPN.",
            )
        item.health = None
