"""After a rollback only the cluster has gone back. This says how the checkout differs from what now runs."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tasklib.errors import UsageError, first_lines
from tasklib.pulumi.stack_file import KeyPath, parse_key, qualify, spell_key
from tasklib.releases.config import edits, restored
from tasklib.releases.history import Release
from tasklib.releases.ledger import Releases
from tasklib.stack.config import PLACEMENT_KEYS, StackConfig

LISTED = 10


def list_kept_keys(release: Release, config: StackConfig, project: str) -> set[str]:
    """Lists the keys that a rollback leaves alone. What ESC gives belongs with today's secrets."""
    imported = {qualify(key, project) for key in config.open_imports().config}
    # An older stamp does not say what was imported, so what is imported today stands for that.
    return {
        *PLACEMENT_KEYS,
        *(release.stamp.imported if release.stamp.salt else imported - config.resolve().config.keys()),
    }


@dataclass(frozen=True)
class Undo:
    config: StackConfig
    releases: Releases
    #: The rollback has returned to this release.
    release: Release

    def explain(self) -> tuple[str, list[list[str]]]:
        """Names the commits and config keys that differ. It gives commands if only config does."""
        project, changes, commands = self.releases.target.project.name, [], []
        with suppress(UsageError):  # A stack file that cannot be edited does not undo the rollback's success.
            changes = self._list_config_changes()
        lines = [f"the config key {spell_key(path, project)}" for path, _ in changes]
        is_same_program = self.release.stamp.revision.with_shared == self.releases.read_revision().with_shared
        if not is_same_program:
            lines += self._list_commits() or ["files that the program may read"]
        declared = {qualify(key, project) for key in self.releases.target.stack.config}
        if is_same_program and not any(path[0] in declared for path, _ in changes):
            commands = [self._as_command(path, value) for path, value in changes]
        if not lines:
            return "", []
        text = (
            f"This checkout still differs from release {self.release.number} in:{first_lines(lines, LISTED)}"
        )
        if commands:
            text += f"\nTo put that back, run this and commit it: {' && '.join(map(shlex.join, commands))}"
        return text, commands

    def _list_commits(self) -> list[str]:
        releases, since = self.releases, self.release.commit
        commits = (
            releases.repository.list_commits(since, "HEAD", *releases.program.pathspecs()) if since else []
        )
        uncommitted = ["changes that are not committed"] if releases.read_revision().dirty else []
        return [*uncommitted, *(f"the commit {commit} {subject}" for commit, subject in commits)]

    def _list_config_changes(self) -> list[tuple[KeyPath, Any]]:
        project, today = self.releases.target.project, self.config.resolve()
        kept = list_kept_keys(self.release, self.config, project.name)
        # History also has the defaults of Pulumi.yaml, which are not for the stack file.
        kept |= {qualify(key, project.name) for key in project.config} - today.config.keys()
        return list(edits(today.typed_config, restored(today, self.release.config, kept).typed_config))

    def _as_command(self, path: KeyPath, value: Any) -> list[str]:
        stack, project = self.releases.target.stack, self.releases.target.project.name
        key = spell_key(path, project)
        if value is None:
            return stack.argv("pulumi.run", "--", "config", "rm", "--path", key)
        if not (isinstance(value, str) and value[:1].isalnum()):  # Such a text could pass for a flag.
            return stack.argv("pulumi.set", key, "--type=json", f"--value={json.dumps(value)}")
        if path == parse_key(stack.version_key, project):
            return stack.argv("pulumi.bump", f"--version={value}")
        return stack.argv("pulumi.set", key, value)
