"""Turns a preview into what a reviewer reads: each resource, its changed fields, and the effect."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tasklib.deploy.field_changes import SecretTest, find_changed_fields, find_changed_outputs
from tasklib.deploy.request import Request
from tasklib.deploy.restarts import list_restarts
from tasklib.events import Diff, Effect, EffectKind, Event, OutputLine, ResourceDiff, Warn
from tasklib.guards.interface import Facts
from tasklib.guards.preflight.capacity import count_stopping
from tasklib.kube.fields import BUILT_IN_GROUPS, at, count, flag, group_of, mapping, text
from tasklib.kube.objects import DEFINITION, VOLUMES
from tasklib.options import Options
from tasklib.pulumi.changes import Change, ChangeSet
from tasklib.pulumi.failures import text_of
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.removals import Removal
from tasklib.pulumi.state import RELEASE_TYPE, STACK_TYPE, has_fixed_name, inputs_of, metadata_of
from tasklib.pulumi.urn import is_default_provider, kind_of, label_of, type_of
from tasklib.results import EngineResult
from tasklib.runtime import Runtime, once
from tasklib.stack.secret_values import SecretValues

#: Whoever passes one of these to Pulumi wants to see its own display.
DISPLAY_FLAGS = (
    *("json", "debug", "show-config", "show-sames", "show-reads", "show-secrets"),
    *("show-replacement-steps", "show-policy-remediations", "show-full-output"),
)
#: The provider ends a name that it generates with eight digits, which differ in each run.
GENERATED = re.compile(r"-[0-9a-f]{8}\b")
#: The provider adds this in a preview without the server's dry run, but not in the update.
PROVIDERS_LABEL = 'metadata.labels["app.kubernetes.io/managed-by"]', "pulumi"

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
#: Whoever calls one of these notices when it is away.
SERVING = (*WORKLOADS, "Pod", "Service", "Ingress", "Release")
#: What matters most comes first.
ORDER: tuple[EffectKind, ...] = ("data", "down", "roll", "restart", "run", "unknown")
CONTENTS = {"Namespace": "all that is in it", DEFINITION: "every object of its kind"}


def describe_changes(
    facts: Facts, holds_secret: SecretTest = lambda text: False, restarted: Sequence[str] = ()
) -> Diff:
    """Describes the preview. `restarted` are the labels of the workloads that the plan restarts."""
    changes = facts.changes
    generated = _find_generated_names(changes)
    resources = [
        _describe(_without_generated(change, generated), holds_secret)
        for change in sorted(changes.changing, key=lambda change: (label_of(change.urn), change.urn))
        # Newer versions of Pulumi announce the default providers, which no program declares.
        if not (is_default_provider(change.urn) and change.op in ("create", "delete"))
    ]
    stack = next((change for change in changes.by_urn.values() if change.new.get("type") == STACK_TYPE), None)
    if stack and stack.old and changes.is_complete and changes.outputs_changed:
        fields = find_changed_outputs(_without_generated(stack, generated), holds_secret)
        resources.append({"resource": "outputs", "urn": stack.urn, "op": "update", "fields": fields})
    return Diff(resources, find_effects(facts, restarted))


def is_preview_shown(request: Request, options: Options) -> bool:
    return not request.intent.writes or options.preview or request.question is not None


def shows_pulumis_own(request: Request, options: Options) -> bool:
    """Whether a preview that is shown is shown as Pulumi prints it."""
    return options.verbose or not request.intent.deletes or any(map(request.arguments.is_on, DISPLAY_FLAGS))


def list_messages(events: Sequence[Mapping[str, Any]]) -> Iterator[Event]:
    """Gives what the program, its providers and its policies have said, for a preview that was kept quiet."""
    for event in events:
        message, urn = text_of(event), event.get("urn") or event.get("resourceUrn")
        about = f"{label_of(urn)}: " if urn and type_of(urn) != STACK_TYPE else ""
        if not message or event.get("ephemeral"):
            continue
        if event.get("enforcementLevel") == "advisory":
            yield Warn(f"{about}{message} (policy {event['policyPackName']}/{event['policyName']})")
        elif event.get("severity") == "warning":
            yield Warn(about + message)
        elif event.get("severity") in ("info", "info#err"):
            yield from map(OutputLine, (about + message).splitlines())


class DiffPresenter:
    """Puts each preview into the result, and shows it unless it is the one that was shown before."""

    def __init__(
        self,
        request: Request,
        options: Options,
        secret_values: SecretValues,
        runtime: Runtime,
        result: EngineResult,
    ) -> None:
        self._request, self._options, self._secret_values = request, options, secret_values
        self._runtime, self._result = runtime, result
        self._shown: Diff | None = None

    def present(self, facts: Facts, *, reaches_cluster: bool) -> None:
        if not (facts.intent.deletes and facts.changes.by_urn):
            return
        is_shown = is_preview_shown(self._request, self._options)
        # Finding these reads the cluster. A run that shows no preview has them among its actions.
        restarted = list_restarts(facts) if is_shown and reaches_cluster and facts.intent.runs_program else []
        diff = describe_changes(facts, self._holds_secret, restarted)
        self._hide_in_paths(diff)
        self._result.diff, self._result.effects = diff.resources, diff.effects
        if is_shown and diff != self._shown:
            self._shown = diff
            has_been_seen = shows_pulumis_own(self._request, self._options)
            self._runtime.emit(replace(diff, resources=[]) if has_been_seen else diff)

    def _hide_in_paths(self, diff: Diff) -> None:
        """Hides a secret that the program has made a key, as in a map from tokens to users."""
        fields = [field for resource in diff.resources for field in resource["fields"]]
        if not all(field["public"] for field in fields):
            self._learn_secrets()
        for field in fields:
            field["path"] = self._runtime.redactor.hide(field["path"], short_too=False)

    def _holds_secret(self, text: str) -> bool:
        """Whether the text holds a secret. Any may, while some of the stack's secrets cannot be read."""
        return not self._learn_secrets() or self._runtime.redactor.hide(text) != text

    @once
    def _learn_secrets(self) -> bool:
        """Returns whether all could be read. It takes a process, so it waits for a value that needs it."""
        self._secret_values.register()
        return self._runtime.redactor.find_obstacle() is None


