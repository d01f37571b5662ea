"""Compares a live object with what was deployed. People change fields, and servers drop them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tasklib.errors import first_few
from tasklib.helm.manifests import leaves
from tasklib.helm.releases import is_autoscaled
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError
from tasklib.kube.fields import (
    BUILT_IN_GROUPS,
    FieldPath,
    Fields,
    at,
    count,
    flag,
    is_unseen,
    mapping,
    mappings,
    text,
)
from tasklib.kube.watch import Collection
from tasklib.pulumi.objects import ObjectKey
from tasklib.readiness.cache import EVERYTHING, View
from tasklib.readiness.diagnosis.related import patching
from tasklib.readiness.health import BEHIND, Flaw, Health, failed, pending, with_problems
from tasklib.redaction import HIDDEN

AUTOSCALERS = ApiResource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", True)
#: What an admission webhook changes is noted under the name of whoever sent the object.
OURS = re.compile(r"pulumi|helm")
#: A field manager with such a name is a program that sets the field on purpose, and would do so again.
CONTROLLER = re.compile(
    r"controller|operator|scal(e|ing)|injector|keda|argo|flux|kustomize|^pulumi", re.IGNORECASE
)
UNKNOWN_FIELD = re.compile(r'unknown field "([^"]+)"')


@dataclass(frozen=True)
class Declaration:
    """What the program, or its chart, says of one object."""

    #: Its secrets are hidden, and it is empty for an object of a Helm release.
    inputs: Fields
    #: Returns the whole of this object and its neighbours, by decrypting state or reading Helm's record.
    read_all: Callable[[], Mapping[ObjectKey, Fields]]
    key: ObjectKey
    #: These are the paths of the resource's `ignoreChanges`.
    ignored: Sequence[str] = ()

    def ignores(self, path: FieldPath) -> bool:
        for ignored in self.ignored:
            steps = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^.\[\]]+)', ignored)]
            if len(steps) <= len(path) and all(
                step in ("*", str(own)) for step, own in zip(steps, path, strict=False)
            ):
                return True
        return False


@dataclass(frozen=True)
class Override:
    """A field of a workload that somebody else has set, so that what was deployed may not run."""

    path: FieldPath
    #: This says what the workload is like now, and who made it so.
    what: str
    #: If not, a controller may have done it on purpose.
    is_by_hand: bool = True
    container: str | None = None


def with_declaration(
    view: View, resource: ApiResource, obj: Json, declaration: Declaration, health: Health
) -> Health:
    """Adds to the health where the object is not what was deployed."""
    if resource.kind == "Deployment" and flag(obj, "spec", "paused") and is_unseen(obj):
        return pending(BEHIND.message)  # Its status does not say yet which version runs.
    overrides = [found for found in _list_overrides(view, obj) if not declaration.ignores(found.path)]
    is_custom = resource.group not in BUILT_IN_GROUPS
    declared = declaration.inputs
    is_hidden = any(_is_hidden(declared, override.path) for override in overrides)
    if is_hidden or (not declared and (overrides or is_custom)):
        declared = view.ask(declaration.read_all, declaration.read_all).get(declaration.key, {})
    if not declared:
        unknown = "; what was deployed cannot be read"
        return with_problems(health, (Flaw(override.what + unknown) for override in overrides))
    differing = [override for override in overrides if _differs(override, declared, obj)]
    if by_hand := [override for override in differing if override.is_by_hand]:
        return _overridden(obj, by_hand, declared)
    lacking = [_spelled(path) for path in absent_fields(declared, obj) if not declaration.ignores(path)]
    if lacking and is_custom:
        ask = partial(ask_unknown_fields, view.client, resource, obj, declared)
        if unknown_fields := view.ask(("unknown", obj["metadata"]["uid"]), ask):
            return failed(f"{first_few(unknown_fields)} has no effect: its CRD has no such field", "pruned")
    doubts = [override.what for override in differing]
    if lacking:
        doubts.append(f"{first_few(lacking)} has no effect: the cluster has not kept it")
    return with_problems(health, map(Flaw, doubts))


def absent_fields(declared: Fields, live: Fields) -> Iterator[FieldPath]:
    """Yields the fields that were set and that the live object lacks. A zero or empty one may be omitted."""
    for key in sorted(declared.keys() - {"apiVersion", "kind", "metadata", "status"}):
        yield from _absent({key: declared[key]}, live, ())


def ask_unknown_fields(client: Client, resource: ApiResource, obj: Json, declared: Fields) -> list[str]:
    """Asks in a dry run which of the declared fields the server does not know, and so drops."""
    path = resource.path(obj["metadata"].get("namespace"), obj["metadata"]["name"])
    body = {str(field[0]): declared[str(field[0])] for field in absent_fields(declared, obj)}
    if not body:
        return []
    try:
        client.patch(path, body, query={"dryRun": "All", "fieldValidation": "Strict"})
    except ApiError as error:
        if error.is_overload:
            raise
        return UNKNOWN_FIELD.findall(error.detail)
    return []


def _absent(declared: object, live: object, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(declared, Mapping) and isinstance(live, Mapping):
        for key, value in declared.items():
            if key in live:
                yield from _absent(value, live[key], (*path, key))
            elif any(leaf and leaf != HIDDEN for _, leaf in leaves(value)):
                yield (*path, key)
    elif isinstance(declared, list) and isinstance(live, list):
        # A webhook may add items, so they are paired by name, or else by place if none was added.
        names = [text(item, "name") for item in live]
        for index, item in enumerate(declared):
            if (name := text(item, "name")) and names.count(name) == 1:
                yield from _absent(item, live[names.index(name)], (*path, index))
            elif [text(other, "name") for other in declared] == names:
                yield from _absent(item, live[index], (*path, index))


def _list_overrides(view: View, obj: Json) -> Iterator[Override]:
    """Yields what others have done to a workload. It takes the declaration to tell whether that is wrong."""
    if obj["apiVersion"] not in ("apps/v1", "batch/v1"):
        return
    if at(obj, "spec", "replicas") == 0:
        yield from _scaled_to_zero(view, obj)
    is_behind = count(obj, "status", "updatedReplicas") < count(obj, "spec", "replicas")
    if flag(obj, "spec", "paused") and is_behind and (manager := _other_manager(obj, ["f:spec", "f:paused"])):
        what = f"paused by {manager}, so that an earlier version runs"
        yield Override(("spec", "paused"), what, not CONTROLLER.search(manager))
    template: tuple[str, ...] = ("spec", "template", "spec")
    if obj["kind"] == "CronJob":
        template = ("spec", "jobTemplate", *template)
    for sort in ("initContainers", "containers"):
        for index, container in enumerate(mappings(obj, *template, sort)):
            name = text(container, "name")
            field = [*(f"f:{key}" for key in (*template, sort)), f'k:{{"name":"{name}"}}', "f:image"]
            if manager := _other_manager(obj, field):
                what = f"container {name} has the image {container['image']}, set by {manager}"
                yield Override((*template, sort, index, "image"), what, not CONTROLLER.search(manager), name)


def _scaled_to_zero(view: View, obj: Json) -> Iterator[Override]:
    """Finds out who has scaled it. A scale to zero leaves no manager's name, from kubectl or from KEDA."""
    managers = _list_managers(obj, ["f:spec", "f:replicas"])
    if any(OURS.match(manager) or CONTROLLER.search(manager) for manager in managers):
        return
    autoscalers = view.find_if_allowed(Collection(AUTOSCALERS, obj["metadata"]["namespace"]), EVERYTHING)
    if autoscalers is None:
        what = "scaled to zero outside Pulumi; no permission to look for its autoscaler"
        yield Override(("spec", "replicas"), what, is_by_hand=False)
    elif not any(_may_idle(autoscaler, obj) for autoscaler in autoscalers):
        yield Override(("spec", "replicas"), "scaled to zero outside Pulumi, so that nothing runs")


