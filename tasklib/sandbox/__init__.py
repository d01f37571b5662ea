"""Starts and stops the embedded cluster. To the rest of the package it is an ordinary kubeconfig.

Only a start that has work to do imports anything heavy.
"""

from tasklib.errors import UsageError
from tasklib.events import Note, Step
from tasklib.runtime import Runtime
from tasklib.sandbox import provider, toolbox
from tasklib.sandbox.instance import DAEMONS, Sandbox
from tasklib.sandbox.toolbox import PLUGIN, PULUMI, require_extra

__all__ = ["Sandbox", "is_running", "locate", "start", "stop"]

SIMULATED = (
    "The sandbox is a real Kubernetes control plane, but it runs no containers: a simulated node marks pods "
    "as running and gives load balancers an address that leads nowhere."
)


def locate(name: str, runtime: Runtime) -> Sandbox:
    return Sandbox(name, runtime)


def is_running(name: str, runtime: Runtime) -> bool:
    return Sandbox(name, runtime).is_running()


def start(name: str, runtime: Runtime) -> Sandbox:
    """Installs and starts whatever is missing. Any number of threads and processes may call it at once."""
    box = Sandbox(name, runtime)
    if not _is_complete(box, runtime):
        require_extra("cryptography")
        try:
            with toolbox.locked(box.lock, f"starting or stopping the sandbox {name}", runtime):
                _set_up(box, runtime)
        except OSError as error:
            raise UsageError(
                f"Cannot set up the sandbox: {error}",
                "TASKLIB_SANDBOX_DIR and TASKLIB_TOOLS_DIR move its data and its tools to other folders.",
            ) from error
    return box


def stop(name: str, runtime: Runtime) -> bool:
    """Ends its processes and removes its objects and Pulumi state. Returns False if there was nothing."""
    box = Sandbox(name, runtime)
    if not box.exists():
        return False
    with toolbox.locked(box.lock, f"starting or stopping the sandbox {name}", runtime):
        if not box.exists():
            return False
        runtime.emit(Step(f"Removing the sandbox {name} with its Pulumi state"))
        with runtime.cancellation.deferred():
            box.kill(DAEMONS)
            box.remove()
    return True


def _is_complete(box: Sandbox, runtime: Runtime) -> bool:
    has_pulumi = not box.pulumi_bin or PULUMI.is_installed(runtime)
    return has_pulumi and (box.pulumi_home / PLUGIN).exists() and box.is_running()


def _set_up(box: Sandbox, runtime: Runtime) -> None:
    from tasklib.sandbox import control_plane

    box.create()
    provider.install(box.pulumi_home, runtime)
    toolbox.pulumi(runtime)
    if box.is_running():
        return
    box.started.unlink(missing_ok=True)
    # A failure ends only these: an API server that is still up may be serving another run.
    needed = box.list_to_start()
    with runtime.cancellation.deferred():
        try:
            control_plane.boot(box, runtime)
        except BaseException:
            box.kill(needed)
            raise
        box.started.touch()
    runtime.cancellation.check()
    runtime.emit(Note(SIMULATED))
