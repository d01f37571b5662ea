"""Finds the stack that a project has deployed under an earlier `name:`."""

import re
from collections.abc import Iterator
from contextlib import suppress

from tasklib.config import workspace
from tasklib.errors import TasklibError
from tasklib.pulumi.project import read_project
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.ledger import Releases

NAME = re.compile(r"""^[+-]\s{0,2}"?name"?:\s*["']?([\w.-]+)""", re.MULTILINE)


def find_former_name(releases: Releases, file: StackFile) -> str | None:
    """Takes git's word for an earlier name. One that is only hinted at must have the stack file's key."""
    target = releases.target
    changes = releases.repository.ask("log", "--patch", "--format=", "--", target.project.file.name)
    in_git = set(NAME.findall(changes or ""))
    hinted = {target.stack.project, *(key.partition(":")[0] for key in file.config)} - {"kubernetes"}
    for project in sorted((in_git | (hinted if file.key_id else set())) - {target.project.name}):
        name = target.backend.qualify(target.stack.org, project, target.stack.stage)
        with suppress(TasklibError):  # It may not be ours to read.
            state = releases.state.read_other(project, name)
            is_ours = project in in_git or state.encryption == file.key
            if state.resources and is_ours and project not in _list_names_in_use(releases):
                return name
    return None


def _list_names_in_use(releases: Releases) -> Iterator[str]:
    """A project that began as a copy of another has that one's name in its past, and its key."""
    target = releases.target
    found = workspace.load(workspace.find(target.stack.root, target.environ))
    for project in found.projects:
        with suppress(TasklibError):
            yield read_project(found.directory_of(project)).name
