"""Watches what a running `pulumi up` waits for, tells the person, and says when the wait is hopeless."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Self

from tasklib.config.stack import KindRule
from tasklib.config.values import format_duration
from tasklib.errors import Interrupted, TasklibError
from tasklib.events import Finding, Note, ResourceStep, Verdicts, Warn
from tasklib.kube.client import Client
from tasklib.kube.fields import text
from tasklib.pulumi.objects import DeployedObject, deployed_objects, kind_from_type
from tasklib.pulumi.state import PROVIDER_TYPE, RELEASE_TYPE, State, unwrap
from tasklib.pulumi.urn import label_of, type_of
from tasklib.readiness.cache import View
from tasklib.readiness.diagnosis.judge import has_health
from tasklib.readiness.diagnosis.releases import AT_WORK, ReleaseProgress
from tasklib.readiness.health import ALWAYS, Health, Trend
from tasklib.readiness.waiting.monitor import Item, Monitor, with_logs
from tasklib.readiness.waiting.subjects import SKIP_AWAIT, Subject, expected, find_crowded, item_of, present
from tasklib.runtime import Runtime

WRITES = ("create", "update", "create-replacement")

#: Helm waits for objects of these kinds.
HELM_AWAITS = ("DaemonSet", "Deployment", "PersistentVolumeClaim", "Pod", "Service", "StatefulSet")

#: A step is watched only once it has run for this many seconds. Most steps end sooner.
SLOW_STEP = 1.5
#: A crashing pod is ready for a moment after each restart. It must last this long to count as recovered.
SETTLE = 5.0

ClientFor = Callable[[str], Client | None]


def does_work(step: ResourceStep) -> bool:
    """Tells whether the step changes a resource. A component's does not, and `replace` only pairs two."""
    return bool(step.provider) and not step.planning and step.op not in ("same", "replace")


def is_kubernetes_write(step: ResourceStep) -> bool:
    return step.op in WRITES and type_of(step.urn).startswith("kubernetes:")


def written_by(step: ResourceStep, namespace: str | None) -> list[DeployedObject]:
    """Lists the objects that the step writes.

    Until the step is done, a Helm release stands for its objects, and a server-made name is unknown.
    """
    if _is_release(step):
        return _release_objects(step, namespace) if step.phase == "done" else _release(step, namespace)

    def field(*path: str) -> str:
        return text(step.outputs, *path) if step.phase == "done" else text(step.inputs, *path)

    api_version, kind = kind_from_type(type_of(step.urn))
    if not (name := field("metadata", "name")):
        return []
    where = field("metadata", "namespace") or namespace or "default"
    return [DeployedObject(step.urn, step.provider, api_version, field("kind") or kind, name, where)]


class Notices:
    def __init__(self, runtime: Runtime, patience: float) -> None:
        #: The crashes that were shown, with their logs.
        self.crashes: list[Finding] = []
        self._runtime, self._patience = runtime, patience
        self._said: set[tuple[str, object]] = set()

    def tell(self, step: ResourceStep, waited: float, items: Sequence[Item]) -> None:
        holding = [item for item in items if item.health and not item.health.passes]
        for item in holding:
            if item.advisory:
                self._tell_ignored(step, item)
            elif item.health and any(log.crashed for log in item.health.logs) and self._is_new("log", item):
                self.crashes += self._show([item])
        is_judged = all(item.health for item in items)
        if waited >= self._patience and is_judged and self._is_new("overdue", step.urn):
            self._runtime.emit(
                Warn(
                    f"`timeout` ({format_duration(self._patience)}) has passed, and Pulumi still waits "
                    f"for {label_of(step.urn)}.",
                    "Ctrl-C stops it cleanly. The setting `deadline`, or --timeout, ends this wait.",
                )
            )
            self._show(holding)

    def _tell_ignored(self, step: ResourceStep, item: Item) -> None:
        if not _is_release(step):
            who = "Pulumi"
            advice = f'give it the annotation {SKIP_AWAIT}: "true"'
        elif item.resource.partition("/")[0] in HELM_AWAITS and not step.inputs.get("skipAwait"):
            who = "Helm"
            advice = f"set `skipAwait` on {label_of(step.urn)}. Its other objects are still verified"
        else:
            return
        if self._is_new("ignored", item):
            text = f"{item.resource} is ignored, but {who} itself waits for it."
            self._runtime.emit(Warn(text, f"`ignore:` cannot end that wait. To skip it, {advice}."))

    def _show(self, items: Sequence[Item]) -> list[Finding]:
        findings = with_logs(items, self._runtime)
        # This makes the redactor fetch the stack's secrets, which a note alone would not.
        self._runtime.emit(Verdicts(tuple(findings)))
        for finding in findings:
            self._runtime.emit(Note(f"  Diagnosis of {finding.resource}: {finding.message}"))
            for line in (*finding.evidence, *(f"| {line}" for line in finding.logs)):
                self._runtime.emit(Note(f"      {line}"))
        return findings

    def _is_new(self, what: str, about: object) -> bool:
        is_new = (what, about) not in self._said
        self._said.add((what, about))
        return is_new


