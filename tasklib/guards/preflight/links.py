"""Follows references in both directions: from what changes, and to what is changed or removed."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tasklib.guards.preflight.outlook import Address, Declared, Outlook, Prediction, address_of, is_concealed
from tasklib.guards.preflight.suppliers import Suppliers
from tasklib.helm.upgrades import KEEP, POLICY
from tasklib.kube.client import Json
from tasklib.kube.fields import at, condition, mapping, mappings, text
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import (
    CLASSES,
    Reference,
    has_references,
    is_running,
    keys_in,
    port_problem,
    references_of,
    template_of,
)

#: A name that is at least this alike is offered as the one that was meant.
LIKENESS = 0.7
#: What the stack may change or remove of these kinds can break something that stays as it is.
NEEDED_KINDS = {"ConfigMap", "PersistentVolumeClaim", "Secret", "ServiceAccount", *CLASSES}


def check_holder(outlook: Outlook, suppliers: Suppliers, holder: Declared) -> Iterator[Prediction]:
    """Follows those of the object's references that are new, or whose target the update touches."""
    if not has_references(*holder.address.group_kind) or not (holder.changes or _is_at_risk(outlook, holder)):
        return
    body = outlook.body(holder)
    if holder.kind in ("Job", "Pod") and not holder.rolls and _has_ended(outlook.live(holder) or {}):
        return
    if holder.is_workload and _hides_references(body):
        outlook.unchecked.append(f"what {holder.label} refers to, since a secret or unknown value hides it")
    known = set(references_of(holder.before)) if holder.changes else set()
    for reference in references_of(body):
        target = _target_of(reference, holder.address.namespace)
        is_new = holder.changes and reference not in known
        is_affected = is_new or target in outlook.touched or (holder.makes_pods and reference.stops_pods)
        if reference.optional or not is_affected:
            continue
        with outlook.or_unchecked():
            if found := _follow(outlook, suppliers, holder, reference, target):
                yield replace(found, doubt=found.doubt or _doubt_about(outlook, holder, reference, target))


def check_running_pods(outlook: Outlook, suppliers: Suppliers, namespace: str) -> Iterator[Prediction]:
    """Looks at the pods that outlast the update, which may be of an older template or of another stack."""
    for owner, pod in outlook.list_pods(namespace):
        ours = outlook.declared.get(owner)
        if not is_running(pod) or owner in outlook.removed or (ours and ours.replaces_its_pods):
            continue
        holder = ours or Declared.foreign(owner)
        of_template = set(references_of(outlook.body(ours))) if ours else set()
        for reference in references_of(pod):
            target = _target_of(reference, namespace)
            if reference in of_template or reference.optional or target not in outlook.touched:
                continue
            with suppress(Unreadable):  # Its workload's own check has listed that.
                if reference.stops_pods and (found := _follow(outlook, suppliers, holder, reference, target)):
                    message = f"still runs pods of an older template, which {found.message}"
                    doubt = found.doubt or _doubt_about_pods(outlook, holder)
                    yield Prediction(holder, message if ours else found.message, doubt)


def list_namespaces_at_risk(outlook: Outlook) -> list[str]:
    """Lists the namespaces in which something that pods may need is removed, or is changed in place."""
    needed = [address for address in outlook.altered if address.kind in NEEDED_KINDS]
    return sorted({address.namespace for address in needed if address.namespace})


def _is_at_risk(outlook: Outlook, holder: Declared) -> bool:
    """Tells whether the update touches a kind that the object could need. If not, it is never fetched."""
    needs = {*NEEDED_KINDS, "Service"} if holder.is_workload else outlook.touched_kinds
    return not outlook.touched_kinds.isdisjoint(needs)


def _target_of(reference: Reference, namespace: str | None) -> Address:
    return address_of(reference.api_version, reference.kind, reference.namespace or namespace, reference.name)


def _follow(
    outlook: Outlook, suppliers: Suppliers, holder: Declared, reference: Reference, target: Address
) -> Prediction | None:
    if is_concealed([target, reference.keys, reference.port]):
        raise Unreadable(f"the {reference.kind} of {holder.label}, whose name is a secret or not known yet")
    if target not in outlook.removed and suppliers.is_given(target):
        return None
    found, hint, doubt = outlook.find(reference.api_version, target), "", None
    if found is None:
        is_removed = target in outlook.removed
        problem = f"{reference.label} {'is removed by this update' if is_removed else 'does not exist'}"
        hint = _near_miss(outlook, reference, target)
    elif reference.keys:
        keys = outlook.list_keys(target)
        if not (lacking := [key for key in reference.keys if key not in keys]):
            return None
        key = lacking[0]
        had_it = key in keys_in(outlook.find_live("v1", target) or {})
        problem = f"{reference.label} {'loses its' if had_it else 'has no'} key {key}"
        hint = f"; it has {close}" if (close := _closest(key, keys)) else ""
        is_token = found.get("type") == "kubernetes.io/service-account-token"
        is_asked_for = is_token or any(key in str(value) for value in _list_requests(found))
        doubt = "a controller may fill it" if is_asked_for or not (keys or had_it) else None
    elif reference.port is not None and is_concealed(at(found, "spec", "ports")):
        raise Unreadable(f"the ports of {reference.label}, which are a secret or not known yet")
    elif not (problem := port_problem(reference, found) or ""):
        return None
    message = f"cannot start: {problem}{hint}"
    if not reference.stops_pods:
        effect = "cannot work" if reference.definite else "may not work"
        message = f"{effect}: {problem}, so {reference.consequence}{hint}"
    doubt = doubt or suppliers.doubt_about(target, holder)
    return Prediction(holder, message, doubt, stops_pods=reference.stops_pods and holder.makes_pods)


