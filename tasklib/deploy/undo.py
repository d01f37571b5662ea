"""After a rollback only the cluster has gone back. This says what undoes the change in git too."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tasklib.deploy.release_config import read_committed_file
from tasklib.deploy.session import Session
from tasklib.errors import UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.pulumi.config_keys import parse_key, qualify
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.config import edits, is_secret, plain_text, restored, spell_key
from tasklib.releases.history import Release
from tasklib.releases.revert import Revert
from tasklib.stack.config import PLACEMENT_KEYS


def say_what_git_holds(
    session: Session, result: Result, release: Release, releases: Sequence[Release]
) -> None:
    """`releases` are all that there were before the rollback to `release`."""
    bad = next((each.commit for each in reversed(releases) if not each.stamp.restores), None)
    head, commands, how = session.releases.read_revision().commit, [], ""
    if head and bad and session.releases.repository.contains(head, bad) is False:
        how = f"This checkout lacks its commit, {bad[:8]}. Undo it on the branch that has it."
    else:
        with suppress(UsageError):  # A stack file that cannot be edited does not undo the rollback's success.
            commands = list(_list_commands(session, release))
    if commands:
        how = f"To undo it, run this and commit what it changes: {' && '.join(map(shlex.join, commands))}"
    result.details["undo"] = commands
    where = "git" if head else "This folder"
    text = f"{where} still holds the bad change, and the next `up` would deploy it again. {how}"
    if not how:  # The change may have come from --config, and so be in no file.
        text = f"If {where.lower()} still holds the bad change, undo it, or the next `up` deploys it again."
    session.runtime.emit(Note(text))
    _warn_of_declared(session, release)


def _list_commands(session: Session, release: Release) -> Iterator[list[str]]:
    releases, file = session.releases, session.config.read()
    if release.commit and not session.options.config_only:
        own_file = f":(literal){os.path.relpath(file.path, session.target.project.directory)}"
        revert = Revert(releases.repository, release.commit, releases.program.pathspecs(), own_file)
        commands, has_stack_file = revert.plan()
        yield from commands
        file = read_committed_file(session, release) if has_stack_file else file
    yield from _config_commands(session, file, release)


def _config_commands(session: Session, file: StackFile, release: Release) -> Iterator[list[str]]:
    stack, project = session.stack, session.target.project
    # History also has what the project, ESC and stacks.yaml gave the stack, which is not for its file.
    given = (*project.config, *session.config.open_imports().config, *stack.config)
    kept = {*PLACEMENT_KEYS, *({qualify(key, project.name) for key in given} - file.config.keys())}
    for path, value in edits(file.typed_config, restored(file, release.config, kept).typed_config):
        key = spell_key(path, project.name)
        if value is None:
            yield stack.argv("pulumi.run", "--", "config", "rm", "--path", key)
        elif not (isinstance(value, str) and value[:1].isalnum()):  # Such a text could pass for a flag.
            yield stack.argv("pulumi.set", key, "--type=json", f"--value={json.dumps(value)}")
        elif path == parse_key(stack.version_key, project.name):
            yield stack.argv("pulumi.bump", f"--version={value}")
        else:
            yield stack.argv("pulumi.set", key, value)


def _warn_of_declared(session: Session, release: Release) -> None:
    changed = [
        f"{key} was {plain_text(then) or 'not set'}"
        for key, now in session.stack.config.items()
        if not is_secret(then := release.config.get(qualify(key, session.target.project.name)))
        and then not in (now, plain_text(now))
    ]
    if changed:
        text = f"The `config:` of stacks.yaml differs from release {release.number}, where"
        session.runtime.emit(Warn(f"{text} {first_few(changed, 10)}.", "Change it back there."))
