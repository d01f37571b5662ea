"""Asks git about commits. It may fetch some, but never changes the user's work tree, index or branch."""

import fcntl
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tasklib.errors import UsageError
from tasklib.events import Note, Warn
from tasklib.pulumi.process import POLL_SECONDS, Command, capture, capture_unless_silent
from tasklib.runtime import Runtime, once

#: Git sets these for its hooks, and they would point a temporary checkout at the user's own index.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
#: A shallow clone is deepened only as far as a question needs, and the first step nearly always does.
DEEPENINGS = ("--deepen=50", "--deepen=500", "--deepen=5000", "--unshallow")
#: A fetch is given up once it has reported no progress for this many seconds.
SILENCE = 30.0
#: For this long afterwards, no other fetch is tried.
SILENCE_REMEMBERED = 60.0
#: A checkout may download too, for Git LFS or a partial clone, and reports less of that.
CHECKOUT_SILENCE = 300.0
#: Git shows no progress while it unpacks a small fetch, and its housekeeping would outlast our turn.
FETCH_SETTINGS = ("fetch.unpackLimit=1", "fetch.recurseSubmodules=no", "gc.auto=0", "maintenance.auto=false")
#: The user's hooks and file monitor expect the user's own work tree, and an old program needs all its files.
CHECKOUT_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false")
GITLINK = "160000"

#: When each repository's remote last fell silent, so that the stacks of a run do not all wait for it in turn.
_fell_silent: dict[Path, float] = {}


class GitFailure(UsageError):
    """There is a repository, but git cannot read it."""


class GitMissing(GitFailure):
    """There is a repository, but no git."""


