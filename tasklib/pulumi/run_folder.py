"""A private folder for one run: the child's TMPDIR, its output, the event log and the config overlay."""

import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

PREFIX = "invoke-pulumi-run-"


class RunFolder:
    """Locked while we or a child of ours live, so that a later run can tell what a kill left behind."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        named = environ.get("TMPDIR")
        parent = Path(named if named and Path(named).is_dir() else tempfile.gettempdir()).absolute()
        for abandoned in parent.glob(f"{PREFIX}*"):
            _remove_unless_locked(abandoned)
        # It takes the prefix only once locked, or another run could sweep it away in between.
        unlocked = Path(tempfile.mkdtemp(dir=parent))
        self.lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.path = unlocked.rename(parent / f"{PREFIX}{unlocked.name}")
        self._numbers = itertools.count(1)

    def new_path(self, name: str) -> Path:
        return self.path / f"{next(self._numbers)}-{name}"

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self.lock)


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