class FailFast:
    """Follows Pulumi's steps in a thread. It never raises, and gives no verdict on what it cannot read."""

    def __init__(
        self,
        client_for: ClientFor,
        subjects: Sequence[Subject],
        runtime: Runtime,
        *,
        namespace: str | None,
        fail_after: float,
        kinds: Sequence[KindRule] = (),
        patience: float = math.inf,
        is_ignored: Callable[[DeployedObject], bool] = lambda _: False,
    ) -> None:
        """Takes the objects in state. A step that outlasts `patience` is diagnosed, and goes on."""
        self.notices = Notices(runtime, patience)
        self._runtime, self._fail_after = runtime, fail_after
        monitor = Monitor(runtime, settle=SETTLE, kinds=kinds)
        self._run = _UpdateProgress(client_for, subjects, monitor, namespace, is_ignored)
        self._steps: queue.SimpleQueue[tuple[ResourceStep, float]] = queue.SimpleQueue()
        self._observed = 0
        #: Holds how many steps had been handled, and the findings. A later step makes them out of date.
        self._verdict: tuple[int, list[Finding]] | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, name="fail-fast", daemon=True).start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._closed.set()

    def observe(self, step: ResourceStep) -> None:
        if does_work(step):
            self._observed += 1
            self._steps.put((step, time.monotonic()))

    def verdict(self) -> list[Finding] | None:
        """Returns the diagnosis if Pulumi should be interrupted now, and otherwise None."""
        verdict = self._verdict
        return verdict[1] if verdict and verdict[0] == self._observed else None

    def _watch(self) -> None:
        try:
            with closing(self._run.monitor.cache):
                self._follow()
        except Interrupted:
            self._verdict = None
        except Exception as error:  # A bug of ours must not end someone's deploy.
            self._verdict = None
            self._runtime.emit(
                Warn(f"Fail-fast has stopped, so Pulumi will wait for its own timeout: {error!r}")
            )

    def _follow(self) -> None:
        run = self._run
        handled = 0
        diagnosis: list[Finding] | None = None
        run.monitor.cache.follow()
        while True:
            for _ in range(self._steps.qsize()):
                run.apply(*self._steps.get())
                handled += 1
            run.watch_more()
            changed = run.monitor.refresh()
            if self._closed.is_set():
                return
            awaited = set(run.awaited())
            run.monitor.announce(
                (item, item.finding())
                for item in changed
                if item in awaited and item.health not in (None, AT_WORK)
            )
            for waiting in run.in_flight():
                self.notices.tell(*waiting)
            if not run.monitor.confirm(run.monitor.should_give_up(self._fail_after) and run.is_stuck()):
                diagnosis = self._verdict = None
            elif diagnosis is None:
                # Fetching logs takes a while, so the verdict waits for one more turn of the loop.
                diagnosis = with_logs(run.to_report(), self._runtime)
            else:
                self._verdict = handled, diagnosis


