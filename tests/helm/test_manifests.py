"""How a release's manifest is read, what in it counts as drift, and what of it is secret."""

import base64
import gzip
import json

import pytest
import yaml
from support.manifests import config_map, manifest

from tasklib.helm.manifests import as_stored, differences, merge_patch, objects_in
from tasklib.helm.records import HelmRevision
from tasklib.helm.releases import is_autoscaled
from tasklib.redaction import HIDDEN

A, B = {"name": "A", "value": "1"}, {"name": "B", "value": "2"}


def revision(*objects, **body):
    body |= {"version": 2, "info": {"status": "failed"}, "manifest": yaml.safe_dump_all(objects)}
    packed = gzip.compress(json.dumps(body).encode())
    return HelmRevision({"kind": "ConfigMap", "data": {"release": base64.b64encode(packed)}})


@pytest.mark.parametrize(
    ("wanted", "live", "expected"),
    [
        ({"replicas": 1}, {"replicas": 1, "paused": True}, []),
        ({"replicas": 0}, {"replicas": 2}, ["spec.replicas"]),
        ({"hostNetwork": False, "minReadySeconds": 0, "args": [], "resources": {}}, {}, []),
        ({"clusterIP": "", "selector": None}, {"clusterIP": "10.0.0.1"}, []),
        ({"cpu": 1}, {"cpu": "1"}, []),
        ({"probe": {"path": "/"}}, {}, ["spec.probe.path"]),
        ({"env": [A]}, {"env": [B, A]}, []),
        ({"env": [A, B]}, {"env": [A, B | {"value": "3"}]}, ["spec.env[B].value"]),
        ({"args": ["a"]}, {"args": ["b", "a"]}, ["spec.args"]),
        ({"args": ["a", "b"]}, {"args": ["a", "c"]}, ["spec.args[1]"]),
    ],
)
def test_only_what_the_manifest_sets_can_differ(wanted, live, expected):
    stored = as_stored(manifest("v1", "Thing", "x", spec=wanted, status={"ready": 1}))
    assert differences(stored, manifest("v1", "Thing", "x", spec=live)) == expected


def test_a_secrets_text_is_compared_with_its_data():
    stored = as_stored(manifest("v1", "Secret", "x", stringData={"same": "a", "changed": "a"}))
    live = manifest("v1", "Secret", "x", data={"same": "YQ==", "changed": "Yg=="})
    assert differences(stored, live) == ["data.changed"]


@pytest.mark.parametrize(("manager", "expected"), [("kube-controller-manager", True), ("kubectl", False)])
def test_an_autoscaler_is_told_from_a_person(manager, expected):
    assert (
        is_autoscaled({"metadata": {"managedFields": [{"manager": manager, "subresource": "scale"}]}})
        is expected
    )


def test_a_manifest_is_read_as_kubernetes_reads_it():
    text = "---\n# Empty\n---\nkind: List\nitems: [{kind: A, metadata: {name: a}, spec: [=, 2024-01-01]}]\n"
    assert [each["spec"] for each in objects_in(text)] == [["=", "2024-01-01"]]


def test_secrets_are_those_of_its_secrets_its_hooks_and_pulumis_secret_values():
    held = revision(
        manifest("v1", "Secret", "a", data={"key": "encoded"}),
        config_map("b", key="public"),
        hooks=[{"manifest": yaml.safe_dump(manifest("v1", "Secret", "c", stringData={"key": "of a hook"}))}],
        config={"image": "public", "db": {"users": ["public", "listed"], "auth": {"password": "nested"}}},
    )
    shown = {"image": "public", "db": {"users": ["public", HIDDEN], "auth": HIDDEN}}
    assert set(held.list_secrets(shown)) == {"encoded", "of a hook", "listed", "nested"}


def test_the_count_of_a_daemon_sets_templates_is_no_drift():
    def counted(number):
        return {"metadata": {"annotations": {"deprecated.daemonset.template.generation": number}}}

    assert differences(counted("3"), counted("2")) == []


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *[("1e+06", 1_000_000), ("1.0", 1), ("0.5", 0.5), ("1.5e-1", 0.15), ("-3", -3), ("1_000", 1000)],
        *[("0644", 420), ("0o644", 420), ("0x1F", 31), ("0", 0), ("08", 8)],
        *[("y", True), ("Off", False), ("~", None), ("", None)],
        *((text, text) for text in ("12:30", "2024-01-01", "1.2.3", "500m", "1234e567", "yEs")),
        ("'1e+06'", "1e+06"),
        ("{<<: {a: 1}, b: 2}", {"a": 1, "b": 2}),
    ],
)
def test_a_scalar_has_the_type_that_go_gives_it(written, expected):
    (obj,) = objects_in(f"kind: A\nmetadata: {{name: a}}\nspec: {written}\n")
    assert (obj["spec"], type(obj["spec"])) == (expected, type(expected))


def test_a_large_number_that_helm_wrote_with_an_exponent_is_no_drift():
    (obj,) = objects_in("kind: A\nmetadata: {name: a}\nspec: {bytes: 1e+06}\n")
    assert differences(as_stored(obj), manifest("v1", "A", "a", spec={"bytes": 1_000_000})) == []


def named(name):
    return f"{{kind: A, metadata: {{name: {name}}}}}"


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        ([named("a"), f"{{kind: List, items: [{named('b')}, {named('c')}]}}", named("d")], "abcd"),
        ([f"{{kind: AList, items: [{named('a')}]}}"], "a"),
        (["{kind: AccessList, metadata: {name: a}}"], "a"),
        (["{kind: List, items: null}", "kind: List", "just text", "kind: A", named("a")], "a"),
        ([named("a"), "{", named("b")], "ab"),
        (["{kind: A, x: &n z, metadata: {y: &n a, name: *n}}", named("b")], "ab"),
        ([f"{{kind: List, items: [{{kind: List, items: [{named('a')}]}}, null]}}"], "a"),
        ([f"kind: A\nmetadata: {{name: a}}\ndata: |\n  ---\n  {named('b')}"], "a"),
    ],
)
def test_the_objects_of_a_list_count_as_the_releases(documents, expected):
    assert [obj["metadata"]["name"] for obj in objects_in("\n---\n".join(documents))] == list(expected)


@pytest.mark.parametrize(
    ("before", "after", "patch"),
    [
        ({"a": {"b": [1]}}, {"a": {"b": [1]}}, {}),
        ({"a": 1, "b": 2}, {"a": 3, "c": 4}, {"a": 3, "b": None, "c": 4}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}, {"a": {"c": None}}),
        ({"a": [1, 2]}, {"a": [1]}, {"a": [1]}),
        ({"a": 1}, {"a": {"b": 1}}, {"a": {"b": 1}}),
        ({"probe": {"path": "/"}}, {}, {"probe": None}),
        ({"annotations": {"ours": "1"}}, {}, {"annotations": {"ours": None}}),
    ],
)
def test_a_merge_patch_touches_only_what_differs(before, after, patch):
    assert merge_patch(before, after) == patch
