"""Runs a team's own commands before and after a task, and when it fails."""

from functools import partial
from shlex import join
from typing import Literal, Self

from tasklib.config.stack import Argv, Hooks
from tasklib.deploy.actions import DeployAction
from tasklib.deploy.hold import Hold
from tasklib.errors import PulumiError, TasklibError
from tasklib.events import Warn
from tasklib.pulumi.failures import Locked
from tasklib.runtime import Runtime
from tasklib.stack import lease
from tasklib.stack.engine import Engine
from tasklib.stack.target import Target

HookTime = Literal["before", "after", "on_failure", "on_success"]


class HookFailed(PulumiError):
    pass


class HookRunner:
    """Runs `on_failure` on exit if the task has failed. A refusal or an interrupt is no failure."""

    def __init__(self, task: str, target: Target, engine: Engine, hold: Hold, runtime: Runtime) -> None:
        self._task, self._engine, self._hold, self._runtime = task, engine, hold, runtime
        self._declared = target.stack.hooks.get(task, Hooks())
        #: The `before` hooks run only once, however often the run looks again.
        self.have_run = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if not isinstance(error, TasklibError) or self._hold.has_lost_lease:
            return
        is_broken = isinstance(error, PulumiError) and not isinstance(error, Locked | lease.Held)
        if is_broken or self.have_run or self._hold.has_updated:
            try:
                self._runtime.carry_out(*self.plan("on_failure", error.exit_code))
            except TasklibError as second:
                self._runtime.emit(Warn(second.message))

    def plan(self, moment: HookTime, exit_code: int = 0) -> list[DeployAction]:
        commands: tuple[Argv, ...] = getattr(self._declared, moment)
        if moment == "before" and self.have_run:
            return []
        return [
            DeployAction(
                f"run the {moment} hook `{join(argv)}`",
                partial(self._run, moment, argv, exit_code),
                title=f"Hook {moment}: {join(argv)}",
                is_unchecked=moment == "on_success",
                # A `before` hook may have changed what the program reads.
                looks_again=moment == "before" and number == len(commands),
            )
            for number, argv in enumerate(commands, 1)
        ]

    def _run(self, moment: HookTime, argv: Argv, exit_code: int) -> None:
        self.have_run = True
        variables = {"TASKLIB_TASK": self._task, "TASKLIB_EXIT_CODE": str(exit_code)}
        if self._hold.lease:
            variables[lease.VARIABLE] = self._hold.lease.id
        code = self._engine.run_hook(argv, variables)
        if moment in ("before", "after"):
            self._hold.note_hook()
        if not code:
            return
        message = f"The {moment} hook `{join(argv)}` exited with {code}."
        if moment == "on_success":
            self._runtime.emit(Warn(message))
            return
        raise HookFailed(message, "Pulumi was not run." if moment == "before" else None)
