"""A team's own commands before and after a task, and when it fails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from shlex import join

from tasklib.config.stack import Argv, Hooks
from tasklib.errors import PulumiError, TasklibError
from tasklib.events import OutputLine, Step, Warn
from tasklib.pulumi.process import Command, stream
from tasklib.workflows.session import Session


@contextmanager
def hooks(session: Session, task: str) -> Iterator[None]:
    """An interrupt is not a failure: after one, nothing more is run."""
    declared = session.stack.hooks.get(task, Hooks())
    try:
        _run(session, task, "before", declared.before)
        yield
        _run(session, task, "after", declared.after)
    except TasklibError as error:
        try:
            _run(session, task, "on_failure", declared.on_failure, error.exit_code)
        except TasklibError as second:
            session.runtime.emit(Warn(second.message))
        raise


def _run(session: Session, task: str, moment: str, commands: Sequence[Argv], exit_code: int = 0) -> None:
    if not commands:
        return
    target = session.target
    added = {
        "TASKLIB_TASK": task,
        "TASKLIB_PROJECT": session.stack.project,
        "TASKLIB_STAGE": session.stack.stage,
        "TASKLIB_STACK": target.name,
        "TASKLIB_NAMESPACE": session.connection.namespace if session.stack.cluster else "",
        "TASKLIB_EXIT_CODE": str(exit_code),
    }
    if target.manages_kubeconfig:
        added["KUBECONFIG"] = str(target.kubeconfig_file)  # hooks do not run in the program's folder
    pulumi, runtime = session.for_program(added), session.runtime
    for argv in commands:
        runtime.emit(Step(f"Hook {moment}: {join(argv)}"))
        command = Command(argv, session.stack.root, pulumi.environ)
        code = stream(
            command, runtime, session.folder, lambda line: runtime.emit(OutputLine(pulumi.hide_secrets(line)))
        )
        runtime.cancellation.check()
        if code:
            done = {"before": "Pulumi was not run.", "after": f"The {task} itself succeeded."}.get(moment)
            raise PulumiError(f"The {moment} hook `{join(argv)}` exited with {code}.", done)
