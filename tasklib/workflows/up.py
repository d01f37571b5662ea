"""`pulumi.up` deploys, and succeeds only if that works. Its plan is in `operation/deployment.py`."""

from collections.abc import Callable

from tasklib.config.workspace import Workspace
from tasklib.deploy.deployment import Deployment
from tasklib.deploy.questions import Question, question_for
from tasklib.deploy.session import Session
from tasklib.deploy.unchanged import digest_needs, read_needs, why_deploy
from tasklib.errors import TasklibError
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.workflows.rollback import roll_back_after, why_no_way_back
from tasklib.workflows.verify import verify


def up(session: Session, result: Result, workspace: Workspace | None = None) -> None:
    """A caller that has loaded the workspace saves --skip-unchanged from loading it again."""
    options, runtime, needs = session.options, session.runtime, None
    question = question_for(session.target, options, runtime, "Apply this?")
    if options.skip_unchanged and not runtime.would(
        "only verify, if nothing has changed since the last release"
    ):
        states = read_needs(session, workspace)
        reason, needs = why_deploy(session, states), digest_needs(states)
        result.details["unchanged"] = reason is None
        if reason is None:
            runtime.emit(Note(f"Nothing has changed since the last release of {session.target.name}."))
            result.details["resources"], result.outputs = [], session.state.read().outputs()
            result.secrets = session.secret_values.find_in(result.outputs)
            return verify(session, result) if options.verify else None
        runtime.emit(Note(f"Deploying {session.target.name}, since {reason}."))
    return deploy(session, result, question, needs=needs)


def deploy(
    session: Session,
    result: Result,
    question: Question | None,
    *,
    needs: str | None = None,
    prepare: Callable[[], None] = lambda: None,
) -> None:
    """Deploys today's program. After a failure it returns to the last ready release, or says how to."""
    rolls_back = session.options.rollback_on_failure or session.stack.rollback_on_failure

    def warn_and_prepare() -> None:
        if rolls_back and (problem := why_no_way_back(session)):
            session.runtime.emit(Warn(f"If this update fails, it cannot be rolled back: {problem}."))
        prepare()

    if rolls_back:
        result.details["rolled_back_to"] = None
    deployment = Deployment(
        session, result, f"Updating {session.target.name}", question, warn_and_prepare, needs=needs
    )
    try:
        deployment.carry_out()
    except TasklibError as error:
        has_way_back = any(each.verdict == "ready" for each in deployment.record.releases)
        if deployment.verdict in ("failed", "not-ready") and has_way_back:
            if rolls_back:
                roll_back_after(session, result, error)
            else:
                result.details["rollback_command"] = session.stack.argv("pulumi.rollback")
        raise
    if rolls_back:
        session.runtime.would("return to the last ready release, if that failed")
