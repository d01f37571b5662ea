"""One sandbox: its folder, and the daemons that run from it and outlive their starter.

Each daemon holds a lock on its own pid file. The kernel drops the lock when the process ends, by a kill or
a reboot, so the number in a locked file is ours and the number in an unlocked one means nothing.
"""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tasklib import files
from tasklib.errors import UsageError
from tasklib.runtime import Runtime
from tasklib.sandbox.toolbox import PULUMI, configured_path, on_path

MARKER = ".invoke-pulumi-sandbox"
CORE = ("etcd", "kube-apiserver")
CLIENTS = ("kube-controller-manager", "kube-scheduler", "node")
DAEMONS = CORE + CLIENTS
EXIT_TIMEOUT = 30.0


class Ports(NamedTuple):
    api: int
    etcd: int
    etcd_peer: int


def loopback_url(port: int) -> str:
    return f"https://127.0.0.1:{port}"


class Sandbox:
    """Making this object starts and writes nothing."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise UsageError(
                f"{name!r} cannot name a sandbox.",
                "Name the cluster with up to 100 letters, digits, '_', '.' and '-'. Start with a letter.",
            )
        parent = configured_path("TASKLIB_SANDBOX_DIR", runtime) or files.state_dir() / "sandboxes"
        self.name = name
        self.context = f"sandbox-{name}"
        self.path = parent / name
        #: This is held during a start or a stop. It lies outside, because stopping removes the folder.
        self.lock = parent / f".{name}.lock"
        #: The administrator's kubeconfig has one context, and its certificates inline.
        self.kubeconfig = self.path / "admin.yaml"
        self.pki = self.path / "pki"
        self.logs = self.path / "logs"
        self.pids = self.path / "pids"
        self.temporary = self.path / "tmp"
        self.pulumi_state = self.path / "pulumi-state"
        self.backend = f"file://{self.pulumi_state}"
        #: It has a Pulumi home of its own, which holds the provider.
        self.pulumi_home = self.path / "pulumi-home"
        #: If PATH has no Pulumi, conda-forge's is used, and this folder must go first on PATH.
        self.pulumi_bin = None if on_path("pulumi", runtime) else PULUMI.programs(runtime)
        #: This file exists once a start has run to its end.
        self.started = self.path / "started"
        self._ports = self.path / "ports.json"

    @property
    def server(self) -> str:
        """The API server's URL, which is empty if the sandbox has never started."""
        ports = self.ports()
        return loopback_url(ports.api) if ports else ""

    def exists(self) -> bool:
        return (self.path / MARKER).exists()

    def create(self) -> None:
        if not self.exists() and self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise UsageError(
                f"{self.path} exists and is not a sandbox.",
                "Point TASKLIB_SANDBOX_DIR at another folder, or give the cluster another name.",
            )
        files.private_dir(self.path)
        (self.path / MARKER).touch()
        for path in self.logs, self.pids, self.temporary, self.pulumi_state, self.pulumi_home:
            files.private_dir(path)

    def remove(self) -> None:
        # The marker goes last, so that a removal that was cut short can be repeated.
        for entry in sorted(self.path.iterdir(), key=lambda entry: entry.name == MARKER):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self.path.rmdir()

    def ports(self) -> Ports | None:
        try:
            return Ports(*json.loads(self._ports.read_text()))
        except (OSError, ValueError, TypeError):
            return None

    def save_ports(self, ports: Ports) -> None:
        files.write_atomically(self._ports, json.dumps(ports))

    def is_running(self) -> bool:
        return self.started.exists() and not self.list_to_start()

    def is_alive(self, name: str) -> bool:
        try:
            with (self.pids / name).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def list_to_start(self) -> tuple[str, ...]:
        """Lists the dead daemons, or all if one is in CORE, since the rest are slow to reconnect."""
        dead = tuple(name for name in DAEMONS if not self.is_alive(name))
        return DAEMONS if set(dead) & set(CORE) else dead

    def launch(self, name: str, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        with (self.pids / name).open("w") as pid_file, (self.logs / f"{name}.log").open("w") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            process = subprocess.Popen(
                argv,
                cwd=self.path,
                env={"HOME": str(self.temporary), "TMPDIR": str(self.temporary), **environ},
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

    def kill(self, names: Iterable[str]) -> None:
        """Sends SIGKILL, because etcd's data survives it and the other daemons store nothing."""
        alive = [name for name in names if self.is_alive(name)]
        for name in reversed(alive):
            with suppress(ProcessLookupError, ValueError):
                os.kill(int((self.pids / name).read_text()), signal.SIGKILL)
        deadline = time.monotonic() + EXIT_TIMEOUT
        while alive := [name for name in alive if self.is_alive(name)]:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"The sandbox's {alive[0]} does not end.",
                    f"End the process that holds {self.pids / alive[0]} open, then repeat the command.",
                )
            time.sleep(0.01)

    def log_tail(self, name: str) -> str:
        log = self.logs / f"{name}.log"
        return "\n".join([f"The end of {log}:", *log.read_text(errors="replace").splitlines()[-5:]])
