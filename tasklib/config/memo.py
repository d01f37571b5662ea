"""The resolved Stack of the last deploy. Loading pydantic to work it out again is a fifth of our start-up."""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path

from tasklib import files
from tasklib.config.location import LOCAL_FILE_NAME
from tasklib.config.stack import Stack, StackRef


class Memo:
    """Holds only while all that the Stack came from is as it was when this was made."""

    def __init__(self, stacks_file: Path, ref: StackRef) -> None:
        self._stacks_file = stacks_file
        name = hashlib.sha256(ascii((stacks_file, ref)).encode()).hexdigest()[:32]
        self._path = files.cache_dir() / "resolved" / name
        self._origin = self._fingerprint()

    def recall(self) -> Stack | None:
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            origin, _, pickled = self._path.read_text().partition("\n")
            if origin == self._origin:
                stack: Stack = pickle.loads(bytes.fromhex(pickled))
                return stack
        return None

    def keep(self, stack: Stack) -> None:
        if self._origin and self._origin == self._fingerprint():
            with suppress(OSError):
                files.private_dir(self._path.parent)
                files.write_atomically(self._path, f"{self._origin}\n{pickle.dumps(stack).hex()}")

    def _fingerprint(self) -> str | None:
        """Of stacks.yaml, the local file however it is misnamed, the meaning of `~`, and our own code."""
        local = self._stacks_file.parent.glob(f"{Path(LOCAL_FILE_NAME).stem}.*")
        try:
            settings = [(file, _digest(file)) for file in (self._stacks_file, *sorted(local))]
            code = [(file, file.stat().st_ctime_ns) for file in sorted(Path(__file__).parent.glob("*.py"))]
        except OSError:
            return None
        return hashlib.sha256(ascii((settings, os.environ.get("HOME"), code)).encode()).hexdigest()


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
