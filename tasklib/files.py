"""Names the folders that hold our own files, and writes files safely."""

import hashlib
import json
import os
import pwd
import tempfile
from pathlib import Path

import platformdirs

APPLICATION = "invoke-pulumi"


def cache_dir() -> Path:
    """This folder holds tools, and other things that can be fetched or worked out again."""
    return platformdirs.user_cache_path(APPLICATION)


def state_dir() -> Path:
    """This folder holds tokens, backups, logs and sandboxes. It lies outside every repository."""
    return platformdirs.user_state_path(APPLICATION)


def as_pulumi_expands(path: str) -> Path:
    """Expands `~` from the password file, as Pulumi and its provider do. CI's $HOME often differs."""
    if path != "~" and not path.startswith("~/"):
        return Path(path)
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir + path[1:])
    except KeyError:  # A container may run under a user ID that has no entry.
        return Path(path).expanduser()


def hashed_name(*parts: object) -> str:
    """Makes a file name from any JSON values. Users' files store these names, so the hash must not change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def private_dir(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_atomically(path: Path, text: str, mode: int = 0o600) -> None:
    """Writes the file so that a reader sees the old text or the new, and never a wider mode."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
        Path(temporary).chmod(mode)
        Path(temporary).replace(path)
    except OSError as error:
        error.filename = str(path)  # A full disk names no file by itself.
        raise
    finally:
        Path(temporary).unlink(missing_ok=True)
