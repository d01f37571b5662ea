"""Judges one live object by the rules for its kind, and by related objects such as its pods and events."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tasklib.errors import UsageError
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.kube.fields import Fields, mappings, text
from tasklib.kube.watch import CHANGED_AT, Collection
from tasklib.readiness.cache import ROUNDING, NotLoaded, View
from tasklib.readiness.diagnosis.related import warnings_of
from tasklib.readiness.diagnosis.services import judge_autoscaler, judge_claim, judge_service
from tasklib.readiness.diagnosis.workloads import WORKLOADS, judge_workload
from tasklib.readiness.health import ALWAYS, Health, failed, pending, ready
from tasklib.readiness.rules import BUILT_IN_GROUPS, RULES, assess
from tasklib.readiness.rules.custom import awaits_report, says_ready
from tasklib.readiness.rules.expressions import Wanted, as_declared, lines_to_add, parse_annotation, rule_for
from tasklib.readiness.rules.verdict import Verdict

WAIT_FOR = "pulumi.com/waitFor"
FOLLOWERS = ("HorizontalPodAutoscaler", "PodDisruptionBudget")
#: For this many seconds, a new custom resource without a status counts as waiting for its operator.
OPERATOR_START = 120.0
#: A new custom resource gets this many seconds to fill in a printer column such as Ready.
FIRST_REPORT = 30.0

AS_TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io, application/json"}
LONGEST_CELL = 80


def has_health(api_version: str, kind: str) -> bool:
    group = api_version.rpartition("/")[0]
    return (group, kind) in RULES or group not in BUILT_IN_GROUPS


def needs_whole(view: View, resource: ApiResource) -> bool:
    """Tell whether judging this kind takes more than its metadata."""
    return has_health(resource.api_version, resource.kind) or rule_for(view.kinds, resource) is not None


def collection_of(
    resource: ApiResource, namespace: str | None, name: str | None, labels: str | None = None, *, whole: bool
) -> Collection:
    """Unless `whole` is set, only metadata is fetched. That is enough to judge a kind such as Secret."""
    slim = _without_schemas if resource.kind == "CustomResourceDefinition" else None
    return Collection(
        resource, namespace if resource.namespaced else None, name, labels, metadata_only=not whole, slim=slim
    )


def judge(view: View, resource: ApiResource, obj: Json, wanted: Sequence[Wanted] = ()) -> Health:
    """Judge by what is `wanted`, or else by the waitFor annotation, or else by the rules for the kind."""
    if "deletionTimestamp" in obj["metadata"]:
        return failed(assess(obj).message, cause="deleting")
    try:
        wanted = wanted or (parse_annotation(note) if (note := annotation(obj, WAIT_FOR)) else ())
    except UsageError as error:
        return failed(f"its {WAIT_FOR} annotation is not understood: {error.message}")
    unmet = next(filter(None, (each.unmet(obj) for each in wanted)), None)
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


def _by_kind(view: View, resource: ApiResource, obj: Json) -> Health:
    rule, kind = rule_for(view.kinds, resource), (resource.api_version, resource.kind)
    declared = as_declared(rule, obj) if rule else None
    columns = _columns(view, resource, obj, declared)
    verdict = declared or assess(obj, columns)
    if verdict.status == "progressing":
        own = Health("progressing", verdict.message, "following" if kind[1] in FOLLOWERS else "moving")
    elif verdict.status == "failed":
        at = view.changed(obj) if kind in WORKLOADS else ALWAYS
        own = Health("failed", verdict.message, "failing", at, cause=verdict.cause)
    else:
        own = Health(verdict.status, verdict.message, "steady", _ready_since(view, obj))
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
    if kind == ("v1", "Service"):
        return judge_service(view, obj, own)
    if resource.kind == "CustomResourceDefinition" and own.passes:
        return _once_served(view, obj, own)
    if verdict.status != "unverified":
        return own
    own = replace(own, evidence=describe(columns), advice=lines_to_add(resource, obj))
    if awaits_report(columns):
        return _without_status(view, obj, own, max(view.settle, FIRST_REPORT))
    return (
        _without_status(view, obj, own, view.settle) if resource.has_status and not obj.get("status") else own
    )


def _columns(view: View, resource: ApiResource, obj: Json, declared: Verdict | None) -> Fields:
    """Fetch a custom resource's printer columns, unless it is ready whatever they say."""
    if resource.group in BUILT_IN_GROUPS or (declared.status == "ready" if declared else says_ready(obj)):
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
    """A CRD is Established a moment before discovery, which every client relies on, lists it."""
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
    """Prefer the conditions' times, since a custom resource may write its status all the time."""
    changes = [text(each, "lastTransitionTime") for each in mappings(obj, "status", "conditions")]
    if any(changes) and (obj["apiVersion"], obj["kind"]) not in WORKLOADS:
        return max(map(view.moment, changes)) + ROUNDING
    if obj.get("status") and not obj[CHANGED_AT]:
        return time.monotonic()  # The server has no record of writes to it, so assume just now.
    return view.changed(obj) + ROUNDING


def _addresses(obj: Json) -> tuple[str, ...]:
    entries = mappings(obj, "status", "loadBalancer", "ingress")
    if obj["kind"] == "Gateway":
        entries = mappings(obj, "status", "addresses")
    return tuple(
        found for each in entries for key in ("ip", "hostname", "value") if (found := text(each, key))
    )


def _without_schemas(crd: Json) -> Json:
    for version in crd["spec"]["versions"]:
        version.pop("schema", None)
    return crd


def columns_of(view: View, resource: ApiResource, obj: Json) -> Fields:
    """Return the cells by title. A kind without columns costs one request, however many objects it has."""
    fetch = partial(_fetch, view.client, resource, obj["metadata"])
    version = obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
    first, cells = view.poll(("columns", resource), lambda: (version, fetch()))
    if cells != {} and first != version:
        cells = view.poll(("columns", version), fetch, lambda _: True)
    return cells or {}


def describe(columns: Fields) -> tuple[str, ...]:
    cells = (f"{title}={'' if cell is None else str(cell)[:LONGEST_CELL]}" for title, cell in columns.items())
    return (" ".join(f"Columns: {', '.join(cells)}".split()),) if columns else ()


def _fetch(client: Client, resource: ApiResource, metadata: Json) -> Fields | None:
    """Return None if the object is gone or hidden. An account may be allowed only to list, or only to get."""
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
    """Leave out the words that are not from the status: a State column may show what the spec asks for."""
    said = {str(value).lower() for value in _values(obj.get("status"))}
    return {
        title: cell
        for title, cell in columns.items()
        if cell is None or type(cell) is int or str(cell).lower() in said
    }


def _values(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield value
