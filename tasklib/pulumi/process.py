"""Runs a child process in a session of its own, so that only we decide when and how it is stopped."""

import fcntl
import itertools
import math
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tasklib.errors import UsageError
from tasklib.events import Note, OutputLine, Warn
from tasklib.runtime import Runtime

POLL_SECONDS = 0.025
#: Any program but Pulumi gets this long between SIGTERM and SIGKILL.
GRACE_SECONDS = 5

STDOUT, STDERR = 1, 2


class Patience(NamedTuple):
    """How long a child may take to stop, in seconds from the request."""

    #: An interrupt that would leave a lock behind waits this long for a better moment.
    hold_back: float
    #: After this long we end, and leave the child to finish alone.
    wait: float


PATIENT = Patience(hold_back=30, wait=math.inf)
#: GitHub's runner cancels a step with SIGINT, sends SIGTERM after 7.5 seconds, and kills it after 10.
#: That reaches only us, so Pulumi must have had its interrupt by then, or it would go on deploying.
HURRIED = Patience(hold_back=5, wait=7.5)

PREFIX = "invoke-pulumi-run-"
#: Maps the name of each folder that this process has to its lock.
_locks: dict[str, int] = {}


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    environ: Mapping[str, str] = field(repr=False)
    #: Pulumi must save state and release its lock, so it gets one SIGINT and is never killed.
    is_pulumi: bool = False


class RunFolder:
    """A run's private folder, for the child's TMPDIR, its output, the event log and the config overlay.

    It is locked while we or a child of ours live, so that a later run can tell what a kill left behind.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._named_parent = environ.get("TMPDIR")
        self._path: Path | None = None
        self._numbers = itertools.count(1)
        self._making = threading.Lock()
        self.lock = -1
        #: We end before a child does. The folder then stays, until a later run finds it unlocked.
        self.is_left_to_child = False

    def make(self) -> Path:
        """Creates the folder on first use, so that a task that needs none works on a read-only disk."""
        with self._making:
            self._path = self._path or self._create()
            return self._path

    def new_path(self, name: str) -> Path:
        return self.make() / f"{next(self._numbers)}-{name}"

    def remove(self) -> None:
        if self._path and _locks.pop(self._path.name, None) is not None:
            if not self.is_left_to_child:
                shutil.rmtree(self._path, ignore_errors=True)
            os.close(self.lock)

    def _create(self) -> Path:
        named = self._named_parent
        parent = Path(named if named and Path(named).is_dir() else tempfile.gettempdir()).absolute()
        for abandoned in parent.glob(f"{PREFIX}*"):
            _remove_unless_locked(abandoned)
        # It takes the prefix only once locked, or another run could sweep it away in between.
        folder = Path(tempfile.mkdtemp(dir=parent))
        self.lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        folder = folder.rename(parent / f"{PREFIX}{folder.name}")
        _locks[folder.name] = self.lock
        return folder


class Tail:
    """Reads the whole lines that have been added to a file since the last look."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def lines(self, *, final: bool = False) -> list[str]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                added = file.read()
        except FileNotFoundError:
            return []
        whole = added if final else added[: added.rfind(b"\n") + 1]
        self._offset += len(whole)
        return [line.decode(errors="replace") for line in whole.splitlines()]


