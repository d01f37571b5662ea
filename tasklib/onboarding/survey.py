"""Finds the Pulumi projects in a repository, and the stacks that each already has."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tasklib import git
from tasklib.config.names import PROJECT_FILES, is_name
from tasklib.config.stack import Stack
from tasklib.deploy.session import Session
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Warn
from tasklib.onboarding.read_only import read_only
from tasklib.options import Options
from tasklib.pulumi.backends import Backend, choose_backend
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.project import Project, read_project
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

DEPENDENCY_FOLDERS = ("node_modules", "site-packages", "__pycache__")
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
SOURCE_SUFFIXES = (
    *(".py", ".ts", ".js", ".mjs", ".go", ".cs", ".fs", ".vb", ".java", ".yaml", ".yml"),
    *(".txt", ".toml", ".json", ".csproj", ".fsproj", ".vbproj", ".xml", ".gradle"),
)
#: The SDK's name in any language, or a type token or config key of the provider.
KUBERNETES = re.compile(rb"pulumi[-_/.:]kubernetes|\bkubernetes:\w", re.IGNORECASE)
#: A program that handles a kubeconfig chooses its cluster itself, whatever stacks.yaml says.
OWN_KUBECONFIG = re.compile(rb"kube_?config", re.IGNORECASE)
FIRST_STAGE = "dev"


@dataclass(frozen=True)
class Existing:
    stage: str
    #: The project's config and the stack file's, by qualified key.
    config: dict[str, Any]
    #: None if we cannot tell.
    state: State | None
    org: str | None = None


@dataclass(frozen=True)
class Survey:
    project: Project
    backend: Backend
    stacks: list[Existing]
    #: It has no stack that we know of, so `stacks` holds a proposal.
    is_new: bool


class SourceTree:
    def __init__(self, root: Path, runtime: Runtime) -> None:
        self.root = root
        self._runtime = runtime
        self._ignored = _ignored_by_git(root, runtime)

    def projects(self) -> Iterator[Project]:
        for folder, files in self._walk(self.root):
            if not files.isdisjoint(PROJECT_FILES):
                try:
                    yield _named(read_project(folder))
                except UsageError as error:
                    self._runtime.emit(Warn(f"Left out a project. {error.message}", error.hint))

    def mentions(self, project: Project, sign: re.Pattern[bytes]) -> bool:
        """Tells whether any of the project's source files matches, leaving out nested projects."""
        tops = {project.directory, Path(os.path.normpath(project.program_dir))}
        return any(
            sign.search((folder / name).read_bytes())
            for top in tops
            for folder, files in self._walk(top, into_projects=False)
            for name in files
            if name.endswith(SOURCE_SUFFIXES) and (folder / name).is_file()
        )

    def _walk(self, top: Path, *, into_projects: bool = True) -> Iterator[tuple[Path, set[str]]]:
        skipped = ENVIRONMENT_MARKS if into_projects else (*ENVIRONMENT_MARKS, *PROJECT_FILES)
        for path, folders, files in os.walk(top):
            folder = Path(path)
            if folder != top and any(mark in files or mark in folders for mark in skipped):
                folders.clear()
                continue
            folders[:] = sorted(
                name
                for name in folders
                if not (name.startswith(".") or name in DEPENDENCY_FOLDERS or folder / name in self._ignored)
            )
            yield folder, {name for name in files if folder / name not in self._ignored}


def survey(project: Project, root: Path, runtime: Runtime) -> Survey:
    backend = choose_backend(None, project, runtime.environ)
    with read_only(runtime) as quiet:
        states: dict[str, tuple[State | None, str | None]] = {}
        try:
            states = _read_backend(project, backend, root, quiet)
        except TasklibError as error:
            runtime.emit(Warn(f"Cannot tell which stacks of {project.name} are deployed. {error.message}"))
    stages = []
    for stage in sorted({*states, *stages_with_files(project)}):
        if is_name(stage):
            stages.append(stage)
        else:
            runtime.emit(Warn(f"Left out {stage!r} of {project.name}: it cannot name a stage."))
    # A backend that has never heard of the project may be this laptop's, and not the team's.
    unlisted = (State({}) if states else None, None)
    stacks = [
        Existing(stage, _config(project, stage, runtime), *states.get(stage, unlisted))
        for stage in stages or [FIRST_STAGE]
    ]
    return Survey(project, backend, stacks, is_new=not stages)


def stages_with_files(project: Project) -> list[str]:
    suffix = project.file.suffix
    files = sorted(project.config_dir.glob(f"Pulumi.*{suffix}"))
    return [file.name.removeprefix("Pulumi.").removesuffix(suffix) for file in files]


def _named(project: Project) -> Project:
    if not is_name(project.name):
        raise UsageError(f"{project.file} has a name that Pulumi does not take; it may be a template.")
    return project


def _ignored_by_git(root: Path, runtime: Runtime) -> Set[Path]:
    """Lists the paths that git ignores. Outside a git repository there are none."""
    arguments = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listed = git.Repository(root, runtime).ask(*arguments) or ""
    return {root / name for name in listed.split("\0") if name}


def _config(project: Project, stage: str, runtime: Runtime) -> dict[str, Any]:
    try:
        return project.config | StackFile.read(project, stage).config
    except TasklibError as error:
        runtime.emit(Warn(f"Took nothing over from a stack file. {error.message}", error.hint))
        return project.config


def _read_backend(
    project: Project, backend: Backend, root: Path, runtime: Runtime
) -> dict[str, tuple[State | None, str | None]]:
    """Returns each stack's state and organization, by stage."""
    if backend.is_blank():
        return {}
    any_stack = Stack(project.name, FIRST_STAGE, root, project.directory)
    target = Target(any_stack, project, backend, "", environ=runtime.environ)
    found: dict[str, tuple[State | None, str | None]] = {}
    with Session(any_stack, Options(), runtime, StateStore(target, runtime)) as session:
        pulumi = session.cli.open()
        for listed in pulumi.list_stacks():
            org, _, stage = listed["name"].split("/")
            state = _state(replace(pulumi, name=listed["name"]))
            read = (state, org if backend.is_service else None)
            # Of namesakes in two organizations, we cannot tell which one is this repository's.
            found[stage] = (None, None) if stage in found else read
    return found


def _state(pulumi: Pulumi) -> State:
    state = pulumi.export()
    if any(HIDDEN in inputs.values() for inputs in state.providers.values()):
        with suppress(TasklibError):  # Without the passphrase, what is hidden stays so.
            return pulumi.export(show_secrets=True)
    return state
