"""Wait until what was deployed works, or it is clear that it will not, and say why."""

import time
from collections.abc import Sequence
from contextlib import closing

from tasklib.events import Finding
from tasklib.kube.errors import ApiError, Unreachable, is_transient
from tasklib.readiness.board import Board, Item
from tasklib.readiness.checks import Checks, item_for
from tasklib.readiness.logs import with_logs
from tasklib.readiness.subjects import Crowd, Subject, absent, present
from tasklib.runtime import Runtime

__all__ = ["Checks", "Subject", "await_gone", "snapshot", "verify"]

#: However short the timeout, everything gets this long to be seen once.
FIRST_LOOK = 15.0


def verify(
    subjects: Sequence[Subject],
    checks: Checks | None,
    runtime: Runtime,
    *,
    timeout: float,
    settle: float,
    fail_after: float,
) -> list[Finding]:
    """One finding for each subject and then each check. Raises a KubeError if one cannot be read."""
    crowd = Crowd(subjects)
    items = [present(subject, crowd) for subject in subjects]
    if checks:
        items += [item_for(check, checks, runtime) for check in checks.checks]
    return _wait(items, runtime, timeout, settle, fail_after)


def await_gone(subjects: Sequence[Subject], runtime: Runtime, *, timeout: float) -> list[Finding]:
    """An object is ready when it is gone, or another has taken its name."""
    crowd = Crowd(subjects)
    return _wait([absent(subject, crowd) for subject in subjects], runtime, timeout, 0, timeout)


def snapshot(subjects: Sequence[Subject], runtime: Runtime) -> list[Finding]:
    """One look, with the diagnosis."""
    return verify(subjects, None, runtime, timeout=0, settle=0, fail_after=0)


def _wait(
    items: list[Item], runtime: Runtime, timeout: float, settle: float, fail_after: float
) -> list[Finding]:
    board = Board(runtime, settle=settle)
    for item in items:
        board.add(item)
    started = time.monotonic()
    with closing(board.feeds):
        while items:
            runtime.cancellation.check()
            changed = board.refresh()
            _raise_if_shut_out(changed)
            board.announce((item, item.finding()) for item in changed if item.outlook)
            seen = all(item.outlook for item in items)
            if board.is_hopeless(fail_after) or (seen and _is_decided(items) and board.feeds.current):
                break
            if time.monotonic() - started >= (timeout if seen else max(timeout, FIRST_LOOK)):
                _raise_if_cut_off(items)
                break
            if any(_is_awaited(item) for item in changed):
                board.feeds.follow()
    findings = with_logs(items, runtime)
    board.announce(zip(items, findings, strict=True))
    return findings


def _counts(item: Item) -> bool:
    return not item.advisory and not (item.outlook and item.outlook.advisory)


def _is_awaited(item: Item) -> bool:
    outlook = item.outlook
    return outlook is not None and _counts(item) and not outlook.passes and outlook.trend != "final"


def _is_decided(items: list[Item]) -> bool:
    """Nothing is left to wait for, or only what mirrors something that is lost."""
    left = {
        item.outlook.trend for item in items if item.outlook and _counts(item) and not item.outlook.passes
    }
    return not left or left - {"following"} == {"final"}


def _raise_if_shut_out(items: list[Item]) -> None:
    for item in items:
        if item.error and _counts(item) and not (is_transient(item.error) and item.client.has_answered):
            raise item.error


def _raise_if_cut_off(items: list[Item]) -> None:
    """An error that the server itself gives, as for a broken conversion webhook, stays a finding."""
    for item in filter(_counts, items):
        if item.error and not isinstance(item.error, ApiError):
            raise item.error
        if item.outlook is None and item.passed is None and item.urn:
            raise Unreachable(
                f"{item.client.endpoint.server} did not answer in time about {item.resource}.",
                "Check that the cluster is running, and your network or VPN.",
            )
