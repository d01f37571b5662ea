"""Reckons with a namespace's quota. A dry run is held against what is in use now, and charges nothing."""

from collections.abc import Iterator
from decimal import Decimal

from tasklib.guards.preflight.outlook import Declared, Outlook, Prediction
from tasklib.kube.fields import Fields, at, count, mapping, text
from tasklib.kube.quantities import quantity, spell_quantity, usage_of
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import is_rolling, is_running, template_of
from tasklib.kube.staleness import RESTARTABLE

#: A quota has these other names for what a pod takes.
SYNONYMS = {"cpu": "requests.cpu", "memory": "requests.memory", "count/pods": "pods"}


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
            if is_rolling(live) or not is_running(pod) or _stops_a_pod_first(workload, live):
                return "its old pods may make room"
        elif owner in outlook.touched or owner.kind not in RESTARTABLE or not is_running(pod):
            return f"{owner.kind}/{owner.name} may make room"
    return None


def check_totals(outlook: Outlook, namespace: str | None) -> Iterator[Prediction]:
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
            total = sum(
                (usage.get(resource, Decimal(0)) for usage in (*shares.values(), *staying)), Decimal(0)
            )
            if total > quantity(hard):
                largest = max(growing, key=lambda workload: shares[workload].get(resource, 0))
                needed = f"the namespace would need {spell_quantity(total, resource)} of {name}"
                allowed = f"ResourceQuota {quota['metadata']['name']} allows {hard}"
                yield Prediction(largest, f"cannot create all its pods: {needed}, and {allowed}")
                return


def _stops_a_pod_first(workload: Declared, live: Fields) -> bool:
    """Only a Deployment that may have no pod unavailable needs room for a new pod beside all the old."""
    strategy = mapping(workload.inputs, "spec", "strategy")
    if workload.change.op != "update" or workload.replicas < count(live, "spec", "replicas"):
        return True
    if not workload.rolls:
        return False
    if workload.kind != "Deployment" or strategy.get("type") == "Recreate":
        return True
    unavailable, surge = (at(strategy, "rollingUpdate", key) for key in ("maxUnavailable", "maxSurge"))
    spelled = "25%" if unavailable is None else str(unavailable)
    amount = quantity(spelled.removesuffix("%"))
    return surge in (0, "0%") or (amount * workload.replicas / 100 if spelled.endswith("%") else amount) >= 1
