"""Builds and runs a stack's program and providers, with all that they need in their environment."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from shlex import join
from typing import Any

from tasklib.errors import PulumiError
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.engine import Outcome, run_engine
from tasklib.pulumi.failures import find_compile_error, shortened
from tasklib.pulumi.process import Command, RunFolder, run_shown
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
        with nullcontext() if Arguments.from_words(arguments).only_reads(command) else self._state.changing():
            return run_engine(self.open(variables), self._state.folder, command, arguments, **following)

    def require(self, command: str, arguments: Sequence[str], **following: Any) -> None:
        """Works like `run`, but shows nothing and raises if Pulumi fails."""
        if error := self.run(command, arguments, quiet=True, **following).error:
            raise error

    def import_resource(self, arguments: Sequence[str]) -> None:
        self.write("import", *self._config.write_overlay(), *arguments)

    def hand_over(self, command: str, arguments: Arguments) -> None:
        """Gives an engine command our terminal, and no flags but the stack, its config and the user's."""
        words = [command, "--stack", self._target.name, *self._config.write_overlay(), *arguments.words]
        with self._state.changing():
            # `watch` must not outlive a reader that goes away, since it would never end.
            self.open(arguments.variables).hand_over(words, takes_lock=command != "watch")

    def run_hook(self, argv: Sequence[str], variables: Mapping[str, str]) -> int:
        """Runs a command beside stacks.yaml with the stack's environment, and returns its exit code."""
        target, pulumi = self._target, self.open()
        environ = {**target.environ, **pulumi.environ, **target.task_variables(), **variables}
        environ["TASKLIB_NAMESPACE"] = self._connect().find_namespace() if target.stack.cluster else ""
        if target.manages_kubeconfig:  # Outside the program's folder, the portable value would lead nowhere.
            environ["KUBECONFIG"] = str(target.kubeconfig_file)
        return run_shown(Command(argv, target.stack.root, environ), pulumi.runtime, self._state.folder)[0]

    def write(self, *arguments: str) -> None:
        """Runs one of Pulumi's short commands that change state, such as `state delete`."""
        with self._state.changing():
            self.open().ask(*arguments)


def build_actions(target: Target, folder: RunFolder, runtime: Runtime) -> list[Action]:
    """Lists the commands of `build:`. They make the program's input, and get no credential from us."""
    root, environ = target.checkout_root or target.stack.root, {**target.environ, **target.task_variables()}

    def build(argv: Sequence[str]) -> None:
        code, printed = run_shown(Command(argv, root, environ), runtime, folder)
        if code:
            cause = find_compile_error(printed)
            why = f": {shortened(cause, runtime.redactor)}" if cause else "."
            message = f"The build command `{join(argv)}` exited with {code}{why}"
            raise PulumiError(message, "Pulumi was not run.")

    return [
        Action("run the build command", partial(build, argv), f"Building: {join(argv)}", argv, str(root))
        for argv in target.stack.build
    ]
