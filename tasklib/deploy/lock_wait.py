"""Waits for another run to let go of the stack, for as long as --lock-timeout allows."""

import time
from collections.abc import Sequence

from tasklib.events import Note
from tasklib.pulumi import locks
from tasklib.pulumi.failures import Locked
from tasklib.runtime import Runtime
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

RETRY_SECONDS = 2.0


class LockWait:
    def __init__(self, target: Target, state: StateStore, runtime: Runtime, timeout: float | None) -> None:
        self._target, self._state, self._runtime = target, state, runtime
        self._timeout = 0.0 if runtime.dry else timeout or 0.0
        self._since: float | None = None

    def wait_while_held(self) -> None:
        """Returns at once on a backend whose locks cannot be read."""
        while self._has_time() and (holders := self._target.backend.lock_holders(self._target.name)):
            self._pause(_locked_by(holders))

    def wait_after(self, refusal: Locked) -> None:
        """Raises the refusal if the time is up."""
        holders = self._target.backend.lock_holders(self._target.name)
        if holders and not refusal.holders:
            refusal.message = _locked_by(holders)
        if not self._has_time():
            raise refusal
        self._pause(refusal.message)
        self.wait_while_held()
        # Where locks cannot be read, a step in progress still shows that the other run goes on.
        while holders is None and self._has_time() and self._state.read().pending_operations:
            self._pause(refusal.message)

    def _has_time(self) -> bool:
        return self._timeout > (time.monotonic() - self._since if self._since else 0)

    def _pause(self, message: str) -> None:
        if self._since is None:
            self._since = time.monotonic()
            self._runtime.emit(Note(f"{message} Waiting."))
        time.sleep(min(RETRY_SECONDS, self._timeout))
        self._runtime.cancellation.check()
        self._state.forget()


def _locked_by(holders: Sequence[locks.Holder | None]) -> str:
    return f"The stack is locked by {locks.describe(holders)}."
