"""Judges what `pulumi up` has done, and records the verdict as the last thing that a run does."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from tasklib.deploy.actions import DeployAction
from tasklib.deploy.hooks import HookFailed
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.deploy.unchanged import digest_inputs
from tasklib.deploy.update import Update
from tasklib.errors import AccessError, NotReady
from tasklib.events import Note, Warn
from tasklib.files import hashed_name
from tasklib.guards.interface import Facts
from tasklib.guards.review import Review
from tasklib.pulumi.urn import is_default_provider, label_of
from tasklib.releases.history import Release, Stamp
from tasklib.releases.inventory import Inventory, as_before, key_of
from tasklib.releases.record import DEPLOYED, LONGEST_TEXT, MOST_OBJECTS, REJECTED, Entry, LastRun, Record
from tasklib.results import DeployResult, EngineResult, ReleaseVerdict


class Conclusion:
    #: `begin` sets this. The plan was made from it.
    _facts: Facts

    def __init__(
        self, session: Session, request: Request, review: Review, update: Update, result: EngineResult
    ) -> None:
        self._session, self._request, self._review = session, request, review
        self._update, self._result = update, result
        self._started = datetime.now(UTC)
        self._verdict: ReleaseVerdict = "failed"
        #: Whether the stack had no resources before.
        self._is_first = False
        #: This update was the newest before ours.
        self._follows: Release | None = None
        #: If there is nothing to update, this is the update that already deployed it all.
        self._repeated: Release | None = None

    def begin(self, facts: Facts, repeated: Release | None) -> None:
        """Notes what the run starts from, each time that it has looked."""
        self._facts, self._repeated = facts, repeated
        self._follows = self._session.releases.newest_update().result()
        self._is_first = self._is_first or not facts.state.resources

    def plan_verification(self) -> list[DeployAction]:
        waits = self._session.stack.cluster and self._session.options.verify
        description = "wait until everything is ready" if waits else "check that Pulumi has succeeded"
        return [DeployAction(description, self._verify, is_local=True)]

    def plan_record(self) -> list[DeployAction]:
        description = "check that no other run has overtaken this one"
        if self._session.releases.are_recorded:
            description += ", and record the verdict"
        action = DeployAction(
            description, self._record, always=True, is_due=self._has_verdict, note_failure=self._note_failure
        )
        return [action]

    def _verify(self) -> None:
        session, update, result = self._session, self._update, self._result
        result.outputs = session.secret_values.read_outputs()
        session.releases.newest_update()  # History is read while we wait.
        if update.error:
            self._verdict = "not-ready" if isinstance(update.error, NotReady) else "failed"
            if self._review.reaches_cluster and update.has_run:
                seen = update.watchdog and update.watchdog.findings
                result.readiness = seen or session.verifier.diagnose()
            update.require_success()
        self._verdict = "unverified"
        held = self._facts.restoring.held if self._facts.restoring else {}
        if held and isinstance(result, DeployResult):
            result.left_alone = {label_of(urn): reason for urn, reason in held.items()}
        if self._repeated:
            session.hold.commit()
            session.runtime.emit(
                Note("Nothing has changed since the last release, so there is no update to run.")
            )
        has_objects = self._review.reaches_cluster or (
            session.stack.cluster is None and session.state.named_objects()
        )
        if has_objects and session.options.verify:
            is_verified = session.verifier.check(result, only=self._list_deciding(), excused=held)
            # The program as a whole has not run if only a part of it was deployed.
            self._verdict = "ready" if update.is_whole and is_verified else "unverified"

    def _list_deciding(self) -> set[str] | None:
        """Lists the resources that decide the exit code, so that other breakage fails no hotfix."""
        arguments, options = self._update.arguments, self._session.options
        if not (options.target or options.exclude):
            return None
        reached = {
            resource["urn"]
            for resource in self._session.state.read().resources
            if arguments.reaches(resource["urn"])
        }
        return reached | {change.urn for change in self._update.log.changes.changing}

    def _has_verdict(self) -> bool:
        return self._update.has_run or (self._repeated is not None and self._session.hold.is_committed)

    def _note_failure(self, failure: BaseException) -> None:
        """Takes account of what has ended the run after Pulumi succeeded, such as a failed smoke test."""
        if self._verdict != "failed" and isinstance(failure, NotReady | HookFailed):
            self._verdict = "not-ready"
        elif self._verdict == "ready":
            self._verdict = "unverified"

    def _record(self) -> None:
        """Records the verdict. Whatever goes wrong with that, the deploy only warns."""
        session = self._session
        self._result.verdict = self._verdict
        if not (session.releases.are_recorded and self._review.reaches_cluster):
            return
        if self._repeated and self._verdict == "unverified":
            return  # This run has learnt nothing new.
        try:
            session.releases.update_record(self._add_to)
        except AccessError as error:
            hint = (
                "Without it, this release has no verdict. `releases: false` in stacks.yaml keeps no record."
            )
            session.runtime.emit(Warn(f"The release could not be recorded. {error.message}", hint))

    def _add_to(self, record: Record) -> Record:
        session, repeated, changes = self._session, self._repeated, self._update.log.changes
        # A stack that had no resources has no release to return to, whatever an earlier one has left here.
        record = Record() if self._is_first else record
        stamp = repeated.stamp if repeated else self._update.stamp
        assert stamp is not None
        inventory = self._take_inventory(record, stamp)
        entry = self._describe_release(record, stamp, inventory)
        changed = bool(self._request.restores or changes.counts or changes.changing)
        if repeated and any(earlier.id == entry.id for earlier in record.releases):
            entry = entry.model_copy(update={"id": uuid.uuid4().hex[:12], "update": entry.id})
        elif repeated:
            changed = repeated.changed
        rejected = self._reject(record, entry, inventory) if inventory else {}
        record = record.model_copy(update={"backend": session.target.backend.identity})
        record = record.with_run(entry, self._describe_run(entry), changed=changed)
        return record.with_inventories({DEPLOYED + str(stamp.id): inventory, **rejected})

    def _describe_release(self, record: Record, stamp: Stamp, inventory: Inventory | None) -> Entry:
        session, latest = self._session, self._session.releases.read_latest(record)
        config = session.target.project.config | session.config.resolve().config
        version = session.releases.version_in(config)
        ignores_version = version is not None and self._ignores_version(record, version)
        if version:
            version = session.runtime.redactor.hide(version, short_too=False)[:LONGEST_TEXT]
        # History has this update by now, and also counts those of plain Pulumi.
        number = latest.number if latest else 0
        if self._repeated or not latest or latest.key != stamp.id:
            number += 1
        return Entry(
            id=str(stamp.id),
            number=number,
            time=self._started,
            by=session.releases.find_actor(),
            commit=stamp.revision.commit,
            dirty=stamp.revision.dirty,
            version=None if ignores_version else version,
            config=hashed_name(repr(sorted(config.items()))),
            verdict=self._verdict,
            contents=inventory.contents if inventory else None,
            ignores_version=ignores_version,
        )

    def _ignores_version(self, record: Record, version: str) -> bool:
        """Whether the config's version has changed nothing, in this update or in the one that brought it."""
        before = self._follows
        if before is None or self._request.restores:
            return False
        config = before.renamed(record, self._session.target.project.name).config
        if self._session.releases.version_in(config) == version:
            return bool(record.last and record.last.ignores_version)
        return before.succeeded and self._facts.is_whole and self._facts.changes.is_empty

    def _take_inventory(self, record: Record, stamp: Stamp) -> Inventory | None:
        """Takes it from the update's own steps or, if that has failed, from the preview's."""
        session, planned, done = self._session, self._facts.changes, self._update.log.changes
        if (restoring := self._facts.restoring) and self._update.is_whole:
            contents = restoring.release.contents if restoring.match == "inputs" else None
            return replace(restoring.found, contents=contents or restoring.found.contents)
        changes = done if done.is_complete else planned
        if not changes.is_complete:
            return None
        root = session.target.checkout_root
        inventory = session.releases.take_inventory(changes, session.config, stamp, root)
        findings = self._result.readiness
        failing = [key_of(finding.urn) for finding in findings if finding.urn and not finding.passes()]
        # Hidden inputs make a new commit look different, but Pulumi knows when nothing has changed.
        is_same = planned.is_empty or (
            planned.changing and all(change.forced and not change.fields for change in planned.changing)
        )
        follows = self._follows
        is_next = follows and follows.succeeded and record.last and record.last.update_id == follows.key
        before = record.read_inventory(follows.key) if follows and is_next and is_same else None
        contents = before.contents if before and before.secrets == inventory.secrets else None
        return replace(inventory, contents=contents or inventory.contents, failing=failing)

    def _reject(self, record: Record, entry: Entry, deployed: Inventory) -> dict[str, Inventory | None]:
        """Notes what a rollback by hand has taken away, and forgets what is now deployed again on purpose."""
        changes: dict[str, Inventory | None] = {
            REJECTED + rejected.id: None
            for rejected, taken_away in record.list_rejected()
            if taken_away.resources.keys() <= taken_away.list_alike(deployed)
        }
        if self._request.restores and not self._request.is_automatic:
            for release_id, left in self._list_left(record, entry):
                if (taken_away := left.without(deployed, self._facts.changes)).resources:
                    changes[REJECTED + release_id] = taken_away
        return changes

    def _list_left(self, record: Record, rollback: Entry) -> Iterator[tuple[str, Inventory]]:
        """Yields what ran before the rollback. A failed release has left parts of the one before it."""
        session, restoring, follows = self._session, self._facts.restoring, self._follows
        if restoring and follows and not (record.last and record.last.update_id == follows.key):
            # A run that was killed has recorded nothing, so the rollback's own entry has to keep this.
            before = as_before(restoring.whole)
            left = session.releases.take_inventory(before, session.config, session.releases.find_stamp())
            yield rollback.id, replace(left, source="", number=rollback.number - 1)
        for entry in reversed(record.releases):
            if recorded := record.read_inventory(entry.update_id):
                yield entry.id, recorded
            if entry.verdict != "failed":
                return

    def _describe_run(self, entry: Entry) -> LastRun:
        session = self._session
        is_plain = self._update.is_whole and not (session.options.arguments or self._request.restores)
        run = LastRun(
            started=self._started,
            state_time=session.state.read().written,
            state=session.state.read().digest,
            inputs=digest_inputs(session.stack, session.releases, session.config) if is_plain else None,
            needs=self._request.needs,
            objects=self._list_objects(),
        )
        return run.model_copy(update={"checksum": run.find_checksum(entry.version)})

    def _list_objects(self) -> tuple[tuple[str, str, str, str | None], ...] | None:
        """Lists the objects if all are on the stage's cluster, so that `stacks.status` needs no Pulumi."""
        session, connection = self._session, self._session.connect()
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
