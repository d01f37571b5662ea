"""`pulumi.refresh` writes what the cluster holds into state; `pulumi.drift` only reports the difference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tasklib.deploy.helm_drift import is_autoscaled
from tasklib.deploy.helm_repair import inspect, is_selected, is_unknown
from tasklib.deploy.plan import Applied, Plan
from tasklib.deploy.questions import question_for
from tasklib.deploy.remedies import FORCE
from tasklib.deploy.runner import carry_out
from tasklib.deploy.session import Session
from tasklib.errors import UP, ChangesFound
from tasklib.results import Result
from tasklib.guards.interface import DRIFT, REFRESH
from tasklib.helm.manifests import BOOKKEEPING
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import RELEASE_TYPE, deployed_releases
from tasklib.pulumi.urn import type_of


def refresh(session: Session, result: Result) -> None:
    question = question_for(session.target, session.options, session.runtime, "Refresh its state?")
    plan = Plan("refresh", "refresh", REFRESH, _title(session), question=question)
    result.changes = carry_out(session, plan).outcome.log.counts


def drift(session: Session, result: Result) -> None:
    plan = Plan("drift", "refresh", DRIFT, _title(session), arguments=["--preview-only"])
    applied = carry_out(session, plan)
    log = applied.outcome.log
    own = list(filter(None, map(_drift_in, log.changed_resources())))
    drifted = result.details["drift"] = [*own, *_drift_in_releases(session, applied)]
    result.changes = dict(Counter(each["op"] for each in drifted))
    if drifted:
        message = f"{len(drifted)} resource{'s' * (len(drifted) > 1)} changed outside Pulumi."
        raise ChangesFound(message, *_remedy(own, log))


def _title(session: Session) -> str:
    return f"Comparing {session.target.name} with what is there"


def _drift_in(change: dict[str, Any]) -> dict[str, Any] | None:
    fields = [field for field in change["fields"] if not BOOKKEEPING.match(field)]
    return {**change, "fields": fields} if fields or change["op"] == "delete" else None


def _drift_in_releases(session: Session, applied: Applied) -> Iterator[dict[str, Any]]:
    if session.runtime.dry or applied.offline or not session.stack.cluster:
        return
    for release in deployed_releases(session.state.read()):
        if release.external or not is_selected(session, release, applied.selection, "drift"):
            continue
        for broken in inspect(session.connect().client_for(release.provider), release, with_drift=True):
            changes = [(each.label, each.fields) for each in broken.drift]
            if broken.newest.status != "deployed":
                changes.append((release.label, ("status",)))
            elif is_unknown(broken.newest, release):
                changes.append((release.label, ("revision",)))
            for label, fields in changes:
                op = "update" if fields else "delete"
                yield {"resource": label, "urn": release.urn, "op": op, "fields": [*fields], "failed": False}


def _remedy(drifted: Sequence[dict[str, Any]], log: EventLog) -> tuple[str, list[list[str]]]:
    """Whoever changed a field has become its manager, and Pulumi takes it back only by force."""
    taken = [each for each in drifted if each["fields"] and type_of(each["urn"]).startswith("kubernetes:")]
    for each in taken:
        if "spec.replicas" in each["fields"] and is_autoscaled(log.changes[each["urn"]].new.get("outputs")):
            return f"An autoscaler scales {each['resource']}, so leave `replicas` out of the program.", []
    targets = [
        word for each in taken if type_of(each["urn"]) != RELEASE_TYPE for word in ("--target", each["urn"])
    ]
    forced = [["env", FORCE, UP, "--refresh", *targets]] if targets else []
    return "An update puts the program's values back.", [*forced, [UP, "--refresh"]]
