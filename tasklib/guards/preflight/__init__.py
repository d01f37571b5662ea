"""The `preflight` guard judges the cluster as it would be after the change set.

It refuses only what is certain to fail. It warns of the rest, and lists what it could not look at.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tasklib.errors import first_few, first_lines
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.guards.preflight import capacity, links, selection
from tasklib.guards.preflight.admission import Admission
from tasklib.guards.preflight.outlook import Declared, Outlook, Prediction, find_outlooks
from tasklib.guards.preflight.suppliers import Suppliers
from tasklib.kube.fields import text
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import is_idle, is_rolling
from tasklib.pulumi.failures import LONGEST_HEADLINE
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import label_of, type_of

MOST_LINES = 20
#: Pod Security follows each rule that a pod breaks with the way to meet it.
DETAIL = re.compile(r" \([^()]*\)")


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
    certain, doubtful, warnings, lacks_right = [], [], [], False
    for outlook in outlooks:
        suppliers = Suppliers(facts, outlook)
        admission = Admission(outlook, suppliers)
        for prediction in _predict(outlook, suppliers, admission):
            line = f"{prediction.subject.label} {prediction.message}"
            if doubt := prediction.doubt or _excuse(facts, outlook, prediction):
                doubtful.append(f"{line} (but {doubt})")
            else:
                certain.append(line)
        warnings += [f"{first_few(labels)}: {warning}" for warning, labels in admission.warnings.items()]
        unchecked += outlook.unchecked
        lacks_right |= admission.lacks_right
    if warnings:
        yield _warning("The API server warns:", warnings)
    if doubtful:
        yield _warning("This may fail:", doubtful)
    # Once bootstrap has made the namespace and granted the rights, the run looks again.
    if unchecked and not (facts.needs_bootstrap and facts.intent.writes):
        yield _warning("Not checked:", unchecked, _how_to_grant(facts) if lacks_right else "")
    if certain:
        yield _refusal(list(dict.fromkeys(certain)))


def _refusal(lines: list[str]) -> Objection:
    """Leads with the first fault, in a line that is short enough for CI to show."""
    headline = lines[0]
    if len(headline) >= LONGEST_HEADLINE:
        headline = textwrap.shorten(DETAIL.sub("", headline), LONGEST_HEADLINE - 1, placeholder=" …")
    advice = "The update would fail. Mend the program, or first create what it needs."
    others = [line for line in lines if line != headline]
    return Objection(f"{headline}.{first_lines(others, MOST_LINES)}", advice)


def _warning(heading: str, lines: list[str], advice: str = "") -> Objection:
    return Objection(heading + first_lines(list(dict.fromkeys(lines)), MOST_LINES), advice, stops="no run")


def _predict(outlook: Outlook, suppliers: Suppliers, admission: Admission) -> Iterator[Prediction]:
    """Runs every check. The dry runs come first, since the others go by the pods that those give."""
    denials: list[Prediction] = []
    with outlook.or_unchecked():
        denials += admission.check()
    for declared in outlook.declared.values():
        with outlook.or_unchecked():
            yield from links.check_holder(outlook, suppliers, declared)
        with outlook.or_unchecked():
            if declared.address.group_kind == ("", "Service"):
                yield from selection.check_service(outlook, suppliers, declared)
            elif declared.address.group_kind == ("autoscaling", "HorizontalPodAutoscaler"):
                yield from selection.check_autoscaler(outlook, suppliers, declared)
            else:
                yield from capacity.check_nodes(outlook, declared)
        with outlook.or_unchecked():
            yield from capacity.check_default_storage(outlook, declared)
    for namespace in links.list_namespaces_at_risk(outlook):
        with outlook.or_unchecked():
            yield from links.check_running_pods(outlook, suppliers, namespace)
    yield from denials
    for namespace in sorted({declared.address.namespace or "" for declared in outlook.changing}):
        with outlook.or_unchecked():
            for excess in capacity.check_quota(outlook, namespace):
                yield replace(excess, doubt=admission.doubt_about_rules(excess.subject))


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


GUARD = Guard("preflight", check, "changes")
