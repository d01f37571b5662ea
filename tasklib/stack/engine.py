"""Runs a stack's program and providers, with all that they need in their environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.engine import Outcome, applies, run_engine
from tasklib.pulumi.run_folder import RunFolder
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target


class Engine:
    def __init__(
        self,
        target: Target,
        state: StateStore,
        encryption: Encryption,
        connect: Callable[[], Connection],
        folder: RunFolder,
    ) -> None:
        self._target, self._state, self._encryption = target, state, encryption
        self._connect, self._folder = connect, folder
        #: This leads to the last run that the user was shown, on a backend that has a page for it.
        self.link: str | None = None

    def open(self, added: Mapping[str, str] | None = None) -> Pulumi:
        """Returns a CLI that can decrypt, and whose providers can reach the cluster."""
        # The provider leaves a copy of its kubeconfig in TMPDIR, so that is a folder which we remove.
        environ = {"TMPDIR": str(self._folder.make())}
        if self._target.manages_kubeconfig:
            environ |= self._connect().account.child_environ()
        return self._encryption.open().with_environ({**environ, **(added or {})})

    def run(self, operation: str, arguments: Sequence[str], **following: Any) -> Outcome:
        """Takes the keyword arguments of `run_engine`."""
        try:
            outcome = run_engine(self.open(), self._folder, operation, arguments, **following)
        finally:
            if applies(operation, arguments):
                self._state.forget()
        self.link = self.link if following.get("quiet") else outcome.link
        return outcome
