"""Decides whether an update would only repeat the last: by its preview or, for --skip-unchanged, without."""

from collections.abc import Sequence
from dataclasses import replace

from tasklib.config import workspace as stacks_file
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.files import hashed_name
from tasklib.guards.interface import Facts
from tasklib.options import Options
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.state import State
from tasklib.releases.history import Release
from tasklib.releases.ledger import Releases
from tasklib.releases.record import Record
from tasklib.runtime import Runtime
from tasklib.stack.config import StackConfig
from tasklib.stack.state import read_state


def read_needs(stack: Stack, workspace: Workspace | None, runtime: Runtime) -> list[State]:
    if not stack.needs:
        return []
    workspace = workspace or stacks_file.load(stacks_file.find(stack.root, runtime.environ))
    return [read_state(workspace.resolve(need.project, need.stage), runtime) for need in stack.needs]


def digest_needs(needs: Sequence[State]) -> str:
    """Sums up the outputs. A secret one counts by its ciphertext, so that no passphrase is needed."""
    return hashed_name([need.wrapped_outputs for need in needs])


def digest_inputs(stack: Stack, releases: Releases, config: StackConfig) -> str:
    """Sums up the program, settings and config, alike on every machine."""
    settings = repr(replace(stack, cluster=None)).replace(str(stack.root), "")
    place = stack.cluster and stack.cluster.name
    revision = releases.read_revision()
    return hashed_name(revision.files, revision.shared, settings, place, config.describe_inputs())


def find_repeated_update(session: Session, arguments: Arguments, facts: Facts) -> Release | None:
    """Gives the newest update, if the preview is empty and the program and config are those of that one."""
    if _asks_for_more(session.options, arguments):
        return None
    if not facts.changes.is_surely_empty or facts.state.pending_operations:
        return None
    newest = session.releases.newest_update().result()
    if not (newest and newest.succeeded and newest.stamp.salt):
        return None
    return newest if session.releases.is_deployed_by(newest, session.config.digest()) else None


def why_deploy(session: Session, arguments: Arguments, needs: Sequence[State]) -> str | None:
    """Says why --skip-unchanged cannot skip the update. Is None if there is nothing to deploy."""
    if _asks_for_more(session.options, arguments):
        return "its flags ask for more than the last release"
    if not session.releases.are_recorded:
        return "it keeps no record of releases"
    if session.releases.read_revision().git_failure:
        return "git cannot tell what has changed"
    session.check_server()
    inputs = digest_inputs(session.stack, session.releases, session.config)
    return what_changed(session.releases.read_record(), session.state.read(), inputs, needs)


def what_changed(record: Record, state: State, inputs: str, needs: Sequence[State]) -> str | None:
    run = record.last_run
    if not (run and record.last and record.last.verdict == "ready"):
        return "its last release is not known to be ready"
    if run.inputs != inputs:
        return "its program, settings or config have changed"
    if not state.resources or run.state != state.digest:
        return "its state has been written since the last release"
    # A plain `up` has no time to read its needs, so then it takes one that has not been written since.
    same = (
        run.needs == digest_needs(needs)
        if run.needs
        else all(need.is_older_than(run.started) for need in needs)
    )
    return None if same else "the outputs of its needs may have changed"


def _asks_for_more(options: Options, arguments: Arguments) -> bool:
    if options.target or options.exclude or options.replace or options.arguments:
        return True
    return not arguments.is_whole or any(arguments.is_on(flag) for flag in ("refresh", "plan", "replace"))
