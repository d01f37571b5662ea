"""Works out what the record of releases is to say of a run."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.deploy.unchanged import digest_inputs
from tasklib.deploy.update import Update
from tasklib.events import Finding
from tasklib.files import hashed_name
from tasklib.pulumi.urn import is_default_provider
from tasklib.releases.history import Stamp
from tasklib.releases.inventory import Inventory, key_of
from tasklib.releases.record import DEPLOYED, LONGEST_TEXT, MOST_OBJECTS, REJECTED, Entry, LastRun, Record
from tasklib.results import ReleaseVerdict


@dataclass(frozen=True)
class Recording:
    session: Session
    request: Request
    update: Update
    started: datetime
    verdict: ReleaseVerdict
    findings: Sequence[Finding]

    def add_to(self, record: Record) -> Record:
        session, update, judged = self.session, self.update, self.update.unchanged_since
        # A stack that had no resources has no release to return to, whatever an earlier one has left here.
        record = Record() if update.is_first else record
        stamp, latest = judged.stamp if judged else update.stamp, session.releases.read_latest(record)
        assert stamp is not None and update.facts is not None
        config = session.target.project.config | session.config.resolve().config
        version, inventory = session.releases.version_in(config), self._take_inventory(record, stamp)
        ignores_version = self._ignores_version(record, version)
        entry = Entry(
            id=str(stamp.id),
            # History has this update by now, and also counts those of plain Pulumi.
            number=latest.number + (judged is not None or latest.key != stamp.id) if latest else 1,
            time=self.started,
            by=session.releases.find_actor()[:LONGEST_TEXT],
            commit=stamp.revision.commit,
            dirty=stamp.revision.dirty,
            version=None
            if ignores_version
            else version and session.runtime.redactor.hide(version, short_too=False)[:LONGEST_TEXT],
            config=hashed_name(repr(sorted(config.items()))),
            verdict=self.verdict,
            contents=inventory.contents if inventory else None,
            ignores_version=ignores_version,
        )
        changed = bool(self.request.restores or update.log.changes.counts or update.log.changes.changing)
        if judged and any(earlier.id == entry.id for earlier in record.releases):
            entry = entry.model_copy(update={"id": uuid.uuid4().hex[:12], "update": entry.id})
        elif judged:
            changed = judged.changed
        rejected = self._reject(record, inventory)
        record = record.model_copy(update={"backend": session.target.backend.identity})
        record = record.with_run(entry, self._describe_run(entry), changed=changed)
        return record.with_inventories({DEPLOYED + str(stamp.id): inventory, **rejected})

    def _ignores_version(self, record: Record, version: str | None) -> bool:
        """Whether the config's version has changed nothing, in this update or in the one that brought it."""
        before, facts, releases = self.update.follows, self.update.facts, self.session.releases
        if before is None or facts is None or version is None or self.request.restores:
            return False
        if releases.version_in(before.config) == version:
            return bool(record.last and record.last.ignores_version)
        return before.succeeded and facts.is_whole and facts.changes.is_empty

    def _take_inventory(self, record: Record, stamp: Stamp) -> Inventory | None:
        """The update's own steps know the most. If it has failed, the preview tells what it was to deploy."""
        session, update = self.session, self.update
        assert update.facts is not None
        changes = update.log.changes if update.log.changes.is_complete else update.facts.changes
        if (restoring := update.facts.restoring) and update.is_whole:
            contents = restoring.release.contents if restoring.match == "inputs" else None
            return replace(restoring.found, contents=contents or restoring.found.contents)
        if not changes.is_complete:
            return None
        inventory = session.releases.take_inventory(
            changes, session.config, stamp, session.target.checkout_root
        )
        failing = [key_of(finding.urn) for finding in self.findings if finding.urn and not finding.passes()]
        # Hidden inputs make a new commit look different, but Pulumi knows when nothing has changed.
        last, planned = record.last, update.facts.changes
        is_next = (
            last and update.follows and update.follows.succeeded and last.update_id == update.follows.key
        )
        is_same = planned.is_empty or (
            planned.changing and all(change.forced and not change.fields for change in planned.changing)
        )
        before = record.read_inventory(last.update_id) if last and is_next and is_same else None
        contents = before.contents if before and before.secrets == inventory.secrets else None
        return replace(inventory, contents=contents or inventory.contents, failing=failing)

    def _reject(self, record: Record, deployed: Inventory | None) -> dict[str, Inventory | None]:
        """A rollback by hand rejects the release that it leaves.

        Deploying one again on purpose lifts that.
        """
        if deployed is None:
            return {}
        changes: dict[str, Inventory | None] = {
            REJECTED + entry.id: None
            for entry, taken_away in record.list_rejected()
            if taken_away.resources.items() <= deployed.resources.items()
        }
        last = record.last
        left = last and record.read_inventory(last.update_id)
        if last and left and self.request.restores and not self.request.is_automatic:
            taken_away = left.without(deployed)
            changes[REJECTED + last.id] = taken_away if taken_away.resources else None
        return changes

    def _describe_run(self, entry: Entry) -> LastRun:
        session = self.session
        is_plain = self.update.is_whole and not (session.options.arguments or self.request.restores)
        run = LastRun(
            started=self.started,
            state_time=session.state.read().written,
            state=session.state.read().digest,
            inputs=digest_inputs(session.stack, session.releases, session.config) if is_plain else None,
            needs=self.request.needs,
            objects=self._list_objects(),
        )
        return run.model_copy(update={"checksum": run.find_checksum(entry.version)})

    def _list_objects(self) -> tuple[tuple[str, str, str, str | None], ...] | None:
        """With these, `stacks.status` needs no Pulumi process. It looks for them on the stage's cluster."""
        session, connection = self.session, self.session.connect()
        providers = {deployed.provider for deployed in session.state.named_objects()}
        if not all(is_default_provider(provider) or connection.is_ours(provider) for provider in providers):
            return None
        objects = [
            subject.object
            for subject in session.verifier.list_subjects(connection.client_for)
            if not subject.advisory
        ]
        listed = tuple(
            (deployed.api_version, deployed.kind, deployed.name, deployed.namespace) for deployed in objects
        )
        return listed if len(listed) <= MOST_OBJECTS else None
