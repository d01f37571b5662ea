"""Says what a change set does to what runs: which workloads roll or restart, what is down, what data goes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tasklib.events import Effect, EffectKind
from tasklib.guards.interface import Facts
from tasklib.kube.fields import BUILT_IN_GROUPS, at, count, flag, text
from tasklib.kube.objects import DEFINITION, VOLUMES
from tasklib.pulumi.changes import Change
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.removals import Removal
from tasklib.pulumi.state import RELEASE_TYPE, has_fixed_name, inputs_of
from tasklib.pulumi.urn import kind_of, label_of, type_of

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
#: Whoever calls one of these notices when it is away.
SERVING = (*WORKLOADS, "Pod", "Service", "Ingress", "Release")
#: What matters most comes first.
ORDER: tuple[EffectKind, ...] = ("data", "down", "roll", "restart", "run", "unknown")
CONTENTS = {"Namespace": "all that is in it", DEFINITION: "every object of its kind"}


def find_effects(facts: Facts, restarted: Sequence[str] = ()) -> list[Effect]:
    """`restarted` are the labels of the workloads that the plan restarts."""
    objects = defaultdict(list)
    for deployed in facts.objects:
        objects[deployed.urn].append(deployed)
    removals = {removal.change.urn: removal for removal in facts.removals}
    effects = [
        *(effect for removal in facts.removals for effect in _of_data(removal, objects[removal.urn])),
        *(
            effect
            for change in facts.changes.changing
            for effect in _of_change(change, removals.get(change.urn), change.urn in facts.replacing)
        ),
        *(_effect("restart", label, "restarts, to read its changed config") for label in restarted),
    ]
    return sorted(effects, key=lambda effect: (ORDER.index(effect["kind"]), effect["resource"]))


def _effect(kind: EffectKind, resource: str, message: str) -> Effect:
    return {"kind": kind, "resource": resource, "message": message}


def _of_data(removal: Removal, objects: Sequence[DeployedObject]) -> Iterator[Effect]:
    verb = "is replaced" if removal.change.op == "replace" else "is deleted"
    if not removal.resource["type"].startswith("kubernetes:"):
        yield _effect("data", label_of(removal.urn), f"{verb}, and any data that it holds goes")
    for deployed in objects:
        loss = _find_loss(deployed)
        if loss and deployed.in_release:
            loss += f", with {label_of(removal.urn)}, unless the chart marks it to be kept"
        if loss:
            yield _effect("data", deployed.label, f"{verb}, and {loss}")


def _find_loss(deployed: DeployedObject) -> str | None:
    if deployed.kind in VOLUMES:
        return "its data goes"
    if deployed.kind in CONTENTS:
        return f"{CONTENTS[deployed.kind]} goes"
    if text(deployed.recorded, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete":
        return "its claims go"
    group = deployed.api_version.rpartition("/")[0]
    is_built_in = group in BUILT_IN_GROUPS or group.endswith(".k8s.io")
    return None if is_built_in else "any data that its operator keeps for it may go"


def _of_change(change: Change, removal: Removal | None, is_named: bool) -> Iterator[Effect]:
    """`is_named`: --replace names it, and then we delete it first if its name is fixed."""
    token, label = type_of(change.urn), label_of(change.urn)
    is_kubernetes = token.startswith("kubernetes:")
    kind = kind_of(change.urn).removesuffix("Patch") if is_kubernetes else ""
    goes_first = change.deletes_first or (is_kubernetes and is_named and has_fixed_name(change.old))
    if removal and change.op == "delete":
        if kind in SERVING and (removal.collides or not removal.successor):
            yield _effect("down", label, "is deleted, and stops for good")
    elif removal and goes_first and (kind in SERVING or not is_kubernetes):
        yield _effect("down", label, "is down for a time, since it is deleted before it is made again")
    elif kind == "Job" and change.op in ("create", "replace"):
        yield _effect("run", label, "runs" if change.op == "create" else "runs again")
    elif token == RELEASE_TYPE and change.op in ("update", "replace"):
        yield _effect("unknown", label, "may roll its workloads: a preview does not render its chart")
    elif kind in WORKLOADS and change.op == "replace":
        yield _effect("roll", label, "gets new pods before the old ones go")
    elif kind in WORKLOADS and change.op == "update":
        yield from _of_update(change, kind, label)


def _of_update(change: Change, kind: str, label: str) -> Iterator[Effect]:
    old, new = inputs_of(change.old).get("spec"), inputs_of(change.new).get("spec")
    # An autoscaled workload names no number, so the one that state last saw stands in.
    before = count(old, "replicas", default=count(change.old, "outputs", "spec", "replicas", default=1))
    after = count(new, "replicas", default=before if at(old, "replicas") is None else 1)
    if after < before and text(new, "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete":
        yield _effect("data", label, "is scaled down, and the claims of the pods that stop go")
    if after == 0:
        if before:
            yield _effect("down", label, "is scaled to zero")
        return
    # Only the provider's list of fields tells of a change inside a secret.
    is_named = any(field.startswith("spec.template") for field in change.fields)
    if not before or not (is_named or at(old, "template") != at(new, "template")):
        return
    strategy = text(new, "strategy", "type") or text(new, "updateStrategy", "type")
    if flag(new, "paused"):
        yield _effect("unknown", label, "is paused, so its pods stay as they are")
    elif strategy == "OnDelete":
        yield _effect("unknown", label, "keeps its pods until they are deleted, as its strategy is OnDelete")
    elif strategy == "Recreate":
        yield _effect("down", label, "is down for a time, since its strategy is Recreate")
    elif kind == "StatefulSet" and after == 1:
        yield _effect("down", label, "is down for a time, while its only pod is made again")
    else:
        yield _effect("roll", label, "rolls")
