"""The Pulumi projects in a repository, and what their files say of them."""

import os
import re
from collections.abc import Iterator, Set
from pathlib import Path

from tasklib.config.names import PROJECT_FILES, is_name
from tasklib.errors import UsageError
from tasklib.events import Warn
from tasklib.pulumi.project import Project, read_project
from tasklib.releases import git
from tasklib.runtime import Runtime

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


class Repository:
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
        """Nested projects speak for themselves."""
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


def stages_with_files(project: Project) -> list[str]:
    suffix = project.file.suffix
    files = sorted(project.config_dir.glob(f"Pulumi.*{suffix}"))
    return [file.name.removeprefix("Pulumi.").removesuffix(suffix) for file in files]


def _named(project: Project) -> Project:
    if not is_name(project.name):
        raise UsageError(f"{project.file} has a name that Pulumi does not take; it may be a template.")
    return project


def _ignored_by_git(root: Path, runtime: Runtime) -> Set[Path]:
    """Nothing, outside a git repository."""
    arguments = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listed = git.Repository(root, runtime).ask(*arguments) or ""
    return {root / name for name in listed.split("\0") if name}