class Repository:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        """`folder` is anywhere in the work tree, or in none."""
        self._folder, self._runtime = folder, runtime
        inherited = {name: value for name, value in runtime.environ.items() if name not in HOOK_VARIABLES}
        self._environ = inherited | {"GIT_TERMINAL_PROMPT": "0"}
        self._thread = threading.local()

    def at(self, folder: Path) -> "Repository":
        return Repository(folder, self._runtime)

    def run(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = self._command(*arguments)
        if not self._is_installed():
            return subprocess.CompletedProcess(command.argv, 127, "", "git is not installed")
        return capture(command, self._runtime, stdin)

    def ask(self, *arguments: str) -> str | None:
        """Returns what git prints, or None if it fails or is not installed."""
        done = self.run(*arguments)
        return None if done.returncode else done.stdout.removesuffix("\n")

    def read(self, *arguments: str) -> str:
        """Returns what git prints. Raises GitFailure where `ask` would give None."""
        done = self.run(*arguments)
        if done.returncode:
            raise self._failure(done)
        return done.stdout.removesuffix("\n")

    @once
    def find_top(self) -> Path | None:
        """Is None if there is no repository. Raises GitFailure if there is one that git cannot read."""
        done = self.run("rev-parse", "--show-toplevel")
        if done.returncode and self._lies_in_repository():
            raise self._failure(done)
        return None if done.returncode else Path(done.stdout.removesuffix("\n"))

    def obtain(self, commit: str) -> bool:
        """Fetches the commit unless it is here, and says whether it is here now."""
        if self._resolve(commit):
            return True
        with self._turn():
            if not self._resolve(commit):
                self._fetch(*self.fetch_arguments(commit)[1:])
        return bool(self._resolve(commit))

    def fetch_arguments(self, commit: str) -> list[str]:
        return ["fetch", "--no-tags", *(["--depth=1"] if self._is_shallow() else []), self._remote(), commit]

    def contains(self, tip: str, commit: str) -> bool | None:
        """Whether the commit is in the history of `tip`. Is None if a shallow clone cannot be deepened."""
        with self._turn():
            if self.is_ancestor(commit, tip):
                return True
            # A commit that descends from the tip is not in its history, however much of that is missing.
            if not self._is_shallow() or self.is_ancestor(tip, commit):
                return False
            if not self._deepen(DEEPENINGS[0], self._list_oldest(tip)):
                return None
            # The remote has answered, so a commit that it does not give is in no history of its own.
            if not (self.is_ancestor(commit, tip) or self.obtain(commit)):
                return None if self._is_remote_silent() else False
            is_sure = self.is_ancestor(commit, tip) or self.join(tip, commit)
            return self.is_ancestor(commit, tip) if is_sure else None

    def join(self, one: str, other: str) -> bool:
        """Deepens a shallow clone until it has all that lies between two commits, and says if it has."""
        with self._turn():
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
        self._fetch("--no-tags", remote, f"+refs/heads/{branch}:{tracking}")
        tip = self._resolve(tracking) or self._resolve(f"refs/heads/{branch}")
        return self.contains(tip, commit) if tip else None

    def list_commits(self, since: str, until: str, *pathspecs: str) -> list[tuple[str, str]]:
        """Gives the short hash and subject of each commit that only `until` has, with the newest first."""
        listed = self.ask("rev-list", "--no-merges", "--oneline", f"{since}..{until}", "--", *pathspecs)
        return [line.partition(" ")[::2] for line in (listed or "").splitlines()]

    @contextmanager
    def checked_out(self, commit: str, folder: Path) -> Iterator[None]:
        """Fills a new folder with the commit's files. The user's repository keeps no note of it."""
        try:
            self._link(folder, self._find_git_folder())._check_out(commit, self.find_top() or self._folder)
            yield
        finally:
            # After a signal Pulumi may still be at work there. The folder then goes with the run's own.
            if not self._runtime.cancellation.signum:
                shutil.rmtree(folder, ignore_errors=True)

    def _link(self, folder: Path, git_folder: Path) -> "Repository":
        """Makes an empty work tree that shares a repository's objects and settings, like `git worktree`."""
        own = folder / ".git"
        own.mkdir(parents=True, exist_ok=True)
        (own / "commondir").write_bytes(bytes(git_folder) + b"\n")
        (own / "HEAD").write_text("ref: refs/heads/invoke-pulumi-unborn\n")
        return self.at(folder)

    def _check_out(self, commit: str, users: Path) -> None:
        """Fills this linked work tree. `users` is where the user has the same repository checked out."""
        self._require("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        (self._folder / ".git" / "HEAD").write_text(f"{self._resolve(commit)}\n")
        for name, path, wanted in self._list_submodules():
            if git_folder := self._find_submodule(name, users / path):
                linked = self._link(self._folder / path, git_folder)
                if linked.obtain(wanted):
                    linked._check_out(wanted, users / path)
                    continue
                shutil.rmtree(self._folder / path / ".git")
            self._clone_submodule(name, path)

    def _list_submodules(self) -> Iterator[tuple[str, str, str]]:
        """Yields the name, path and commit of each submodule that this work tree's index has."""
        declared = self.ask("config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
        for entry in filter(None, (declared or "").split("\0")):
            key, _, path = entry.partition("\n")
            staged = (self.ask("ls-files", "-z", "--stage", "--", f":(literal){path}") or "").split("\0")[0]
            details, _, staged_path = staged.partition("\t")
            if staged_path == path and details.startswith(GITLINK):
                yield key.removeprefix("submodule.").removesuffix(".path"), path, details.split()[1]

    def _find_submodule(self, name: str, users: Path) -> Path | None:
        """Finds a submodule's objects: by the user's checkout of it, or where git keeps them without one."""
        if (users / ".git").exists():
            return self.at(users)._find_git_folder()
        kept = self._find_git_folder() / "modules" / name
        return kept if ".." not in Path(name).parts and (kept / "HEAD").is_file() else None

    def _clone_submodule(self, name: str, path: str) -> None:
        """Works like `git submodule update --init`, which would add the submodule to the user's settings."""
        key = f"submodule.{name}"
        url = self.ask("config", f"{key}.url") or self.ask("config", "--file=.gitmodules", f"{key}.url") or ""
        base = self.ask("config", f"remote.{self._remote()}.url")
        url = resolve_url(url, base or str(self._find_git_folder().parent))
        # A URL may hold a token, which must stay out of the arguments.
        self._environ["TASKLIB_SUBMODULE_URL"] = url
        settings = (f"--config-env={key}.url=TASKLIB_SUBMODULE_URL", "-c", f"{key}.active=true")
        self._require(*settings, "submodule", "update", "--progress", "--", f":(literal){path}")
        if (self._folder / path / ".gitmodules").exists():
            self._require("-C", path, "submodule", "update", "--progress", "--init", "--recursive")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Lets one thread or process at a time fetch, since git refuses to deepen a clone twice at once."""
        if getattr(self._thread, "has_turn", False) or not self._is_readable():
            yield
            return
        lock = os.open(self._find_git_folder(), os.O_RDONLY)
        try:
            while not _try_lock(lock):
                self._runtime.cancellation.check()
                time.sleep(POLL_SECONDS)
            self._thread.has_turn = True
            yield
        finally:
            self._thread.has_turn = False
            os.close(lock)

    def _fetch(self, *arguments: str) -> bool:
        with self._turn():
            if not self._is_readable() or self._is_remote_silent():
                return False
            command = self._command(*_as_flags(FETCH_SETTINGS), "fetch", "--progress", *arguments)
            done = capture_unless_silent(command, self._runtime, SILENCE)
            if done is None:
                _fell_silent[self._find_git_folder()] = time.monotonic()
                text = f"git's remote {self._remote()} was silent for {SILENCE:g}s, so nothing is fetched."
                self._runtime.emit(Warn(text, "Check that `git fetch` works here."))
            return done is not None and done.returncode == 0

    def _is_remote_silent(self) -> bool:
        since = _fell_silent.get(self._find_git_folder())
        return since is not None and time.monotonic() - since < SILENCE_REMEMBERED

    def _command(self, *arguments: str) -> Command:
        return Command(["git", "--no-optional-locks", *arguments], self._folder, self._environ)

    def _is_installed(self) -> bool:
        return bool(shutil.which("git", path=self._environ.get("PATH")))

    def _is_readable(self) -> bool:
        with suppress(GitFailure):
            return self.find_top() is not None
        return False

    @once
    def _find_git_folder(self) -> Path:
        """Finds the folder of the objects, which all the work trees of a repository share."""
        return (self._folder / self.read("rev-parse", "--git-common-dir")).resolve()

    def _lies_in_repository(self) -> bool:
        """Looks for a `.git` where git would. Its own message does not tell a damaged one from none."""
        start = self._folder.resolve()
        ceilings = self._environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
        for folder in (start, *start.parents):
            if folder != start and (str(folder) in ceilings or folder.stat().st_dev != start.stat().st_dev):
                break
            if os.path.isfile(folder / ".git") or os.path.lexists(folder / ".git" / "objects"):  # noqa: PTH113
                return True
        return False

    def _failure(self, done: subprocess.CompletedProcess[str]) -> GitFailure:
        if not self._is_installed():
            return GitMissing(f"{self._folder} is in a repository, but git is not installed.", "Install it.")
        # Git's further lines hold its own advice, such as the command that sets `safe.directory`.
        problem, _, advice = done.stderr.strip().partition("\n")
        return GitFailure(
            f"git cannot read the repository here: {problem.removeprefix('fatal: ').rstrip('.')}.",
            " ".join(advice.split()) or "Check that `git status` works there.",
        )

    def _resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def _list_oldest(self, commits: str) -> list[str]:
        return (self.ask("rev-list", "--max-parents=0", commits) or "").split()

    def _deepen(self, flag: str, oldest: list[str]) -> bool:
        """Fetches what precedes the oldest commits, which works even if the newest were never pushed."""
        self._runtime.emit(Note(f"Fetching older commits into this shallow clone (git fetch {flag})."))
        return self._fetch("--no-tags", flag, self._remote(), *oldest)

    def _is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def _remote(self) -> str:
        remotes = (self.ask("remote") or "").split()
        return remotes[0] if remotes and "origin" not in remotes else "origin"

    def _require(self, *arguments: str) -> None:
        command = self._command(*_as_flags(CHECKOUT_SETTINGS), *arguments)
        done = capture_unless_silent(command, self._runtime, CHECKOUT_SILENCE)
        if done is None or done.returncode:
            problem = done.stdout.strip() if done else "a remote does not answer."
            raise UsageError(f"git could not make a temporary checkout: {problem}")


def resolve_url(url: str, base: str) -> str:
    """Gives a submodule's URL, which may be relative to `base`, that of its superproject."""
    if not url.startswith(("./", "../")):
        return url
    base = f"{base.rstrip('/')}/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]+/$", "", base)
    return base + url


def _as_flags(settings: tuple[str, ...]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # NFS cannot lock a folder, which is no reason to fetch nothing.
        pass
    return True
