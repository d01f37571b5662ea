"""Waits for a lock or a child process, in a way that the user can cancel."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from tasklib import files
from tasklib.events import Note, Progress
from tasklib.runtime import Runtime

POLL = 0.05
ANNOUNCE_WAIT_AFTER = 1.0


@contextmanager
def locked(path: Path, what: str, runtime: Runtime) -> Iterator[None]:
    """Excludes other threads and processes. `what` completes "Waiting for another run that is ..."."""
    import filelock

    files.private_dir(path.parent)
    lock = filelock.FileLock(path)
    announce_at: float | None = time.monotonic() + ANNOUNCE_WAIT_AFTER
    while not lock.is_locked:
        runtime.cancellation.check()
        with suppress(filelock.Timeout):
            lock.acquire(timeout=POLL)
        if announce_at and time.monotonic() > announce_at:
            runtime.emit(Note(f"Waiting for another run that is {what}."))
            announce_at = None
    try:
        yield
    finally:
        lock.release()


def run(
    argv: Sequence[str],
    runtime: Runtime,
    environ: Mapping[str, str],
    cwd: Path,
    consume: Callable[[str], bool] = lambda _line: False,
    while_waiting: Callable[[], None] = lambda: None,
) -> tuple[int, str]:
    """Returns the exit code and the last lines that `consume` declined. Cancelling kills the whole group."""
    tail: deque[str] = deque(maxlen=6)
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env={**runtime.environ, **environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )

    def read() -> None:
        for line in map(str.rstrip, process.stdout or ()):
            if not consume(line):
                tail.append(line)

    with process, ThreadPoolExecutor(1) as pool:
        try:
            reading = pool.submit(read)
            while not wait([reading], POLL).done:
                while_waiting()
                runtime.cancellation.check()
            reading.result()
        except BaseException:
            # The child is not reaped yet, so its number still names our group.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, "\n".join(tail)


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """Returns the command and environment that run a module with this process's import path."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return [sys.executable, "-P", "-u", "-m", name], {"PYTHONPATH": path}


class ProgressMeter:
    """Reports a job in whole percent, and reaches 100 only when told that it has finished."""

    def __init__(self, label: str, runtime: Runtime) -> None:
        self._label = label
        self._runtime = runtime
        self._percent = -1

    def show(self, done: int, total: int) -> None:
        percent = min(99, 100 * done // max(total, 1))
        if percent > self._percent:
            self._percent = percent
            self._runtime.emit(Progress(self._label, percent, 100))

    def finish(self) -> None:
        self._runtime.emit(Progress(self._label, 100, 100))
