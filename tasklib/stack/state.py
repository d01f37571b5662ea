"""Gets the Pulumi CLI into a stack's backend, and is the one owner of the stack's state."""

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from tasklib import files, sandbox
from tasklib.config.stack import Stack
from tasklib.errors import AGAIN, Interrupted, Overtaken, Refused, TasklibError, UsageError
from tasklib.events import Note
from tasklib.pulumi import cli
from tasklib.pulumi.arguments import without_variables
from tasklib.pulumi.cli import Pulumi, find_pulumi
from tasklib.pulumi.logins import stand_in_home, stand_in_logins
from tasklib.pulumi.objects import DeployedObject, deployed_objects
from tasklib.pulumi.process import RunFolder
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of
from tasklib.runtime import Runtime, once
from tasklib.secrets import ACCESS_TOKEN
from tasklib.stack.credentials import find_token, secrets_in
from tasklib.stack.target import Target, locate

KEPT_BACKUPS = 20
T = TypeVar("T")


class Cli:
    """Finds the Pulumi CLI, and logs it in to the stack's backend."""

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
        self._fingerprint: str | None = None
        self._lock = threading.Lock()
        self._background = ThreadPoolExecutor(1)

    def close(self) -> None:
        """Removes the run's temporary files, once no Pulumi process needs them."""
        self._background.shutdown(cancel_futures=True)
        with self._lock:
            self.folder.remove()

    def in_background(self, question: Callable[[], T]) -> Future[T]:
        """Asks the backend beside the work in the foreground. An interrupted run still needs the answer."""

        def ask() -> T:
            with self._runtime.cancellation.shielded():
                return question()

        return self._background.submit(ask)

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
        """Returns the stack's state, which is empty if the stack does not exist."""
        return self._load()[0]

    def named_objects(self) -> list[DeployedObject]:
        """Lists what state names, with no request. `Connection.list_objects` has all the objects."""
        return self._load()[1]

    def require(self) -> State:
        """Works like `read`, but raises if the stack does not exist."""
        target = self.target
        if not self.read().exists:
            raise UsageError(
                f"{target.name} does not exist in {target.backend.label}.",
                f"Deploy it first: {target.stack.command('pulumi.up')}",
            )
        return self.read()

    def read_other(self, project: str, name: str) -> State:
        """Reads the state of another project's stack in the same backend."""
        if self.target.backend.is_blank():
            return State({})
        other = replace(self.cli.open(), project=replace(self.target.project, name=project), name=name)
        folder, url = self.folder.new_path("project"), self.target.backend.absolute_url
        return other.in_empty_project(folder, url).export()

    def forget(self) -> None:
        """Has the next `read` ask the backend again."""
        with self._lock:
            self._kept = None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wraps a command that may write state. What any thread has read before it ends is forgotten."""
        try:
            yield
        finally:
            self.forget()

    def has_moved(self) -> bool:
        """Whether the backend now has another state than the one that `read` gave. If so, it gives that."""
        before = self._load()
        if self._fingerprint and self._fingerprint == self.target.backend.fingerprint(self.target.name):
            return False
        self.forget()
        if self.read() != before[0]:
            return True
        self._kept = before
        return False

    def edit(self, reason: str, change: Callable[[State], State], pulumi: Pulumi) -> None:
        """Replaces the state that was read by a changed copy, and keeps a backup. `pulumi` must decrypt.

        Pulumi's import has no precondition. Comparing just before it narrows the race, but cannot close it.
        """
        before = self.read()
        after = change(before)
        if after == before:
            return
        self.refuse_pending_operations()
        backup = self._save_backup(before)
        if self.has_moved():
            raise Overtaken(
                f"The state of {self.target.name} has just changed, so it was left alone.", None, [[AGAIN]]
            )
        with self.changing():
            pulumi.import_state(after, self.folder.new_path("state.json"))
        self._runtime.emit(Note(f"Edited state to {reason}. The state before that is in {backup}"))

    def refuse_pending_operations(self) -> None:
        """Raises if state has operations whose end is not known, since an import would drop them."""
        if pending := [f"{operation} {label_of(urn)}" for operation, urn in self.read().pending_operations]:
            clear = self.target.stack.argv("pulumi.run", "--", "refresh", "--yes", "--clear-pending-creates")
            raise Refused(
                f"An update of {self.target.name} is running, or was cut short, while {', '.join(pending)}. "
                "Editing state would drop the record of that.",
                "Wait for it. If it is dead, look at these in the cluster, and delete any that were created.",
                [clear, [AGAIN]],
            )

    def _save_backup(self, state: State) -> Path:
        target = self.target
        name = f"{target.project.name}-{target.stack.stage}-{files.hashed_name(target.backend.identity)[:8]}"
        folder = files.private_dir(files.state_dir() / "state-backups" / name)
        path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
        files.write_atomically(path, json.dumps(state.document))
        for old in sorted(folder.glob("*Z.json"))[:-KEPT_BACKUPS]:
            old.unlink(missing_ok=True)
        return path

    def _load(self, on_start: Callable[[], None] = lambda: None) -> tuple[State, list[DeployedObject]]:
        with self._lock:
            if self._kept is None:
                # This comes before the export, so that a write in between counts as a change.
                self._fingerprint = self.target.backend.fingerprint(self.target.name)
                state = State({})
                if not self.target.backend.is_blank():
                    self.cli.check_version()
                    state = self.cli.open().export(on_start=on_start)
                self._kept = state, deployed_objects(state)
            return self._kept


def read_state(stack: Stack, runtime: Runtime) -> State:
    """Reads the state of another stack. It is empty for one that does not exist."""
    target = locate(stack, runtime)
    runtime.redactor.add(secrets_in(target.environ))
    with closing(StateStore(target, runtime)) as store:
        return store.read()
