"""A stack's releases: its record in the cluster, Pulumi's history, and the program that is on disk."""

import getpass
import json
import os
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tasklib.errors import AccessError, UsageError
from tasklib.git import Repository
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.config_keys import parse_key
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.releases.config import is_secret, plain_parts, plain_text, value_at
from tasklib.releases.history import Release, find_objects, list_releases, newest_update
from tasklib.releases.program import Program, Revision
from tasklib.releases.record import Record, RecordStore
from tasklib.runtime import Runtime, once
from tasklib.stack.connection import Connection
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

#: GitHub Actions and GitLab CI name the person who started a job in these.
CI_ACTORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
RECENT_UPDATES = 10


class Releases:
    def __init__(
        self,
        target: Target,
        state: StateStore,
        connect: Callable[[], Connection],
        runtime: Runtime,
    ) -> None:
        self._target, self._state, self._connect = target, state, connect
        self._newest: tuple[State, Future[Release | None]] | None = None
        self.are_recorded = target.stack.releases and target.stack.cluster is not None
        self.repository = Repository(target.project.directory, runtime)
        self.program = Program(target.stack, target.project, self.repository)

    @once
    def read_revision(self) -> Revision:
        return self.program.read_revision()

    @once
    def find_actor(self) -> str:
        in_ci = next(filter(None, map(self._target.environ.get, CI_ACTORS)), None)
        if actor := in_ci or self.repository.ask("config", "user.email"):
            return actor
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
        """Is None if `version_key` is missing or a secret."""
        return plain_text(
            value_at(config, parse_key(self._target.stack.version_key, self._target.project.name))
        )

    def version_of(self, release: Release) -> str | None:
        return self.version_in(release.config) or release.recorded_version

    def read_committed(self, file: StackFile, release: Release) -> StackFile:
        """Returns the stack file as the release's commit has it. It is empty if git cannot give that."""
        name = os.path.relpath(file.path, self._target.project.directory)
        is_here = release.commit and self.repository.obtain(release.commit)
        return replace(
            file, text=(is_here and self.repository.ask("show", f"{release.commit}:./{name}")) or ""
        )

    def with_plain_parts(
        self, release: Release, file: StackFile, open_keyed: Callable[[], Pulumi]
    ) -> Release:
        """History hides all of an object that holds a secret. This gives the release the rest of each."""
        hidden = [key for key, value in release.config.items() if is_secret(value)]
        if not hidden:
            return release
        configs = [file.config]
        with suppress(UsageError):  # The file may have been broken in that commit.
            configs.append(self.read_committed(file, release).config)
        versions = {key: [config[key] for config in configs if key in config] for key in hidden}
        if all(is_secret(value) for key in hidden for value in versions[key]):
            return release
        listed = open_keyed().ask("stack", "history", "--json", "--page-size=0", "--show-secrets")
        decrypted = find_objects(json.loads(listed), release)
        opened = {key: plain_parts(decrypted[key], versions[key]) for key in hidden if key in decrypted}
        return replace(release, config={**release.config, **opened})

    def open_store(self, client: Client | None = None) -> RecordStore:
        """Unless given a client, it connects as the stack's own identity."""
        connection = self._connect()
        return RecordStore(connection.config_map("releases", client or connection.default_client()))

    def read_record(self) -> Record:
        """Reads as the stack's own identity. Trouble with the cluster is left to the deploy to report."""
        with suppress(AccessError):
            return self.open_store().read() if self.are_recorded else Record()
        return Record()

    def read_record_as_user(self, client: Client | None = None) -> Record:
        """Serves where the stack's account may not exist, or no token should be minted without need."""
        if not self.are_recorded:
            return Record()
        try:
            return self.open_store(client or self._connect().account.context.client()).read()
        except Forbidden:
            return self.open_store().read()

    def read_history(self, record: Record, most_updates: int = 0) -> list[Release]:
        """Lists the releases, with the oldest first. The stack must exist."""
        return list_releases(self._list_updates(most_updates), record)

    def newest_update(self) -> Future[Release | None]:
        """Finds the newest update in the background, once for each state that is read."""
        state = self._state.read()
        if self._newest is None or self._newest[0] is not state:
            read = self._read_newest_update if state.written else lambda: None
            self._newest = state, self._state.background.submit(read)
        return self._newest[1]

    def read_latest(self, record: Record) -> Release | None:
        """A bucket has a file for each update, so a long history is read only if its end has no release."""
        releases = self.read_history(record, RECENT_UPDATES) or self.read_history(record)
        return releases[-1] if releases else None

    def _list_updates(self, most: int) -> list[dict[str, Any]]:
        """Lists Pulumi's history, with the newest first. With 0 it lists all."""
        return (
            json.loads(self._state.cli.open().ask("stack", "history", "--json", f"--page-size={most}")) or []
        )

    def _read_newest_update(self) -> Release | None:
        recent = self._list_updates(RECENT_UPDATES)
        newest = newest_update(recent)
        return newest if newest or len(recent) < RECENT_UPDATES else newest_update(self._list_updates(0))
