"""Finds the git commands that bring a work tree back to the program of an earlier commit."""

from collections.abc import Iterator
from dataclasses import dataclass

from tasklib.git import Repository
from tasklib.releases.program import STACK_FILES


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
        commits = [each for each in touching("--min-parents=1", "--max-parents=1") if each in ours]
        if not (ours and len(commits) == len(ours) and git.is_ancestor(self.commit, "HEAD")):
            return []
        files = _pathspecs(git.list_files("show", *commits))
        stack_files = git.list_files(
            "show", *commits, "--", *(f":(top,glob)**/{each}" for each in STACK_FILES)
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
    return [f":/{each}" for each in sorted(files)]
