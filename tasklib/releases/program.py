"""Says which program is on disk. That is the project's folder and its `watch:` paths, without stack files."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tasklib.config.stack import Stack
from tasklib.files import hashed_name
from tasklib.git import Repository
from tasklib.pulumi.project import Project

#: Installing or running a program makes these, and not every repository ignores them.
GENERATED = (".git", ".kube", ".pulumi", ".venv", "venv", "node_modules", "__pycache__")
STACK_FILES = ("Pulumi.*.yaml", "Pulumi.*.yml", "Pulumi.*.json")
LEFT_OUT = (*GENERATED, *STACK_FILES)


@dataclass(frozen=True)
class Revision:
    commit: str | None = None
    #: The program has changes that the commit lacks.
    dirty: bool = False
    #: This is a digest of the program's files.
    files: str | None = None


class Program:
    def __init__(self, stack: Stack, project: Project, repository: Repository) -> None:
        """The repository must run git in the project's folder."""
        self._stack, self._project, self._repository = stack, project, repository
        self._folder = project.directory.resolve()

    def read_revision(self) -> Revision:
        """This runs for every `up`, so one git process tells both the commit and what has changed."""
        flags = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=all")
        lines = (self._repository.ask("status", *flags, "--", *self.pathspecs()) or "").splitlines()
        head = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
        commit = None if head == "(initial)" else head
        dirty = bool(commit) and any(not line.startswith("#") for line in lines)
        return Revision(commit, dirty, self._digest())

    def pathspecs(self) -> list[str]:
        excluded = (f":(top,exclude,glob)**/{name}{below}" for name in LEFT_OUT for below in ("", "/**"))
        return [*self._included(), *excluded]

    def _included(self) -> list[str]:
        root, main = self._stack.root.resolve(), self._project.program_dir.resolve()
        watched = (os.path.relpath(root / pattern, self._folder) for pattern in self._stack.watch)
        globs = (f":(glob){path}{below}" for path in watched for below in ("", "/**"))
        return [".", f":(literal){os.path.relpath(main, self._folder)}", *globs]

    def _digest(self) -> str:
        flags = ("-z", "--cached", "--others", "--exclude-standard")
        if listed := self._repository.ask("ls-files", *flags, "--", *self._included()):
            names = (Path(name) for name in listed.split("\0") if name)
            paths = [self._folder / name for name in names if not any(map(_is_left_out, name.parts))]
        else:
            root = self._stack.root.resolve()
            patterns = (os.path.relpath(root / pattern, root) for pattern in self._stack.watch)
            watched = (
                path for pattern in patterns for path in (root.glob(pattern) if pattern != "." else [root])
            )
            paths = [self._folder, self._project.program_dir.resolve(), *watched]
        return hashed_name({os.path.relpath(file, self._folder): _hash(file) for file in _files_in(paths)})


def _is_left_out(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in LEFT_OUT)


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    """Git lists a submodule, or a link to a folder, as one path."""
    for path in paths:
        if path.is_file():
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not _is_left_out(name)]
            files = (Path(folder, name) for name in names if not _is_left_out(name))
            yield from filter(Path.is_file, files)


def _hash(file: Path) -> str | None:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:  # The program cannot read it either.
        return None
