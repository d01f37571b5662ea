"""Writes one update into the stack's record. Whatever goes wrong with that, the deploy only warns."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from tasklib.deploy.session import Session
from tasklib.deploy.verification import list_subjects
from tasklib.errors import AccessError
from tasklib.events import Warn
from tasklib.files import hashed_name
from tasklib.pulumi.urn import is_default_provider
from tasklib.releases.history import Stamp
from tasklib.releases.record import LONGEST_TEXT, MOST_OBJECTS, Entry, LastRun, Record, ReleaseVerdict


def digest_inputs(session: Session) -> str:
    """Sums up the program, settings and config, alike on every machine."""
    stack = session.stack
    settings = repr(replace(stack, cluster=None)).replace(str(stack.root), "")
    file = session.config.overlaid(session.config.find())
    cluster = stack.cluster and stack.cluster.name
    return hashed_name(session.releases.read_revision().files, settings, cluster, file.settings)


class Recorder:
    """Make it just before Pulumi starts, when the stack file is as Pulumi will read it."""

    def __init__(self, session: Session, stamp: Stamp, *, is_whole: bool, needs: str | None) -> None:
        self._session, self._needs = session, needs
        config = session.target.project.config | session.config.overlaid(session.config.find()).config
        version = session.releases.version_in(config)
        self._entry = Entry(
            id=str(stamp.id),
            time=datetime.now(UTC),
            by=str(stamp.by),
            commit=stamp.revision.commit,
            dirty=stamp.revision.dirty,
            version=version and session.runtime.redactor.hide(version)[:LONGEST_TEXT],
            config=hashed_name(repr(sorted(config.items()))),
            verdict="unverified",
        )
        self._inputs = digest_inputs(session) if is_whole and not stamp.restores else None
        self._is_new_stack = not session.state.read().resources
        self._is_writable = session.releases.are_recorded
        #: This is the record as this run last left it.
        self.record = Record()

    def note_update(self, *, changed: bool) -> None:
        """Comes before the wait for readiness, so that releases are in order and a kill loses none."""

        def change(record: Record) -> Record:
            # A stack without resources has no release to return to, whatever an earlier one left here.
            record = Record() if self._is_new_stack else record
            ours = record.model_copy(update={"backend": self._session.target.backend.identity})
            return ours.with_update(self._entry, changed=changed)

        self._write(change)

    def note_verdict(self, verdict: ReleaseVerdict, *, with_state: bool = True) -> None:
        entry = self._entry.model_copy(update={"verdict": verdict})
        newest = self.record.last.id if self.record.last else None
        self._write(
            lambda record: record.with_verdict(entry, self._last_run() if with_state else None, newest=newest)
        )

    def _last_run(self) -> LastRun:
        run = LastRun(
            started=self._entry.time,
            state_time=self._session.state.read().written,
            inputs=self._inputs,
            needs=self._needs,
            objects=self._list_objects(),
        )
        return run.model_copy(update={"checksum": run.find_checksum(self._entry.version)})

    def _list_objects(self) -> tuple[tuple[str, str, str, str | None], ...] | None:
        """With these, `stacks.status` needs no Pulumi process. It looks for them on the stage's cluster."""
        session, connection = self._session, self._session.connect()
        providers = {each.provider for each in session.state.list_objects()}
        if not all(is_default_provider(each) or connection.is_ours(each) for each in providers):
            return None
        objects = [each.object for each in list_subjects(session, connection.client_for) if not each.advisory]
        listed = tuple((each.api_version, each.kind, each.name, each.namespace) for each in objects)
        return listed if len(listed) <= MOST_OBJECTS else None

    def _write(self, change: Callable[[Record], Record]) -> None:
        session = self._session
        try:
            if self._is_writable:
                with session.runtime.cancellation.shielded():
                    self.record = session.releases.open_store().update(change)
        except AccessError as error:
            self._is_writable = False
            hint = (
                "Without it, this release has no verdict. `releases: false` in stacks.yaml keeps no record."
            )
            session.runtime.emit(Warn(f"The release could not be recorded. {error.message}", hint))
