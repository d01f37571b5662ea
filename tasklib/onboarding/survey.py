"""A project's existing stacks, from its stack files and, where that can be asked, its backend."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tasklib.config.names import is_name
from tasklib.config.stack import Stack
from tasklib.errors import TasklibError
from tasklib.events import Warn
from tasklib.onboarding.discovery import stages_with_files
from tasklib.onboarding.read_only import read_only
from tasklib.options import Options
from tasklib.pulumi.backends import Backend, choose_backend
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.project import Project
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime
from tasklib.session import Session
from tasklib.target import Target
from tasklib.target.state import StateStore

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


def survey(project: Project, root: Path, runtime: Runtime) -> Survey:
    backend = choose_backend(None, project, runtime.environ)
    with read_only(runtime) as quiet:
        states: dict[str, tuple[State | None, str | None]] = {}
        try:
            states = _read_backend(project, backend, root, quiet)
        except TasklibError as error:
            runtime.emit(Warn(f"Cannot tell which stacks of {project.name} are deployed. {error.message}"))
    stages = sorted({*states, *stages_with_files(project)})
    for stage in (each for each in stages if not is_name(each)):
        runtime.emit(Warn(f"Left out {stage!r} of {project.name}: it cannot name a stage."))
    stages = list(filter(is_name, stages))
    # A backend that has never heard of the project may be this laptop's, and not the team's.
    unlisted = (State({}) if states else None, None)
    stacks = [
        Existing(stage, _config(project, stage, runtime), *states.get(stage, unlisted))
        for stage in stages or [FIRST_STAGE]
    ]
    return Survey(project, backend, stacks, is_new=not stages)


def _config(project: Project, stage: str, runtime: Runtime) -> dict[str, Any]:
    try:
        return project.config | StackFile.read(project, stage).config
    except TasklibError as error:
        runtime.emit(Warn(f"Took nothing over from a stack file. {error.message}", error.hint))
        return project.config


def _read_backend(
    project: Project, backend: Backend, root: Path, runtime: Runtime
) -> dict[str, tuple[State | None, str | None]]:
    """Each stack's state and organization."""
    if backend.is_blank():
        return {}
    any_stack = Stack(project.name, FIRST_STAGE, root, project.directory)
    target = Target(any_stack, project, backend, "", environ=runtime.environ)
    found: dict[str, tuple[State | None, str | None]] = {}
    with Session(any_stack, Options(), runtime, StateStore(target, runtime)) as session:
        pulumi = session.cli.open()
        for name in (each["name"] for each in pulumi.list_stacks()):
            org, _, stage = name.split("/")
            read = _state(replace(pulumi, name=name)), org if backend.is_service else None
            # Of namesakes in two organizations, we cannot tell which one is this repository's.
            found[stage] = (None, None) if stage in found else read
    return found


def _state(pulumi: Pulumi) -> State:
    state = pulumi.export()
    if any(HIDDEN in inputs.values() for inputs in state.providers.values()):
        with suppress(TasklibError):  # Without the passphrase, what is hidden stays so.
            return pulumi.export(show_secrets=True)
    return state
