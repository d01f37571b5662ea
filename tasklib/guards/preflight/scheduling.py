"""Looks for a node that could take a workload's pods. Nodes may come, so this only ever warns."""

from collections.abc import Iterator

from tasklib.guards.preflight.outlook import Declared, Outlook, Prediction, is_concealed
from tasklib.kube.client import Json
from tasklib.kube.fields import Fields, at, mapping, mappings, text
from tasklib.kube.quantities import quantity, spell_quantity, usage_of
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import template_of

REQUIRED = "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"


def check_workload(outlook: Outlook, workload: Declared) -> Iterator[Prediction]:
    if not workload.makes_pods or workload.kind == "DaemonSet":  # A DaemonSet is content with no node.
        return
    spec = mapping(outlook.admitted.get(workload.address) or template_of(workload.inputs), "spec")
    selects = spec.get("nodeSelector") or at(spec, *REQUIRED)
    asks = any(name.startswith("requests.") for name in usage_of(spec))
    if not (selects or asks) or is_concealed(selects):
        return
    try:
        nodes = outlook.reader.list_all("v1", "Node")
    except Unreadable:
        if selects:
            raise
        return  # Few identities may list nodes, and nearly every pod has requests.
    if problem := why_unplaced(spec, nodes):
        yield Prediction(workload, f"cannot be scheduled: {problem}", "nodes may be added")


def why_unplaced(pod_spec: Fields, nodes: list[Json]) -> str | None:
    """Goes by each node's whole room, and not by what is free, which changes by the minute."""
    selector, terms = mapping(pod_spec, "nodeSelector"), mappings(pod_spec, *REQUIRED)
    nodes = [node for node in nodes if selector.items() <= mapping(node, "metadata", "labels").items()]
    if not nodes:
        labels = ",".join(f"{label}={value}" for label, value in selector.items())
        return f"no node has the label {labels}" if labels else "the cluster has no node"
    nodes = [node for node in nodes if not terms or any(_meets(node, term) for term in terms)]
    if not nodes:
        keys = sorted({text(rule, "key") for term in terms for rule in mappings(term, "matchExpressions")})
        return f"no node meets its affinity for {', '.join(keys)}"
    for name, amount in usage_of(pod_spec).items():
        part, _, resource = name.partition(".")
        rooms = [quantity(at(node, "status", "allocatable", resource)) for node in nodes]
        if part == "requests" and amount > max(rooms):
            wanted, most = spell_quantity(amount, resource), spell_quantity(max(rooms), resource)
            return f"a pod requests {wanted} of {resource}, and the largest node has {most}"
    return None


def _meets(node: Json, term: Fields) -> bool:
    """An operator that is not known here counts as met."""
    labels = mapping(node, "metadata", "labels")
    for rule in mappings(term, "matchExpressions"):
        key, values = text(rule, "key"), rule.get("values")
        is_in = isinstance(values, list) and labels.get(key) in values
        answers = {
            "In": is_in,
            "NotIn": not is_in,
            "Exists": key in labels,
            "DoesNotExist": key not in labels,
        }
        if not answers.get(text(rule, "operator"), True):
            return False
    return True
