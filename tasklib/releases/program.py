"""Says which program is on disk. That is the project's folder and its `watch:` paths, without stack files."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from tasklib.config.stack import Stack
from tasklib.files import hashed_name
from tasklib.git import GitFailure, Repository
from tasklib.pulumi.project import Project

#: Installing or running a program makes these, and not every repository ignores them.
GENERATED = (".git", ".kube", ".pulumi", ".venv", "venv", "node_modules", "__pycache__")
STACK_FILES = ("Pulumi.*.yaml", "Pulumi.*.yml", "Pulumi.*.json")
LEFT_OUT = (*GENERATED, *STACK_FILES)
PROSE = (".md", ".rst", ".adoc")


@dataclass(frozen=True)
class Revision:
    commit: str | None = None
    #: The program has changes that the commit lacks.
    dirty: bool = False
    #: This is a digest of the program's files.
    files: str | None = None
    #: This is a digest of the shared files: those that git tracks in no project's folder. The program may
    #: read them or not, so they count for --skip-unchanged, but never make it dirty.
    shared: str | None = field(default=None, compare=False)
    #: These shared files have uncommitted changes.
    shared_edits: tuple[str, ...] = field(default=(), compare=False)
    #: This is a digest of the program's and the shared files, without prose such as a README.
    code: str | None = field(default=None, compare=False)
    #: Says why the commit is not known, though there is a repository.
    git_failure: GitFailure | None = field(default=None, compare=False)

    @property
    def with_shared(self) -> str:
        """Sums up all the files that the program may read."""
        return hashed_name(self.files, self.shared)


class Program:
    def __init__(self, stack: Stack, project: Project, repository: Repository) -> None:
        """The repository must run git in the project's folder."""
        self._stack, self._project, self._repository = stack, project, repository
        self._folder, self._root = project.directory.resolve(), stack.root.resolve()

    def read_revision(self) -> Revision:
        try:
            if self._repository.find_top():
                return self._ask_git()
            failure = None
        except GitFailure as error:
            failure = error
        return Revision(
            files=hashed_name(self._hash(self._expand(self._list_patterns()))), git_failure=failure
        )

    def pathspecs(self) -> list[str]:
        return [*self._included(), *self._excluded()]

    def _ask_git(self) -> Revision:
        """Reads the revision. Every `up` does, so one git process tells both the commit and the changes."""
        flags = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=all")
        lines = self._repository.read("status", *flags, "--", *self.pathspecs()).splitlines()
        head = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
        commit = None if head == "(initial)" else head
        dirty = bool(commit) and any(not line.startswith("#") for line in lines)
        own, (staged, edits, edited) = self._hash(self._list_files()), self._read_shared()
        shared = None if staged is None else hashed_name(staged, hashed_name(edited))
        entries = [
            *(staged or "").split("\0"),
            *(f"{digest} {name}" for name, digest in (own | edited).items()),
        ]
        code = hashed_name(sorted(entry for entry in entries if not entry.lower().endswith(PROSE)))
        return Revision(commit, dirty, hashed_name(own), shared, edits, code)

    def _list_patterns(self) -> list[Path]:
        """Lists the program's folders, and its `watch:` paths and globs."""
        watched = (Path(os.path.normpath(self._root / pattern)) for pattern in self._stack.watch or ())
        return [self._folder, self._project.program_dir.resolve(), *watched]

    def _is_in_sight(self, pattern: Path) -> bool:
        """Whether git can see the path: it lies in the work tree, and not below a link or a submodule."""
        top = self._repository.find_top()
        if top is None or not pattern.is_relative_to(top):
            return False
        between = (top / folder for folder in pattern.relative_to(top).parents[:-1])
        return not any(folder.is_symlink() or (folder / ".git").exists() for folder in between)

    def _included(self) -> list[str]:
        _, main, *watched = self._list_patterns()
        pathspecs = ["."]
        if self._is_in_sight(main):
            pathspecs.append(f":(literal){os.path.relpath(main, self._folder)}")
        for pattern in filter(self._is_in_sight, watched):
            path = os.path.relpath(pattern, self._folder)
            pathspecs += [f":(glob){path}", f":(glob){path}/**"]
        return pathspecs

    def _excluded(self) -> list[str]:
        """Lists what is left out. A name in the project's path, like `.pulumi`, counts only below that."""
        own = Path(os.path.relpath(self._folder, self._repository.find_top() or self._root)).parts
        return [
            f":({'' if name in own else 'top,'}exclude,glob)**/{name}{below}"
            for name in LEFT_OUT
            for below in ("", "/**")
        ]

    def _list_files(self) -> list[Path]:
        flags = ("-z", "--cached", "--others", "--exclude-standard")
        listed = self._repository.read("ls-files", *flags, "--", *self._included())
        if not listed:  # Git ignores all of the project.
            return self._expand(self._list_patterns())
        names = (Path(name) for name in listed.split("\0") if name)
        paths = [self._folder / name for name in names if not any(map(_is_left_out, name.parts))]
        return paths + self._expand(path for path in self._list_patterns() if not self._is_in_sight(path))

    def _expand(self, patterns: Iterable[Path]) -> list[Path]:
        """Finds on disk what these patterns match."""
        paths: list[Path] = []
        for pattern in patterns:
            relative = os.path.relpath(pattern, self._root)
            paths += [pattern] if pattern.exists() else self._root.glob(relative)
        return paths

    def _hash(self, paths: Iterable[Path]) -> dict[str, str | None]:
        return {os.path.relpath(file, self._folder): _hash_file(file) for file in _files_in(paths)}

    def _read_shared(self) -> tuple[str | None, tuple[str, ...], dict[str, str | None]]:
        """Returns git's index of the shared files, the names of the edited ones, and their hashes."""
        layout, repository = self._stack.layout, self._repository
        if self._stack.watch is not None or layout is None:
            return None, (), {}
        # A project that is a submodule shares the files of the repository around it.
        if not self._is_in_sight(self._root) and (around := repository.at(self._root)).find_top():
            repository = around
        top = repository.find_top()
        assert top is not None
        others = [
            path.resolve() for path in (*layout.folders_beside(self._stack.directory), *layout.own_files)
        ]
        names = sorted(path.relative_to(top).as_posix() for path in others if path.is_relative_to(top))
        if "." in names:
            return None, (), {}
        pathspecs = [":(top)", *(f":(top,exclude,literal){name}" for name in names), *self._excluded()]
        staged = repository.read("ls-files", "-z", "--stage", "--full-name", "--", *pathspecs)
        flags = ("-z", "--porcelain", "--no-renames", "--untracked-files=no")
        status = repository.read("status", *flags, "--", *pathspecs)
        edits = tuple(entry[3:] for entry in status.split("\0") if entry)
        return staged, edits, self._hash(top / name for name in edits)


def _is_left_out(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in LEFT_OUT)


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """Yields the files at or below the paths. Git lists a submodule, or a link to a folder, as one path."""
    for path in paths:
        if path.is_file():
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not _is_left_out(name)]
            files = (Path(folder, name) for name in names if not _is_left_out(name))
            yield from filter(Path.is_file, files)


def _hash_file(file: Path) -> str | None:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:  # The program cannot read it either.
        return None
