"""Checks that there is room for a workload's pods: in the namespace's quota, on some node, and in storage.

A dry run is held against the quota in use now and charges nothing, so it cannot tell that alone.
"""

from collections.abc import Iterator
from decimal import Decimal

from tasklib.errors import first_few
from tasklib.guards.preflight.outlook import Declared, Outlook, Prediction, is_concealed
from tasklib.kube.client import Json
from tasklib.kube.fields import Fields, at, count, mapping, mappings, text
from tasklib.kube.quantities import quantity, spell_quantity, usage_of
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import CLASSES, is_rolling, is_running, template_of
from tasklib.kube.staleness import RESTARTABLE

#: A quota has these other names for what a pod takes.
SYNONYMS = {"cpu": "requests.cpu", "memory": "requests.memory", "count/pods": "pods"}
#: Either of these annotations makes a StorageClass the default.
DEFAULT = "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"
REQUIRED = "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"


def doubt_about_room(outlook: Outlook, workload: Declared) -> str | None:
    """Says what may yet make room for a pod that the quota refuses now."""
    if workload.kind == "CronJob":
        return "there may be room when it runs"
    try:
        pods = outlook.list_pods(workload.address.namespace)
        live = outlook.live(workload) or {}
    except Unreadable:
        return "other pods may make room"
    for owner, pod in pods:
        if text(pod, "status", "phase") in ("Succeeded", "Failed"):
            continue
        if owner == workload.address:
            if is_rolling(live) or not is_running(pod) or _needs_no_more_room(workload, live):
                return "its old pods may make room"
        elif owner in outlook.touched or owner.kind not in RESTARTABLE or not is_running(pod):
            return f"{owner.kind}/{owner.name} may make room"
    return None


def check_quota(outlook: Outlook, namespace: str | None) -> Iterator[Prediction]:
    """Adds up all replicas of the changed workloads, and the pods that stay as they are."""
    changing = [
        workload
        for workload in outlook.changing
        if workload.address.namespace == namespace and workload.kind in ("Deployment", "StatefulSet")
    ]
    growing = [workload for workload in changing if workload.makes_pods]
    quotas = outlook.reader.list_all("v1", "ResourceQuota", namespace) if growing else []
    quotas = [quota for quota in quotas if not {"scopes", "scopeSelector"} & mapping(quota, "spec").keys()]
    if not quotas:
        return
    shares = {}
    for workload in changing:
        pod = outlook.admitted.get(workload.address) or template_of(workload.inputs)
        usage = usage_of(mapping(pod, "spec"))
        shares[workload] = {resource: amount * workload.replicas for resource, amount in usage.items()}
    staying = [
        usage_of(pod["spec"])
        for owner, pod in outlook.list_pods(namespace)
        if is_running(pod) and owner.kind in RESTARTABLE and owner not in outlook.touched
    ]
    for quota in quotas:
        for name, hard in mapping(quota, "spec", "hard").items():
            resource = SYNONYMS.get(name, name)
            total = Decimal(sum(usage.get(resource, 0) for usage in (*shares.values(), *staying)))
            if total > quantity(hard):
                largest = max(growing, key=lambda workload: shares[workload].get(resource, 0))
                needed = f"the namespace would need {spell_quantity(total, resource)} of {name}"
                allowed = f"ResourceQuota {quota['metadata']['name']} allows {hard}"
                yield Prediction(largest, f"cannot create all its pods: {needed}, and {allowed}")
                return


def _needs_no_more_room(workload: Declared, live: Fields) -> bool:
    """Tells whether a new pod can do without room beside all the old ones."""
    strategy = mapping(workload.inputs, "spec", "strategy")
    running = count(live, "spec", "replicas")
    if workload.change.op != "update" or workload.replicas < running:
        return True
    if not workload.rolls:
        return workload.replicas == running  # It was scaled by hand first, and needs no further pod.
    return workload.kind != "Deployment" or count_stopping(strategy, workload.replicas) > 0


def count_stopping(strategy: Fields, replicas: int) -> int:
    """Counts the pods that a Deployment may stop before any new one is ready."""
    if strategy.get("type") == "Recreate":
        return replicas
    unavailable, surge = (at(strategy, "rollingUpdate", key) for key in ("maxUnavailable", "maxSurge"))
    spelled = "25%" if unavailable is None else str(unavailable)
    amount = quantity(spelled.removesuffix("%"))
    stopping = int(amount * replicas / 100 if spelled.endswith("%") else amount)
    return max(stopping, 1) if surge in (0, "0%") else stopping


def check_default_storage(outlook: Outlook, declared: Declared) -> Iterator[Prediction]:
    """Looks for a default class for a new claim that names none. Volumes may come, so this only warns."""
    claims = mappings(declared.inputs, "spec", "volumeClaimTemplates") if declared.is_workload else []
    specs = [at(claim, "spec") for claim in claims or [declared.inputs]]
    is_new = declared.change.op == "create" and (claims or declared.kind == "PersistentVolumeClaim")
    if not (is_new and any(map(_takes_default_class, specs))) or outlook.live(declared):
        return
    if not outlook.touched_kinds.isdisjoint(("StorageClass", "PersistentVolume")):
        return
    classes = outlook.reader.list_all(CLASSES["StorageClass"], "StorageClass")
    if not any(text(found, "metadata", "annotations", key) == "true" for found in classes for key in DEFAULT):
        names = first_few([found["metadata"]["name"] for found in classes])
        message = "may get no volume: it names no StorageClass, and the cluster has no default"
        message += f"; it has {names}" if names else ""
        yield Prediction(declared, message, "a PersistentVolume may be made by hand")


def _takes_default_class(claim_spec: object) -> bool:
    chosen = (at(claim_spec, field) for field in ("storageClassName", "volumeName", "selector"))
    return bool(at(claim_spec, "resources")) and all(value is None for value in chosen)


def check_nodes(outlook: Outlook, workload: Declared) -> Iterator[Prediction]:
    """Looks for a node that could take the pods. Nodes may come, so this only ever warns."""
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
    if problem := _why_unplaced(spec, nodes):
        yield Prediction(workload, f"cannot be scheduled: {problem}", "nodes may be added")


def _why_unplaced(pod_spec: Fields, nodes: list[Json]) -> str | None:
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
