"""A stack's releases: its record in the cluster, Pulumi's history, and the program that is on disk."""

import getpass
import json
import os
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tasklib.errors import AccessError, TasklibError, UsageError
from tasklib.git import Repository
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.stack_file import StackFile, parse_key, spell_key
from tasklib.pulumi.state import State
from tasklib.releases.config import holds_secret, leaves, plain_text, value_at
from tasklib.releases.history import Release, Stamp, list_releases, newest_salted, newest_update
from tasklib.releases.inventory import Ingredients, Inventory, take_inventory
from tasklib.releases.program import Program, Revision
from tasklib.releases.record import LONGEST_TEXT, Record, RecordStore, parse
from tasklib.results import ReleaseRow
from tasklib.runtime import Runtime, once
from tasklib.stack.config import StackConfig
from tasklib.stack.config_map import StackConfigMap
from tasklib.stack.connection import Connection
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

#: GitHub Actions and GitLab CI name the person who started a job in these.
CI_ACTORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
RECENT_UPDATES = 10
#: This is an entry of `pulumi stack history --json`.
HistoryEntry = dict[str, Any]


class Releases:
    def __init__(
        self,
        target: Target,
        state: StateStore,
        connect: Callable[[], Connection],
        runtime: Runtime,
    ) -> None:
        self.target, self.state, self._connect = target, state, connect
        self._recent: tuple[State, Future[list[HistoryEntry]], Future[Release | None]] | None = None
        self.are_recorded = target.stack.releases and target.stack.cluster is not None
        self.repository = Repository(target.project.directory, runtime)
        self.program = Program(target.stack, target.project, self.repository)

    @once
    def read_revision(self) -> Revision:
        return self.program.read_revision()

    @once
    def find_actor(self) -> str:
        in_ci = next(filter(None, map(self.target.environ.get, CI_ACTORS)), None)
        if actor := in_ci or self.repository.ask("config", "user.email"):
            return actor[:LONGEST_TEXT]
        with suppress(KeyError, OSError):  # A container may run under a user ID that has no name.
            return f"{getpass.getuser()}@{socket.gethostname()}"
        return socket.gethostname()

    def is_deployed_by(self, update: Release, config_digest: str) -> bool:
        """Whether the update ran this program and config, from a commit that will do for a rollback."""
        theirs, ours = update.stamp.revision, self.read_revision()
        if (theirs.files, update.stamp.config, theirs.dirty) != (ours.files, config_digest, ours.dirty):
            return False
        if theirs.commit == ours.commit:
            return True
        return bool(theirs.commit and ours.commit and self.repository.is_ancestor(theirs.commit, ours.commit))

    def version_in(self, config: Mapping[str, Any]) -> str | None:
        """Gives the value of `version_key`, or None if that is missing or a secret."""
        return plain_text(
            value_at(config, parse_key(self.target.stack.version_key, self.target.project.name))
        )

    def version_of(self, release: Release) -> str | None:
        return (
            None if release.ignores_version else self.version_in(release.config) or release.recorded_version
        )

    def as_row(self, release: Release) -> ReleaseRow:
        return {
            "number": release.number,
            "time": release.time,
            "by": release.stamp.by,
            "commit": release.commit,
            "dirty": release.stamp.revision.dirty,
            "version": self.version_of(release),
            "verdict": release.verdict,
        }

    def read_committed(self, file: StackFile, commit: str) -> StackFile:
        """Returns the stack file as the commit has it. It is empty if git lacks that, or it was broken."""
        text = self.repository.ask(
            "show", f"{commit}:./{os.path.relpath(file.path, self.target.project.directory)}"
        )
        with suppress(UsageError):
            if (committed := replace(file, text=text or "")).config:
                return committed
        return replace(file, text="")

    def list_committed(self, file: StackFile, since: str) -> list[StackFile]:
        """Gives the stack file as that commit has it, and then each later version in this checkout."""
        self.repository.obtain(since)
        path = f":(literal){os.path.relpath(file.path, self.target.project.directory)}"
        later = [commit for commit, _ in self.repository.list_commits(since, "HEAD", path)]
        return [self.read_committed(file, commit) for commit in (since, *later)]

    def take_inventory(
        self, changes: ChangeSet, config: StackConfig, stamp: Stamp, checkout: Path | None = None
    ) -> Inventory:
        """Sums up the changes with the stamp's salt. A rollback gives the root of its `checkout`."""
        project, values = self.target.project.name, config.resolve().config
        secrets = {spell_key(path, project): value for path, value in leaves(values) if holds_secret(value)}
        revision = stamp.revision if checkout else self.read_revision()
        folder = str((checkout or self.target.stack.root).resolve())
        files, code = revision.with_shared, revision.code or revision.with_shared
        return take_inventory(
            changes, Ingredients(stamp.salt or "", files, code, config.digest(), secrets, folder)
        )

    def open_store(self, client: Client | None = None) -> RecordStore:
        """Opens the record's ConfigMap, as the stack's own identity unless given a client."""
        connection = self._connect()
        return RecordStore(connection.config_map("releases", client or connection.default_client()))

    def read_record(self) -> Record:
        """Reads as the stack's own identity. Trouble with the cluster is left to the deploy to report."""
        with suppress(AccessError):
            return self._read(self.open_store()) if self.are_recorded else Record()
        return Record()

    def update_record(self, change: Callable[[Record], Record]) -> None:
        """Applies the change to the record. That of a stack which was renamed moves to its new name."""
        store = self.open_store()
        former = None if store.read().releases else self._find_former(store)
        store.update(lambda record: change(former[1] if former and not record.releases else record))
        if former:
            former[0].delete()

    def read_record_as_user(self, client: Client | None = None, *, follows_rename: bool = True) -> Record:
        """Reads as the user, since the stack's account may not exist, and no token is then needed.

        To follow a rename takes Pulumi's history, which a task that lists many stacks cannot afford.
        """
        if not self.are_recorded:
            return Record()
        read = self._read if follows_rename else RecordStore.read
        try:
            return read(self.open_store(client or self._connect().account.context.client()))
        except Forbidden:
            return read(self.open_store())

    def read_history(self, record: Record) -> list[Release]:
        """Lists the releases, with the oldest first. The stack must exist."""
        return list_releases(self._complete(self._list_recent()), record, self.target.project.name)

    def read_latest(self, record: Record) -> Release | None:
        """Gives the newest release. All of history is read only if the record cannot number that."""
        releases = list_releases(self._list_recent(), record, self.target.project.name)
        if not any(release.contents for release in releases):
            releases = self.read_history(record)
        return releases[-1] if releases else None

    def newest_update(self) -> Future[Release | None]:
        """Finds the newest update in the background."""
        return self._read_recent()[1]

    def find_stamp(self) -> Stamp:
        """Finds the newest stamp that has a salt, passing over what plain Pulumi has deployed."""
        recent = self._list_recent()
        return newest_salted(recent) or newest_salted(self._complete(recent)) or Stamp()

    def _read(self, store: RecordStore) -> Record:
        record = store.read()
        former = None if record.releases else self._find_former(store)
        return former[1] if former else record

    def _find_former(self, store: RecordStore) -> tuple[StackConfigMap, Record] | None:
        """Finds the record that the stack had before `pulumi stack rename`, by the updates that it names."""
        with suppress(TasklibError):
            for place, found in store.place.list_others().items():
                record = parse(found)
                if record.backend != self.target.backend.identity or not record.last:
                    continue
                ids = {Stamp.read(update.get("environment") or {}).id for update in self._list_recent()}
                if ids & {entry.id for entry in record.releases}:
                    return place, record.model_copy(
                        update={"former_projects": (*record.former_projects, place.project)}
                    )
        return None

    def _read_recent(self) -> tuple[Future[list[HistoryEntry]], Future[Release | None]]:
        """Reads the end of history in the background, once for each state that is read."""
        state = self.state.read()
        if self._recent is None or self._recent[0] is not state:
            recent = self.state.in_background(
                lambda: self._list_updates(RECENT_UPDATES) if state.written else []
            )
            self._recent = state, recent, self.state.in_background(lambda: self._find_newest(recent.result()))
        return self._recent[1:]

    def _find_newest(self, recent: list[HistoryEntry]) -> Release | None:
        return newest_update(recent) or newest_update(self._complete(recent))

    def _list_recent(self) -> list[HistoryEntry]:
        return self._read_recent()[0].result()

    def _complete(self, recent: list[HistoryEntry]) -> list[HistoryEntry]:
        """Gives all of history, which may be slow to read."""
        return recent if len(recent) < RECENT_UPDATES else self._list_updates(0)

    def _list_updates(self, most: int) -> list[HistoryEntry]:
        """Lists Pulumi's history, with the newest first. With 0 it lists all."""
        return (
            json.loads(self.state.cli.open().ask("stack", "history", "--json", f"--page-size={most}")) or []
        )
