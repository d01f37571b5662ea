"""Decides for --skip-unchanged whether an update would only repeat the last ready release."""

from collections.abc import Sequence

from tasklib.config import workspace as stacks_file
from tasklib.config.workspace import Workspace
from tasklib.deploy.recorder import digest_inputs
from tasklib.deploy.records import check_server
from tasklib.deploy.session import Session
from tasklib.files import hashed_name
from tasklib.options import Options
from tasklib.pulumi.state import State
from tasklib.releases.record import Record


def read_needs(session: Session, workspace: Workspace | None) -> list[State]:
    stack, runtime, states = session.stack, session.runtime, []
    for need in stack.needs:
        workspace = workspace or stacks_file.load(stacks_file.find(stack.root, runtime.environ))
        with Session(workspace.resolve(need.project, need.stage), Options(), runtime) as other:
            states.append(other.state.read())
    return states


def digest_needs(needs: Sequence[State]) -> str:
    """A secret output counts by its ciphertext, so that no passphrase is needed and no change is missed."""
    return hashed_name([each.wrapped_outputs for each in needs])


def why_deploy(session: Session, needs: Sequence[State]) -> str | None:
    """Is None if there is nothing to deploy."""
    options, flags = session.options, session.target.read_arguments("up", "up", ())
    narrowed = options.target or options.exclude or options.replace or options.plan or options.arguments
    if narrowed or options.refresh or flags.is_on("refresh") or not flags.is_whole:
        return "its flags ask for more than the last release"
    if not session.releases.are_recorded:
        return "it keeps no record of releases"
    check_server(session)
    return what_changed(session.releases.read_record(), session.state.read(), digest_inputs(session), needs)


def what_changed(record: Record, state: State, inputs: str, needs: Sequence[State]) -> str | None:
    run = record.last_run
    if not (run and record.last and record.last.verdict == "ready"):
        return "its last release is not known to be ready"
    if run.inputs != inputs:
        return "its program, settings or config have changed"
    if not state.resources or run.state_time != state.written:
        return "its state has been written since the last release"
    # A plain `up` has no time to read its needs, so then it takes one that has not been written since.
    same = (
        run.needs == digest_needs(needs)
        if run.needs
        else all(each.is_older_than(run.started) for each in needs)
    )
    return None if same else "the outputs of its needs may have changed"
