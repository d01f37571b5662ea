"""One short module for each task. A workflow fills in a result, or raises an error that carries it."""

from collections.abc import Callable
from typing import Any

from tasklib.config.stack import Stack
from tasklib.deploy.session import Session
from tasklib.errors import UsageError, did_you_mean
from tasklib.options import Options
from tasklib.results import Result, new_result
from tasklib.runtime import Runtime
from tasklib.workflows import (
    engine,
    kube,
    login,
    logs,
    lookups,
    pass_through,
    promote,
    set_config,
    unlock,
    up,
    verify,
    watch,
)

#: These act on one stack. Each takes the session, the result, and its task's own arguments.
WORKFLOWS: dict[str, Callable[..., None]] = {
    "pulumi.up": up.up,
    "pulumi.diff": engine.diff,
    "pulumi.destroy": engine.destroy,
    "pulumi.refresh": engine.refresh,
    "pulumi.drift": engine.drift,
    "pulumi.verify": verify.verify,
    "pulumi.history": lookups.history,
    "pulumi.rollback": up.rollback,
    "pulumi.promote": promote.promote,
    "pulumi.compare": lookups.compare,
    "pulumi.name": lookups.name,
    "pulumi.urns": lookups.urns,
    "pulumi.output": lookups.output,
    "pulumi.set": set_config.set_value,
    "pulumi.bump": set_config.bump,
    "pulumi.set-kubeconfig": set_config.set_kubeconfig,
    "pulumi.login": login.login,
    "pulumi.unlock": unlock.unlock,
    "pulumi.run": pass_through.run,
    "pulumi.watch": watch.watch,
    "pulumi.install": pass_through.install,
    "kube.bootstrap": kube.bootstrap,
    "kube.login": kube.login,
    "kube.logout": kube.logout,
    "kube.env": kube.env,
    "kube.mint": kube.mint,
    "kube.logs": logs.logs,
    "kube.wait": verify.wait,
}
#: These often need neither Pulumi nor a cluster, so they start the sandbox themselves if they do.
WITHOUT_SANDBOX = (
    lookups.name,
    set_config.set_value,
    set_config.bump,
    login.login,
    kube.bootstrap,
    kube.logout,
)


def run(
    task: str, stack: Stack, options: Options | None = None, runtime: Runtime | None = None, **arguments: Any
) -> Result:
    """Does what the task of that name does. A failure is raised, with the result so far as its `result`."""
    if task not in WORKFLOWS:
        raise UsageError(f"There is no task {task!r} for one stack.", did_you_mean(task, WORKFLOWS))
    options, runtime = options or Options(), runtime or Runtime()
    with runtime.recording(new_result(task)) as result, Session(stack, options, runtime) as session:
        perform(task, session, result, **arguments)
    return result


def perform(task: str, session: Session, result: Result, **arguments: Any) -> None:
    """Does the same in a session that the caller has opened."""
    result.stack = session.target.name
    result.is_simulated = session.target.sandbox is not None
    if WORKFLOWS[task] not in WITHOUT_SANDBOX:
        session.start_sandbox()
    # A task's own arguments are not among the options, so a hint could not repeat them.
    repeatable = arguments.keys() <= {"workspace"}
    with session.advisor.advising(task if repeatable else None, result):
        WORKFLOWS[task](session, result, **arguments)