def capture(
    command: Command,
    runtime: Runtime,
    stdin: str = "",
    *,
    takes_lock: bool = False,
    on_start: Callable[[], None] = lambda: None,
) -> subprocess.CompletedProcess[str]:
    """Runs a short command with its output in memory alone, since that may hold secrets."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        ThreadPoolExecutor(1) as talker,
        _supervised(command, runtime, encoding="utf-8", errors="replace", **pipes) as child,
    ):
        talk = talker.submit(child.process.communicate, stdin)
        on_start()
        while not wait([talk], POLL_SECONDS).done:
            if runtime.cancellation.requested:
                child.stop(hold_back=takes_lock)
    runtime.cancellation.check()
    return subprocess.CompletedProcess(command.argv, child.process.returncode, *talk.result())


def capture_unless_silent(
    command: Command, runtime: Runtime, seconds: float
) -> subprocess.CompletedProcess[str] | None:
    """Runs a command that reports progress, with both outputs in one. Is None if it stalls for that long."""
    with tempfile.TemporaryFile() as output:
        with _supervised(command, runtime, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as child:
            size, heard = 0, time.monotonic()
            while not child.has_ended(POLL_SECONDS):
                runtime.cancellation.check()
                if (written := os.fstat(output.fileno()).st_size) != size:
                    size, heard = written, time.monotonic()
                elif time.monotonic() - heard > seconds:
                    return None
        runtime.cancellation.check()
        output.seek(0)
        printed = output.read().decode(errors="replace")
    return subprocess.CompletedProcess(command.argv, child.process.returncode, printed)


def stream(
    command: Command,
    runtime: Runtime,
    folder: RunFolder,
    on_line: Callable[[str], None],
    *,
    should_stop: Callable[[], bool] = lambda: False,
    can_stop: Callable[[], bool] = lambda: True,
) -> int:
    """Runs a command to its end. `should_stop` is polled; an interrupt is held back until `can_stop`.

    The child writes to a file, not a pipe: if we are killed it finishes, and releases its lock.
    """
    log = folder.new_path("output")
    tail = Tail(log)
    with (
        log.open("ab") as output,
        _supervised(
            command, runtime, locks=[folder.lock], stdin=subprocess.DEVNULL, stdout=output, stderr=output
        ) as child,
    ):
        while not child.has_ended(POLL_SECONDS):
            for line in tail.lines():
                on_line(line)
            wanted = should_stop() or runtime.cancellation.requested
            if wanted and child.stop(hold_back=not can_stop()) and command.is_pulumi:
                runtime.emit(Note(f"Asked pulumi (pid {child.process.pid}) to stop; waiting until it has."))
            if child.is_overdue:
                folder.is_left_to_child = True
                left = f"{Path(command.argv[0]).name} (pid {child.process.pid}) is still stopping"
                hint = "If the job ends before it does, its stack may stay locked: see `inv pulumi.unlock`."
                runtime.emit(Warn(f"{left}, and GitHub does not let us wait.", hint))
                runtime.cancellation.check()
        for line in tail.lines(final=True):
            on_line(line)
    return child.process.returncode


def run_shown(
    command: Command,
    runtime: Runtime,
    folder: RunFolder,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[int, list[str]]:
    """Runs a command, and shows what it prints. Returns its exit code and those lines."""
    printed = []

    def on_line(line: str) -> None:
        printed.append(line)
        runtime.emit(OutputLine(line))

    exit_code = stream(command, runtime, folder, on_line, should_stop=should_stop)
    runtime.cancellation.check()
    return exit_code, printed


def hand_over(command: Command, runtime: Runtime, *, takes_lock: bool = False) -> int:
    """Gives the child our standard streams and, if they are a terminal, its Ctrl-C too."""
    on_terminal = _owns_terminal()
    with ExitStack() as held:
        streams: dict[str, Any] = held.enter_context(_shielded_streams()) if takes_lock else {}
        child = held.enter_context(_supervised(command, runtime, not on_terminal, **streams))
        while not child.has_ended(POLL_SECONDS):
            signum = runtime.cancellation.signum
            # The terminal has sent its own SIGINT to the child already.
            if signum and not (on_terminal and signum == signal.SIGINT):
                child.stop()
    runtime.cancellation.check()
    return child.process.returncode


class _Child:
    def __init__(
        self, process: "subprocess.Popen[Any]", own_group: bool, is_pulumi: bool, runtime: Runtime
    ) -> None:
        self.process = process
        self._send = os.killpg if own_group else os.kill
        self._is_pulumi = is_pulumi
        self._stopped = False
        self._cancellation = runtime.cancellation
        self._patience = HURRIED if runtime.environ.get("GITHUB_ACTIONS") == "true" else PATIENT
        self._first_asked: float | None = None
        self._cancelled_at: float | None = None
        # Popen.wait with a timeout spins, and takes CPU from the child.
        self._waiter = threading.Thread(target=process.wait, daemon=True)
        self._waiter.start()

    def has_ended(self, within: float) -> bool:
        self._waiter.join(within)
        return self.process.returncode is not None

    @property
    def is_overdue(self) -> bool:
        return self._cancelled_at is not None and time.monotonic() - self._cancelled_at > self._patience.wait

    def stop(self, *, hold_back: bool = False) -> bool:
        """Signals the child, and returns whether it did. It does so once: a second SIGINT aborts Pulumi."""
        self._first_asked = self._first_asked or time.monotonic()
        if self._cancellation.requested:
            self._cancelled_at = self._cancelled_at or time.monotonic()
        too_soon = hold_back and time.monotonic() - self._first_asked < self._patience.hold_back
        if too_soon or self._stopped or self.process.poll() is not None:
            return False
        self._stopped = True
        # macOS answers with a PermissionError for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            self._send(self.process.pid, signal.SIGINT if self._is_pulumi else signal.SIGTERM)
            if not self._is_pulumi:
                self._kill_what_stays()
        return True

    def _kill_what_stays(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._send(self.process.pid, 0)  # This raises once the child and all that it started are gone.
        self._send(self.process.pid, signal.SIGKILL)


@contextmanager
def _supervised(
    command: Command,
    runtime: Runtime,
    start_new_session: bool = True,
    locks: Sequence[int] = (),
    **options: Any,
) -> Iterator[_Child]:
    """Starts the child, and stops it and waits for it on the way out.

    It inherits `locks`, and the lock of each run folder that it is pointed to.
    """
    locks = [*locks, *_find_locks([str(command.cwd), *command.argv, *command.environ.values()])]
    runtime.cancellation.check()
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        # A shell starts a background job like this, and the child would inherit it and never stop.
        options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with runtime.cancellation.deferred():
        try:
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.environ,
                start_new_session=start_new_session,
                pass_fds=locks,
                **options,
            )
        except OSError as error:
            raise UsageError(
                f"Cannot run {command.argv[0]}: {error.strerror}.",
                "Check that it is installed, executable, and on PATH.",
            ) from error
        child = _Child(process, start_new_session, command.is_pulumi, runtime)
        try:
            yield child
        finally:
            child.stop()
            if not child.is_overdue:
                process.wait()


def _owns_terminal() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


@contextmanager
def _shielded_streams() -> Iterator[dict[str, int]]:
    """Gives arguments for Popen that replace each of our pipes with one that always has a reader."""
    with ExitStack() as relays:
        streams = {}
        if _is_pipe(STDOUT):
            streams["stdout"] = relays.enter_context(_relayed_to(STDOUT))
        if _is_pipe(STDERR):
            shared = os.path.sameopenfile(STDOUT, STDERR)
            streams["stderr"] = streams["stdout"] if shared else relays.enter_context(_relayed_to(STDERR))
        yield streams


@contextmanager
def _relayed_to(ours: int) -> Iterator[int]:
    reading, writing = os.pipe()

    def relay() -> None:
        with os.fdopen(reading, "rb", buffering=0) as source:
            while chunk := source.read(65536):
                with suppress(BrokenPipeError), os.fdopen(ours, "wb", closefd=False) as sink:
                    sink.write(chunk)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield writing
    finally:
        os.close(writing)
        thread.join()


def _is_pipe(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def _find_locks(texts: Iterable[str]) -> list[int]:
    """Finds the locks of our folders that these paths, arguments or variables lead into."""
    leading = [text for text in texts if PREFIX in text]
    return [lock for name, lock in _locks.copy().items() if any(name in text for text in leading)]


def _remove_unless_locked(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder, ignore_errors=True)
    except BlockingIOError:
        pass
    finally:
        os.close(descriptor)
