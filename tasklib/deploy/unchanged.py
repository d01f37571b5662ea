"""Decides for --skip-unchanged whether an update would only repeat the last ready release."""

from collections.abc import Sequence
from dataclasses import replace

from tasklib.config import workspace as stacks_file
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.files import hashed_name
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.state import State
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
    """A secret output counts by its ciphertext, so that no passphrase is needed and no change is missed."""
    return hashed_name([need.wrapped_outputs for need in needs])


def digest_inputs(stack: Stack, releases: Releases, config: StackConfig) -> str:
    """Sums up the program, settings and config, alike on every machine."""
    settings = repr(replace(stack, cluster=None)).replace(str(stack.root), "")
    place = stack.cluster and stack.cluster.name
    revision = releases.read_revision()
    return hashed_name(revision.files, revision.shared, settings, place, config.describe_inputs())


def why_deploy(session: Session, arguments: Arguments, needs: Sequence[State]) -> str | None:
    """Is None if there is nothing to deploy."""
    options = session.options
    narrowed = (
        options.target or options.exclude or options.replace or options.arguments or not arguments.is_whole
    )
    if narrowed or any(arguments.is_on(flag) for flag in ("refresh", "plan", "replace")):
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
