"""`pulumi.up`: deploy, and succeed only if what was deployed works."""

from tasklib.events import Result, Step
from tasklib.pulumi.engine import Outcome
from tasklib.pulumi.objects import DeployedObject
from tasklib.workflows import dry, recreate
from tasklib.workflows.arguments import pulumi_arguments
from tasklib.workflows.attendant import Attendant
from tasklib.workflows.guards import protection, replacement
from tasklib.workflows.hooks import hooks
from tasklib.workflows.options import for_preview
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.preflight import DEPLOY, PREVIEW, check_guards, credentials
from tasklib.workflows.redaction import without_stack_secrets
from tasklib.workflows.selection import Selection, select
from tasklib.workflows.session import Session


def up(session: Session, result: Result) -> None:
    asks = protection.needs_asking(session.target, session.options, session.runtime)
    if session.runtime.dry:
        _describe(session, asks)
        return
    check_guards(session, DEPLOY)
    selection = select(session, runs_program=True)
    fixed_names = recreate.fixed_name_objects(session, selection)
    arguments = _arguments(session, selection, fixed_names)
    if asks or session.options.preview:
        _preview(session, selection)
    if asks:
        protection.ask_yes(session.runtime, f"{session.target.name} is protected. Apply this?")
    with credentials(session, DEPLOY), hooks(session, "up"):
        if fixed_names:
            recreate.delete_first(session, fixed_names)
        outcome = _update(session, result, arguments)
        if session.stack.cluster and not session.connection.offline:
            if not (selection.target or selection.exclude or session.options.arguments):
                replacement.remember_settings(session)
            if session.options.verify:
                # Not at the top: the readiness rules load while Pulumi runs, instead of before it.
                from tasklib.workflows.readiness import check_readiness

                check_readiness(session, result, only=_deciding(session, selection, outcome))


def _arguments(session: Session, selection: Selection, fixed_names: list[DeployedObject]) -> list[str]:
    plan = [f"--plan={session.options.plan.absolute()}"] if session.options.plan else []
    return pulumi_arguments(session, "up", recreate.without(selection, fixed_names), *plan)


def _preview(session: Session, selection: Selection) -> None:
    """With the very flags that the update will get, so that what is confirmed is what is applied."""
    with credentials(session, PREVIEW):
        session.runtime.emit(Step(f"Previewing {session.target.name}"))
        arguments = for_preview(_arguments(session, selection, []))
        outcome = session.run("preview", [*config_arguments(session, "up"), *arguments])
    if outcome.error:
        raise outcome.error
    if session.stack.cluster and not selection.replace:
        replacement.judge_preview(session, outcome.log, writes=True)


def _update(session: Session, result: Result, arguments: list[str]) -> Outcome:
    session.runtime.emit(Step(f"Updating {session.target.name}"))
    arguments = [*config_arguments(session, "up"), *arguments]
    with Attendant(session) as attendant:
        outcome = session.run("up", arguments, on_step=attendant.on_step, should_stop=attendant.should_stop)
    result.changes = outcome.log.counts
    result.details["resources"] = outcome.log.changed_resources()
    if outcome.log.changes and not outcome.log.left_unchanged(session.state):
        session.start_reading_state()
    result.outputs = session.state.outputs()
    if outcome.error:
        from tasklib.workflows.readiness import diagnose

        findings = attendant.findings
        if session.stack.cluster and outcome.log.changes and not findings:
            findings = diagnose(session)
        result.readiness = without_stack_secrets(session, findings)
        raise attendant.reason or outcome.error
    return outcome


def _deciding(session: Session, selection: Selection, outcome: Outcome) -> set[str] | None:
    """The resources that decide the exit code, so that a hotfix is not failed for other breakage."""
    if selection.target:
        changed = (urn for urn, change in outcome.log.changes.items() if change.op != "same")
        return {*selection.target, *selection.replace, *changed}
    if selection.exclude:
        return {each.urn for each in session.objects} - set(selection.exclude)
    return None


def _describe(session: Session, asks: bool) -> None:
    selection = dry.dry_selection(session)
    fixed_names = recreate.fixed_name_objects(session, selection)
    dry.plan_access(session, bootstraps=True)
    dry.plan(session, f"create the stack {session.target.name}, if it is missing")
    if session.target.manages_kubeconfig:
        dry.plan(
            session, f"set kubernetes:kubeconfig to {session.target.portable_kubeconfig}, on a new stack"
        )
    if asks or session.options.preview:
        dry.plan(session, "show a preview" + (", and ask" if asks else ""))
    dry.plan(session, *(f"delete {each.label}, whose name is fixed, and refresh it" for each in fixed_names))
    verifies = ["wait until everything is ready"] if session.stack.cluster and session.options.verify else []
    dry.plan_engine(session, "up", "up", _arguments(session, selection, fixed_names), *verifies)
