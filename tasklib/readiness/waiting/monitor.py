"""Keeps the health of every object and check up to date, and fetches the logs of failing containers."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from tasklib.config.stack import KindRule
from tasklib.errors import TasklibError, first_few
from tasklib.events import Finding, Verdicts, Warn
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError
from tasklib.kube.pod_logs import PodSecrets, why_not_shown
from tasklib.readiness.cache import Cache, CacheEntry, NotLoaded, Poller, View
from tasklib.readiness.diagnosis.related import PODS
from tasklib.readiness.health import ALWAYS, Health, LogSource, pending
from tasklib.redaction import Redactor
from tasklib.runtime import Runtime

TICK = 0.1

# These limit the logs that are fetched for a report.
LINES = 15
LONGEST_LINE = 500
MOST_BYTES = 256 * 1024
MOST_CONTAINERS = 50
TIMEOUT = 8.0
#: The kubelet answers this, with status 200, once the container has been removed.
REMOVED = "unable to retrieve container logs for "


@dataclass(eq=False)
class Item:
    """An object or a check that is waited for, with what is known of it so far."""

    resource: str
    client: Client
    judge: Callable[[View], Health]
    namespace: str | None = None
    urn: str | None = None
    #: If set, the item cannot fail the run, and this says why.
    advisory: str | None = None
    #: If set, the item is judged once and never waited for.
    once: bool = False
    #: If set, a late answer may be the fault of a webhook or a web site, and not of the cluster.
    slow: bool = False
    #: This is None while something that `judge` needs is still being fetched.
    health: Health | None = None
    #: The error that keeps the item from being read at the moment.
    error: TasklibError | None = None
    #: Says whether the item passed when it was last read. It is None until the first read.
    passed: bool | None = None
    announced: Finding | None = None

    def finding(self, *, last: bool = False) -> Finding:
        health = self.health or pending("no answer in time")
        status, message = health.status, health.message
        if last and health.at_deadline:
            status, message = health.at_deadline
        finding = Finding(
            self.resource,
            status,
            message,
            self.namespace if health.namespaced else None,
            self.urn,
            health.evidence,
            addresses=health.addresses,
            advisory=bool(self.advisory) or health.advisory,
            leftovers=health.leftovers,
            cause=health.cause,
            kubectl=health.kubectl,
        )
        if self.advisory and status != "ready":
            return replace(finding, message=f"{message} ({self.advisory})")
        return finding


class Monitor:
    def __init__(self, runtime: Runtime, *, settle: float | None, kinds: Sequence[KindRule] = ()) -> None:
        self.cache = Cache()
        self.runtime, self._settle, self._kinds = runtime, settle, kinds
        self._views: dict[Item, View] = {}
        self._progress = -math.inf
        self._stuck_since = math.inf
        self._evidence_since: float | None = None
        self._backing_off: set[Item] = set()

    def add(self, item: Item) -> None:
        self._views[item] = View(self.cache, item.client, self._settle, self._kinds, self.runtime.redactor)

    def remove(self, item: Item) -> None:
        del self._views[item]

    def refresh(self) -> list[Item]:
        """Waits briefly for changes. Judges again the items that they affect, and returns those."""
        now = time.monotonic()
        due = any(view.is_stale(set(), now) for view in self._views.values())
        touched = self.cache.receive(0 if due else TICK)
        stale = [item for item, view in self._views.items() if view.is_stale(touched, now)]
        for item in stale:
            self._judge(item)
        return stale

    def announce(self, findings: Iterable[tuple[Item, Finding]]) -> None:
        changed = []
        for item, finding in findings:
            if finding != item.announced:
                item.announced = finding
                changed.append(finding)
        if changed:
            self.runtime.emit(Verdicts(tuple(changed)))

    def note_progress(self, moment: float) -> None:
        """Records that something became ready, which may fix the items that are failing."""
        self._progress = max(self._progress, moment)

    def should_give_up(self, fail_after: float, deadline: float = math.inf) -> bool:
        """Tells whether something has failed for that long while nothing progressed. Call it after `refresh`.

        Each failure must come from an attempt begun after the last progress: a pod that crashed for want
        of its database sits out its back-off looking just as broken once the database is up. But an
        attempt that is due only after the deadline is not waited for.
        """
        watched = [item for item in self._views if not (item.once or item.advisory)]
        halted = [item.health for item in watched if item.health and item.health.trend != "moving"]
        failing = [health for health in halted if health.trend == "failing" and not health.advisory]
        attempts = [ALWAYS if health.retry_at > deadline else health.at for health in failing]
        now = time.monotonic()
        if len(halted) < len(watched) or not attempts:
            self._stuck_since = math.inf
            return False
        self._stuck_since = min(self._stuck_since, now)
        self._tell_of_back_offs(watched)
        waited = now - max(self._stuck_since, self._progress)
        return waited >= fail_after and min(attempts) > self._progress

    def confirm(self, has_verdict: bool) -> bool:
        """Tells whether the caller's verdict rests on data that was fetched after it was reached.

        Call it after each `refresh`. The first look at a steady stack is its own evidence, and costs nothing.
        """
        if not has_verdict:
            self._evidence_since = None
            return False
        if self._evidence_since is None:
            waits = (view.waited_until for view in self._views.values())
            self._evidence_since = time.monotonic() if self.cache.is_following else max(waits)
        return not self.unconfirmed()

    def unconfirmed(self) -> list[Item]:
        """Returns the items for which `confirm` still waits. A slow one is asked again only if it passes."""
        since = self._evidence_since or -math.inf
        return [
            item
            for item, view in self._views.items()
            if item.health is None
            or ((item.health.passes or not item.slow) and not view.is_fetched_since(since))
        ]

    def _tell_of_back_offs(self, items: Iterable[Item]) -> None:
        for item in items:
            health = item.health
            if item in self._backing_off or health is None:
                continue
            if health.leftovers and -math.inf < health.at <= self._progress:
                self._backing_off.add(item)
                said = f"{item.resource} has not tried again since the last change, and may not for minutes."
                self.runtime.emit(Warn(said, f"To end that back-off, delete {first_few(health.leftovers)}."))

    def _judge(self, item: Item) -> None:
        view = self._views[item]
        view.reset()
        item.error = None
        try:
            item.health = health = item.judge(view)
        except NotLoaded:
            item.health = None
            return
        except TasklibError as error:
            why = error.detail if isinstance(error, ApiError) else error.message
            item.error = error
            item.health = pending(f"cannot be read: {why}")
        else:
            if health.passes and not item.passed and not (item.once or item.advisory):
                self.note_progress(health.at if item.passed is None else time.monotonic())
            item.passed = health.passes
        if item.once:
            view.reset()


def with_logs(items: Sequence[Item], runtime: Runtime) -> list[Finding]:
    """Returns each item's final finding, with the logs of its failing containers."""
    wanted = [(item, source) for item in items if item.health for source in item.health.logs]
    findings = {item: item.finding(last=True) for item in items}
    redactor, fetches = runtime.redactor, []
    with closing(Cache()) as cache:
        for item, source in sorted(wanted, key=lambda pair: bool(pair[0].advisory))[:MOST_CONTAINERS]:
            tail = partial(_tail, item.client, source, redactor)
            fetches.append(
                (item, source, cache.open((item.client, source), partial(Poller, tail, lambda _: True)))
            )
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline and not all(entry.loaded or entry.error for *_, entry in fetches):
            runtime.cancellation.check()
            cache.receive(TICK)
    obstacle = redactor.find_obstacle() if fetches else None
    for item, source, entry in fetches:
        several = item.health is not None and len(item.health.logs) > 1
        prefix = f"{source.pod}/{source.container}: " if several else ""
        findings[item] = _add(findings[item], entry, prefix, redactor, obstacle)
    return list(findings.values())


