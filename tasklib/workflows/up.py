"""`pulumi.up` deploys, and succeeds only if that works. `pulumi.rollback` deploys an earlier release."""

from dataclasses import replace
from functools import partial

from tasklib.config.workspace import Workspace
from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import question_for
from tasklib.deploy.request import Request, resolve
from tasklib.deploy.rollback import Rollback
from tasklib.deploy.session import Session
from tasklib.deploy.unchanged import digest_needs, read_needs, why_deploy
from tasklib.errors import TasklibError
from tasklib.events import Note, Warn
from tasklib.guards.interface import DEPLOY
from tasklib.results import BAD_VERDICTS, DeployResult
from tasklib.runtime import Action
from tasklib.workflows.verify import verify


def up(session: Session, result: DeployResult, workspace: Workspace | None = None) -> None:
    """A caller that has loaded the workspace saves --skip-unchanged from loading it again."""
    options, runtime, name = session.options, session.runtime, session.target.name
    question = question_for(session.target, options, runtime, "Apply this?")
    request = resolve(session.target, options, "up", "up", DEPLOY, question)

    def deploy_if_changed() -> None:
        needs = read_needs(session.stack, workspace, runtime)
        reason = why_deploy(session, request.arguments, needs)
        result.unchanged = reason is None
        if reason:
            runtime.emit(Note(f"Deploying {name}, since {reason}."))
            runtime.carry_out(deploying(session, replace(request, needs=digest_needs(needs)), result))
            return
        runtime.emit(Note(f"Nothing has changed since the last release of {name}."))
        result.outputs = session.secret_values.read_outputs()
        if last := session.releases.read_record().last:
            result.running = last.as_row()
        if options.verify:
            verify(session, result)
            if session.state.has_moved():
                raise session.hold.overtaken("another run has written to the stack's state")

    action = deploying(session, request, result)
    if options.skip_unchanged:
        description = "only verify, if nothing has changed since the last release"
        action = Action(description, deploy_if_changed, outline=partial(list, [action]))
    runtime.carry_out(action)


def rollback(session: Session, result: DeployResult) -> None:
    session.runtime.carry_out(Rollback(session, result).as_action())


def deploying(session: Session, request: Request, result: DeployResult) -> Action:
    """Deploys today's program. After a failure it returns to the last ready release, or says how to."""
    rolls_back = session.options.rollback_on_failure or session.stack.rollback_on_failure
    deployment, way_back = Deployment(session, request, result).as_action(), Rollback(session, result)

    def run() -> None:
        with way_back.telling_what_runs(), session.holding(request.intent):
            if rolls_back and (problem := way_back.why_impossible()):
                session.runtime.emit(Warn(f"If this update fails, it cannot be rolled back: {problem}."))
            try:
                deployment.run()
            except TasklibError as error:
                if result.verdict in BAD_VERDICTS and session.releases.are_recorded:
                    if rolls_back:
                        way_back.follow(error)
                    else:
                        way_back.offer()
                raise

    def outline() -> list[Action]:
        actions = list(deployment.outline())
        if rolls_back:
            actions.append(Action("return to the last ready release, if that failed"))
        return actions

    return Action(deployment.description, run, outline=outline)
