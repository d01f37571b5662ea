"""The `preflight` guard judges the cluster as it would be after the change set.

It refuses only what is certain to fail. It warns of the rest, and lists what it could not look at.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from tasklib.errors import first_few, first_lines
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.guards.preflight import links, quota, scheduling, selection
from tasklib.guards.preflight.admission import Admission
from tasklib.guards.preflight.outlook import Declared, Outlook, Prediction, find_outlooks
from tasklib.guards.preflight.suppliers import Suppliers
from tasklib.kube.fields import text
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import is_idle, is_rolling
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import label_of, type_of

MOST_LINES = 20


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses an update that is certain to fail, for a broken reference or a pod that would not be admitted.

    The refusal comes after the warnings, since it ends the review.
    """
    if not (facts.intent.runs_program and facts.changes.changing):
        return
    outlooks, unplaced = find_outlooks(facts)
    unchecked = [f"{first_few(unplaced)}, whose cluster is not known yet"] if unplaced else []
    unchecked += [
        f"the objects of {label_of(change.urn)}, since a preview does not render its chart"
        for change in facts.changes.changing
        if change.new and type_of(change.urn) == RELEASE_TYPE
    ]
    predictions, warnings, lacks_right = [], [], False
    for outlook in outlooks:
        suppliers = Suppliers(facts, outlook)
        admission = Admission(outlook, suppliers)
        found = list(_predict(outlook, suppliers, admission))
        predictions += [replace(one, doubt=one.doubt or _excuse(facts, outlook, one)) for one in found]
        warnings += [f"{first_few(labels)}: {warning}" for warning, labels in admission.warnings.items()]
        unchecked += outlook.unchecked
        lacks_right |= admission.lacks_right
    if warnings:
        yield Objection(f"The API server warns:{first_lines(warnings, MOST_LINES)}", "", stops="no run")
    if doubts := _unique(
        f"{_line(doubtful)} (but {doubtful.doubt})" for doubtful in predictions if doubtful.doubt
    ):
        yield Objection(f"This may fail:{first_lines(doubts, MOST_LINES)}", "", stops="no run")
    # Once bootstrap has made the namespace and granted the rights, the run looks again.
    if unchecked and not (facts.needs_bootstrap and facts.intent.writes):
        advice = _how_to_grant(facts) if lacks_right else ""
        yield Objection(f"Not checked:{first_lines(_unique(unchecked), MOST_LINES)}", advice, stops="no run")
    if certain := _unique(_line(prediction) for prediction in predictions if not prediction.doubt):
        message = f"{certain[0]}.{first_lines(certain[1:], MOST_LINES)}"
        yield Objection(message, "The update would fail. Mend the program, or first create what it needs.")


def _predict(outlook: Outlook, suppliers: Suppliers, admission: Admission) -> Iterator[Prediction]:
    """The dry runs come first, since the other checks go by the pods that they give."""
    denials = list(_or_unchecked(outlook, admission.check()))
    for declared in outlook.declared.values():
        yield from _or_unchecked(outlook, links.check_holder(outlook, suppliers, declared))
        yield from _or_unchecked(outlook, scheduling.check_workload(outlook, declared))
        if declared.address[:2] == ("", "Service"):
            yield from _or_unchecked(outlook, selection.check_service(outlook, suppliers, declared))
        elif declared.address[:2] == ("autoscaling", "HorizontalPodAutoscaler"):
            yield from _or_unchecked(outlook, selection.check_autoscaler(outlook, suppliers, declared))
    for namespace in links.list_namespaces_at_risk(outlook):
        yield from _or_unchecked(outlook, links.check_running_pods(outlook, suppliers, namespace))
    yield from denials
    for namespace in sorted({declared.address.namespace or "" for declared in outlook.changing}):
        for excess in _or_unchecked(outlook, quota.check_totals(outlook, namespace)):
            yield replace(excess, doubt=admission.doubt_about_rules(excess.subject))


def _or_unchecked(outlook: Outlook, predictions: Iterator[Prediction]) -> Iterator[Prediction]:
    try:
        yield from predictions
    except Unreadable as unreadable:
        outlook.unchecked.append(str(unreadable))


def _excuse(facts: Facts, outlook: Outlook, prediction: Prediction) -> str | None:
    """Says why a fault that is certain need not fail this run."""
    subject, live = prediction.subject, {}
    with suppress(Unreadable):
        live = outlook.live(subject) or {}
    body = {**live, **subject.inputs} if subject.changes else live
    if subject.is_workload and is_idle(body):
        return "it runs no pods for now"
    if text(body, "metadata", "annotations", "pulumi.com/skipAwait") == "true" or _is_ignored(facts, subject):
        return "a deploy does not wait for it"
    if not facts.intent.rolls_back:
        return None
    if is_rolling(live):
        return "the pods of the earlier release may still run"
    return None if prediction.stops_pods else "the earlier release may run all the same"


def _is_ignored(facts: Facts, subject: Declared) -> bool:
    if not (selectors := facts.target.stack.ignore):
        return False
    catalog = Catalog([*facts.changes.planned, *facts.state.resources])
    matches = (match for selector in selectors for match in catalog.matches(selector))
    return any(match.urn == subject.change.urn for match in matches)


def _how_to_grant(facts: Facts) -> str:
    stack = facts.target.stack
    if not (stack.service_account and facts.target.manages_kubeconfig):
        return "An administrator can grant you `create` on pods in that namespace."
    return f"An administrator grants the right with: {stack.command('kube.bootstrap')}"


def _line(prediction: Prediction) -> str:
    return f"{prediction.subject.label} {prediction.message}"


def _unique(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))


GUARD = Guard("preflight", check, "changes")
