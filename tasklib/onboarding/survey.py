"""Finds the Pulumi projects in a repository, their stacks, and which other stacks those read."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tasklib import git
from tasklib.access import documents
from tasklib.config.names import PROJECT_FILES, is_name
from tasklib.config.stack import Stack, StackRef
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError, UsageError
from tasklib.events import Note, Silent, Warn
from tasklib.options import Options
from tasklib.pulumi.backends import Backend, choose_backend
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.logins import stand_in_home
from tasklib.pulumi.project import Project, read_project
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import REFERENCE_TYPE, State, inputs_of, unwrap
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.stack.credentials import secrets_in
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

#: Tools keep their own files in these, unless one is a project itself, as .pulumi may be.
#: Any other hidden folder, such as .infra, is the team's.
TOOL_FOLDERS = (
    *(".git", ".hg", ".jj", ".svn", ".cache", ".local", ".pulumi", ".kube"),
    *(".terraform", ".terragrunt-cache", ".gradle", ".m2"),
    *(".venv", ".tox", ".nox", ".mypy_cache", ".npm", ".yarn", ".pnpm-store", ".nx", ".turbo"),
    *("node_modules", "site-packages", "__pycache__"),
)
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
SOURCE_SUFFIXES = (
    *(".py", ".ts", ".mts", ".cts", ".js", ".mjs", ".cjs", ".go", ".cs", ".fs", ".vb", ".java", ".kt"),
    *(".yaml", ".yml", ".txt", ".toml", ".json", ".csproj", ".fsproj", ".vbproj", ".xml", ".gradle"),
)
#: The SDK's name in any language, or a type token or config key of the provider.
KUBERNETES = re.compile(rb"pulumi[-_/.:]kubernetes|\bkubernetes:\w", re.IGNORECASE)
#: The SDK of a cloud or a service, or one of its type tokens. It shows what a program deploys to instead.
OTHER_PROVIDER = re.compile(
    rb"pulumi[-_/.:](aws|azure|gcp|google|cloudflare|digitalocean|hcloud|linode|oci|openstack|github|gitlab"
    rb"|datadog|vault|auth0|okta)|type: *(aws|azure|gcp|cloudflare)[\w-]*:",
    re.IGNORECASE,
)
#: A stack file with such a name, like Pulumi.sample.yaml or Pulumi.dev.example.yaml, is there to be copied.
SAMPLE = re.compile(r"(^|[._-])(sample|example|template|tmpl|tpl|dist)($|\.)", re.IGNORECASE)
#: A program that handles a kubeconfig chooses its cluster itself, whatever stacks.yaml says.
OWN_KUBECONFIG = re.compile(rb"kube_?config", re.IGNORECASE)
FIRST_STAGE = "dev"

KUBECONFIG = re.compile(r"kube[-_]?config", re.IGNORECASE)


@contextmanager
def read_only(runtime: Runtime) -> Iterator[Runtime]:
    """Gives a runtime that asks nobody and fills no cache, with the user's logins in a throw-away home."""
    runtime.redactor.add(secrets_in(runtime.environ))
    with tempfile.TemporaryDirectory(prefix="invoke-pulumi-") as scratch:
        moved = stand_in_home(runtime.environ, Path(scratch)) | {"TMPDIR": scratch}
        yield replace(runtime, observer=Silent(), environ={**runtime.environ, **moved}, dry=True)


@dataclass(frozen=True)
class ExistingStack:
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
    stacks: list[ExistingStack]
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
                    yield _read_project(folder)
                except UsageError as error:
                    self._runtime.emit(Warn(f"Left out a project. {error.message}", error.hint))

    def mentions(self, project: Project, sign: re.Pattern[bytes]) -> bool:
        """Tells whether any of the project's source files matches, leaving out nested projects."""
        tops = {project.directory, Path(os.path.normpath(project.program_dir))}
        # A project at the top of the repository has CI's workflows in a hidden folder.
        return any(self._has_match(top, sign, into_hidden=False) for top in tops)

    @cached_property
    def shares_kubernetes_code(self) -> bool:
        """Whether a file outside the projects' folders uses Kubernetes, so that any program may."""
        return self._has_match(self.root, KUBERNETES, into_hidden=True)

    def _has_match(self, top: Path, sign: re.Pattern[bytes], *, into_hidden: bool) -> bool:
        return any(
            sign.search((folder / name).read_bytes())
            for folder, files in self._walk(top, into_projects=False, into_hidden=into_hidden)
            for name in files
            if name.endswith(SOURCE_SUFFIXES)
            and os.access(folder / name, os.R_OK)
            and (folder / name).is_file()
        )

    def _walk(
        self, top: Path, *, into_projects: bool = True, into_hidden: bool = True
    ) -> Iterator[tuple[Path, set[str]]]:
        skipped = ENVIRONMENT_MARKS if into_projects else (*ENVIRONMENT_MARKS, *PROJECT_FILES)
        for path, folders, files in os.walk(top):
            folder = Path(path)
            # Another checkout in a hidden folder, such as .worktrees, would give each project twice.
            is_hidden = any(part.startswith(".") for part in folder.relative_to(top).parts)
            marks = (*skipped, ".git") if is_hidden else skipped
            if folder != top and any(mark in files or mark in folders for mark in marks):
                folders.clear()
                continue
            folders[:] = sorted(
                name
                for name in folders
                if (into_hidden or not name.startswith("."))
                and (name not in TOOL_FOLDERS or _is_project(folder / name))
                and folder / name not in self._ignored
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
        if stage not in states and SAMPLE.search(stage):
            runtime.emit(
                Note(f"Took {project.stack_file(stage).name} of {project.name} for a sample, and no stage.")
            )
        elif is_name(stage):
            stages.append(stage)
        else:
            runtime.emit(Warn(f"Left out {stage!r} of {project.name}: it cannot name a stage."))
    # A backend that has never heard of the project may be this laptop's, and not the team's.
    unlisted = (State({}) if states else None, None)
    stacks = [
        ExistingStack(stage, _config(project, stage, runtime), *states.get(stage, unlisted))
        for stage in stages or [FIRST_STAGE]
    ]
    return Survey(project, backend, stacks, is_new=not stages)


def stages_with_files(project: Project) -> list[str]:
    suffix = project.file.suffix
    files = sorted(project.config_dir.glob(f"Pulumi.*{suffix}"))
    return [file.name.removeprefix("Pulumi.").removesuffix(suffix) for file in files]


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in PROJECT_FILES)


