"""What counts as drift in a release, what of it is secret, and which revision an upgrade starts from."""

import base64
import gzip
import json

import pytest
import yaml
from support.manifests import config_map, container, manifest, workload

from tasklib.deploy.helm_drift import is_autoscaled
from tasklib.deploy.helm_repair import has_added
from tasklib.deploy.monitor import with_earlier
from tasklib.events import Finding
from tasklib.helm.manifests import as_stored, differences
from tasklib.helm.records import HelmRevision, objects_in
from tasklib.pulumi.arguments import read_arguments
from tasklib.redaction import HIDDEN

A, B = {"name": "A", "value": "1"}, {"name": "B", "value": "2"}


def revision(*objects, description="context canceled", **body):
    body |= {"version": 2, "info": {"status": "failed", "description": description}}
    packed = gzip.compress(json.dumps(body | {"manifest": yaml.safe_dump_all(objects)}).encode())
    return HelmRevision({"kind": "ConfigMap", "data": {"release": base64.b64encode(packed)}})


def hook(phase, event="pre-upgrade", obj=None):
    return {"events": [event], "last_run": {"phase": phase}, "manifest": yaml.safe_dump(obj)}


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
        hooks=[hook("", obj=manifest("v1", "Secret", "c", stringData={"key": "of a hook"}))],
        config={"image": "public", "db": {"users": ["public", "listed"], "auth": {"password": "nested"}}},
    )
    shown = {"image": "public", "db": {"users": ["public", HIDDEN], "auth": HIDDEN}}
    assert set(held.list_secrets(shown)) == {"encoded", "of a hook", "listed", "nested"}


@pytest.mark.parametrize(
    ("failed", "expected"),
    [
        (revision(workload("web", container(image="other"))), False),
        (revision(workload("web", container(env=[A]))), True),
        (
            revision(
                workload("web"), config_map("new"), hooks=[hook("Succeeded"), hook("Failed", "post-upgrade")]
            ),
            True,
        ),
        (revision(config_map("new"), hooks=[hook("Failed")]), False),
        (revision(config_map("new"), description='cannot patch "web"'), False),
    ],
)
def test_a_failed_revision_is_the_baseline_only_if_it_has_put_more_in_the_cluster(failed, expected):
    assert has_added(failed, revision(workload("web"))) is expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((each, True) for each in ("", "--target-dependents", "--exclude-protected", "--exclude a::b")),
        *((each, True) for each in ("-t a::b --target a::site", "--target=**site", "-yt a::s*", "-ta::site")),
        *((each, False) for each in ("--target a::b", "--target=*", "-t=a::b", "--target-replace a::b")),
        ("--exclude **::site", False),
    ],
)
def test_a_release_is_repaired_only_if_pulumis_own_flags_reach_it(line, expected):
    assert read_arguments("up", (), line.split(), {}).reaches("a::site") is expected


def test_a_log_that_helm_has_deleted_since_is_kept():
    earlier = Finding("Release/a", "progressing", "hook exited", urn="a", logs=("why",))
    now = Finding("Release/a", "failed", "hook deleted", urn="a")
    fresh = Finding("Release/a", "failed", "hook exited", urn="a", logs=("newer",))
    assert [(each.message, each.logs) for each in with_earlier([now], [earlier])] == [
        ("hook deleted", ("why",))
    ]
    assert with_earlier([fresh], [earlier]) == [fresh]
    assert [each.logs for each in with_earlier([], [earlier])] == [("why",)]


def test_the_count_of_a_daemon_sets_templates_is_no_drift():
    def counted(number):
        return {"metadata": {"annotations": {"deprecated.daemonset.template.generation": number}}}

    assert differences(counted("3"), counted("2")) == []
