"""One run on one stack: its Pulumi, state, stack file and cluster, each fetched once and only if used."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from tasklib import sandbox
from tasklib.config.stack import Stack
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Note, Warn
from tasklib.pulumi import version
from tasklib.pulumi.checkpoint import read_checkpoint
from tasklib.pulumi.cli import Pulumi, find_pulumi
from tasklib.pulumi.engine import Outcome, run_engine
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.objects import DeployedObject, deployed_objects
from tasklib.pulumi.run_folder import RunFolder
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime, lazy
from tasklib.workflows import pulumi_secrets
from tasklib.workflows.options import Options
from tasklib.workflows.stack_setup import starting_stack_file
from tasklib.workflows.target import Target, locate

if TYPE_CHECKING:
    from tasklib.workflows.connection import Connection

LOCK_RETRY_SECONDS = 2


class NoSuchStack(UsageError):
    def __init__(self, target: Target) -> None:
        super().__init__(
            f"{target.name} does not exist in {target.backend.label}.",
            f"Deploy it first: {target.stack.command('pulumi.up')}",
        )


class Session:
    """A context manager."""

    def __init__(self, stack: Stack, options: Options, runtime: Runtime) -> None:
        self.target = locate(stack, runtime)
        self.stack = stack
        self.options = options
        self.runtime = runtime
        self.environ = self.target.environ(runtime)
        #: The guards that objected but did not stop the run.
        self.overridden: set[str] = set()
        #: What the program declares, once a trial preview has been needed.
        self.trial: EventLog | None = None
        self._cleanup = ExitStack()
        self._background = self._cleanup.enter_context(ThreadPoolExecutor(1))
        self._export: Future[State | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    @lazy
    def folder(self) -> RunFolder:
        folder = RunFolder(self.environ)
        self._cleanup.callback(folder.remove)
        return folder

    @lazy
    def pulumi(self) -> Pulumi:
        """Enough to read state; `unlocked` can decrypt too."""
        executable = find_pulumi(self.environ)
        environ = self.environ | pulumi_secrets.access_token(self.target, self.environ)
        return Pulumi(executable, self.stack, self.target.project, self.target.name, environ, self.runtime)

    @lazy
    def unlocked(self) -> Pulumi:
        settings = self.stack_file.settings
        encryption = settings if settings.keys() & {"encryptionsalt", "secretsprovider"} else None
        added = pulumi_secrets.passphrase(
            self.target, encryption or self.state.encryption, self.environ, self.runtime
        )
        return self.pulumi.with_environ(added)

    @lazy
    def stack_file(self) -> StackFile:
        return starting_stack_file(self.target)

    @lazy
    def connection(self) -> "Connection":
        """Only for a stack that has a cluster."""
        from tasklib.workflows.connection import Connection  # its imports overlap with reading state

        return Connection(self)

    def start_sandbox(self) -> None:
        if self.target.sandbox and not self.runtime.dry:
            sandbox.start(self.target.sandbox.name, self.runtime)

    def prefetch_state(self) -> None:
        if self._export is None:
            self.start_reading_state()

    def start_reading_state(self, *, to_import: bool = False) -> None:
        """Also drops what was read before. State `to_import` again always comes from Pulumi itself."""
        for derived in ("objects", "revealed_state"):
            self.__dict__.pop(derived, None)
        self._export = self._background.submit(self._read_state, self.pulumi, to_import)

    @property
    def exists(self) -> bool:
        return self._exported() is not None

    @property
    def state(self) -> State:
        return self._exported() or State({})

    def state_is_readable(self) -> bool:
        """For tasks that a cluster's administrator may run with no access to the backend."""
        try:
            self._exported()
        except TasklibError as error:
            self.runtime.emit(Warn(f"Cannot compare the cluster with the stack's state. {error.message}"))
            return False
        return True

    @lazy
    def revealed_state(self) -> State:
        return self.unlocked.export(show_secrets=True) or State({})

    @lazy
    def objects(self) -> list[DeployedObject]:
        return deployed_objects(self.state) if self.stack.cluster else []

    @property
    def timeout(self) -> float:
        return self.stack.timeout if self.options.timeout is None else self.options.timeout

    def require_stack(self) -> None:
        if not self.exists:
            raise NoSuchStack(self.target)

    def require_flags(self, arguments: Sequence[str], *, refreshing: bool = False) -> None:
        version.require(self.pulumi.version(), arguments, refreshing=refreshing)

    def for_program(self, added: Mapping[str, str] | None = None) -> Pulumi:
        """With everything that the program and its providers need."""
        environ = {"TMPDIR": str(self.folder.path)}
        if self.stack.cluster:
            environ |= self.connection.child_environ()
        return self.unlocked.with_environ({**environ, **(added or {})})

    def run(self, operation: str, arguments: Sequence[str], **following: Any) -> Outcome:
        """Runs Pulumi's engine, waiting up to --lock-timeout for another run to finish."""
        deadline = time.monotonic() + (self.options.lock_timeout or 0)
        pulumi, waiting = self.for_program(), False
        while True:
            outcome = run_engine(pulumi, self.folder, operation, arguments, **following)
            if not isinstance(outcome.error, Locked) or time.monotonic() >= deadline:
                return outcome
            if not waiting:
                self.runtime.emit(Note(f"{outcome.error.message} Waiting."))
            waiting = True
            time.sleep(min(LOCK_RETRY_SECONDS, max(0, deadline - time.monotonic())))

    def _exported(self) -> State | None:
        self.prefetch_state()
        assert self._export is not None
        return self._export.result()

    def _read_state(self, pulumi: Pulumi, to_import: bool) -> State | None:
        version.require(pulumi.version())
        backend, project = self.target.backend, self.target.project
        if backend.is_blank(project):
            return None
        folder = None if to_import else backend.folder(project)
        return (folder and read_checkpoint(folder, project.name, self.stack.stage)) or pulumi.export()
