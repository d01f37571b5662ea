"""Judges one live object by the rules for its kind, its printer columns, and its pods and events."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tasklib.errors import UsageError
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, group_of, mappings, text
from tasklib.kube.watch import CHANGED_AT, Collection
from tasklib.readiness.cache import ROUNDING, NotLoaded, View
from tasklib.readiness.diagnosis.causes import judge_claim
from tasklib.readiness.diagnosis.related import warnings_of
from tasklib.readiness.diagnosis.services import judge_autoscaler, judge_ingress, judge_service
from tasklib.readiness.diagnosis.workloads import WORKLOADS, judge_workload
from tasklib.readiness.health import ALWAYS, EXISTS, Health, Verdict, failed, pending, ready
from tasklib.readiness.rules import assess, expressions
from tasklib.readiness.rules.built_in import RULES
from tasklib.readiness.rules.custom import awaits_report, says_ready
from tasklib.readiness.rules.expressions import Wanted, as_declared, lines_to_add, rule_for

WAIT_FOR = "pulumi.com/waitFor"
FOLLOWERS = ("HorizontalPodAutoscaler", "PodDisruptionBudget")
WITH_BACKENDS = {("v1", "Service"): judge_service, ("networking.k8s.io/v1", "Ingress"): judge_ingress}
#: For this many seconds, a new custom resource without a status counts as waiting for its operator.
OPERATOR_START = 120.0
#: A new custom resource gets this many seconds to fill in a printer column such as Ready.
FIRST_REPORT = 30.0
AS_TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io, application/json"}
LONGEST_CELL = 80


def has_health(api_version: str, kind: str) -> bool:
    group = group_of(api_version)
    return (group, kind) in RULES or group not in BUILT_IN_GROUPS


def needs_whole(view: View, resource: ApiResource) -> bool:
    """Tells whether judging this kind takes more than its metadata."""
    return has_health(resource.api_version, resource.kind) or rule_for(view.kinds, resource) is not None


def collection_of(
    resource: ApiResource, namespace: str | None, name: str | None, labels: str | None = None, *, whole: bool
) -> Collection:
    """Names what to fetch. Without `whole` that is only metadata, which is enough for a kind like Secret."""
    slim = _without_schemas if resource.kind == "CustomResourceDefinition" else None
    return Collection(
        resource, namespace if resource.namespaced else None, name, labels, metadata_only=not whole, slim=slim
    )


def judge(view: View, resource: ApiResource, obj: Json, wanted: Sequence[Wanted] = ()) -> Health:
    """Judges by what is `wanted`, or else by the waitFor annotation, or else by the rules for the kind."""
    if "deletionTimestamp" in obj["metadata"]:
        return failed(assess(obj).message, cause="deleting")
    if not wanted and annotation(obj, WAIT_FOR):
        try:
            wanted = expressions.parse_annotation(annotation(obj, WAIT_FOR))
        except UsageError as error:
            return failed(f"its {WAIT_FOR} annotation is not understood: {error.message}")
    unmet = expressions.first_unmet(wanted, obj)
    if wanted and not unmet:
        health = replace(ready("is as it was waited for"), at=_ready_since(view, obj))
    else:
        health = _by_kind(view, resource, obj)
    if unmet and (health.passes or health.at_deadline):
        health = pending(unmet)
    elif unmet:
        health = replace(health, message=unmet, evidence=(health.message, *health.evidence))
    return replace(health, addresses=_addresses(obj))


def annotation(obj: object, name: str) -> str:
    return text(obj, "metadata", "annotations", name)


def columns_of(view: View, resource: ApiResource, obj: Json) -> Fields:
    """Returns the cells by title. A kind without columns costs one request, however many objects it has."""
    fetch = partial(_fetch, view.client, resource, obj["metadata"])
    version = obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
    first, cells = view.poll(("columns", resource), lambda: (version, fetch()))
    if cells != {} and first != version:
        cells = view.ask(("columns", version), fetch)
    return cells or {}


def describe(columns: Fields) -> tuple[str, ...]:
    cells = (f"{title}={'' if cell is None else str(cell)[:LONGEST_CELL]}" for title, cell in columns.items())
    return (" ".join(f"Columns: {', '.join(cells)}".split()),) if columns else ()


def _by_kind(view: View, resource: ApiResource, obj: Json) -> Health:
    kind = resource.api_version, resource.kind
    rule = rule_for(view.kinds, resource)
    declared = as_declared(rule, obj) if rule else None
    columns = _columns(view, resource, obj, declared)
    verdict = declared or assess(obj, columns)
    if verdict.status == "progressing":
        own = Health("progressing", verdict.message, "following" if resource.kind in FOLLOWERS else "moving")
    elif verdict.status == "failed":
        at = view.changed(obj) if kind in WORKLOADS else ALWAYS
        own = Health("failed", verdict.message, "failing", at, cause=verdict.cause)
    else:
        at = _ready_since(view, obj)
        own = Health(verdict.status, verdict.message, "steady", at, only_exists=verdict is EXISTS)
    if declared and verdict.status == "ready":
        return own
    if kind in WORKLOADS:
        return judge_workload(view, obj, own)
    if kind == ("v1", "PersistentVolumeClaim"):
        return judge_claim(view, obj, own)
    if not own.passes:
        own = replace(own, evidence=(*describe(columns), *warnings_of(view, obj)))
    if (resource.group, resource.kind) == ("autoscaling", "HorizontalPodAutoscaler") and not declared:
        return judge_autoscaler(view, obj, own)
    if kind in WITH_BACKENDS:
        return WITH_BACKENDS[kind](view, obj, own)
    if resource.kind == "CustomResourceDefinition" and own.passes:
        return _once_served(view, obj, own)
    return _unverified(view, resource, obj, own, columns) if verdict.status == "unverified" else own


def _unverified(view: View, resource: ApiResource, obj: Json, own: Health, columns: Fields) -> Health:
    """Says how to get the kind verified, and gives a new object time to get its first status."""
    own = replace(own, evidence=describe(columns), advice=lines_to_add(resource, obj))
    if awaits_report(columns):
        return _without_status(view, obj, own, max(view.settle, FIRST_REPORT))
    if resource.has_status and not obj.get("status"):
        return _without_status(view, obj, own, view.settle)
    return own


def _columns(view: View, resource: ApiResource, obj: Json, declared: Verdict | None) -> Fields:
    """Fetches a custom resource's printer columns, unless it is ready whatever they say."""
    if resource.group in BUILT_IN_GROUPS:
        return {}
    is_ready = declared.status == "ready" if declared else says_ready(obj)
    if is_ready:
        return {}
    uid = text(obj, "metadata", "uid")
    try:
        view.columns[uid] = columns_of(view, resource, obj)
    except NotLoaded:
        # Old columns may hold an object back while new ones load, but never let it pass. Without them,
        # an object whose controller keeps writing to it would never be seen to fail for long.
        verdict = declared or assess(obj, view.columns.get(uid))
        if uid not in view.columns or verdict.status not in ("progressing", "failed"):
            raise
    return view.columns[uid]


