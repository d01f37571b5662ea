"""Keeps an indexed copy of what the cluster holds. A thread fetches each entry, so a view never blocks."""

import math
import queue
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from tasklib.config.stack import KindRule
from tasklib.errors import Interrupted
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, Forbidden, is_transient
from tasklib.kube.fields import mapping, text
from tasklib.kube.references import template_of
from tasklib.kube.watch import CHANGED_AT, Collection, Observed, Reflector
from tasklib.redaction import Redactor

EVERYTHING = ("all",)

POLL_SECONDS = 1.0
LONGEST_BACKOFF = 2.0
#: A server that has just restarted refuses everyone until it has loaded its accounts and roles.
RESTART_GRACE = 5.0
#: This index key stands for everything that an entry holds.
WHOLE = "whole"
#: Kubernetes cuts its timestamps down to whole seconds.
ROUNDING = 1.0
#: Unless `settle` is set, whatever is new must stay ready for this long. A container may need longer.
USUAL_SETTLE = 5.0

T = TypeVar("T")


def named(name: str) -> Hashable:
    return ("name", name)


def belonging_to(obj: Json) -> Hashable:
    """This key finds what the object owns, or the events about it."""
    return ("of", obj["metadata"].get("uid"))


def labelled(label: str, value: str) -> Hashable:
    """This key finds pods or endpoint slices with the label, or workloads whose pods get it."""
    return ("label", label, value)


def selectable_labels(obj: Json) -> dict[str, object]:
    template = obj if obj["kind"] == "EndpointSlice" else template_of(obj)
    return dict(mapping(template, "metadata", "labels"))


class Index:
    def __init__(self, objects: Iterable[Json] = ()) -> None:
        self._buckets: dict[Hashable, dict[str, Json]] = {}
        self.put(objects)

    def get(self, key: Hashable) -> list[Json]:
        return list(self._buckets.get(key, {}).values())

    def put(self, objects: Iterable[Json]) -> set[Hashable]:
        touched: set[Hashable] = set()
        for obj in objects:
            touched |= self.remove([obj])
            for key in _keys(obj):
                self._buckets.setdefault(key, {})[_identity(obj)] = obj
                touched.add(key)
        return touched

    def remove(self, objects: Iterable[Json]) -> set[Hashable]:
        touched: set[Hashable] = set()
        for identity in map(_identity, objects):
            if held := self._buckets.get(EVERYTHING, {}).get(identity):
                for key in _keys(held):
                    self._buckets[key].pop(identity, None)
                    touched.add(key)
        return touched


@dataclass(frozen=True)
class Answer:
    value: Any


class Poller:
    """Asks one question again and again, until the answer is `enough`."""

    def __init__(self, ask: Callable[[], Any], enough: Callable[[Any], object]) -> None:
        self._ask, self._enough = ask, enough
        self.pause: float | None = POLL_SECONDS

    def fetch(self) -> Iterator[Answer]:
        value = self._ask()
        if self._enough(value):
            self.pause = None
        yield Answer(value)


@dataclass(eq=False)
class Fetcher:
    """One thread's work on an entry. Its first update is complete, and was asked for after `started`."""

    source: Reflector | Poller
    started: float = field(default_factory=time.monotonic)
    answered: bool = False
    stopped: threading.Event = field(default_factory=threading.Event)

    def stop(self) -> None:
        self.stopped.set()
        if isinstance(self.source, Reflector):
            self.source.close()


@dataclass(eq=False)
class CacheEntry:
    """Holds a collection of objects in `index`, or the answer to one question in `answer`."""

    new_source: Callable[[], Reflector | Poller]
    fetcher: Fetcher = field(init=False)
    loaded: bool = False
    error: Exception | None = None
    answer: Any = None
    index: Index = field(default_factory=Index)
    #: Until this time, a refusal is put down to a restart of the server.
    grace_ends: float = 0

    def apply(self, update: Observed | Answer | Exception) -> set[Hashable]:
        """Returns the index keys that the update touched."""
        if isinstance(update, Exception):
            self.error = update
            return {WHOLE}
        if isinstance(update, Observed) and not update.complete:
            return self.index.remove(update.objects) if update.deleted else self.index.put(update.objects)
        self.loaded = True
        self.error = None
        self.fetcher.answered = True
        if isinstance(update, Answer):
            self.answer = update.value
        else:
            self.index = Index(update.objects)
        return {WHOLE}


