"""Who holds a stack's lock, as Pulumi's refusal tells it."""

import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from tasklib.config.values import format_duration

HELD = re.compile(r"the stack is currently locked|Another update is currently in progress")
HOLDER = re.compile(r"created by (?P<user>.*)@(?P<host>\S+) \(pid (?P<pid>\d+)\) at (?P<since>\S+)")


@dataclass(frozen=True)
class Holder:
    user: str
    since: datetime
    #: Pulumi Cloud tells neither of these.
    host: str | None = None
    pid: int = 0

    def __str__(self) -> str:
        age = max(0, round((datetime.now(UTC) - self.since).total_seconds()))
        place = f"@{self.host} (pid {self.pid})" if self.host else ""
        return f"{self.user}{place} for {format_duration(age)}"

    def is_dead_here(self) -> bool:
        return self.host == socket.gethostname() and not self.is_alive_here()

    def is_alive_here(self) -> bool:
        if self.host != socket.gethostname() or self.pid <= 0:
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True


def describe(found: Sequence[Holder | None]) -> str:
    return ", ".join(str(holder) for holder in found if holder) or "another update"


def holders(output: str) -> list[Holder]:
    """Lists the holders that a refusal names. Pulumi Cloud's names none."""
    return [
        Holder(found["user"], datetime.fromisoformat(found["since"]), found["host"], int(found["pid"]))
        for found in HOLDER.finditer(output)
    ]


def local_runs(name: str) -> list[int]:
    """Lists the Pulumi processes of this machine that name the stack, as all of ours do."""
    import psutil

    return [
        process.pid
        for process in psutil.process_iter(["cmdline"], ad_value=[])
        if ("--stack", name) in pairwise(argv := process.info["cmdline"] or [])
        and any(word.endswith("pulumi") for word in argv)
    ]
