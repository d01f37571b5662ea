"""Who holds a stack's lock, read from Pulumi's refusal or from the lock itself."""

import json
import os
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tasklib.config.values import format_duration

HELD = re.compile(r"the stack is currently locked|Another update is currently in progress")
HOLDER = re.compile(r"created by (?P<user>.*)@(?P<host>\S+) \(pid (?P<pid>\d+)\) at (?P<since>\S+)")


@dataclass(frozen=True)
class Holder:
    user: str
    host: str
    pid: int
    since: datetime

    def __str__(self) -> str:
        age = max(0, round((datetime.now(UTC) - self.since).total_seconds()))
        return f"{self.user}@{self.host} (pid {self.pid}) for {format_duration(age)}"

    def is_alive_here(self) -> bool:
        if self.host != socket.gethostname() or self.pid <= 0:
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True


def holders(output: str) -> list[Holder]:
    """Empty on Pulumi Cloud, whose refusal names nobody."""
    return [
        Holder(found["user"], found["host"], int(found["pid"]), datetime.fromisoformat(found["since"]))
        for found in HOLDER.finditer(output)
    ]


def lock_files(backend: Path, name: str) -> list[Path]:
    return sorted((backend / ".pulumi" / "locks" / name).glob("*.json"))


def holders_of(files: list[Path]) -> list[Holder]:
    found = []
    for file in files:
        with suppress(OSError, ValueError, KeyError):  # just released, or cut short by a kill
            lock = json.loads(file.read_bytes())
            since = datetime.fromisoformat(lock["timestamp"])
            found.append(Holder(lock["username"], lock["hostname"], lock["pid"], since))
    return found


def local_runs(name: str) -> list[int]:
    """The Pulumi processes of this machine that name the stack, as all of ours do."""
    listing = subprocess.run(
        ["ps", "-Aww", "-o", "pid=,args="], capture_output=True, text=True, errors="replace"
    )
    pattern = rf"^ *(\d+) .*pulumi .*--stack {re.escape(name)}(?: |$)"
    return [int(pid) for pid in re.findall(pattern, listing.stdout, re.MULTILINE)]
