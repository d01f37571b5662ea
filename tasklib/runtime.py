"""What a caller lends to a run: an environment, an observer, a way to stop it, and whether it is dry."""

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import TypeVar

from tasklib.errors import Failure, Interrupted, TasklibError, UsageError
from tasklib.events import Event, Note, Observer, Planned, Silent, Step
from tasklib.redaction import Redactor
from tasklib.results import Result, new_result

T = TypeVar("T")
Owner = TypeVar("Owner")
SomeResult = TypeVar("SomeResult", bound=Result)


class _ThreadState(threading.local):
    defers = False
    shielded = False


class Cancellation:
    """A request to stop, shared by every thread of a run."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self._thread = _ThreadState()

    @property
    def requested(self) -> bool:
        return self.signum is not None and not self._thread.shielded

    def request(self, signum: int) -> None:
        self.signum = self.signum or signum

    def on_signal(self, signum: int, _frame: object = None) -> None:
        """A signal handler. The first signal unwinds the main thread; later ones must not break clean-up."""
        first = self.signum is None
        self.request(signum)
        if first and not self._thread.defers:
            self.check()

    def check(self) -> None:
        if self.signum is not None and self.requested:
            raise Interrupted(self.signum)

    @contextmanager
    def deferred(self, defer: bool = True) -> Iterator[None]:
        """Inside, a signal only sets `requested`, so that a child process is never abandoned."""
        before, self._thread.defers = self._thread.defers, defer
        try:
            yield
        finally:
            self._thread.defers = before

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """Inside, this thread acts as if nobody had asked it to stop, so that it can clean up."""
        before, self._thread.shielded = self._thread.shielded, True
        try:
            yield
        finally:
            self._thread.shielded = before


@dataclass(frozen=True)
class Action:
    """One thing that a task does. It is described before it is run, so that it can be shown first."""

    #: This follows "would", as in "create the stack".
    description: str
    run: Callable[[], object] = lambda: None
    #: This is printed as the action starts.
    title: str | None = None
    #: An action that is one command gives it here, with its folder.
    argv: tuple[str, ...] = ()
    cwd: str | None = None
    #: An action that decides on further ones lists here, for a dry run, what those may be.
    outline: Callable[[], Sequence["Action"]] = tuple


@dataclass(frozen=True)
class Runtime:
    observer: Observer = field(default_factory=Silent)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    dry: bool = False
    #: Whether Pulumi should colour what it prints.
    color: bool = False
    cancellation: Cancellation = field(default_factory=Cancellation)
    redactor: Redactor = field(default_factory=Redactor, repr=False)

    def emit(self, event: Event) -> None:
        self.observer.emit(self.redactor.event(event))

    def carry_out(self, *actions: Action) -> None:
        """Runs the actions in order. A dry run prints them instead."""
        for action in actions:
            if self.dry:
                self.emit(Planned(action.description, action.argv, action.cwd))
                self.carry_out(*action.outline())
                continue
            if action.title:
                self.emit(Step(action.title))
            action.run()

    @contextmanager
    def recording(self, result: SomeResult) -> Iterator[SomeResult]:
        """Yields the result to fill in. An error takes it along, and neither leaves with a secret in it."""
        try:
            yield result
        except Failure as error:
            result.error, error.result = error, result
            raise
        finally:
            self.redactor.clean(result)

    def result_of(self, task: str, work: Callable[[], Result]) -> Result:
        """Turns any failure into a result, so that a script still gets its JSON and CI its report."""
        result = new_result(task)
        try:
            return work()
        except Failure as error:
            result = error.result or result
            result.error = error
        except OSError as error:
            result.error = UsageError(f"{error.filename or 'The system'}: {error.strerror or error}")
        except Exception as error:
            self.emit(Note("".join(traceback.format_exception(error))))
            message = f"A fault in invoke-pulumi: {error!r}"
            result.error = TasklibError(message, "Please report it, with the traceback.")
        self.redactor.clean(result)
        return result


def once(method: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """Makes a method do its work on the first call, and give the same answer to each later one."""

    @wraps(method)
    def remembering(self: Owner) -> T:
        answers: dict[object, T] = vars(self).setdefault("_answers", {})
        if method not in answers:
            answers[method] = method(self)
        return answers[method]

    return remembering
