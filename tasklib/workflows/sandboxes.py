"""`sandbox.up` starts the embedded cluster, and `sandbox.down` removes it."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from tasklib import sandbox
from tasklib.config.workspace import Workspace
from tasklib.errors import Refused, UsageError, did_you_mean, first_few
from tasklib.events import Note
from tasklib.pulumi.removals import is_deletable
from tasklib.pulumi.state import State
from tasklib.results import SandboxResult, SandboxRow
from tasklib.runtime import Action, Runtime
from tasklib.sandbox import Sandbox

#: The resources of these providers go with the sandbox, or exist only in state.
LOCAL = ("kubernetes:", "random:", "tls:")


def up(workspace: Workspace, only: str | None, runtime: Runtime) -> SandboxResult:
    started: list[SandboxRow] = []

    def start(name: str) -> None:
        box = sandbox.start(name, runtime)
        started.append({"name": name, "server": box.server, "kubeconfig": str(box.kubeconfig)})
        runtime.emit(Note(f"The sandbox {name} is at {box.server}. Its admin kubeconfig: {box.kubeconfig}"))

    for name in _names(workspace, only):
        runtime.carry_out(Action(f"start the sandbox {name}, unless it is running", partial(start, name)))
    return SandboxResult("sandbox.up", sandboxes=started)


def down(
    workspace: Workspace, only: str | None, runtime: Runtime, allow: Collection[str] = ()
) -> SandboxResult:
    stopped: list[str] = []

    def stop(name: str) -> None:
        if "data" not in allow and (stacks := _list_with_real_resources(sandbox.locate(name, runtime))):
            raise Refused(
                f"The sandbox {name} holds the state of resources that are not in it, for "
                f"{first_few(stacks)}.",
                "Destroy those stacks first, or nothing will know of them.\nTo go on regardless: --allow "
                "data",
            )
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


def _list_with_real_resources(box: Sandbox) -> list[str]:
    """Lists the stacks that have resources of another provider than Kubernetes, such as a cloud's."""
    stacks = []
    for file in sorted(box.pulumi_state.glob(".pulumi/stacks/*/*.json")):
        with suppress(ValueError, KeyError):  # A damaged file must not make the sandbox impossible to remove.
            checkpoint = json.loads(file.read_bytes())["checkpoint"]
            state = State({"deployment": checkpoint.get("latest") or checkpoint.get("Latest")})
            if any(is_deletable(found) and not found["type"].startswith(LOCAL) for found in state.resources):
                stacks.append(f"{file.parent.name}/{file.stem}")
    return stacks
