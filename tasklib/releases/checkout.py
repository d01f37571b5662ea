"""Checks out the program of an earlier release, with its packages, in a folder that goes with the run."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from tasklib.config.names import PROJECT_FILES
from tasklib.errors import PulumiError, Refused, UsageError
from tasklib.events import Note, Step, Warn
from tasklib.git import Repository
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.project import Project, read_project, read_text
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.history import Release
from tasklib.stack.target import Target

#: Other languages fetch what they need when Pulumi builds the program.
MANIFESTS = {
    "python": ("requirements*.txt", "poetry.lock", "uv.lock"),
    "nodejs": ("package.json", "package-lock.json", "yarn.lock", "pnpm-lock.yaml"),
}
#: A package like these is the repository's own code, of which today's installation has today's version.
LOCAL_PACKAGE = re.compile(
    rb'^(-e|--editable|\.)|"(file|link|workspace):|@ file:|"workspaces"|editable =', re.M
)
#: These variables tell a program where its libraries are.
SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH")


class ProgramLost(Refused):
    pass


class Checkout:
    def __init__(
        self,
        target: Target,
        release: Release,
        repository: Repository,
        pulumi: Pulumi,
        former_names: Sequence[str],
    ) -> None:
        self._former_names = former_names
        self._target, self._release, self._repository, self._pulumi = target, release, repository, pulumi

    @contextmanager
    def open(self, folder: Path) -> Iterator[Target]:
        """Yields today's stack, in today's backend and with today's stack file, around the old program."""
        target, (commit, top) = self._target, self._find_commit()
        self._pulumi.runtime.emit(Step(f"Checking out {commit[:8]} in a temporary folder"))
        with self._repository.checked_out(commit, folder):
            project = self._read_project(folder, target.project.directory.resolve().relative_to(top))
            for stage in filter(None, (target.stack.stage, target.stack.config_from)):
                project.stack_file(stage).unlink(missing_ok=True)  # It holds the old secrets.
                if (today := StackFile.read(target.project, stage)).path.exists():
                    today.save(project.stack_file(stage))
            self._provide_dependencies(project, Dependencies(project, folder, top))
            # A backend like `file://.state` starts at the project's folder, which is now another.
            backend = {"PULUMI_BACKEND_URL": url} if (url := target.backend.absolute_url) else {}
            root = target.stack.root.resolve()
            root = folder / root.relative_to(top) if root.is_relative_to(top) else root
            environ = {**target.environ, **backend, **_move_search_paths(target, top, folder)}
            yield replace(target, project=project, environ=environ, checkout_root=root)

    def _find_commit(self) -> tuple[str, Path]:
        """Returns the release's commit, once that is here, and the top of the user's work tree."""
        repository, release, commit = self._repository, self._release, self._release.commit
        if commit is None:
            raise self._refusal("it was not deployed from a git commit")
        if release.stamp.revision.dirty:
            raise self._refusal("it was deployed with uncommitted changes")
        if (top := repository.find_top()) is None:
            raise self._refusal("there is no git work tree here")
        if not repository.obtain(commit):
            raise self._refusal(f"its commit, {commit[:8]}, is not here and could not be fetched")
        return commit, top

    def _read_project(self, folder: Path, inside: Path) -> Project:
        name = self._target.project.name
        project = find_project(folder, inside, {name, *self._former_names})
        if project is None:
            raise self._refusal(f"{inside} did not hold the project {name} then")
        if project.name != name:
            _change_settings(project, name=name)
            project = read_project(project.directory)
        if not project.config_dir.resolve().is_relative_to(folder):
            raise self._refusal("its stack files lie outside the repository")
        return project

    def _provide_dependencies(self, project: Project, dependencies: "Dependencies") -> None:
        runtime = self._pulumi.runtime
        if dependencies.are_todays():
            dependencies.borrow()
        elif dependencies.isolate():
            runtime.emit(Step("Installing the dependencies that the program had then"))
            # Pulumi's engine fetches the plugins that it lacks by itself.
            try:
                replace(self._pulumi, project=project).install("--no-plugins")
            except PulumiError as error:
                if not self._target.stack.build:
                    raise
                # An old language host for Node.js cannot install in a workspace.
                runtime.emit(Note(f"Leaving the dependencies to `build:`. {error.message}"))
        else:
            dependencies.borrow()
            text = "The dependencies have changed since then, but the old program runs with today's."
            runtime.emit(Warn(text, "Only a requirements.txt beside the program can be installed for it."))

    def _refusal(self, why: str) -> ProgramLost:
        return ProgramLost(f"The program of release {self._release.number} cannot be restored: {why}.")


