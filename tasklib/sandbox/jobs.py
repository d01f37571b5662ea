"""Waits for a lock or a child process, in a way that the user can cancel."""

import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tasklib import files
from tasklib.events import Note
from tasklib.pulumi.process import Command, stream
from tasklib.pulumi.run_folder import RunFolder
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


@contextmanager
def staging(target: Path, what: str, runtime: Runtime) -> Iterator[Path]:
    """Locks `target`, and lends an empty folder beside it. What is made there can be renamed into place."""
    work = target.with_name(f"{target.name}.partial")
    with locked(target.with_name(f"{target.name}.lock"), what, runtime):
        shutil.rmtree(work, ignore_errors=True)
        try:
            yield files.private_dir(work)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def run(
    argv: Sequence[str],
    runtime: Runtime,
    environ: Mapping[str, str],
    cwd: Path,
    consume: Callable[[str], bool] = lambda _line: False,
    while_waiting: Callable[[], object] = lambda: None,
) -> tuple[int, str]:
    """Runs a program. Returns its exit code and the last lines that `consume` declined."""
    tail: deque[str] = deque(maxlen=6)

    def on_line(line: str) -> None:
        if not consume(line):
            tail.append(line)

    folder = RunFolder(runtime.environ)
    command = Command(argv, cwd, {**runtime.environ, **environ})
    try:
        code = stream(command, runtime, folder, on_line, should_stop=lambda: bool(while_waiting()))
    finally:
        folder.remove()
    runtime.cancellation.check()
    return code, "\n".join(tail)


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """Returns the command and environment that run a module with this process's import path."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return [sys.executable, "-P", "-u", "-m", name], {"PYTHONPATH": path}
