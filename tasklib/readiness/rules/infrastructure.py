"""These rules judge the built-in kinds around workloads: networking, storage, scaling and the API itself."""

import json

from tasklib.kube.fields import Condition, Fields, condition, count, is_unseen, mappings, text
from tasklib.readiness.rules.verdict import EXISTS, UNSEEN, Verdict, verdict


def service(obj: Fields) -> Verdict:
    return address(obj) if text(obj, "spec", "type") == "LoadBalancer" else EXISTS


def address(obj: Fields) -> Verdict:
    entries = mappings(obj, "status", "loadBalancer", "ingress")
    if not entries:
        return Verdict("progressing", "waiting for an address")
    addresses = [text(entry, "ip") or text(entry, "hostname") for entry in entries]
    if not any(addresses):  # A controller that has no address to publish writes an empty entry.
        return Verdict("ready", "admitted; its controller publishes no address")
    return verdict("ready", f"at {', '.join(filter(None, addresses))}")


def claim(obj: Fields) -> Verdict:
    phase = text(obj, "status", "phase")
    if phase == "Lost":
        return Verdict("failed", "its volume is lost")
    if phase == "Bound":
        return Verdict("ready", "bound")
    return Verdict("progressing", "not bound to a volume yet")


def volume(obj: Fields) -> Verdict:
    phase = text(obj, "status", "phase")
    if phase == "Failed":
        return verdict("failed", "could not be reclaimed", text(obj, "status", "message"))
    if phase == "Released":
        return Verdict("ready", "released; no new claim can bind it until its claimRef is cleared")
    if phase in ("Available", "Bound"):
        return Verdict("ready", phase.lower())
    return Verdict("progressing", "not available yet")


def namespace(obj: Fields) -> Verdict:
    if text(obj, "status", "phase") == "Terminating":
        return Verdict("failed", "being deleted", cause="deleting")
    return Verdict("ready", "active")


def node(obj: Fields) -> Verdict:
    return awaiting(condition(obj, "Ready"), "ready")


def api_service(obj: Fields) -> Verdict:
    return awaiting(condition(obj, "Available"), "available")


def definition(obj: Fields) -> Verdict:
    names, established = condition(obj, "NamesAccepted"), condition(obj, "Established")
    if names.holds is False:
        return verdict("failed", "its names were refused", names.why)
    if (schema := condition(obj, "NonStructuralSchema")).holds:
        return verdict("failed", "its schema is not structural", schema.why)
    if established.holds is False and established.reason != "Installing":
        return verdict("failed", "not established", established.why)
    return awaiting(established, "established")


def signing_request(obj: Fields) -> Verdict:
    for name in ("Denied", "Failed"):
        if (refusal := condition(obj, name)).holds:
            return verdict("failed", name.lower(), refusal.why)
    if text(obj, "status", "certificate"):
        return Verdict("ready", "issued")
    if condition(obj, "Approved").holds:
        return Verdict("progressing", "not issued yet")
    return Verdict("progressing", "not approved yet")


def disruption_budget(obj: Fields) -> Verdict:
    """Judge a budget. One that allows no disruption is doing its job, and so is ready."""
    if (allowed := condition(obj, "DisruptionAllowed")).reason == "SyncFailed":
        return verdict("progressing", "cannot be computed", allowed.message)
    if is_unseen(obj):
        return UNSEEN
    return verdict("ready", f"disruptions allowed: {count(obj, 'status', 'disruptionsAllowed')}")


def autoscaler(obj: Fields) -> Verdict:
    """Judge an autoscaler. It never fails: a new one has no metrics yet, and may precede its target."""
    conditions = {entry.type: entry for entry in map(Condition.read, autoscaler_conditions(obj))}
    able, active = (conditions.get(name, Condition()) for name in ("AbleToScale", "ScalingActive"))
    if active.reason == "ScalingDisabled":
        return Verdict("ready", "idle while its target is scaled to zero")
    for check in (able, active):
        if check.holds is False and not check.reason.startswith("Backoff"):
            return verdict("progressing", "cannot scale", check.why)
    if not (able.type or conditions.get("ScalingLimited", Condition()).holds):
        return UNSEEN
    return Verdict("ready", "able to scale")


def autoscaler_conditions(obj: Fields) -> list[Fields]:
    """Return the conditions. autoscaling/v1 has no field for them, and keeps them in an annotation."""
    packed = text(obj, "metadata", "annotations", "autoscaling.alpha.kubernetes.io/conditions")
    try:
        return mappings(obj, "status", "conditions") or mappings(json.loads(packed))
    except (ValueError, RecursionError):
        return []


def awaiting(check: Condition, state: str) -> Verdict:
    return Verdict("ready", state) if check.holds else verdict("progressing", f"not {state}", check.why)
