"""Asks git about commits. It may fetch some, but never changes the user's work tree, index or branch."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tasklib.errors import UsageError
from tasklib.events import Note
from tasklib.pulumi.process import Command, capture
from tasklib.runtime import Runtime

#: Git sets these for its hooks, and they would point a temporary checkout at the user's own index.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
#: A shallow clone is deepened only as far as a question needs, and the first step nearly always does.
DEEPENINGS = ("--deepen=50", "--deepen=500", "--deepen=5000", "--unshallow")


class Repository:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        """`folder` is anywhere in the work tree, or in none."""
        self._folder, self._runtime = folder, runtime
        inherited = {name: value for name, value in runtime.environ.items() if name not in HOOK_VARIABLES}
        self._environ = inherited | {"GIT_TERMINAL_PROMPT": "0"}

    def run(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        argv = ["git", "--no-optional-locks", *arguments]
        if not shutil.which("git", path=self._environ.get("PATH")):
            return subprocess.CompletedProcess(argv, 127, "", "git is not installed")
        return capture(Command(argv, self._folder, self._environ), self._runtime, stdin)

    def ask(self, *arguments: str) -> str | None:
        """Returns what git prints, or None if it fails or is not installed."""
        done = self.run(*arguments)
        return None if done.returncode else done.stdout.removesuffix("\n")

    def find_top(self) -> Path | None:
        top = self.ask("rev-parse", "--show-toplevel")
        return Path(top) if top else None

    def obtain(self, commit: str) -> bool:
        """Fetches the commit unless it is here, and says whether it is here now."""
        if not self._resolve(commit):
            self.ask(*self.fetch_arguments(commit))
        return bool(self._resolve(commit))

    def fetch_arguments(self, commit: str) -> list[str]:
        return ["fetch", "--no-tags", *(["--depth=1"] if self._is_shallow() else []), self._remote(), commit]

    def contains(self, tip: str, commit: str) -> bool | None:
        """Whether the commit is in the history of `tip`. Is None if a shallow clone cannot be deepened."""
        if self.is_ancestor(commit, tip):
            return True
        # A commit that descends from the tip is not in its history, however much of that is missing.
        if not self._is_shallow() or self.is_ancestor(tip, commit):
            return False
        if not self._deepen(DEEPENINGS[0], self._list_oldest(tip)):
            return None
        # The remote has answered, so a commit that it does not give is in no history of its own.
        is_sure = self.is_ancestor(commit, tip) or not self.obtain(commit) or self.join(tip, commit)
        return self.is_ancestor(commit, tip) if is_sure else None

    def join(self, one: str, other: str) -> bool:
        """Deepens a shallow clone until it has all that lies between two commits, and says if it has."""
        for deepening in DEEPENINGS:
            if not (self._is_shallow() and (cut := self._list_oldest(f"{one}...{other}"))):
                break
            if not self._deepen(deepening, cut):
                return False
        return True

    def is_ancestor(self, commit: str, tip: str) -> bool:
        """Answers from the history that is here."""
        return self.ask("merge-base", "--is-ancestor", commit, tip) is not None

    def is_on_branch(self, branch: str, commit: str) -> bool | None:
        """The remote's branch counts, or else the local one. Is None if git knows neither."""
        remote = self._remote()
        tracking = f"refs/remotes/{remote}/{branch}"
        if self.is_ancestor(commit, tracking):
            return True
        self.ask("fetch", "--no-tags", remote, f"+refs/heads/{branch}:{tracking}")
        tip = self._resolve(tracking) or self._resolve(f"refs/heads/{branch}")
        return self.contains(tip, commit) if tip else None

    def list_commits(self, since: str, until: str, *pathspecs: str) -> list[tuple[str, str]]:
        """Gives the short hash and subject of each commit that only `until` has, with the newest first."""
        listed = self.ask("rev-list", "--no-merges", "--oneline", f"{since}..{until}", "--", *pathspecs)
        return [line.partition(" ")[::2] for line in (listed or "").splitlines()]

    def list_files(self, command: str, *arguments: str) -> set[str]:
        """Runs `diff` or `show`, and gives the files that differ, as paths from the top of the work tree."""
        flags = ("-z", "--name-only", "--no-renames", "--no-relative", "--format=")
        return set((self.ask(command, *flags, *arguments) or "").split("\0")) - {""}

    def list_untracked(self, *pathspecs: str) -> set[str]:
        flags = ("-z", "--others", "--exclude-standard", "--full-name")
        return set((self.ask("ls-files", *flags, "--", *pathspecs) or "").split("\0")) - {""}

    @contextmanager
    def checked_out(self, commit: str, folder: Path) -> Iterator[None]:
        """The user's git hooks do not run, since they expect the user's own work tree."""
        try:
            self._require(
                "-c", "core.hooksPath=/dev/null", "worktree", "add", "--detach", str(folder), commit
            )
            if (folder / ".gitmodules").exists():
                self._require("-C", str(folder), "submodule", "update", "--init", "--recursive")
            yield
        finally:
            with self._runtime.cancellation.shielded():
                self.ask("worktree", "remove", "--force", "--force", str(folder))

    def _resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def _list_oldest(self, commits: str) -> list[str]:
        return (self.ask("rev-list", "--max-parents=0", commits) or "").split()

    def _deepen(self, flag: str, oldest: list[str]) -> bool:
        """Asking for the oldest commits works even if the newest were never pushed."""
        self._runtime.emit(Note(f"Fetching older commits into this shallow clone (git fetch {flag})."))
        return self.ask("fetch", "--no-tags", flag, self._remote(), *oldest) is not None

    def _is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def _remote(self) -> str:
        remotes = (self.ask("remote") or "").split()
        return remotes[0] if remotes and "origin" not in remotes else "origin"

    def _require(self, *arguments: str) -> None:
        if (done := self.run(*arguments)).returncode:
            raise UsageError(f"git could not make a temporary checkout: {done.stderr.strip()}")
