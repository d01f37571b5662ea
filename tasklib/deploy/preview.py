"""The one preview of a run, which serves the guards, the selectors and the question together."""

import re
from collections.abc import Mapping, Sequence

from tasklib.deploy import remedies
from tasklib.deploy.loans import Loans
from tasklib.deploy.session import Session
from tasklib.errors import PulumiError
from tasklib.events import OutputLine, Step, Warn
from tasklib.guards.interface import PreviewNeed
from tasklib.pulumi.engine import run_engine
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.failures import Locked

IMMUTABLE = re.compile("immutable|may not change|updates to statefulset spec")


def run_preview(
    session: Session,
    loans: Loans,
    needs: Mapping[str, PreviewNeed],
    command: Sequence[str] = ("preview",),
    *,
    shown: bool = False,
    purposes: Sequence[str] = (),
) -> EventLog | None:
    """`needs` are the guards', and `purposes` the runner's own. Is None after a failure that none minds."""
    runtime, (operation, *arguments) = session.runtime, command
    why = " and ".join([*purposes, *(each.purpose for each in needs.values())])
    if runtime.would("show a preview" if shown else f"preview, to see {why}"):
        return None
    if session.target.manages_kubeconfig:
        # The account of a new namespace is made only after the guards and the question.
        session.connect().account.log_in(or_as_user=True)
    loans.lend_stack()
    loans.lend_kubeconfig()
    runtime.emit(Step(f"Previewing {session.target.name}" if shown else f"Previewing, to see {why}"))
    overlay = session.config.write_overlay()
    outcome = session.engine.run(operation, [*overlay, *arguments], quiet=not shown)
    if outcome.error and _failed_only_to_replace(outcome.log):
        runtime.emit(Step("Previewing again, without the API server's dry run"))
        pulumi = session.engine.open({"PULUMI_K8S_ENABLE_SERVER_SIDE_APPLY": "false"})
        again = run_engine(pulumi, session.folder, operation, [*overlay, *arguments], quiet=not shown)
        outcome = outcome if again.error else again
    if (error := outcome.error) is None:
        return outcome.log
    insisting = [f"--allow {name}" for name, each in needs.items() if each.required]
    if isinstance(error, Locked):
        raise error
    if not (shown or purposes or insisting):
        runtime.emit(Warn(f"The preview failed, so going on without seeing {why}."))
        return None
    if not (shown or purposes or error.commands) and isinstance(error, PulumiError):
        error.hint = f"{error.hint or ''} To go on without this preview: {' '.join(insisting)}".lstrip()
    remedies.advise(error, session.stack, outcome.log, session.state.read())
    for line in () if shown else outcome.output:
        runtime.emit(OutputLine(line))
    raise error


def _failed_only_to_replace(log: EventLog) -> bool:
    """The provider tries a replacement over the old object, which an update would have deleted by then."""
    errors = log.diagnostics.by_resource
    replaced = {urn for urn, change in log.changes.items() if change.op == "replace"}
    return bool(errors) and all(urn in replaced and IMMUTABLE.search(errors[urn]) for urn in errors)