def find_project(checkout: Path, inside: Path, names: Collection[str]) -> Project | None:
    """Finds the project where it is today or, if it has moved since, in the only folder that has it."""

    def read(folders: Iterable[Path]) -> Iterator[Project]:
        for folder in folders:
            with suppress(UsageError):
                if (project := read_project(folder)).name in names:
                    yield project

    files = (file for name in PROJECT_FILES for file in checkout.rglob(name))
    found = list(read([checkout / inside])) or list(read({file.parent for file in files}))
    return found[0] if len(found) == 1 else None


def _move_search_paths(target: Target, top: Path, checkout: Path) -> dict[str, str]:
    """Points what leads into the user's work tree at the checkout's copy, if that has one."""

    def moved(entry: str) -> str:
        path = Path(entry).resolve() if Path(entry).is_absolute() else None
        copy = checkout / path.relative_to(top) if path and path.is_relative_to(top) else None
        return str(copy) if copy and copy.exists() else entry

    paths = {name: target.environ[name].split(os.pathsep) for name in SEARCH_PATHS if name in target.environ}
    return {name: os.pathsep.join(map(moved, entries)) for name, entries in paths.items()}


class Dependencies:
    def __init__(self, old: Project, checkout: Path, work_tree: Path) -> None:
        self._old, self._checkout, self._work_tree = old, checkout, work_tree
        runtime = _read_settings(old).get("runtime")
        self._options: dict[str, Any] = (runtime.get("options") if isinstance(runtime, dict) else None) or {}

    def are_todays(self) -> bool:
        """Whether what is installed for today's program suits the old one."""
        then, now = self._read_manifests(self._checkout), self._read_manifests(self._work_tree)
        # Poetry finds its environment by the project's path, so it cannot be lent.
        is_bound = self._options.get("toolchain") == "poetry" or any(map(LOCAL_PACKAGE.search, then.values()))
        return then == now and not is_bound

    def borrow(self) -> None:
        """Links to today's installation."""
        installed = [folder / name for folder in self._folders() for name in ("node_modules", ".venv")]
        if virtualenv := self._options.get("virtualenv"):
            installed.append(Path(os.path.relpath(self._old.directory / virtualenv, self._checkout)))
        for path in (path for path in installed if ".." not in path.parts):
            link, source = self._checkout / path, self._work_tree / path
            if source.is_dir() and link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(source)

    def isolate(self) -> bool:
        """Keeps `pulumi install` out of the user's own environment, and says whether it can run."""
        if self._old.runtime != "python" or self._options.get("toolchain", "pip") != "pip":
            return True
        if not (self._old.program_dir / "requirements.txt").exists():
            return False
        runtime = {"name": "python", "options": self._options | {"virtualenv": ".venv"}}
        _change_settings(self._old, runtime=runtime)
        return True

    def _folders(self) -> Iterator[Path]:
        """Yields the program's folder and those above it, as paths within the repository."""
        inside = Path(os.path.relpath(self._old.program_dir, self._checkout))
        yield from (inside, *inside.parents)

    def _read_manifests(self, top: Path) -> dict[Path, bytes]:
        patterns = MANIFESTS.get(self._old.runtime, ())
        files = (
            file
            for folder in self._folders()
            for pattern in patterns
            for file in (top / folder).glob(pattern)
        )
        return {file.relative_to(top): file.read_bytes() for file in files if file.is_file()}


def _read_settings(project: Project) -> dict[str, Any]:
    return dict(yaml.safe_load(read_text(project.file).replace("\t", "  ")))


def _change_settings(project: Project, **changed: object) -> None:
    """Rewrites the checkout's Pulumi.yaml as JSON, which is YAML too."""
    project.file.write_text(json.dumps(_read_settings(project) | changed, default=str))
