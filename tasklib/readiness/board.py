"""Everything that is being waited for, judged again as the cluster changes."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tasklib.errors import TasklibError
from tasklib.events import Finding, Verdicts
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError
from tasklib.readiness.feeds import Feeds
from tasklib.readiness.outlook import Outlook, pending
from tasklib.readiness.view import NotYet, View
from tasklib.runtime import Runtime

TICK = 0.1


@dataclass(eq=False)
class Item:
    """One object or check."""

    resource: str
    client: Client
    judge: Callable[[View], Outlook]
    namespace: str | None = None
    urn: str | None = None
    #: Why it cannot fail the run.
    advisory: str | None = None
    #: Judged a single time, and then left alone.
    once: bool = False
    #: None while something that the judgement needs is being fetched.
    outlook: Outlook | None = None
    #: Why it cannot be seen just now.
    error: TasklibError | None = None
    #: Whether it passed when it was last seen; None before that.
    passed: bool | None = None
    announced: Finding | None = None

    def finding(self, *, last: bool = False) -> Finding:
        outlook = self.outlook or pending("no answer in time")
        status, message = (last and outlook.at_deadline) or (outlook.status, outlook.message)
        finding = Finding(
            self.resource,
            status,
            message,
            self.namespace if outlook.namespaced else None,
            self.urn,
            outlook.evidence,
            addresses=outlook.addresses,
            advisory=bool(self.advisory) or outlook.advisory,
        )
        if self.advisory and status != "ready":
            return replace(finding, message=f"{message} ({self.advisory})")
        return finding


class Board:
    def __init__(self, runtime: Runtime, *, settle: float) -> None:
        self.feeds = Feeds()
        self._runtime, self._settle = runtime, settle
        self._views: dict[Item, View] = {}
        self._progress = -math.inf
        self._stuck_since = math.inf

    def add(self, item: Item) -> None:
        self._views[item] = View(self.feeds, item.client, self._settle)

    def remove(self, item: Item) -> None:
        del self._views[item]

    def refresh(self) -> list[Item]:
        """Wait briefly for news, and judge again the items that it concerns, which are returned."""
        now = time.monotonic()
        due = any(view.is_stale(set(), now) for view in self._views.values())
        touched = self.feeds.receive(0 if due else TICK)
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
            self._runtime.emit(Verdicts(tuple(changed)))

    def note_progress(self, moment: float) -> None:
        """Something became ready, and may cure what fails."""
        self._progress = max(self._progress, moment)

    def is_hopeless(self, fail_after: float) -> bool:
        """Whether for that long something has been failing and nothing moving. Call after each refresh.

        Each failure must come from an attempt begun after the last progress: a pod that crashed for want
        of its database sits out its back-off looking just as broken once the database is up.
        """
        watched = [item for item in self._views if not item.once]
        outlooks = [item.outlook for item in watched if item.outlook and item.outlook.trend != "moving"]
        attempts = [each.at for each in outlooks if each.trend == "failing" and not each.advisory]
        now = time.monotonic()
        if len(outlooks) < len(watched) or not attempts:
            self._stuck_since = math.inf
            return False
        self._stuck_since = min(self._stuck_since, now)
        waited = now - max(self._stuck_since, self._progress)
        return waited >= fail_after and min(attempts) > self._progress and self.feeds.current

    def _judge(self, item: Item) -> None:
        view = self._views[item]
        view.reset()
        item.error = None
        try:
            item.outlook = outlook = item.judge(view)
        except NotYet:
            item.outlook = None
            return
        except TasklibError as error:
            why = error.detail if isinstance(error, ApiError) else error.message
            item.error, item.outlook = error, pending(f"cannot be read: {why}")
        else:
            if outlook.passes and not item.passed and not item.once:
                self.note_progress(outlook.at if item.passed is None else time.monotonic())
            item.passed = outlook.passes
        if item.once:
            view.reset()
