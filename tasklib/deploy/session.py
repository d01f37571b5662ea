"""The parts of one stack that a task works with. Each has one job, and does nothing until it is asked."""

from collections.abc import Callable
from typing import Self

from tasklib import sandbox
from tasklib.config.stack import Stack
from tasklib.options import Options
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.ledger import Releases
from tasklib.runtime import Runtime, once
from tasklib.stack.account import Account
from tasklib.stack.config import StackConfig
from tasklib.stack.connection import Connection
from tasklib.stack.credentials import secrets_in
from tasklib.stack.encryption import Encryption
from tasklib.stack.engine import Engine
from tasklib.stack.secret_values import SecretValues
from tasklib.stack.setup import StackSetup
from tasklib.stack.state import StateStore
from tasklib.stack.target import locate


class Session:
    """Puts the parts together. It owns the run's temporary files, and removes them on exit."""

    def __init__(
        self,
        stack: Stack,
        options: Options,
        runtime: Runtime,
        state: StateStore | None = None,
        rewrite: Callable[[StackFile], StackFile] = lambda file: file,
    ) -> None:
        """The `state` may be that of another checkout. `rewrite` changes the config for this run."""
        self.stack, self.options, self.runtime = stack, options, runtime
        self.state = state or StateStore(locate(stack, runtime), runtime)
        self.target = target = self.state.target
        runtime.redactor.allow([stack.project, stack.stage, stack.namespace or "", *target.name.split("/")])
        runtime.redactor.add(secrets_in(target.environ))
        self.cli, self.folder = self.state.cli, self.state.folder
        self.config = StackConfig(target, options.config, self.folder, runtime, rewrite)
        self.encryption = Encryption(target, self.cli, self.state, self.config, runtime)
        self.setup = StackSetup(target, self.state, self.config, self.encryption, self.folder, runtime)
        self.engine = Engine(target, self.state, self.encryption, self.connect, self.folder)
        self.secret_values = SecretValues(self.state, self.encryption, self.connect, runtime)
        self.releases = Releases(target, self.cli, self.encryption, self.connect, runtime)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.state.close()

    @property
    def deadline(self) -> float | None:
        """Unlike the setting `timeout`, this also ends Pulumi's own wait."""
        return self.stack.deadline if self.options.timeout is None else self.options.timeout

    @property
    def timeout(self) -> float:
        return self.stack.timeout if self.deadline is None else self.deadline

    @once
    def connect(self) -> Connection:
        """Reads the user's access to the cluster, but sends no request yet. The stack must have a cluster."""
        account = Account(self.target, self.runtime, spans_clusters=self.options.spans_clusters)
        return Connection(self.target, account, self.state, self.config, self.encryption, self.runtime)

    def start_sandbox(self) -> None:
        box = self.target.sandbox
        if box and not self.runtime.would(f"start the sandbox {box.name}, unless it is running"):
            sandbox.start(box.name, self.runtime)
