"""Threads that fetch. They share nothing but a queue, which one thread reads in `Feeds.receive`."""

import queue
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tasklib.errors import Interrupted
from tasklib.kube.errors import ApiError, is_transient
from tasklib.kube.watch import Update, Watcher
from tasklib.readiness.index import Index

POLL_SECONDS = 1.0
LONGEST_BACKOFF = 2.0
#: A server that has just restarted refuses everyone until it has loaded its accounts and roles.
RESTART_GRACE = 5.0
#: How long a list counts as current when no watch follows it.
CURRENT_FOR = 2.0
#: Stands for everything that a feed holds.
WHOLE = "whole"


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
class Feed:
    source: Watcher | Poller
    loaded: bool = False
    error: Exception | None = None
    answer: Any = None
    index: Index = field(default_factory=Index)
    current_until: float = 0

    def apply(self, news: Update | Answer | Exception) -> set[Hashable]:
        """Returns the index keys that were touched."""
        if isinstance(news, Exception):
            self.error = news
            return {WHOLE}
        if isinstance(news, Update) and not news.complete:
            self.current_until = float("inf") if news.live else 0
            return self.index.remove(news.objects) if news.deleted else self.index.put(news.objects)
        self.loaded, self.error = True, None
        if isinstance(news, Answer):
            self.answer, self.current_until = news.value, float("inf")
        else:
            self.index, self.current_until = Index(news.objects), time.monotonic() + CURRENT_FOR
        return {WHOLE}


class Feeds:
    """Each feed fetches once, and keeps up only after `follow`: a steady stack needs no watch."""

    def __init__(self) -> None:
        self._feeds: dict[Hashable, Feed] = {}
        self._news: queue.SimpleQueue[tuple[Feed, Update | Answer | Exception]] = queue.SimpleQueue()
        self._following = threading.Event()
        self._closed = threading.Event()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._feeds

    def open(self, key: Hashable, source: Callable[[], Watcher | Poller]) -> Feed:
        if key not in self._feeds:
            self._feeds[key] = feed = Feed(source())
            threading.Thread(target=self._run, args=(feed,), name="readiness-feed", daemon=True).start()
        return self._feeds[key]

    def follow(self) -> None:
        self._following.set()

    @property
    def current(self) -> bool:
        """False while a watch is down, when a change could have gone unseen."""
        now = time.monotonic()
        feeds = self._feeds.values() if self._following.is_set() else ()
        return all(feed.error or feed.current_until > now for feed in feeds)

    def receive(self, timeout: float) -> set[tuple[Feed, Hashable]]:
        """Wait for news, apply all that there is, and return what it touched."""
        touched: set[tuple[Feed, Hashable]] = set()
        with suppress(queue.Empty):
            first = self._news.get(timeout=timeout)
            if self._following.is_set():
                time.sleep(timeout / 2)  # a rollout's changes come in bursts, best judged together
            for feed, news in [first, *(self._news.get() for _ in range(self._news.qsize()))]:
                touched.update((feed, key) for key in feed.apply(news))
        return touched

    def close(self) -> None:
        self._closed.set()
        self._following.set()
        for feed in self._feeds.values():
            if isinstance(feed.source, Watcher):
                feed.source.close()

    def _run(self, feed: Feed) -> None:
        failures, grace_ends = 0, 0.0
        while not self._closed.is_set():
            try:
                for news in feed.source.fetch():
                    self._news.put((feed, news))
            except Interrupted:
                return
            except Exception as error:  # raised again in the thread that reads the feed
                failures += 1
                if is_transient(error):
                    grace_ends = time.monotonic() + RESTART_GRACE
                # One hiccup is not news.
                if failures > 1 if is_transient(error) else time.monotonic() > grace_ends:
                    self._news.put((feed, error))
                asked = error.retry_after if isinstance(error, ApiError) and error.status == 429 else 0
                self._closed.wait(max(asked, min(0.1 * failures**2, LONGEST_BACKOFF)))
                continue
            failures = 0
            if feed.source.pause is None:
                return
            self._following.wait()
            self._closed.wait(feed.source.pause)
