"""`pulumi.diff` shows what an update would change."""

from functools import partial

from tasklib.deploy.plan import Applied, Plan
from tasklib.deploy.runner import carry_out
from tasklib.deploy.session import Session
from tasklib.errors import UP, ChangesFound, UsageError
from tasklib.results import Result
from tasklib.guards.interface import PREVIEW


def diff(session: Session, result: Result, keep_stack: bool = True) -> None:
    saved = session.options.save_plan
    if saved and not saved.absolute().parent.is_dir():
        raise UsageError(f"The plan cannot be saved: there is no folder {saved.parent}.")
    plan = Plan(
        task="diff",
        operation="preview",
        intent=PREVIEW,
        title=f"Previewing {session.target.name}",
        arguments=[f"--save-plan={saved.absolute()}"] if saved else [],
        keeps_stack=keep_stack,
        verify=partial(_report, result),
    )
    carry_out(session, plan)
    if session.options.exit_code and (result.changes or result.details.get("outputs_changed")):
        raise ChangesFound("There are changes to apply.", "Apply them if they are right.", [[UP]])


def _report(result: Result, applied: Applied) -> None:
    if applied.outcome.error:
        return
    log = applied.outcome.log
    for each in applied.unrecorded:
        log.count_as_update(each.urn)  # Pulumi cannot see this change, but `up` would make it.
    result.changes = log.counts
    result.details |= {"resources": log.changed_resources(), "outputs_changed": log.outputs_changed}
