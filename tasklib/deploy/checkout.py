"""Checks out the program of an earlier release, in a folder that goes with the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tasklib.config.names import PROJECT_FILES
from tasklib.deploy.session import Session
from tasklib.errors import Refused
from tasklib.events import Step, Warn
from tasklib.pulumi.project import Project, read_project
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.dependencies import Dependencies
from tasklib.releases.history import Release
from tasklib.stack.target import Target


@contextmanager
def checked_out(session: Session, release: Release) -> Iterator[Target]:
    """Yields today's stack, in today's backend and with today's stack file, around the old program."""
    target, folder = session.target, session.folder.new_path("checkout").resolve()
    commit, top = _find_commit(session, release)
    session.runtime.emit(Step(f"Checking out {commit[:8]} in a temporary folder"))
    with session.releases.repository.checked_out(commit, folder):
        directory = folder / target.project.directory.resolve().relative_to(top)
        project = (
            read_project(directory) if any((directory / each).is_file() for each in PROJECT_FILES) else None
        )
        if project is None or project.name != target.project.name:
            missing = f"{directory.relative_to(folder)} did not hold the project {target.project.name} then"
            raise _refusal(session, release, missing)
        if not project.config_dir.resolve().is_relative_to(folder):
            raise _refusal(session, release, "its stack files lie outside the repository")
        for stage in filter(None, (session.stack.stage, session.stack.config_from)):
            project.stack_file(stage).unlink(missing_ok=True)  # It holds the old secrets.
            if (today := StackFile.read(target.project, stage)).path.exists():
                today.save(project.stack_file(stage))
        # A backend like `file://.state` starts at the project's folder, which is now another.
        backend = {"PULUMI_BACKEND_URL": url} if (url := target.backend.absolute_url) else {}
        _provide_dependencies(session, project, Dependencies(project, folder, top))
        yield replace(target, project=project, environ={**target.environ, **backend})


def _find_commit(session: Session, release: Release) -> tuple[str, Path]:
    """Returns the release's commit, once that is here, and the top of the user's work tree."""
    repository, commit = session.releases.repository, release.commit
    if commit is None:
        raise _refusal(session, release, "it was not deployed from a git commit")
    if release.stamp.revision.dirty:
        raise _refusal(session, release, "it was deployed with uncommitted changes")
    if (top := repository.find_top()) is None:
        raise _refusal(session, release, "there is no git work tree here")
    if not repository.obtain(commit):
        raise Refused(
            f"Release {release.number} ran commit {commit[:8]}, which is not here and could not be fetched.",
            "If it was never pushed, --config-only keeps today's program and restores only the config.",
            [["git", *repository.fetch_arguments(commit)], _rollback(session, release)],
        )
    return commit, top


def _provide_dependencies(session: Session, project: Project, dependencies: Dependencies) -> None:
    if dependencies.are_todays():
        dependencies.borrow()
    elif dependencies.isolate():
        session.runtime.emit(Step("Installing the dependencies that the program had then"))
        # Pulumi's engine fetches the plugins that it lacks by itself.
        replace(session.cli.open(), project=project).install("--no-plugins")
    else:
        dependencies.borrow()
        text = "The dependencies have changed since then, but the old program runs with today's."
        session.runtime.emit(
            Warn(text, "Only a requirements.txt beside the program can be installed for it.")
        )


def _refusal(session: Session, release: Release, why: str) -> Refused:
    return Refused(
        f"The program of release {release.number} cannot be restored: {why}.",
        "--config-only deploys that release's config with the program that is here now.",
        [_rollback(session, release, "--config-only")],
    )


def _rollback(session: Session, release: Release, *flags: str) -> list[str]:
    return session.stack.argv("pulumi.rollback", "--to", str(release.number), *flags)
