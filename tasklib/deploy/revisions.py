"""Answers the guards' questions about what runs and what is about to be deployed."""

from contextlib import suppress

from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError
from tasklib.guards.interface import Running
from tasklib.releases.history import Release
from tasklib.releases.program import Revision
from tasklib.releases.record import Entry, Record


class LiveRevisions:
    def __init__(self, session: Session) -> None:
        self._session, self._releases = session, session.releases

    def find_record(self) -> Record:
        with suppress(AccessError):  # The deploy itself says what is wrong with access.
            return self._releases.read_record_as_user()
        return Record()

    def find_running(self) -> Running | None:
        """History takes another Pulumi process, so for a mere warning a record that is up to date will do."""
        last: Entry | Release | None = None
        if self._session.stack.deploy_from:
            last = self._releases.read_latest(Record())
        elif self._session.stack.releases:
            record, written = self._releases.read_record(), self._session.state.read().written
            is_current = record.last_run and record.last_run.state_time == written
            with suppress(TasklibError):
                last = record.last if is_current else self._releases.read_latest(record)
        return Running(last.commit, last.describe()) if last and last.commit else None

    def read_own(self) -> Revision:
        return self._releases.read_revision()

    def contains(self, commit: str) -> bool | None:
        return self._releases.repository.contains("HEAD", commit)

    def is_on_branch(self, branch: str) -> bool | None:
        return self._releases.repository.is_on_branch(branch, "HEAD")
