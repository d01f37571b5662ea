"""Runs a team's own commands before and after a task, and when it fails."""

from collections.abc import Sequence
from shlex import join
from typing import Self

from tasklib.config import stack
from tasklib.deploy.session import Session
from tasklib.errors import PulumiError, TasklibError
from tasklib.events import OutputLine, Planned, Step, Warn
from tasklib.pulumi.process import Command, stream


class HookRunner:
    """Runs `on_failure` on exit if the task failed after its guards. An interrupt is no failure."""

    def __init__(self, session: Session, task: str) -> None:
        self._session, self._task = session, task
        self._declared = session.stack.hooks.get(task, stack.Hooks())
        self._begun = False
        #: This error counts as the task's failure, although it came ahead of the `before` hooks.
        self.early_failure: TasklibError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, TasklibError) and (self._begun or error is self.early_failure):
            try:
                self._run("on_failure", self._declared.on_failure, error.exit_code)
            except TasklibError as second:
                self._session.runtime.emit(Warn(second.message))

    @property
    def has_before(self) -> bool:
        return bool(self._declared.before)

    def run_before(self) -> None:
        """Runs them once, even if the task starts over after waiting for a lock."""
        if not self._begun:
            self._begun = True
            self._run("before", self._declared.before)

    def run_after(self) -> None:
        self._run("after", self._declared.after)

    def _run(self, moment: str, commands: Sequence[stack.Argv], exit_code: int = 0) -> None:
        session, runtime = self._session, self._session.runtime
        for argv in commands:
            if runtime.dry:
                runtime.emit(Planned("run the hook", argv, str(session.stack.root)))
                continue
            runtime.emit(Step(f"Hook {moment}: {join(argv)}"))
            command = Command(
                argv, session.stack.root, session.engine.open(self._variables(exit_code)).environ
            )
            code = stream(command, runtime, session.folder, lambda line: runtime.emit(OutputLine(line)))
            runtime.cancellation.check()
            if code:
                done = {"before": "Pulumi was not run.", "after": f"The {self._task} itself succeeded."}
                raise PulumiError(f"The {moment} hook `{join(argv)}` exited with {code}.", done.get(moment))

    def _variables(self, exit_code: int) -> dict[str, str]:
        target = self._session.target
        variables = {
            "TASKLIB_TASK": self._task,
            "TASKLIB_PROJECT": target.stack.project,
            "TASKLIB_STAGE": target.stack.stage,
            "TASKLIB_STACK": target.name,
            "TASKLIB_NAMESPACE": self._session.connect().find_namespace() if target.stack.cluster else "",
            "TASKLIB_EXIT_CODE": str(exit_code),
        }
        # Hooks do not run in the program's folder, so the portable value would lead nowhere.
        return variables | ({"KUBECONFIG": str(target.kubeconfig_file)} if target.manages_kubeconfig else {})