class _UpdateProgress:
    """Tracks the steps in flight and the rest of the stack. Only the watching thread may use it."""

    def __init__(
        self,
        client_for: ClientFor,
        subjects: Sequence[Subject],
        monitor: Monitor,
        namespace: str | None,
        is_ignored: Callable[[DeployedObject], bool],
    ) -> None:
        self.monitor = monitor
        self._client_for, self._namespace, self._is_ignored = client_for, namespace, is_ignored
        self._ignored = {_identity(subject.object) for subject in subjects if subject.advisory}
        self._objects: dict[str, list[DeployedObject]] = {}
        self._clients: dict[str, Client | None] = {}
        for subject in subjects:
            self._objects.setdefault(subject.object.urn, []).append(subject.object)
            self._clients[subject.object.provider] = subject.client
        self._in_flight: dict[tuple[str, str], tuple[ResourceStep, float]] = {}
        #: Maps a URN to its items, or to None if we have no client for its cluster.
        self._items: dict[str, list[Item] | None] = {}
        #: The Helm releases in flight whose objects are not watched yet, by URN.
        self._releases: dict[str, ReleaseProgress] = {}

    def apply(self, step: ResourceStep, when: float) -> None:
        if step.phase == "started":
            self._in_flight[step.urn, step.op] = step, when
        else:
            self._in_flight.pop((step.urn, step.op), None)
        items = self._items.get(step.urn)
        # The end of a watched step proves no progress: Pulumi also finishes a Service with no ready pods.
        if step.phase == "started" or not items:
            self.monitor.note_progress(when)
        if is_kubernetes_write(step) and (step.phase == "started" or not items or _is_release(step)):
            for item in self._items.pop(step.urn, None) or ():
                self.monitor.remove(item)
            self._releases.pop(step.urn, None)
            self._objects[step.urn] = written = written_by(step, self._namespace)
            if step.phase == "started" and _is_release(step) and written:
                self._releases[step.urn] = ReleaseProgress(written[0])

    def watch_more(self) -> None:
        """Starts watching slow steps. Once one fails, all are watched, since any may fix it."""
        now = time.monotonic()
        slow = [step.urn for step, since in self._in_flight.values() if now - since > SLOW_STEP]
        failing = any(_trend(item) == "failing" and not item.advisory for item in self.awaited())
        # A release is watched at once, since Helm may delete a hook as soon as it has failed.
        wanted = list(self._objects) if failing else [*slow, *self._releases]
        urns = [urn for urn in wanted if urn not in self._items]
        found = {urn: self._subjects(self._objects[urn]) for urn in urns if urn in self._objects}
        crowded = find_crowded(subject for subjects in found.values() for subject in subjects or ())
        writing = {step.urn for step, _ in self._in_flight.values() if is_kubernetes_write(step)}
        for urn, subjects in found.items():
            self._items[urn] = None if subjects is None else []
            release = self._releases.get(urn)
            watch = expected if urn in writing else present
            for subject in subjects or ():
                self._add(urn, item_of(subject, release) if release else watch(subject, crowded))
        for urn, release in list(self._releases.items()):
            if release.objects is not None and urn in slow:
                subjects = self._subjects(self._releases.pop(urn).objects or []) or []
                crowded = find_crowded(subjects)
                for subject in subjects:
                    self._add(urn, expected(subject, crowded))
                self.monitor.note_progress(now)

    def in_flight(self) -> Iterator[tuple[ResourceStep, float, list[Item]]]:
        """Yields each step that writes to a cluster, with how long it has run, and its items."""
        for step, since in self._in_flight.values():
            if is_kubernetes_write(step) and step.urn in self._items:
                yield step, time.monotonic() - since, self._items[step.urn] or []

    def awaited(self) -> list[Item]:
        return [item for urn, _ in self._in_flight for item in self._items.get(urn) or ()]

    def is_stuck(self) -> bool:
        """Tells whether we see the whole stack, and every step in flight fails or waits for one that does."""
        if any(self._items.get(urn) is None for urn in self._objects):
            return False
        trends: set[Trend | None] = set()
        for step, _ in self._in_flight.values():
            items = self._items.get(step.urn)
            if not (is_kubernetes_write(step) and items):
                return False
            own = {_trend(item) for item in items if not item.advisory}
            if _is_release(step) and "failing" not in own:
                return False
            # Pulumi is about to end the step of an object that is decided, but Helm waits for all the others.
            trends |= (own - {"steady", "final"}) if _is_release(step) else own
        return trends - {"following"} == {"failing"}

    def to_report(self) -> list[Item]:
        """Lists the items that are awaited or failing, without a release that only waits for its objects."""
        everything = (item for items in self._items.values() for item in items or ())
        failing = [item for item in everything if _trend(item) == "failing"]
        awaited = (
            item
            for item in self.awaited()
            if not (isinstance(item.judge, ReleaseProgress) and _trend(item) == "following")
        )
        return list(dict.fromkeys([*awaited, *failing]))

    def _add(self, urn: str, item: Item) -> None:
        item.once = False  # An ignored object cannot fail the run, but Pulumi may still wait for it.
        if item.resource.startswith("Pod/"):
            item.judge = partial(_as_awaited_pod, item.judge)
        self._items[urn] = [*(self._items[urn] or ()), item]
        self.monitor.add(item)

    def _subjects(self, objects: Sequence[DeployedObject]) -> list[Subject] | None:
        subjects = []
        for deployed in objects:
            if has_health(deployed.api_version, deployed.kind):
                if (client := self._client(deployed.provider)) is None:
                    return None
                is_ignored = _identity(deployed) in self._ignored or self._is_ignored(deployed)
                subjects.append(Subject(client, deployed, "ignored" if is_ignored else None))
        return subjects

    def _client(self, provider: str) -> Client | None:
        if provider not in self._clients:
            try:
                self._clients[provider] = self._client_for(provider)
            except TasklibError:
                self._clients[provider] = None
        return self._clients[provider]


