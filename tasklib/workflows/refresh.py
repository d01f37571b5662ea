"""`pulumi.refresh` writes what the cluster holds into state; `pulumi.drift` only reports the difference."""

import re
from typing import Any

from tasklib.errors import ChangesFound
from tasklib.events import Result, Step
from tasklib.pulumi.event_log import EventLog
from tasklib.workflows import dry
from tasklib.workflows.arguments import pulumi_arguments
from tasklib.workflows.guards import protection
from tasklib.workflows.hooks import hooks
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.preflight import DRIFT, REFRESH, Intent, check_guards, credentials
from tasklib.workflows.selection import select
from tasklib.workflows.session import Session

#: What controllers and the API server write by themselves.
BOOKKEEPING = re.compile(r"(status|metadata\.(resourceVersion|generation|managedFields))\b")


def refresh(session: Session, result: Result) -> None:
    asks = protection.needs_asking(session.target, session.options, session.runtime)
    result.changes = _refresh(session, "refresh", REFRESH, asks).counts


def drift(session: Session, result: Result) -> None:
    log = _refresh(session, "drift", DRIFT, asks=False)
    drifted = result.details["drift"] = list(filter(None, map(_drift_in, log.changed_resources())))
    for each in drifted:
        result.changes[each["op"]] = result.changes.get(each["op"], 0) + 1
    if drifted:
        raise ChangesFound(
            f"{len(drifted)} resource{'s' * (len(drifted) > 1)} changed outside Pulumi.",
            f"To put the program's values back: {session.stack.command('pulumi.up')} --refresh",
        )


def _refresh(session: Session, task: str, intent: Intent, asks: bool) -> EventLog:
    own = [] if intent.writes else ["--preview-only"]
    if session.runtime.dry:
        arguments = pulumi_arguments(session, task, dry.dry_selection(session), *own)
        dry.plan_access(session)
        dry.plan_engine(session, task, "refresh", arguments)
        return EventLog()
    session.require_stack()
    check_guards(session, intent)
    arguments = pulumi_arguments(session, task, select(session, runs_program=False), *own)
    if asks:
        protection.ask_yes(session.runtime, f"{session.target.name} is protected. Refresh its state?")
    with credentials(session, intent), hooks(session, task):
        session.runtime.emit(Step(f"Comparing {session.target.name} with what is there"))
        outcome = session.run("refresh", [*config_arguments(session, task), *arguments])
        if outcome.error:
            raise outcome.error
    return outcome.log


def _drift_in(change: dict[str, Any]) -> dict[str, Any] | None:
    fields = [field for field in change["fields"] if not BOOKKEEPING.match(field)]
    return {**change, "fields": fields} if fields or change["op"] == "delete" else None
