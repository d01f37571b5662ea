"""Gets the Pulumi CLI into a stack's backend, and is the one owner of the stack's state."""

import threading
from collections.abc import Callable
from contextlib import suppress

from tasklib import sandbox
from tasklib.errors import Interrupted, TasklibError, UsageError
from tasklib.pulumi import cli
from tasklib.pulumi.arguments import without_variables
from tasklib.pulumi.backends.logins import stand_in_home, stand_in_logins
from tasklib.pulumi.cli import Pulumi, find_pulumi
from tasklib.pulumi.objects import DeployedObject, deployed_objects
from tasklib.pulumi.run_folder import RunFolder
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime, once
from tasklib.secrets import ACCESS_TOKEN
from tasklib.stack.credentials import find_token
from tasklib.stack.target import Target


class Cli:
    def __init__(self, target: Target, folder: RunFolder, runtime: Runtime) -> None:
        self._target, self._folder, self._runtime = target, folder, runtime

    @once
    def open(self) -> Pulumi:
        """Returns a CLI without the passphrase. It can export state, but cannot decrypt secrets."""
        target, runtime = self._target, self._runtime
        executable, token = find_pulumi(target.environ), find_token(target)
        added = stand_in_home(target.environ, self._folder.make()) if runtime.dry else {}
        if token:
            runtime.redactor.add([token])
            added |= {ACCESS_TOKEN: token, **stand_in_logins(target.environ, self._folder.new_path("logins"))}
            added |= {"PULUMI_BACKEND_URL": target.backend.url} if target.backend.url else {}
        environ = without_variables(target.environ)
        pulumi = Pulumi(executable, target.stack, target.project, target.name, environ, runtime)
        return pulumi.with_environ(added)

    @once
    def check_version(self) -> cli.Version:
        found = self.open().find_version()
        cli.require(found)
        return found


class StateStore:
    """Exports state when it is first needed, and keeps it until told that it may have changed."""

    def __init__(self, target: Target, runtime: Runtime) -> None:
        self.target, self._runtime = target, runtime
        self.folder = RunFolder(target.environ)
        self.cli = Cli(target, self.folder, runtime)
        self._kept: tuple[State, list[DeployedObject]] | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        """Removes the run's temporary files, once no export needs them."""
        with self._lock:
            self.folder.remove()

    def prefetch(self) -> None:
        """Begins to read in the background. If that fails, `read` tries again and says why."""
        box, started = self.target.sandbox, threading.Event()
        if self._runtime.dry or (box and not sandbox.is_running(box.name, self._runtime)):
            return  # A sandbox that has yet to start will have another state.

        def load() -> None:
            try:
                with suppress(TasklibError, Interrupted):
                    self._load(started.set)
            finally:
                started.set()

        self.cli.check_version()  # The keyring may have to ask the user, so this is not left to a thread.
        threading.Thread(target=load).start()
        started.wait()  # Beside a caller that keeps Python busy, the thread would start Pulumi too late.

    def read(self) -> State:
        """The state is empty if the stack does not exist."""
        return self._load()[0]

    def list_objects(self) -> list[DeployedObject]:
        return self._load()[1] if self.target.stack.cluster else []

    def require(self) -> State:
        """Works like `read`, but raises if the stack does not exist."""
        target = self.target
        if not self.read().exists:
            raise UsageError(
                f"{target.name} does not exist in {target.backend.label}.",
                f"Deploy it first: {target.stack.command('pulumi.up')}",
            )
        return self.read()

    def forget(self) -> None:
        with self._lock:
            self._kept = None

    def _load(self, on_start: Callable[[], None] = lambda: None) -> tuple[State, list[DeployedObject]]:
        with self._lock:
            if self._kept is None:
                state = State({})
                if not self.target.backend.is_blank():
                    self.cli.check_version()
                    state = self.cli.open().export(on_start=on_start)
                self._kept = state, deployed_objects(state)
            return self._kept