class Cache:
    """Holds entries, each fetched once. Watches start only with `follow`, as a steady stack needs none."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, CacheEntry] = {}
        self._updates: queue.SimpleQueue[tuple[CacheEntry, Fetcher, Observed | Answer | Exception]]
        self._updates = queue.SimpleQueue()
        self._following = threading.Event()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def open(self, key: Hashable, new_source: Callable[[], Reflector | Poller]) -> CacheEntry:
        if key not in self._entries:
            self._entries[key] = CacheEntry(new_source)
            self._start(self._entries[key])
        return self._entries[key]

    def follow(self) -> None:
        self._following.set()

    @property
    def is_following(self) -> bool:
        return self._following.is_set()

    def renew(self, entry: CacheEntry, since: float) -> bool:
        """Tells whether the entry was fetched in full after that time. If it was not, it is fetched now.

        An open watch proves nothing, because a connection that has gone silent looks like one with no news.
        """
        if entry.error:
            return True  # Whoever reads the entry gets the error, and no old data.
        if entry.fetcher.started < since:
            entry.fetcher.stop()
            self._start(entry)
        return entry.fetcher.answered

    def receive(self, timeout: float) -> set[tuple[CacheEntry, Hashable]]:
        """Waits for an update, applies all that have arrived, and returns what they touched."""
        touched: set[tuple[CacheEntry, Hashable]] = set()
        with suppress(queue.Empty):
            arrived = [self._updates.get(timeout=timeout)]
            if self.is_following:
                time.sleep(timeout / 2)  # A rollout's changes come in bursts, which are best judged together.
            arrived += [self._updates.get() for _ in range(self._updates.qsize())]
            for entry, fetcher, update in arrived:
                if fetcher is entry.fetcher:
                    touched.update((entry, key) for key in entry.apply(update))
        return touched

    def close(self) -> None:
        for entry in self._entries.values():
            entry.fetcher.stop()
        self._following.set()  # This wakes the threads that wait for it, so that they end.

    def _start(self, entry: CacheEntry) -> None:
        entry.fetcher = fetcher = Fetcher(entry.new_source())
        threading.Thread(target=self._run, args=(entry, fetcher), name="readiness-fetch", daemon=True).start()

    def _run(self, entry: CacheEntry, fetcher: Fetcher) -> None:
        failures = 0
        while not fetcher.stopped.is_set():
            try:
                for update in fetcher.source.fetch():
                    self._updates.put((entry, fetcher, update))
            except Interrupted:
                return
            except Exception as error:  # It is raised again in the thread that reads the entry.
                failures += 1
                if is_transient(error):
                    entry.grace_ends = time.monotonic() + RESTART_GRACE
                    should_report = failures > 1  # It is reported only if the retry fails too.
                else:
                    should_report = time.monotonic() > entry.grace_ends
                if should_report:
                    self._updates.put((entry, fetcher, error))
                asked = error.retry_after if isinstance(error, ApiError) and error.status == 429 else 0
                fetcher.stopped.wait(max(asked, min(0.1 * failures**2, LONGEST_BACKOFF)))
                continue
            failures = 0
            if fetcher.source.pause is None:
                return
            self._following.wait()
            fetcher.stopped.wait(fetcher.source.pause)


class NotLoaded(Exception):
    """The data is still being fetched. The item will be judged again when it arrives."""


class View:
    """Reads the cache for one item, and remembers what was read. Times are those of `time.monotonic`."""

    def __init__(
        self,
        cache: Cache,
        client: Client,
        settle: float | None,
        kinds: Sequence[KindRule],
        redactor: Redactor,
    ) -> None:
        self.redactor = redactor
        self.client = client
        self.settle = USUAL_SETTLE if settle is None else settle
        self.settles_by_probes = settle is None
        self.kinds = kinds
        #: Holds the printer columns last seen of each object, by its uid.
        self.columns: dict[str, Mapping[str, object]] = {}
        #: Holds each change between up and down that was seen of a workload, by its uid and generation.
        self.ups_and_downs: dict[tuple[str, int], list[bool]] = {}
        self._cache = cache
        self._reads: set[tuple[CacheEntry, Hashable]] = set()
        self._expires = -math.inf
        #: The latest time that the judgement took to be over, such as the end of the settle time.
        self.waited_until = -math.inf
        self._lookups: set[CacheEntry] = set()
        self._moments: dict[str, float] = {}

    def is_stale(self, touched: set[tuple[CacheEntry, Hashable]], now: float) -> bool:
        return now >= self._expires or not self._reads.isdisjoint(touched)

    def reset(self) -> None:
        self._reads = set()
        self._expires = math.inf

    def is_fetched_since(self, since: float) -> bool:
        """Tells whether all that was read was fetched after that time. The rest is fetched again."""
        entries = {entry for entry, _ in self._reads} - self._lookups
        are_fresh = [self._cache.renew(entry, since) for entry in entries]
        return all(are_fresh)

    def find(self, collection: Collection, key: Hashable) -> list[Json]:
        entry = self._read(collection, lambda: Reflector(self.client, collection))
        self._reads.add((entry, key))
        return entry.index.get(key)

    def find_if_allowed(self, collection: Collection, key: Hashable) -> list[Json] | None:
        try:
            return self.find(collection, key)
        except Forbidden:
            return None

    def has(self, collection: Collection) -> bool:
        """Tells whether the collection is being fetched anyway, so that reading it costs no request."""
        return (self.client, collection) in self._cache

    def poll(self, question: Hashable, ask: Callable[[], T], enough: Callable[[T], object] = bool) -> T:
        answer: T = self._read(question, lambda: Poller(ask, enough)).answer
        return answer

    def ask(self, question: Hashable, ask: Callable[[], T]) -> T:
        """Asks once, whatever the answer. Like all else, it is asked again before a verdict."""
        return self.poll(question, ask, lambda _: True)

    def resource(self, api_version: str, kind: str) -> ApiResource | None:
        return self._look_up((api_version, kind), lambda: self.client.discovery.by_kind(api_version, kind))

    def resource_named(self, typed: str) -> ApiResource | None:
        return self._look_up(("kind", typed), lambda: self.client.discovery.by_name(typed))

    def moment(self, timestamp: str | None) -> float:
        """Converts a timestamp to our clock. One that lies in the future counts as when it was first seen."""
        if not timestamp:
            return -math.inf
        if timestamp not in self._moments:
            try:
                age = time.time() + self.client.skew - datetime.fromisoformat(timestamp).timestamp()
            except ValueError:
                age = math.inf
            self._moments[timestamp] = time.monotonic() - max(age, 0)
        return self._moments[timestamp]

    def changed(self, obj: Json) -> float:
        return self.moment(obj.get(CHANGED_AT) or obj["metadata"].get("creationTimestamp"))

    def is_within(self, seconds: float, moment: float) -> bool:
        """Tells whether the moment is that recent. If so, the item is judged again once it no longer is."""
        end = moment + ROUNDING + seconds
        if not seconds:
            return False
        if time.monotonic() >= end:
            self.waited_until = max(self.waited_until, end)
            return False
        self._expires = min(self._expires, end)
        return True

    def _look_up(self, question: Hashable, ask: Callable[[], ApiResource | None]) -> ApiResource | None:
        """Polls until the server offers a kind. That is not asked again, since a list shows if it goes."""
        entry = self._read(question, lambda: Poller(ask, bool))
        found: ApiResource | None = entry.answer
        if found:
            self._lookups.add(entry)
        return found

    def _read(self, key: Hashable, source: Callable[[], Reflector | Poller]) -> CacheEntry:
        entry = self._cache.open((self.client, key), source)
        self._reads.add((entry, WHOLE))
        if entry.error:
            raise entry.error.with_traceback(None)
        if not entry.loaded:
            raise NotLoaded
        return entry


def _identity(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace')}/{obj['metadata']['name']}"


def _keys(obj: Json) -> Iterator[Hashable]:
    yield EVERYTHING
    yield named(obj["metadata"]["name"])
    for owner in obj["metadata"].get("ownerReferences") or ():
        yield ("of", owner["uid"])
    if obj["kind"] == "Event":
        yield ("of", text(obj, "involvedObject", "uid"))
    for label, value in selectable_labels(obj).items():
        yield labelled(label, str(value))
