"""`sandbox.up` starts the embedded cluster, and `sandbox.down` removes it."""

from collections.abc import Sequence

from tasklib import sandbox
from tasklib.config.workspace import Workspace
from tasklib.errors import UsageError, did_you_mean
from tasklib.events import Note
from tasklib.results import Result
from tasklib.runtime import Runtime


def up(workspace: Workspace, name: str | None, runtime: Runtime) -> Result:
    started = []
    for each in _names(workspace, name):
        if runtime.would(f"start the sandbox {each}, unless it is running"):
            continue
        box = sandbox.start(each, runtime)
        started.append({"name": each, "server": box.server, "kubeconfig": str(box.kubeconfig)})
        runtime.emit(Note(f"The sandbox {each} is at {box.server}. Its admin kubeconfig: {box.kubeconfig}"))
    return Result("sandbox.up", details={"sandboxes": started})


def down(workspace: Workspace, name: str | None, runtime: Runtime) -> Result:
    stopped = []
    for each in _names(workspace, name):
        if runtime.would(f"stop the sandbox {each}, and delete its objects and its Pulumi state"):
            continue
        if sandbox.stop(each, runtime):
            stopped.append(each)
            runtime.emit(Note(f"The sandbox {each} is gone, with its objects and its Pulumi state."))
        else:
            runtime.emit(Note(f"There was no sandbox {each}."))
    return Result("sandbox.down", details={"stopped": stopped})


def _names(workspace: Workspace, name: str | None) -> Sequence[str]:
    if workspace.sandboxes and name in (None, *workspace.sandboxes):
        return [name] if name else workspace.sandboxes
    raise UsageError(
        f"stacks.yaml has no sandbox{f' named {name}' if name else ''}.",
        did_you_mean(name or "", workspace.sandboxes) or "Add one: `clusters: {local: {sandbox: true}}`",
    )