def _once_served(view: View, crd: Json, own: Health) -> Health:
    """Holds a CRD back until discovery lists its kind, which is a moment after it is Established."""
    spec = crd["spec"]
    served = [version["name"] for version in spec["versions"] if version["served"]]
    if served and view.is_within(OPERATOR_START, view.changed(crd)):
        found = view.resource(f"{spec['group']}/{served[0]}", spec["names"]["kind"])
        return own if found else pending("established, but not served yet")
    return own


def _without_status(view: View, obj: Json, own: Health, patience: float) -> Health:
    created = view.moment(obj["metadata"].get("creationTimestamp"))
    if view.is_within(patience, created):
        waiting = pending("waiting for a first status")
        return replace(
            waiting, at_deadline=(own.status, own.message), evidence=own.evidence, advice=own.advice
        )
    return replace(own, trend="moving") if view.is_within(OPERATOR_START, created) else own


def _ready_since(view: View, obj: Json) -> float:
    """Returns when it became ready. Conditions' times come first, as a status may be written all the time."""
    changes = [text(condition, "lastTransitionTime") for condition in mappings(obj, "status", "conditions")]
    if any(changes) and (obj["apiVersion"], obj["kind"]) not in WORKLOADS:
        return max(map(view.moment, changes)) + ROUNDING
    if obj.get("status") and not obj[CHANGED_AT]:
        return time.monotonic()  # The server has no record of writes to it, so assume just now.
    return view.changed(obj) + ROUNDING


def _addresses(obj: Json) -> tuple[str, ...]:
    entries = mappings(obj, "status", "loadBalancer", "ingress")
    if obj["kind"] == "Gateway":
        entries = mappings(obj, "status", "addresses")
    if obj["kind"] == "Ingress" and entries:
        entries += [{"hostname": rule.get("host")} for rule in mappings(obj, "spec", "rules")]
    addresses = (text(entry, key) for entry in entries for key in ("ip", "hostname", "value"))
    return tuple(dict.fromkeys(filter(None, addresses)))


def _without_schemas(crd: Json) -> Json:
    for version in crd["spec"]["versions"]:
        version.pop("schema", None)
    return crd


def _fetch(client: Client, resource: ApiResource, metadata: Json) -> Fields | None:
    """Fetches the cells by a list or else a get, as only one may be allowed. None means gone or hidden."""
    namespace, name = metadata.get("namespace"), metadata["name"]
    for path, query in (
        (resource.path(namespace), {"fieldSelector": f"metadata.name={name}"}),
        (resource.path(namespace, name), {}),
    ):
        with suppress(Forbidden, NotFound):
            table = client.request("GET", path, query={**query, "includeObject": "Object"}, headers=AS_TABLE)
            if table.get("kind") != "Table":
                return {}
            for row in table.get("rows") or ():
                pairs = zip(mappings(table, "columnDefinitions"), row["cells"], strict=False)
                cells = {text(column, "name"): cell for column, cell in pairs if _is_telling(column)}
                return _reported(cells, row["object"])
    return None


def _is_telling(column: Fields) -> bool:
    return column.get("type") != "date" and column.get("format") != "name" and not column.get("priority")


def _reported(columns: Fields, obj: Json) -> Fields:
    """Leaves out the words that are not from the status: a State column may show what the spec asks for."""
    said = {str(value).lower() for value in _values(obj.get("status"))}
    return {
        title: cell
        for title, cell in columns.items()
        if cell is None or type(cell) is int or str(cell).lower() in said
    }


def _values(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    else:
        yield value
