"""Builds and runs a stack's program and providers, with all that they need in their environment."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from shlex import join
from typing import Any

from tasklib.errors import PulumiError
from tasklib.events import OutputLine
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.compilers import find_compile_error
from tasklib.pulumi.engine import Outcome, applies, run_engine
from tasklib.pulumi.process import Command, stream
from tasklib.pulumi.run_folder import RunFolder
from tasklib.runtime import Action, Runtime
from tasklib.stack.config import StackConfig
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target


class Engine:
    def __init__(
        self,
        target: Target,
        state: StateStore,
        config: StackConfig,
        encryption: Encryption,
        connect: Callable[[], Connection],
    ) -> None:
        self._target, self._state, self._config = target, state, config
        self._encryption, self._connect = encryption, connect

    def open(self, added: Mapping[str, str] | None = None) -> Pulumi:
        """Returns a CLI that can decrypt, and whose providers can reach the cluster."""
        # The provider leaves a copy of its kubeconfig in TMPDIR, so that is a folder which we remove.
        environ = {"TMPDIR": str(self._state.folder.make())}
        if self._target.manages_kubeconfig:
            environ |= self._connect().account.child_environ()
        return self._encryption.open().with_environ({**environ, **(added or {})})

    def run(
        self,
        command: str,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None = None,
        **following: Any,
    ) -> Outcome:
        """Runs `up`, `preview`, `refresh` or `destroy` with this run's config, through `run_engine`."""
        arguments = [*self._config.write_overlay(), *arguments]
        try:
            return run_engine(self.open(variables), self._state.folder, command, arguments, **following)
        finally:
            if applies(command, arguments):
                self._state.forget()

    def require(self, command: str, arguments: Sequence[str], **following: Any) -> None:
        """Works like `run`, but shows nothing and raises if Pulumi fails."""
        if error := self.run(command, arguments, quiet=True, **following).error:
            raise error

    def import_resource(self, arguments: Sequence[str]) -> None:
        self.write("import", *self._config.write_overlay(), *arguments)

    def hand_over(self, command: str, arguments: Arguments) -> None:
        """Gives an engine command our terminal, and no flags but the stack, its config and the user's."""
        words = [command, "--stack", self._target.name, *self._config.write_overlay(), *arguments.words]
        try:
            # `watch` must not outlive a reader that goes away, since it would never end.
            self.open(arguments.variables).hand_over(words, takes_lock=command != "watch")
        finally:
            self._state.forget()

    def run_hook(self, argv: Sequence[str], variables: Mapping[str, str]) -> int:
        """Runs a command beside stacks.yaml with the stack's environment, and returns its exit code."""
        target, pulumi = self._target, self.open()
        environ = {**target.environ, **pulumi.environ, **target.task_variables(), **variables}
        environ["TASKLIB_NAMESPACE"] = self._connect().find_namespace() if target.stack.cluster else ""
        if target.manages_kubeconfig:  # Outside the program's folder, the portable value would lead nowhere.
            environ["KUBECONFIG"] = str(target.kubeconfig_file)
        return run_command(Command(argv, target.stack.root, environ), self._state.folder, pulumi.runtime)

    def write(self, *arguments: str) -> None:
        """Runs one of Pulumi's short commands that change state, such as `state delete`."""
        self._state.forget()
        self.open().ask(*arguments)


def build_actions(target: Target, folder: RunFolder, runtime: Runtime) -> list[Action]:
    """Lists the commands of `build:`. They make the program's input, and get no credential from us."""
    root, environ = target.checkout_root or target.stack.root, {**target.environ, **target.task_variables()}

    def build(argv: Sequence[str]) -> None:
        said: list[str] = []
        if code := run_command(Command(argv, root, environ), folder, runtime, said.append):
            why = f": {cause}" if (cause := find_compile_error(said)) else "."
            message = f"The build command `{join(argv)}` exited with {code}{why}"
            raise PulumiError(message, "Pulumi was not run.")

    return [
        Action("run the build command", partial(build, argv), f"Building: {join(argv)}", argv, str(root))
        for argv in target.stack.build
    ]


def run_command(
    command: Command, folder: RunFolder, runtime: Runtime, keep: Callable[[str], object] = str
) -> int:
    """Runs one of the team's own commands, shows what it prints, and returns its exit code."""

    def on_line(line: str) -> None:
        keep(line)
        runtime.emit(OutputLine(line))

    code = stream(command, runtime, folder, on_line)
    runtime.cancellation.check()
    return code