def _release(step: ResourceStep, namespace: str | None) -> list[DeployedObject]:
    name = text(step.inputs, "name")
    where = text(step.inputs, "namespace") or namespace or "default"
    release = DeployedObject(
        step.urn, step.provider, *kind_from_type(RELEASE_TYPE), name, where, recorded=unwrap(step.inputs)
    )
    return [release] if name else []


def _release_objects(step: ResourceStep, namespace: str | None) -> list[DeployedObject]:
    """Wraps the step's outputs in a state of their own, so that the reader of states can list the objects."""
    release = {
        "urn": step.urn,
        "type": RELEASE_TYPE,
        "custom": True,
        "id": f"{text(step.outputs, 'namespace') or namespace or 'default'}/release",
        "provider": f"{step.provider}::id",
        "outputs": step.outputs,
    }
    provider = {"urn": step.provider, "type": PROVIDER_TYPE}
    return deployed_objects(State({"deployment": {"resources": [provider, release]}}))


def _as_awaited_pod(judge: Callable[[View], Health], view: View) -> Health:
    """Judges a pod that has failed for good as failing. Pulumi waits on for it, though not for a Job."""
    health = judge(view)
    return replace(health, trend="failing", at=ALWAYS) if health.trend == "final" else health


def _identity(deployed: DeployedObject) -> tuple[str, str]:
    """Identifies an object by its URN, which outlasts a replacement, and within a release by its name too."""
    return deployed.urn, deployed.label if deployed.in_release else ""


def _is_release(step: ResourceStep) -> bool:
    return type_of(step.urn) == RELEASE_TYPE


def _trend(item: Item) -> Trend | None:
    return item.health.trend if item.health else None