def _list_requests(source: Json) -> list[object]:
    """Lists what the annotations of a ConfigMap or Secret ask a generator to fill in."""
    annotations = mapping(source, "metadata", "annotations")
    return [value for name, value in annotations.items() if "generat" in name]


def _doubt_about(outlook: Outlook, holder: Declared, reference: Reference, target: Address) -> str | None:
    """Says why the holder may work although the reference is broken."""
    if not reference.definite:
        return "it can run without"
    if holder.may_change_unseen:
        return "its Helm release changes too"
    live = outlook.find_live(reference.api_version, target) if target in outlook.removed else None
    if text(live, "metadata", "annotations", POLICY) == KEEP:
        return "Helm may keep it"
    if target.kind == "IngressClass" and not outlook.reader.list_all(reference.api_version, target.kind):
        return "this cluster has no IngressClass, and some controllers need none"
    if reference.kind == "StorageClass":
        return _doubt_about_storage(outlook, holder, reference.name)
    return None


def _doubt_about_storage(outlook: Outlook, holder: Declared, name: str) -> str | None:
    """Says why a missing class may not matter. A volume that exists, or is made by hand, needs none."""
    is_new_claim = holder.kind == "PersistentVolumeClaim" and holder.change.op == "replace"
    if not is_new_claim and (holder.change.op != "create" or outlook.live(holder)):
        return "the volumes that it has keep working"
    claims = outlook.reader.list_all("v1", "PersistentVolumeClaim", holder.address.namespace)
    try:
        volumes = outlook.reader.list_all("v1", "PersistentVolume")
    except Unreadable:
        return "a PersistentVolume may name that class, and those could not be listed"
    volumes += [declared.inputs for declared in outlook.changing if declared.kind == "PersistentVolume"]
    bound = [claim for claim in claims if text(claim, "status", "phase") == "Bound"]
    is_named = any(text(obj, "spec", "storageClassName") == name for obj in (*volumes, *bound))
    return "a PersistentVolume names that class" if is_named else None


def _doubt_about_pods(outlook: Outlook, holder: Declared) -> str | None:
    if holder.address not in outlook.declared:
        return "this stack does not declare it"
    if holder.may_change_unseen:
        return "its Helm release changes too"
    if text(outlook.body(holder), "spec", "updateStrategy", "type") == "OnDelete":
        return "a pod that is deleted comes back with the new template"
    return None


def _near_miss(outlook: Outlook, reference: Reference, target: Address) -> str:
    """Names the object that may have been meant, as the end of a sentence."""
    alike = [other for other in outlook.declared if other.group_kind == target.group_kind and other != target]
    if close := _closest(target.name, {other.name for other in alike if other.namespace == target.namespace}):
        return f"; this stack has {close}"
    if elsewhere := [other.namespace for other in alike if other.name == target.name]:
        return f"; this stack has it in the namespace {elsewhere[0]}"
    with suppress(Unreadable):
        live = outlook.reader.list_all(reference.api_version, target.kind, target.namespace)
        names = {obj["metadata"]["name"] for obj in live} - {address.name for address in outlook.removed}
        if close := _closest(target.name, names):
            return f"; the cluster has {close}"
    return ""


def _closest(wanted: str, names: set[str]) -> str | None:
    """Finds the most similar name. Pulumi adds a suffix to one that it generates, so a longer one counts."""
    longer = sorted((name for name in names if name.startswith(wanted)), key=lambda name: (len(name), name))
    return next(iter(longer or difflib.get_close_matches(wanted, sorted(names), cutoff=LIKENESS)), None)


def _hides_references(workload: Json) -> bool:
    """Tells whether a secret or an unknown value stands in place of a whole list or mapping."""
    spec = at(template_of(workload), "spec")
    containers = [*mappings(spec, "initContainers"), *mappings(spec, "containers")]
    parts = [
        *(at(spec, part) for part in ("containers", "initContainers", "volumes")),
        *(container.get(part) for container in containers for part in ("env", "envFrom", "volumeMounts")),
    ]
    items = [item for part in parts for item in (part if isinstance(part, list) else [part])]
    return not isinstance(spec, dict) or any(isinstance(item, str) for item in items)


def _has_ended(live: Json) -> bool:
    is_over = condition(live, "Complete").holds or condition(live, "Failed").holds
    return not live or bool(is_over) or text(live, "status", "phase") in ("Succeeded", "Failed")
