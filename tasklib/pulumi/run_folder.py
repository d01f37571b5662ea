"""Gives a run a private folder for the child's TMPDIR, its output, the event log and the config overlay."""

import fcntl
import itertools
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

PREFIX = "invoke-pulumi-run-"

#: Maps the name of each folder that this process has to its lock.
_locks: dict[str, int] = {}


class RunFolder:
    """It is locked while we or a child of ours live, so that a later run can tell what a kill left behind."""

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


def find_locks(texts: Iterable[str]) -> list[int]:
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
