"""A stack's releases: its record in the cluster, Pulumi's history, and the program that is on disk."""

import getpass
import json
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tasklib.errors import AccessError
from tasklib.git import Repository
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.config_keys import parse_key
from tasklib.releases.config import plain_text, value_at
from tasklib.releases.history import Release, list_releases
from tasklib.releases.program import Program, Revision
from tasklib.releases.record import Record, RecordStore
from tasklib.runtime import Runtime, once
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import Cli
from tasklib.stack.target import Target

#: GitHub Actions and GitLab CI name the person who started a job in these.
CI_ACTORS = ("GITHUB_ACTOR", "GITLAB_USER_LOGIN")
RECENT_UPDATES = 10


class Releases:
    def __init__(
        self,
        target: Target,
        cli: Cli,
        encryption: Encryption,
        connect: Callable[[], Connection],
        runtime: Runtime,
    ) -> None:
        self._target, self._cli, self._encryption, self._connect = target, cli, encryption, connect
        self.are_recorded = target.stack.releases and target.stack.cluster is not None
        self.repository = Repository(target.project.directory, runtime)
        self.program = Program(target.stack, target.project, self.repository)

    @once
    def read_revision(self) -> Revision:
        return self.program.read_revision()

    def find_actor(self) -> str:
        in_ci = next(filter(None, map(self._target.environ.get, CI_ACTORS)), None)
        if actor := in_ci or self.repository.ask("config", "user.email"):
            return actor
        with suppress(KeyError, OSError):  # A container may run under a user ID that has no name.
            return f"{getpass.getuser()}@{socket.gethostname()}"
        return socket.gethostname()

    def version_in(self, config: Mapping[str, Any]) -> str | None:
        """Is None if `version_key` is missing or a secret."""
        return plain_text(
            value_at(config, parse_key(self._target.stack.version_key, self._target.project.name))
        )

    def version_of(self, release: Release) -> str | None:
        return self.version_in(release.config) or release.recorded_version

    def open_store(self, client: Client | None = None) -> RecordStore:
        """Unless given a client, it connects as the stack's own identity."""
        target, connect = self._target, self._connect
        namespace = target.stack.namespace or connect().find_namespace()
        return RecordStore(
            client or connect().default_client(), namespace, target.project.name, target.stack.stage
        )

    def read_record(self) -> Record:
        """Reads as the stack's own identity. Trouble with the cluster is left to the deploy to report."""
        with suppress(AccessError):
            return self.open_store().read() if self.are_recorded else Record()
        return Record()

    def read_record_as_user(self) -> Record:
        """Serves where the stack's account may not exist, or no token should be minted without need."""
        if not self.are_recorded:
            return Record()
        try:
            return self.open_store(self._connect().account.context.client()).read()
        except Forbidden:
            return self.open_store().read()

    def read_history(self, record: Record, most_updates: int = 0) -> list[Release]:
        """Lists the releases, with the oldest first. The stack must exist."""
        listed = self._cli.open().ask("stack", "history", "--json", f"--page-size={most_updates}")
        return list_releases(json.loads(listed) or [], record)

    def read_latest(self, record: Record) -> Release | None:
        """A bucket has a file for each update, so a long history is read only if its end has no release."""
        releases = self.read_history(record, RECENT_UPDATES) or self.read_history(record)
        return releases[-1] if releases else None
