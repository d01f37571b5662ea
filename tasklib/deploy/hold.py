"""Keeps the stack to one run at a time.

The lease keeps our own runs apart. Plain `pulumi` knows no lease, and some runs have no place for one, so a
run also checks that the state and the update that it has looked at are still the newest.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tasklib.errors import Overtaken, PulumiError
from tasklib.events import Note
from tasklib.pulumi.failures import Locked
from tasklib.releases.history import Release
from tasklib.releases.ledger import Releases
from tasklib.runtime import Runtime
from tasklib.stack.lease import Held, Lease
from tasklib.stack.state import StateStore

RETRY_SECONDS = 2.0


class Hold:
    def __init__(
        self, state: StateStore, releases: Releases, runtime: Runtime, lock_timeout: float | None
    ) -> None:
        self._target, self._state, self._releases, self._runtime = state.target, state, releases, runtime
        self._patience = lock_timeout or 0.0
        self._waiting_since: float | None = None
        self.is_taken = False
        #: The run has got as far as wanting the stack, so its backend and cluster are the right ones.
        self.was_asked_for = False
        self.lease: Lease | None = None
        #: This is the update that was the newest when the run looked.
        self._seen: Future[Release | None] | None = None
        self._seen_pending: set[tuple[str, str]] = set()
        #: These are the ids of this run's own updates.
        self._own: set[str] = set()
        self.is_committed = False
        self.has_updated = False

    @contextmanager
    def taken(self, lease: Lease | None) -> Iterator[None]:
        """Waits for the lease and for Pulumi's lock, and notes what is deployed."""
        with self._keeping(lease):
            self._wait_for_turn()
            self._state.has_moved()  # This reads state again if it was written before we had the lease.
            self._note_what_is_there()
            yield

    @contextmanager
    def leased(self, lease: Lease | None) -> Iterator[None]:
        """Takes only the lease. It serves tasks that must work on a stack whose state is locked or broken."""
        with self._keeping(lease):
            self.require_lease()
            yield

    def require_lease(self) -> None:
        if refusal := self._find_holder():
            raise refusal
        if self.has_lost_lease:
            raise self.overtaken()

    @contextmanager
    def _keeping(self, lease: Lease | None) -> Iterator[None]:
        self.is_taken, self.was_asked_for, self.lease = True, True, lease
        try:
            yield
        finally:
            self.is_taken = False
            if lease:
                with self._runtime.cancellation.shielded():
                    lease.release()

    def look(self) -> None:
        """Takes the present state as the one that the run goes by, unless it is committed to another."""
        if self.is_committed:
            self.is_current()
        else:
            self._wait_for_turn()
            self._note_what_is_there()

    def commit(self) -> None:
        """From now on the run cannot start over, as when it has chosen a release to go back to."""
        self.is_committed = True

    def note_update(self, update_id: str | None) -> None:
        """Takes note of an update of our own. One without an id cannot be told from another's in history."""
        self.is_committed = self.has_updated = True
        if update_id:
            self._own.add(update_id)
        else:
            self._note_what_is_there()

    def note_hook(self) -> None:
        """Accepts what a hook has written to state. An update still shows, in history or by its lock."""
        if not self._find_lock():
            self._state.has_moved()

    def is_current(self, *, with_state: bool = True) -> bool:
        """Whether the run may write, or should look again. Raises Overtaken if it is too late for that."""
        other = self._find_other_run(with_state=with_state)
        if self.has_lost_lease or (other and self.is_committed):
            raise self.overtaken(other)
        return other is None

    @property
    def has_lost_lease(self) -> bool:
        return self.lease is not None and self.lease.is_lost

    def overtaken(self, how: str | None = None) -> Overtaken:
        return Overtaken(
            f"This run was overtaken: {how or 'its lease was taken away'}. "
            "It records no verdict, and rolls nothing back.",
            f"`{self._target.stack.command('pulumi.history')}` shows what runs now.",
        )

    def wait_while_locked(self) -> None:
        """Waits for Pulumi's own lock, for as long as --lock-timeout allows, if the backend shows it."""
        while self._has_time() and (refusal := self._find_lock()):
            self._pause(refusal)

    def wait_after(self, refusal: Locked) -> None:
        """Waits for the lock on which Pulumi has just failed. Raises if the time is up."""
        shown = self._find_lock()
        if not self._has_time():
            raise shown if shown and not refusal.holders else refusal
        self._pause(refusal)
        self.wait_while_locked()
        # Where locks cannot be read, a step in progress still shows that the other run goes on.
        are_hidden = self._target.backend.lock_holders(self._target.name) is None
        while are_hidden and self._has_time() and self._state.read().pending_operations:
            self._pause(refusal)

    def _note_what_is_there(self) -> None:
        self._seen = self._releases.newest_update()
        self._seen_pending = set(self._state.read().pending_operations)

    def _wait_for_turn(self) -> None:
        while refusal := self._find_holder() or self._find_lock():
            if not self._has_time():
                raise refusal
            self._pause(refusal)
        if self.has_lost_lease:
            raise self.overtaken()

    def _find_other_run(self, *, with_state: bool) -> str | None:
        """Says what shows that another run is at work or has been, if anything does."""
        if self._find_holder():
            return "another run holds the stack"
        if not with_state:
            return None
        # A mere `drift` takes the lock on older versions of Pulumi, and that must not cost a run its verdict.
        if not self.is_committed and self._find_lock():
            return "another run has locked the stack"
        has_moved = self._state.has_moved()
        newest, seen = self._releases.newest_update().result(), self._seen and self._seen.result()
        if newest and newest.key not in self._own and not (seen and seen.key == newest.key):
            return f"the stack was updated {newest.describe()}"
        # History lacks an update that is still running, but state has its steps.
        has_moved |= not self._seen_pending.issuperset(self._state.read().pending_operations)
        return "another run has written to the stack's state" if has_moved else None

    def _find_holder(self) -> Held | None:
        try:
            if self.lease:
                self.lease.confirm()
        except Held as refusal:
            return refusal
        return None

    def _find_lock(self) -> Locked | None:
        holders = self._target.backend.lock_holders(self._target.name)
        return Locked(holders) if holders else None

    def _has_time(self) -> bool:
        waited = time.monotonic() - self._waiting_since if self._waiting_since else 0
        return waited < self._patience

    def _pause(self, refusal: PulumiError) -> None:
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            self._runtime.emit(Note(f"{refusal.message} Waiting."))
        time.sleep(min(RETRY_SECONDS, self._patience))
        self._runtime.cancellation.check()
        self._state.forget()