def _add(
    finding: Finding, entry: CacheEntry, prefix: str, redactor: Redactor, obstacle: TasklibError | None
) -> Finding:
    if entry.loaded and not obstacle:
        # A line is cut last, since half a secret would not be recognised.
        lines = (prefix + redactor.hide_in_log(line)[:LONGEST_LINE] for line in entry.answer)
        return replace(finding, logs=(*finding.logs, *lines))
    why = why_not_shown(entry.error, obstacle)
    return replace(finding, evidence=tuple(dict.fromkeys((*finding.evidence, why))))


def _tail(client: Client, source: LogSource, redactor: Redactor) -> list[str]:
    """Returns the last lines of the log. If the container has restarted since, they are the other run's."""
    pod = {} if redactor.shows_logs else client.get(PODS.path(source.namespace, source.pod))
    secrets = PodSecrets(client, redactor)
    for previous in (source.previous, not source.previous):
        secrets.learn(pod, source.container, previous=previous)
        if lines := _read(client, source, previous):
            return lines
    return []


def _read(client: Client, source: LogSource, previous: bool) -> list[str]:
    path = PODS.path(source.namespace, source.pod) + "/log"
    query = {"container": source.container, "previous": str(previous).lower()}
    limits = {"tailLines": LINES, "limitBytes": MOST_BYTES}
    try:
        with client.open("GET", path, query=query | limits, timeout=TIMEOUT) as response:
            text = response.data.decode(errors="replace")
    except ApiError as error:
        if error.status != 400:  # That is the answer if there was no such run.
            raise
        return []
    return [] if text.startswith(REMOVED) else [line for line in text.splitlines() if line.strip()][-LINES:]
