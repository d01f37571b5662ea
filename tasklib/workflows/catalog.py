"""Every workflow that acts on one stack, by its task's name."""

from enum import Enum, auto
from importlib import import_module
from typing import Any

from tasklib.config.stack import Stack
from tasklib.errors import UsageError, did_you_mean
from tasklib.events import Result, recording
from tasklib.runtime import Runtime
from tasklib.workflows.options import Options, command_name
from tasklib.workflows.session import Session


class Needs(Enum):
    NOTHING = auto()
    #: The sandbox running, if the stage is on one.
    TOOLS = auto()
    STATE = auto()


#: By module and function, so that a workflow's imports overlap with reading state.
WORKFLOWS = {
    "pulumi.up": ("up", "up", Needs.STATE),
    "pulumi.diff": ("diff", "diff", Needs.STATE),
    "pulumi.destroy": ("destroy", "destroy", Needs.STATE),
    "pulumi.refresh": ("refresh", "refresh", Needs.STATE),
    "pulumi.drift": ("refresh", "drift", Needs.STATE),
    "pulumi.verify": ("verify", "verify", Needs.STATE),
    "pulumi.name": ("lookups", "name", Needs.NOTHING),
    "pulumi.urns": ("lookups", "urns", Needs.STATE),
    "pulumi.output": ("lookups", "output", Needs.STATE),
    "pulumi.set": ("set_config", "set_value", Needs.NOTHING),
    "pulumi.bump": ("set_config", "bump", Needs.NOTHING),
    "pulumi.set-kubeconfig": ("adoption", "set_kubeconfig", Needs.TOOLS),
    "pulumi.login": ("login", "login", Needs.NOTHING),
    "pulumi.unlock": ("unlock", "unlock", Needs.STATE),
    "pulumi.run": ("pass_through", "run", Needs.TOOLS),
    "pulumi.watch": ("pass_through", "watch", Needs.STATE),
    "pulumi.install": ("pass_through", "install", Needs.TOOLS),
    "kube.bootstrap": ("kube", "bootstrap", Needs.NOTHING),
    "kube.login": ("kube", "login", Needs.TOOLS),
    "kube.logout": ("kube", "logout", Needs.NOTHING),
    "kube.env": ("kube", "env", Needs.NOTHING),
    "kube.mint": ("mint", "mint", Needs.TOOLS),
    "kube.wait": ("verify", "wait", Needs.TOOLS),
}


def run(
    task: str, stack: Stack, options: Options | None = None, runtime: Runtime | None = None, **arguments: Any
) -> Result:
    """Does what the task of that name does. A failure is raised, with the result so far as its `result`."""
    if task not in WORKFLOWS:
        raise UsageError(f"There is no task {task!r} for one stack.", did_you_mean(task, WORKFLOWS))
    with (
        recording(command_name(task)) as result,
        Session(stack, options or Options(), runtime or Runtime()) as session,
    ):
        run_in(session, task, result, **arguments)
    return result


def run_in(session: Session, task: str, result: Result, **arguments: Any) -> None:
    module, function, needs = WORKFLOWS[task]
    result.stack = session.target.name
    if needs is not Needs.NOTHING:
        session.start_sandbox()
    if needs is Needs.STATE and not session.runtime.dry:
        session.prefetch_state()
    getattr(import_module(f"tasklib.workflows.{module}"), function)(session, result, **arguments)
