"""Names the tools that the sandbox needs, and installs them for all checkouts, and runs them."""

import importlib.util
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tasklib import files
from tasklib.errors import UsageError
from tasklib.events import Note, Progress, Step
from tasklib.pulumi.process import POLL_SECONDS, Command, RunFolder, stream
from tasklib.runtime import Runtime

PROVIDER_VERSION = "4.24.1"
PROVIDER_PROGRAM = "pulumi-resource-kubernetes"
#: A Pulumi home keeps the provider at this path.
PLUGIN = Path("plugins", f"resource-kubernetes-v{PROVIDER_VERSION}", PROVIDER_PROGRAM)

USE_ANOTHER_CLUSTER = """\
Start a cluster with kind, and point the stage at it in stacks.yaml:

    clusters: {local: {context: kind-kind}}
    stages: {dev: {cluster: local, bootstrap: auto}}

With minikube, the context is `minikube`."""

# The worker shares these: the folder that it fills, the word that starts a progress line, and an exit code.
STAGING = "prefix"
PROGRESS = "downloaded"
NOT_AVAILABLE = 3
#: A wait for another run's lock is announced after this many seconds.
ANNOUNCE_WAIT_AFTER = 1.0


class Bundle(NamedTuple):
    """Packages of conda-forge that are installed together."""

    title: str
    folder: str
    #: An upper bound marks the newest version that was tested. It yields on a platform with only newer ones.
    specs: tuple[str, ...]
    #: This hint is shown on a platform that lacks them.
    alternative: str

    def prefix(self, runtime: Runtime) -> Path:
        return tools_dir(runtime) / self.folder

    def programs(self, runtime: Runtime) -> Path:
        return self.prefix(runtime) / "bin"

    def is_installed(self, runtime: Runtime) -> bool:
        return self.programs(runtime).is_dir()


KUBERNETES = Bundle(
    "Kubernetes and etcd",
    "kubernetes-1.34",
    ("kubernetes-server >=1.29,<1.35", "etcd >=3.4.16,<3.8"),
    USE_ANOTHER_CLUSTER,
)
PULUMI = Bundle(
    "Pulumi",
    "pulumi-3",
    ("pulumi-core >=3.125,<4", "pulumi-sdk-python >=3.125,<4"),
    "Install Pulumi 3.125 or newer, and put it on PATH: https://www.pulumi.com/docs/install/",
)


def configured_path(variable: str, runtime: Runtime) -> Path | None:
    value = runtime.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None


def tools_dir(runtime: Runtime) -> Path:
    return configured_path("TASKLIB_TOOLS_DIR", runtime) or files.cache_dir() / "tools"


def cached_provider(runtime: Runtime) -> Path:
    return tools_dir(runtime) / f"provider-{PROVIDER_VERSION}" / PROVIDER_PROGRAM


def on_path(program: str, runtime: Runtime) -> Path | None:
    found = shutil.which(program, path=runtime.environ.get("PATH", ""))
    return Path(found).absolute() if found else None


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"The sandbox needs the Python module {module}, which is not installed.",
            "Install invoke-pulumi again from where you got it, with the extra [sandbox].",
        )


def install(bundle: Bundle, runtime: Runtime) -> Path:
    """Returns the folder of the bundle's programs."""
    prefix = bundle.prefix(runtime)
    with staging(prefix, f"installing {bundle.title}", runtime) as work:
        if not bundle.is_installed(runtime):
            require_extra("rattler")
            _fetch(bundle, work, runtime)
            shutil.rmtree(prefix, ignore_errors=True)
            (work / STAGING).rename(prefix)
    return bundle.programs(runtime)


def pulumi(runtime: Runtime) -> Path:
    """Returns the user's own Pulumi if there is one, and otherwise installs conda-forge's."""
    return on_path("pulumi", runtime) or install(PULUMI, runtime) / "pulumi"


def _fetch(bundle: Bundle, work: Path, runtime: Runtime) -> None:
    runtime.emit(Step(f"Installing {bundle.title} from conda-forge, once for all checkouts"))
    label = f"Downloading {bundle.title}"

    def on_line(line: str) -> bool:
        match line.split():
            case [word, percent] if word == PROGRESS:
                runtime.emit(Progress(label, min(int(percent), 99), 100))
                return True
        return False

    argv, environ = python_module("tasklib.sandbox.conda_worker")
    argv += [str(bundle.prefix(runtime)), *bundle.specs]
    code, reason = run(argv, runtime, environ, work, on_line)
    if code == NOT_AVAILABLE:
        raise UsageError(f"conda-forge lacks {bundle.title} for this platform: {reason}", bundle.alternative)
    if code != 0:
        raise UsageError(
            f"Cannot install {bundle.title} from conda-forge: {reason}",
            "The first start needs the network. Check the connection, and HTTPS_PROXY if you are behind a "
            "proxy, then repeat the command.",
        )
    runtime.emit(Progress(label, 100, 100))


@contextmanager
def locked(path: Path, what: str, runtime: Runtime) -> Iterator[None]:
    """Excludes other threads and processes. `what` completes "Waiting for another run that is ..."."""
    import filelock

    files.private_dir(path.parent)
    lock = filelock.FileLock(path)
    announce_at: float | None = time.monotonic() + ANNOUNCE_WAIT_AFTER
    while not lock.is_locked:
        runtime.cancellation.check()
        with suppress(filelock.Timeout):
            lock.acquire(timeout=POLL_SECONDS)
        if announce_at and time.monotonic() > announce_at:
            runtime.emit(Note(f"Waiting for another run that is {what}."))
            announce_at = None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staging(target: Path, what: str, runtime: Runtime) -> Iterator[Path]:
    """Locks `target`, and lends an empty folder beside it. What is made there can be renamed into place."""
    work = target.with_name(f"{target.name}.partial")
    with locked(target.with_name(f"{target.name}.lock"), what, runtime):
        shutil.rmtree(work, ignore_errors=True)
        try:
            yield files.private_dir(work)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def run(
    argv: Sequence[str],
    runtime: Runtime,
    environ: Mapping[str, str],
    cwd: Path,
    consume: Callable[[str], bool] = lambda _line: False,
    while_waiting: Callable[[], object] = lambda: None,
) -> tuple[int, str]:
    """Runs a program. Returns its exit code and the last lines that `consume` declined."""
    tail: deque[str] = deque(maxlen=6)

    def on_line(line: str) -> None:
        if not consume(line):
            tail.append(line)

    folder = RunFolder(runtime.environ)
    command = Command(argv, cwd, {**runtime.environ, **environ})
    try:
        code = stream(command, runtime, folder, on_line, should_stop=lambda: bool(while_waiting()))
    finally:
        folder.remove()
    runtime.cancellation.check()
    return code, "\n".join(tail)


def python_module(name: str) -> tuple[list[str], dict[str, str]]:
    """Returns the command and environment that run a module with this process's import path."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return [sys.executable, "-P", "-u", "-m", name], {"PYTHONPATH": path}
