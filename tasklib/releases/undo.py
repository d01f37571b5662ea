"""After a rollback only the cluster has gone back. This finds what undoes the change in git too."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tasklib.errors import UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.git import Repository
from tasklib.pulumi.config_keys import parse_key, qualify, spell_key
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.config import edits, is_secret, plain_text, restored
from tasklib.releases.history import Release
from tasklib.releases.ledger import Releases
from tasklib.releases.program import STACK_FILES
from tasklib.runtime import Runtime
from tasklib.stack.config import PLACEMENT_KEYS, StackConfig
from tasklib.stack.target import Target


@dataclass(frozen=True)
class Undo:
    target: Target
    config: StackConfig
    releases: Releases
    #: The rollback has returned to this release.
    release: Release
    config_only: bool

    def explain(self, history: Sequence[Release], runtime: Runtime) -> list[list[str]]:
        """Says what git still holds, and returns the commands. `history` is as it was before the rollback."""
        bad = next((release.commit for release in reversed(history) if not release.stamp.restores), None)
        head, commands, how = self.releases.read_revision().commit, [], ""
        if head and bad and self.releases.repository.contains(head, bad) is False:
            how = f"This checkout lacks its commit, {bad[:8]}. Undo it on the branch that has it."
        else:
            with suppress(UsageError):  # A stack file that cannot be edited does not undo the success.
                commands = list(self._list_commands())
        if commands:
            how = f"To undo it, run this and commit what it changes: {' && '.join(map(shlex.join, commands))}"
        where = "git" if head else "This folder"
        text = f"{where} still holds the bad change, and the next `up` would deploy it again. {how}"
        if not how:  # The change may have come from --config, and so be in no file.
            text = (
                f"If {where.lower()} still holds the bad change, undo it, or the next `up` deploys it again."
            )
        runtime.emit(Note(text))
        if changed := self._list_declared_differences():
            text = f"The `config:` of stacks.yaml differs from release {self.release.number}, where"
            runtime.emit(Warn(f"{text} {first_few(changed, 10)}.", "Change it back there."))
        return commands

    def _list_commands(self) -> Iterator[list[str]]:
        releases, release, file = self.releases, self.release, self.config.read()
        if release.commit and not self.config_only:
            own_file = f":(literal){os.path.relpath(file.path, self.target.project.directory)}"
            revert = Revert(releases.repository, release.commit, releases.program.pathspecs(), own_file)
            commands, has_stack_file = revert.plan()
            yield from commands
            file = releases.read_committed(file, release) if has_stack_file else file
        yield from self._list_config_commands(file)

    def _list_config_commands(self, file: StackFile) -> Iterator[list[str]]:
        stack, project = self.target.stack, self.target.project
        # History also has what the project, ESC and stacks.yaml gave the stack, which is not for its file.
        given = (*project.config, *self.config.open_imports().config, *stack.config)
        kept = {*PLACEMENT_KEYS, *({qualify(key, project.name) for key in given} - file.config.keys())}
        for path, value in edits(file.typed_config, restored(file, self.release.config, kept).typed_config):
            key = spell_key(path, project.name)
            if value is None:
                yield stack.argv("pulumi.run", "--", "config", "rm", "--path", key)
            elif not (isinstance(value, str) and value[:1].isalnum()):  # Such a text could pass for a flag.
                yield stack.argv("pulumi.set", key, "--type=json", f"--value={json.dumps(value)}")
            elif path == parse_key(stack.version_key, project.name):
                yield stack.argv("pulumi.bump", f"--version={value}")
            else:
                yield stack.argv("pulumi.set", key, value)

    def _list_declared_differences(self) -> list[str]:
        changed = []
        for key, now in self.target.stack.config.items():
            then = self.release.config.get(qualify(key, self.target.project.name))
            if not is_secret(then) and then not in (now, plain_text(now)):
                changed.append(f"{key} was {plain_text(then) or 'not set'}")
        return changed


@dataclass(frozen=True)
class Revert:
    repository: Repository
    commit: str
    #: These are the pathspecs of the program, and that of the stage's own stack file.
    program: list[str]
    stack_file: str

    def plan(self) -> tuple[list[list[str]], bool]:
        """Also says whether the commands bring back the stack file. They lose no edit and no new secret."""
        if commits := self._list_revertible():
            has_stack_file = bool(self.repository.list_files("show", *commits, "--", self.stack_file))
            return [*self._stash(), ["git", "revert", "--no-edit", *commits]], has_stack_file
        return [*self._stash(), *self._restore()], False

    def _list_revertible(self) -> list[str]:
        """Lists the commits since then, unless `git revert` might fail on them or undo too much."""
        git, since = self.repository, f"{self.commit}..HEAD"

        def touching(*arguments: str) -> list[str]:
            return (git.ask("rev-list", "--abbrev-commit", since, *arguments) or "").split()

        ours = {*touching("--", *self.program), *touching("--", self.stack_file)}
        # Neither a merge nor the oldest commit of a shallow clone can be reverted as it stands.
        commits = [commit for commit in touching("--min-parents=1", "--max-parents=1") if commit in ours]
        if not (ours and len(commits) == len(ours) and git.is_ancestor(self.commit, "HEAD")):
            return []
        files = _pathspecs(git.list_files("show", *commits))
        stack_files = git.list_files(
            "show", *commits, "--", *(f":(top,glob)**/{name}" for name in STACK_FILES)
        )
        obstacles = (
            set(touching("--", *files)) - ours,
            git.list_files("diff", "--cached"),
            git.list_files("diff", "--", *files) | git.list_untracked(*files),
            # An old secret must not come back, and nor must the old config of another stack.
            git.list_files("show", '-Gsecure"?:', *commits),
            stack_files - git.list_files("show", *commits, "--", self.stack_file),
        )
        return [] if any(obstacles) else commits

    def _stash(self) -> Iterator[list[str]]:
        git = self.repository
        edited = git.list_files("diff", "--diff-filter=d", "HEAD", "--", *self.program)
        if files := edited | git.list_untracked(*self.program):
            yield ["git", "stash", "push", "--include-untracked", "--", *_pathspecs(files)]
        if deleted := git.list_files("diff", "--diff-filter=D", "HEAD", "--", *self.program):
            yield ["git", "restore", "--source=HEAD", "--staged", "--worktree", "--", *_pathspecs(deleted)]

    def _restore(self) -> Iterator[list[str]]:
        if files := _pathspecs(self.repository.list_files("diff", self.commit, "HEAD", "--", *self.program)):
            yield ["git", "restore", f"--source={self.commit[:12]}", "--staged", "--worktree", "--", *files]


def _pathspecs(files: set[str]) -> list[str]:
    """These mean the same in every folder of the work tree."""
    return [f":/{file}" for file in sorted(files)]
