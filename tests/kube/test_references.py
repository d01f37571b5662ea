"""What an object refers to, and whether a pod has an old copy of it."""

import random
from decimal import Decimal

import pytest
from support.manifests import container, stateful_set, workload

from tasklib.kube.quantities import quantity, spell_quantity
from tasklib.kube.references import is_below_partition, references_of, workload_of
from tasklib.kube.staleness import UNCHANGED_FOR, SourceHistory, readings_of

ITEMS = [{"key": "a", "path": "conf/a"}, {"key": "b", "path": "b"}]


def mounted(source, **mount):
    main = container(volumeMounts=[{"name": "v", "mountPath": "/v", **mount}])
    return workload("web", main, volumes=[{"name": "v", **source}])


@pytest.mark.parametrize(
    ("obj", "read_once"),
    [
        (workload("web", container(envFrom=[{"configMapRef": {"name": "c"}}])), [()]),
        (mounted({"configMap": {"name": "c"}}), []),
        (mounted({"configMap": {"name": "c"}}, subPath="a"), [("a",)]),
        (mounted({"secret": {"secretName": "c"}}, subPathExpr="$(A)"), [()]),
        (mounted({"configMap": {"name": "c", "items": ITEMS}}, subPath="conf"), [("a",)]),
        (mounted({"configMap": {"name": "c", "items": ITEMS}}, subPath="con"), []),
        (
            mounted({"projected": {"sources": [{"secret": {"name": "c", "items": ITEMS}}]}}, subPath="b"),
            [("b",)],
        ),
    ],
)
def test_the_keys_that_are_read_only_at_the_start(obj, read_once):
    references = references_of(obj)
    assert {reference.name for reference in references} == {"c"}
    assert [reference.keys for reference in references if reference.read_once_by] == read_once


def test_a_claim_template_takes_the_place_of_its_volume():
    obj = stateful_set("db", "fast")
    obj["spec"]["template"]["spec"]["volumes"] = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "x"}}
    ]
    assert [reference.label for reference in references_of(obj)] == ["StorageClass fast"]


@pytest.mark.parametrize(("start", "kept"), [(0, ["db-0"]), (5, ["db-5"])])
def test_a_partition_counts_from_the_first_ordinal(start, kept):
    db = {"spec": {"ordinals": {"start": start}, "updateStrategy": {"rollingUpdate": {"partition": 1}}}}
    names = [f"db-{start + index}" for index in range(3)]
    assert [name for name in names if is_below_partition({"metadata": {"name": name}}, db)] == kept


def test_any_part_of_an_object_may_be_concealed():
    rng = random.Random(1)

    def garbled(value):
        if rng.random() < 0.08:
            return rng.choice(["[secret]", None, 1, [], {}, ["[secret]"]])
        if isinstance(value, dict):
            return {key: garbled(item) for key, item in value.items()}
        return list(map(garbled, value)) if isinstance(value, list) else value

    obj = mounted({"projected": {"sources": [{"secret": {"name": "c", "items": ITEMS}}]}}, subPath="b")
    names = {reference.name for _ in range(500) for reference in references_of(garbled(obj))}
    assert names - {"[secret]"} == {"c"}


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def pod(key=None, started=20):
    variables = {"envFrom": [{"secretRef": {"name": "db"}}]}
    if key:
        variables = {"env": [{"name": "V", "valueFrom": {"secretKeyRef": {"name": "db", "key": key}}}]}
    owner = {"kind": "ReplicaSet", "name": "web-abc", "controller": True}
    metadata = {
        "labels": {"pod-template-hash": "abc"},
        "ownerReferences": [owner],
        "creationTimestamp": at(10),
    }
    statuses = [{"name": "web", "state": {"running": {"startedAt": at(started)}}}]
    status = {"phase": "Running", "containerStatuses": statuses}
    return {"metadata": metadata, "spec": {"containers": [container(**variables)]}, "status": status}


def written(manager, second, *keys, created=0, with_label=False, **metadata):
    fields = {"f:data": {f"f:{key}": {} for key in keys}} if keys else {}
    if with_label:
        fields["f:metadata"] = {"f:labels": {"f:team": {}}}
    entry = {"manager": manager, "time": at(second), "fieldsV1": fields}
    return {"creationTimestamp": at(created), "managedFields": [entry], **metadata}


@pytest.mark.parametrize(
    ("reader", "source", "expected"),
    [
        (pod("a"), written("pulumi-kubernetes-1", 30, "a", "b"), "stale"),
        (pod("a"), written("pulumi-kubernetes-1", 30, "a", created=30), "stale"),
        (pod("a"), written("pulumi-kubernetes-1", 21, "a", created=21), "in doubt"),
        (pod("a"), written("pulumi-kubernetes-1", 20, "a"), "current"),
        (pod("a", started=40), written("pulumi-kubernetes-1", 30, "a"), "current"),
        (pod("a", started=1), written("pulumi-kubernetes-1", 5, "a"), "current"),
        (pod("a"), written("kubectl-patch", 30, "a"), "stale"),
        (pod("a"), written("kubectl-patch", 30, "b"), "current"),
        (pod(), written("kubectl-patch", 30, "b"), "stale"),
        (pod(), written("kubectl-label", 30, with_label=True), "current"),
        (pod("a"), written("pulumi-kubernetes-1", 30, "a", with_label=True), "worth a restart"),
        (pod(), written("kubectl-client-side-apply", 30, "a", with_label=True), "worth a restart"),
        (pod("a"), written("pulumi-kubernetes-1", 30, "a", created=30, with_label=True), "stale"),
        (pod("a"), written("kubectl-client-side-apply", 30, "a", "b"), "in doubt"),
        (
            pod(),
            written("external-secrets", 30, "a", ownerReferences=[{"kind": "ExternalSecret"}]),
            "in doubt",
        ),
        (pod(), written("helm", 30, "a", annotations={UNCHANGED_FOR: f"{at(30)} Deployment/web"}), "current"),
        (pod(), written("helm", 31, "a", annotations={UNCHANGED_FOR: f"{at(30)} Deployment/web"}), "stale"),
        (pod(), written("helm", 30, "a", annotations={UNCHANGED_FOR: f"{at(30)} Deployment/api"}), "stale"),
    ],
)
def test_whether_a_pod_is_stale(reader, source, expected):
    [reading], history = readings_of(reader), SourceHistory.read(source)
    assert workload_of(reader) == ("Deployment", "web")
    answers = (
        history.list_writes_since(reading),
        history.calls_for_restart(reading),
        history.has_changed(reading),
    )
    assert ("current", "in doubt", "worth a restart", "stale")[sum(map(bool, answers))] == expected


@pytest.mark.parametrize(
    ("spelled", "amount"),
    [("250m", "0.25"), (0.5, "0.5"), ("1Ki", 1024), ("2k", 2000), ("1e3", 1000), ("1E", 10**18), ("lots", 0)],
)
def test_a_quantity(spelled, amount):
    assert quantity(spelled) == Decimal(amount)


def test_bytes_are_spelled_with_a_suffix():
    assert spell_quantity(quantity("1.5Gi"), "requests.memory") == "1536Mi"