def _describe(change: Change, holds_secret: SecretTest) -> ResourceDiff:
    fields = find_changed_fields(change, holds_secret)
    if change.op == "replace" and _has_generated_name(change.old) and _has_generated_name(change.new):
        fields = [field for field in fields if field["path"] not in ("metadata.name", "name")]
    if change.op == "replace":
        fields = [field for field in fields if (field["path"], field.get("new")) != PROVIDERS_LABEL]
    described: ResourceDiff = {
        "resource": label_of(change.urn),
        "urn": change.urn,
        "op": change.op,
        "fields": fields,
    }
    if change.reason:
        described["reason"] = change.reason
    return described


def _has_generated_name(resource: Mapping[str, Any]) -> bool:
    return str(resource.get("type")).startswith("kubernetes:") and not has_fixed_name(resource)


def _find_generated_names(changes: ChangeSet) -> set[str]:
    made = (change.new for change in changes.changing if change.op in ("create", "replace"))
    return {str(metadata_of(resource).get("name")) for resource in made if _has_generated_name(resource)}


def _without_generated(change: Change, names: set[str]) -> Change:
    """Blanks the generated endings of names, since the update will generate others than its preview."""
    endings = {name[-9:] for name in names}

    def cleaned(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        if isinstance(value, str) and endings:
            return GENERATED.sub(lambda found: "-(new)" if found[0] in endings else found[0], value)
        return value

    return replace(change, new=cleaned(change.new))


def find_effects(facts: Facts, restarted: Sequence[str] = ()) -> list[Effect]:
    """Lists which workloads roll or restart, what is down for a time, and what data goes."""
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
    group = group_of(deployed.api_version)
    is_built_in = group in BUILT_IN_GROUPS or group.endswith(".k8s.io")
    return None if is_built_in else "any data that its operator keeps for it may go"


def _of_change(change: Change, removal: Removal | None, is_forced: bool) -> Iterator[Effect]:
    """Yields the change's effect on what runs. We delete first what --replace names, if its name is fixed."""
    token, label = type_of(change.urn), label_of(change.urn)
    is_kubernetes = token.startswith("kubernetes:")
    kind = kind_of(change.urn).removesuffix("Patch") if is_kubernetes else ""
    goes_first = change.deletes_first or (is_kubernetes and is_forced and has_fixed_name(change.old))
    if removal and kind in SERVING and (successor := _name_successor(removal)):
        yield from _of_renaming(change, kind, label, successor)
        if change.op == "delete":
            return
    if removal and change.op == "delete":
        if kind in SERVING:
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


def _name_successor(removal: Removal) -> str | None:
    """Names what takes the object's place, if that has another name or namespace."""
    old, new = metadata_of(removal.resource), metadata_of(removal.successor)
    if removal.collides or not new:
        return None
    name = str(new.get("name")) if has_fixed_name(removal.successor) else "one with a generated name"
    if new.get("namespace") not in (None, old.get("namespace")):
        return f"{name} in {new['namespace']}"
    return None if new.get("name") == old.get("name") else name


def _of_renaming(change: Change, kind: str, label: str, successor: str) -> Iterator[Effect]:
    if kind == "Service":
        yield _effect("down", label, f"stops answering at its name and address, and gives way to {successor}")
    elif at(inputs_of(change.old), "spec", "volumeClaimTemplates"):
        yield _effect("data", label, f"gives way to {successor}, which does not get its volumes")
    elif change.op == "delete":
        yield _effect("roll", label, f"gives way to {successor}")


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
    elif partition := count(new, "updateStrategy", "rollingUpdate", "partition"):
        rolled = max(after - partition, 0)
        message = f"rolls {rolled} of {after} pods, as its partition is {partition}"
        yield _effect("roll" if rolled else "unknown", label, message)
    elif kind == "Deployment" and count_stopping(mapping(new, "strategy"), after) >= after:
        yield _effect(
            "down", label, "may be down for a time, since its strategy lets all its pods stop first"
        )
    elif kind == "StatefulSet" and after == 1:
        yield _effect("down", label, "is down for a time, while its only pod is made again")
    else:
        yield _effect("roll", label, "rolls")
