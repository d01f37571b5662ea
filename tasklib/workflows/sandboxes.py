"""`sandbox.up` starts the embedded cluster, and `sandbox.down` removes it."""

from collections.abc import Sequence
from functools import partial

from tasklib import sandbox
from tasklib.config.workspace import Workspace
from tasklib.errors import UsageError, did_you_mean
from tasklib.events import Note
from tasklib.results import SandboxResult, SandboxRow
from tasklib.runtime import Action, Runtime


def up(workspace: Workspace, only: str | None, runtime: Runtime) -> SandboxResult:
    started: list[SandboxRow] = []

    def start(name: str) -> None:
        box = sandbox.start(name, runtime)
        started.append({"name": name, "server": box.server, "kubeconfig": str(box.kubeconfig)})
        runtime.emit(Note(f"The sandbox {name} is at {box.server}. Its admin kubeconfig: {box.kubeconfig}"))

    for name in _names(workspace, only):
        runtime.carry_out(Action(f"start the sandbox {name}, unless it is running", partial(start, name)))
    return SandboxResult("sandbox.up", sandboxes=started)


def down(workspace: Workspace, only: str | None, runtime: Runtime) -> SandboxResult:
    stopped: list[str] = []

    def stop(name: str) -> None:
        if sandbox.stop(name, runtime):
            stopped.append(name)
            runtime.emit(Note(f"The sandbox {name} is gone, with its objects and its Pulumi state."))
        else:
            runtime.emit(Note(f"There was no sandbox {name}."))

    for name in _names(workspace, only):
        description = f"stop the sandbox {name}, and delete its objects and its Pulumi state"
        runtime.carry_out(Action(description, partial(stop, name)))
    return SandboxResult("sandbox.down", stopped=stopped)


def _names(workspace: Workspace, name: str | None) -> Sequence[str]:
    if workspace.sandboxes and name in (None, *workspace.sandboxes):
        return [name] if name else workspace.sandboxes
    raise UsageError(
        f"stacks.yaml has no sandbox{f' named {name}' if name else ''}.",
        did_you_mean(name or "", workspace.sandboxes) or "Add one: `clusters: {local: {sandbox: true}}`",
    )
