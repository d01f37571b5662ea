"""`pulumi.diff`: what an update would change."""

from tasklib.errors import ChangesFound, UsageError
from tasklib.events import Result, Step
from tasklib.workflows import dry
from tasklib.workflows.arguments import pulumi_arguments
from tasklib.workflows.hooks import hooks
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.preflight import PREVIEW, check_guards, credentials
from tasklib.workflows.selection import select
from tasklib.workflows.session import Session


def diff(session: Session, result: Result) -> None:
    plan = session.options.save_plan
    if plan and not plan.absolute().parent.is_dir():
        raise UsageError(f"The plan cannot be saved: there is no folder {plan.parent}.")
    saves = [f"--save-plan={plan.absolute()}"] if plan else []
    if session.runtime.dry:
        arguments = pulumi_arguments(session, "diff", dry.dry_selection(session), *saves)
        dry.plan_access(session)
        dry.plan_engine(session, "diff", "preview", arguments)
        return
    check_guards(session, PREVIEW)
    arguments = pulumi_arguments(session, "diff", select(session, runs_program=True), *saves)
    with credentials(session, PREVIEW), hooks(session, "diff"):
        session.runtime.emit(Step(f"Previewing {session.target.name}"))
        outcome = session.run("preview", [*config_arguments(session, "diff"), *arguments])
        if outcome.error:
            raise outcome.error
    log = outcome.log
    result.changes = log.counts
    result.details["resources"] = log.changed_resources()
    result.details["outputs_changed"] = log.outputs_changed
    if session.options.exit_code and (log.counts or log.outputs_changed):
        raise ChangesFound("There are changes to apply.", f"Apply them: {session.stack.command('pulumi.up')}")