def _read_project(folder: Path) -> Project:
    project = read_project(folder)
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


@dataclass(frozen=True)
class Output:
    #: The stack's name, as the StackReference spells it.
    stack: str
    name: str
    #: The values are encrypted, so only its name says that it is the kubeconfig.
    is_guess: bool = False


class Needs:
    """Collects which stacks need which, and leaves out any need that would close a cycle."""

    def __init__(self, projects: Mapping[str, Survey]) -> None:
        self._projects = projects
        self._stacks = {
            StackRef(project, stack.stage): stack
            for project, survey in projects.items()
            for stack in survey.stacks
        }
        self._needs: dict[StackRef, list[StackRef]] = defaultdict(list)
        #: Pairs of a stack and one that it reads, which were left out since they would close a cycle.
        self.cycles: list[tuple[StackRef, StackRef]] = []

    def add(self, ref: StackRef, name: str) -> StackRef | None:
        """Makes the stack need the one that it knows by this name. Returns that one if it is a new need."""
        need = self._resolve(ref, name)
        if need is None or need == ref or need in self._needs[ref]:
            return None
        reached = [need]
        for stack in reached:
            reached += [further for further in self._needs[stack] if further not in reached]
        if ref in reached:
            self.cycles.append((ref, need))
            return None
        self._needs[ref].append(need)
        return need

    def add_rest(self, ref: StackRef) -> tuple[str, ...]:
        """Adds the stack's other references, and spells them as `needs` does."""
        added = [self.add(ref, name) for name in referenced_stacks(self._stacks[ref].state or State({}))]
        return tuple(sorted(need.project if need.stage == ref.stage else str(need) for need in added if need))

    def _resolve(self, ref: StackRef, name: str) -> StackRef | None:
        """Finds the stack named `org/project/stack` or, in the same project, `org/stack` or `stack`."""
        *before, stage = name.split("/")
        own = self._projects[ref.project]
        project_name = before[1] if len(before) > 1 else own.project.name
        found = []
        for project, survey in self._projects.items():
            other = StackRef(project, stage)
            is_meant = survey.project.name == project_name and survey.backend.identity == own.backend.identity
            if not is_meant or survey.is_new or other not in self._stacks:
                continue
            if not before or self._stacks[other].org in (None, before[0]):
                found.append(other)
        return found[0] if len(found) == 1 else None


def referenced_stacks(state: State) -> list[str]:
    return list(dict.fromkeys(map(_name, _references(state))))


def kubeconfig_source(state: State, provider: str) -> Output | None:
    """Finds the output of another stack that the provider was given as its kubeconfig."""
    value = state.providers[provider].get("kubeconfig")
    dependencies = _dependencies(state, provider)
    servers = _servers(value)
    likely = []
    for reference in _references(state):
        for name, output in kubeconfigs_in(_outputs(reference)).items():
            if servers and servers == _servers(output):
                return Output(_name(reference), name)
            if HIDDEN in (value, output) and reference["urn"] in dependencies:
                likely.append(Output(_name(reference), name, is_guess=True))
    return likely[0] if len(likely) == 1 else None


def makes_its_cluster(state: State, provider: str) -> bool:
    """Tells whether the provider's kubeconfig comes from a resource that this very stack created."""
    dependencies = _dependencies(state, provider)
    return any(
        resource["urn"] in dependencies and not resource.get("external") for resource in state.resources
    )


def kubeconfigs_in(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in outputs.items()
        if (KUBECONFIG.search(name) if value == HIDDEN else _servers(value))
    }


def _references(state: State) -> list[dict[str, Any]]:
    return [resource for resource in state.resources if resource["type"] == REFERENCE_TYPE]


def _name(reference: Mapping[str, Any]) -> str:
    return str(inputs_of(reference).get("name") or reference.get("id"))


def _outputs(reference: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the copy of the other stack's outputs that a StackReference keeps."""
    copied = unwrap((reference.get("outputs") or {}).get("outputs"))
    return copied if isinstance(copied, dict) else {}


def _dependencies(state: State, provider: str) -> list[str]:
    resource = next(resource for resource in state.resources if resource["urn"] == provider)
    return (resource.get("propertyDependencies") or {}).get("kubeconfig") or []


def _servers(kubeconfig: object) -> set[str]:
    """Lists the servers of a kubeconfig in any form: text, an object as from EKS, or AKS's base64."""
    text = kubeconfig if isinstance(kubeconfig, str) else json.dumps(kubeconfig)
    try:
        clusters = documents.parse_value(text, "", Path()).clusters
    except AccessError:
        return set()
    return {cluster["server"] for cluster in clusters.values() if "server" in cluster}
