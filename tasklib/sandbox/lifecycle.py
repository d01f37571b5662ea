"""Finds, starts and stops sandboxes. Only a start that has work to do imports anything heavy."""

from dataclasses import dataclass
from pathlib import Path

from tasklib.errors import UsageError
from tasklib.events import Note, Step
from tasklib.runtime import Runtime
from tasklib.sandbox import conda, daemons, jobs, provider
from tasklib.sandbox.folder import Folder
from tasklib.sandbox.toolbox import PLUGIN, PULUMI, on_path, require_extra

SIMULATED = (
    "The sandbox is a real Kubernetes control plane, but it runs no containers: a simulated node marks pods "
    "as running and gives load balancers an address that leads nowhere."
)


@dataclass(frozen=True)
class Sandbox:
    name: str
    #: The administrator's kubeconfig has one context, and its certificates inline.
    kubeconfig: Path
    context: str
    #: This is empty if the sandbox has never started.
    server: str
    #: Its Pulumi state lies at this file:// URL, and is removed with it.
    backend: str
    #: It has a Pulumi home of its own, which holds the provider.
    pulumi_home: Path
    #: If PATH has no Pulumi, conda-forge's is used, and this folder must go first on PATH.
    pulumi_bin: Path | None


def locate(name: str, runtime: Runtime) -> Sandbox:
    """Works out the sandbox's paths, without starting or writing anything."""
    folder = Folder(name, runtime)
    ports = folder.ports()
    return Sandbox(
        name=name,
        kubeconfig=folder.kubeconfig,
        context=folder.context,
        server=ports.server if ports else "",
        backend=f"file://{folder.pulumi_state}",
        pulumi_home=folder.pulumi_home,
        pulumi_bin=None if on_path("pulumi", runtime) else PULUMI.programs(runtime),
    )


def is_running(name: str, runtime: Runtime) -> bool:
    folder = Folder(name, runtime)
    return folder.started.exists() and not daemons.to_start(folder)


def start(name: str, runtime: Runtime) -> Sandbox:
    """Installs and starts whatever is missing. Any number of threads and processes may call it at once."""
    folder = Folder(name, runtime)
    if not _is_complete(folder, runtime):
        require_extra("cryptography")
        try:
            with jobs.locked(folder.lock, f"starting or stopping the sandbox {name}", runtime):
                _set_up(folder, runtime)
        except OSError as error:
            raise UsageError(
                f"Cannot set up the sandbox: {error}",
                "TASKLIB_SANDBOX_DIR and TASKLIB_TOOLS_DIR move its data and its tools to other folders.",
            ) from error
    return locate(name, runtime)


def stop(name: str, runtime: Runtime) -> bool:
    """Ends its processes and removes its objects and Pulumi state. Returns False if there was nothing."""
    folder = Folder(name, runtime)
    if not folder.exists():
        return False
    with jobs.locked(folder.lock, f"starting or stopping the sandbox {name}", runtime):
        if not folder.exists():
            return False
        runtime.emit(Step(f"Removing the sandbox {name} with its Pulumi state"))
        with runtime.cancellation.deferred():
            daemons.kill(folder, daemons.ALL)
            folder.remove()
    return True


def _is_complete(folder: Folder, runtime: Runtime) -> bool:
    has_pulumi = on_path("pulumi", runtime) is not None or PULUMI.is_installed(runtime)
    return has_pulumi and (folder.pulumi_home / PLUGIN).exists() and is_running(folder.name, runtime)


def _set_up(folder: Folder, runtime: Runtime) -> None:
    from tasklib.sandbox import control_plane

    folder.create()
    provider.install(folder.pulumi_home, runtime)
    conda.pulumi(runtime)
    if is_running(folder.name, runtime):
        return
    folder.started.unlink(missing_ok=True)
    # A failure ends only these: an API server that is still up may be serving another run.
    needed = daemons.to_start(folder)
    with runtime.cancellation.deferred():
        try:
            control_plane.boot(folder, runtime)
        except BaseException:
            daemons.kill(folder, needed)
            raise
        folder.started.touch()
    runtime.cancellation.check()
    runtime.emit(Note(SIMULATED))
