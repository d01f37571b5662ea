"""Lends the terminal to a program that may need the person at it, such as a login or a keychain dialog."""

import math
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

#: A person gets this many seconds to answer. Microsoft's device codes last as long.
TIME_TO_ANSWER = 900.0
COLOR_CODES = re.compile(r"\x1b\[[0-9;]*m")


class Display(Protocol):
    """Something that keeps redrawing the screen, and so would erase another program's question."""

    def start(self) -> None: ...

    def stop(self) -> None: ...


#: A display holds this lock while it starts or stops, and is in `displays` in between.
lock = threading.RLock()
displays: set[Display] = set()
_deadline = ContextVar("deadline", default=math.inf)


def is_attended() -> bool:
    """Tells whether standard input or standard error is a terminal that this thread may use."""
    return takes_input() or (_deadline.get() == math.inf and os.isatty(2))


def takes_input() -> bool:
    return _deadline.get() == math.inf and os.isatty(0)


def time_left() -> float:
    return _deadline.get() - time.monotonic()


@contextmanager
def withheld(*, until: float) -> Iterator[None]:
    """Keeps the terminal from this thread's programs, which are ended at that monotonic time."""
    token = _deadline.set(until)
    try:
        yield
    finally:
        _deadline.reset(token)


@contextmanager
def borrowed() -> Iterator[None]:
    """Gives the terminal to one thread at a time, and suspends our own displays meanwhile."""
    with lock:
        suspended = list(displays)
        for display in suspended:
            display.stop()
        try:
            yield
        finally:
            for display in suspended:
                display.start()


def command_line() -> tuple[list[str], list[str]]:
    """Returns the words before and after `--`. Invoke's own copy of the latter has lost its quoting."""
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    return sys.argv[:split], sys.argv[split + 1 :]
