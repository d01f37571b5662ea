"""Runs a program that hands out a credential, and collects what it prints."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tasklib import terminal
from tasklib.errors import AccessError

TIME_LIMIT = 60.0
POLL = 0.005


def run(
    argv: Sequence[str], environ: Mapping[str, str], directory: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """The program gets no input and cannot reach the terminal. Raises OSError if it cannot be started."""
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        cwd=directory,
        start_new_session=True,
    ) as child:
        try:
            return _collect(child, argv, min(TIME_LIMIT, terminal.time_left()))
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def run_on_terminal(
    argv: Sequence[str], environ: Mapping[str, str], *, interactive: bool
) -> subprocess.CompletedProcess[str]:
    """The program writes to our standard error, and if `interactive`, it reads our standard input."""
    stdin = None if interactive else subprocess.DEVNULL
    with (
        terminal.borrowed(),
        subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, env=environ) as child,
    ):
        try:
            return _collect(child, argv, terminal.TIME_TO_ANSWER)
        finally:
            child.kill()


def last_lines(stderr: str) -> str:
    return "".join(f"\n  {line}" for line in stderr.strip().splitlines()[-8:])


def _collect(
    child: subprocess.Popen[bytes], argv: Sequence[str], time_limit: float
) -> subprocess.CompletedProcess[str]:
    """Reads until the child exits, not until its pipes close: a browser that it opened may hold them."""
    received = {child.stdout: b"", child.stderr: b""}
    open_pipes = [pipe for pipe in received if pipe]
    deadline = time.monotonic() + time_limit
    while time.monotonic() < deadline:
        has_exited = child.poll() is not None
        readable = select.select(open_pipes, [], [], 0 if has_exited else POLL)[0]
        if has_exited and not readable:
            break
        for pipe in readable:
            chunk = os.read(pipe.fileno(), 65536)
            received[pipe] += chunk
            if not chunk:
                open_pipes.remove(pipe)
    stdout, stderr = (each.decode(errors="replace") for each in received.values())
    if child.returncode is None:
        raise AccessError(
            f"{argv[0]} gave no credential within {time_limit:g} s.{last_lines(stderr)}",
            "If it is waiting for you to log in, repeat the command in a terminal.",
        )
    return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)
