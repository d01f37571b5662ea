"""Background processes that outlive their starter, and can be found again without trusting a pid.

Each daemon holds a lock on its own pid file. The kernel drops the lock when the process ends, by a kill or
a reboot, so the number in a locked file is ours and the number in an unlocked one means nothing.
"""

import fcntl
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from tasklib.errors import UsageError
from tasklib.sandbox.folder import Sandbox

CORE = ("etcd", "kube-apiserver")
CLIENTS = ("kube-controller-manager", "kube-scheduler", "node")
ALL = CORE + CLIENTS
EXIT_TIMEOUT = 30.0


def is_alive(box: Sandbox, name: str) -> bool:
    try:
        with (box.pids / name).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def to_start(box: Sandbox) -> tuple[str, ...]:
    """Lists the dead daemons. If one is in CORE, all restart, since the rest are slow to reconnect."""
    dead = tuple(name for name in ALL if not is_alive(box, name))
    return ALL if set(dead) & set(CORE) else dead


def launch(box: Sandbox, name: str, argv: Sequence[str], environ: Mapping[str, str]) -> None:
    with (box.pids / name).open("w") as pid_file, (box.logs / f"{name}.log").open("w") as log:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        process = subprocess.Popen(
            argv,
            cwd=box.path,
            env={"HOME": str(box.temporary), "TMPDIR": str(box.temporary), **environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[pid_file.fileno()],
            start_new_session=True,
            umask=0o077,
        )
        pid_file.write(str(process.pid))
    # A starter that lives on, such as a test run, would otherwise collect zombies.
    threading.Thread(target=process.wait, daemon=True).start()


def kill(box: Sandbox, names: Iterable[str]) -> None:
    """Sends SIGKILL, because etcd's data survives it and the other daemons store nothing."""
    alive = [name for name in names if is_alive(box, name)]
    for name in reversed(alive):
        with suppress(ProcessLookupError, ValueError):
            os.kill(int((box.pids / name).read_text()), signal.SIGKILL)
    deadline = time.monotonic() + EXIT_TIMEOUT
    while alive := [name for name in alive if is_alive(box, name)]:
        if time.monotonic() > deadline:
            raise UsageError(
                f"The sandbox's {alive[0]} does not end.",
                f"End the process that holds {box.pids / alive[0]} open, then repeat the command.",
            )
        time.sleep(0.01)


def log_tail(box: Sandbox, name: str) -> str:
    log = box.logs / f"{name}.log"
    return "\n".join([f"The end of {log}:", *log.read_text(errors="replace").splitlines()[-5:]])
