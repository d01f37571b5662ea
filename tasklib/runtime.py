"""What a caller lends to a run: an environment, an observer, and a way to stop it."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from tasklib.errors import Interrupted
from tasklib.events import Event, Observer, Silent

T = TypeVar("T")


class Cancellation:
    """A request to stop, shared by every thread of a run."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self._thread = threading.local()

    @property
    def requested(self) -> bool:
        return self.signum is not None

    def request(self, signum: int) -> None:
        self.signum = self.signum or signum

    def on_signal(self, signum: int, _frame: object = None) -> None:
        """A signal handler. The first signal unwinds the main thread; later ones must not break clean-up."""
        first = not self.requested
        self.request(signum)
        if first and not getattr(self._thread, "defers", False):
            self.check()

    def check(self) -> None:
        if self.signum is not None:
            raise Interrupted(self.signum)

    @contextmanager
    def deferred(self, defer: bool = True) -> Iterator[None]:
        """Inside, a signal only sets `requested`, so that a child process is never abandoned."""
        before = getattr(self._thread, "defers", False)
        self._thread.defers = defer
        try:
            yield
        finally:
            self._thread.defers = before


@dataclass(frozen=True)
class Runtime:
    observer: Observer = field(default_factory=Silent)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    dry: bool = False
    #: Whether Pulumi should colour what it prints.
    color: bool = False
    cancellation: Cancellation = field(default_factory=Cancellation)

    def emit(self, event: Event) -> None:
        self.observer.emit(event)


class lazy(Generic[T]):
    """`functools.cached_property` without the lock that, in Python 3.11, makes parallel stacks take turns."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