def _may_idle(autoscaler: Json, workload: Json) -> bool:
    """Tells whether the autoscaler may scale the workload to zero. One with an owner is like KEDA's."""
    target = mapping(autoscaler, "spec", "scaleTargetRef")
    is_its = (target["kind"], target["name"]) == (workload["kind"], workload["metadata"]["name"])
    has_owner = bool(autoscaler["metadata"].get("ownerReferences"))
    return is_its and (has_owner or at(autoscaler, "spec", "minReplicas") == 0)


def _list_managers(obj: Json, field: Sequence[str]) -> list[str]:
    writes = mappings(obj, "metadata", "managedFields")
    return [text(write, "manager") for write in writes if at(write, "fieldsV1", *field) is not None]


def _other_manager(obj: Json, field: Sequence[str]) -> str | None:
    """Names a manager of the field, unless Pulumi or Helm is one too and so agrees with its value."""
    managers = _list_managers(obj, field)
    return managers[0] if managers and not any(map(OURS.match, managers)) else None


def _is_hidden(declared: Fields, path: FieldPath) -> bool:
    value: object = declared
    for step in path:
        if isinstance(value, list):
            return any(HIDDEN in (item, at(item, "name"), at(item, "image")) for item in value)
        if (value := at(value, str(step))) == HIDDEN:
            return True
    return False


def _declared_value(override: Override, declared: Fields) -> object:
    if override.container is None:
        return at(declared, *map(str, override.path))
    containers = mappings(declared, *map(str, override.path[:-2]))
    return next((found.get("image") for found in containers if found.get("name") == override.container), None)


def _differs(override: Override, declared: Fields, live: Fields) -> bool:
    """Tells whether the field is not as declared. A container that others have added is their business."""
    wanted = _declared_value(override, declared)
    is_foreign = override.container is not None and wanted is None
    return not is_foreign and wanted != _declared_value(override, live)


def _overridden(obj: Json, overrides: Sequence[Override], declared: Fields) -> Health:
    """Fails the workload, and leaves to kubectl only what an update cannot put back.

    A field that kubectl has set conflicts with the program's next value. But an update knows no field that
    the program leaves out, and would take the replicas from an autoscaler.
    """
    is_contested = is_autoscaled(obj) and at(declared, "spec", "replicas") is not None
    left = [found for found in overrides if is_contested or _declared_value(found, declared) is None]
    message = "; ".join(override.what for override in overrides)
    health = failed(message, "halted" if len(left) == len(overrides) else "overridden")
    return replace(health, kubectl=patching(obj, _undoing(left, declared), "strategic")) if left else health


def _undoing(overrides: Sequence[Override], declared: Fields) -> Json:
    """Returns the strategic merge patch that puts the declared values back."""
    patch: Json = {}
    for override in overrides:
        *parents, last = override.path[:-2] if override.container else override.path
        holder = patch
        for key in parents:
            holder = holder.setdefault(str(key), {})
        value = _declared_value(override, declared)
        if override.container:
            holder.setdefault(str(last), []).append({"name": override.container, "image": value})
        else:
            holder[str(last)] = value
    return patch


def _spelled(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
