"""The condition of a release, read from records like Helm's in a real API server."""

import base64
import gzip
import json

import pytest
import yaml
from support.clusters import eventually
from support.manifests import config_map, definition, manifest

from tasklib.helm.releases import read_release
from tasklib.pulumi.objects import DeployedObject

PAGE = config_map("page", text="good")


def hook(phase, *events, policies=()):
    return {
        "name": "migrate",
        "kind": "ConfigMap",
        "events": events,
        "last_run": {"phase": phase},
        "delete_policies": policies,
        "manifest": yaml.safe_dump(config_map("migrate")),
    }


class Site:
    def __init__(self, cluster, namespace):
        self._cluster, self._namespace, self._count = cluster, namespace, 0

    def record(self, status, *objects, hooks=(), by="pulumi-resource-kubernetes"):
        self._count += 1
        body = {
            "version": self._count,
            "info": {"status": status},
            "hooks": hooks,
            "manifest": yaml.safe_dump_all(objects),
        }
        packed = base64.b64encode(gzip.compress(json.dumps(body).encode()))
        labels = {"owner": "helm", "name": "site", "version": str(self._count), "status": status}
        secret = {
            "metadata": {"name": f"sh.helm.release.v1.site.v{self._count}", "labels": labels},
            "stringData": {"release": packed.decode()},
        }
        path = f"/api/v1/namespaces/{self._namespace}/secrets"
        self._cluster.client.request("POST", path, secret, query={"fieldManager": by})

    def create(self, obj):
        self._cluster.create(obj, self._namespace)

    def read(self, *, with_drift=False, revision=1):
        recorded = {"status": {"revision": revision}}
        release = DeployedObject(
            "urn", "provider", "helm.sh/v3", "Release", "site", self._namespace, recorded=recorded
        )
        return read_release(self._cluster.client, release, with_drift=with_drift)


@pytest.fixture
def site(cluster, namespace):
    return Site(cluster, namespace)


@pytest.mark.parametrize(
    ("history", "condition", "bad", "is_installed"),
    [
        ("", "absent", [], True),
        ("failed superseded deployed", "deployed", [], True),
        ("failed", "failed", [1], False),
        ("pending-install", "pending", [1], False),
        ("deployed failed failed", "failed", [2, 3], True),
        ("deployed failed pending-rollback", "pending", [2, 3], True),
        ("superseded failed", "failed", [1, 2], True),
        (f"{'superseded ' * 8}deployed pending-upgrade", "pending", [10], True),
    ],
)
def test_the_newest_revision_decides_the_condition(site, history, condition, bad, is_installed):
    for status in history.split():
        site.record(status)

    release = site.read()

    assert (release.condition, release.is_installed) == (condition, is_installed)
    assert [revision.number for revision in release.bad] == bad


@pytest.mark.parametrize(
    ("live", "revision", "condition", "drift"),
    [
        (config_map("page", text="good", more="added"), 1, "deployed", []),
        (config_map("page", text="edited"), 1, "drifted", [("data.text",)]),
        (config_map("other"), 1, "drifted", [()]),
        (PAGE, 7, "drifted", []),
    ],
)
def test_drift_is_found_only_when_it_is_looked_for(site, live, revision, condition, drift):
    site.record("deployed", PAGE)
    site.create(live)

    release = site.read(with_drift=True, revision=revision)

    assert (release.condition, [found.fields for found in release.drift]) == (condition, drift)
    assert release.has_unknown_revision is (revision != 1)
    assert site.read(revision=revision).condition == "deployed"


@pytest.mark.parametrize(
    ("earlier", "last", "is_skipped"),
    [
        ([], hook("Failed", "pre-install"), True),
        ([], hook("", "post-install"), True),
        ([], hook("Succeeded", "pre-install"), False),
        ([], hook("Failed", "pre-install", "pre-upgrade"), False),
        (["deployed"], hook("", "pre-install"), False),
    ],
)
def test_an_upgrade_cannot_make_up_for_a_failed_installs_own_hooks(site, earlier, last, is_skipped):
    for status in earlier:
        site.record(status)
    site.record("failed", hooks=[last])

    assert site.read().list_skipped_hooks() == ["ConfigMap/migrate"] * is_skipped


@pytest.mark.parametrize(
    ("policies", "exists", "is_left"),
    [
        (["hook-succeeded"], True, True),
        (["hook-succeeded"], False, False),
        (["hook-succeeded", "before-hook-creation"], True, False),
        ([], True, False),
    ],
)
def test_a_hook_is_in_the_way_only_if_helm_would_not_delete_it(site, policies, exists, is_left):
    site.record("failed", hooks=[hook("Failed", "pre-upgrade", policies=policies)])
    if exists:
        site.create(config_map("migrate"))

    assert [left.label for left in site.read().list_leftover_hooks()] == ["ConfigMap/migrate"] * is_left


@pytest.mark.parametrize(
    ("failed", "was_applied", "patches"),
    [
        (config_map("page", text="good", more="added"), True, [{"data": {"more": None}}]),
        (config_map("page", text="good", more="added"), False, []),
        (config_map("page", text="changed"), True, []),
    ],
)
def test_only_a_field_that_a_failed_revision_has_added_is_taken_out(site, failed, was_applied, patches):
    site.record("deployed", PAGE)
    site.record("failed", failed, config_map("new"))
    site.create(failed if was_applied else PAGE)

    release = site.read()

    assert [patch for _, patch in release.list_reversions()] == patches
    assert [added.label for added in release.list_additions()] == ["ConfigMap/new"]


def test_a_custom_resource_that_is_gone_has_nothing_to_put_back(site, cluster, namespace, request):
    group = f"{namespace}.example.com"
    cluster.create(definition(group))
    request.addfinalizer(lambda: cluster.delete("crd", f"databases.{group}"))
    eventually(lambda: cluster.client.discovery.by_kind(f"{group}/v1", "Database"))
    site.record("deployed", manifest(f"{group}/v1", "Database", "db", spec={"size": 1, "tier": "a"}))
    site.record("failed", manifest(f"{group}/v1", "Database", "db", spec={"size": 1}))
    assert site.read().list_reversions() == []


@pytest.mark.parametrize(
    ("status", "by", "expected"),
    [
        ("pending-upgrade", "helm", "helm"),
        ("pending-upgrade", "pulumi-resource-kubernetes", None),
        ("failed", "helm", None),
    ],
)
def test_a_revision_that_another_program_has_just_begun_may_still_run(site, status, by, expected):
    site.record(status, by=by)

    writer = site.read().find_other_writer()

    assert (writer and writer[0]) == expected


def test_a_pending_revision_that_is_marked_as_failed_keeps_its_manifest(site, cluster):
    site.record("pending-install", PAGE)

    site.read().bad[-1].set_status(cluster.client, "failed", "It was left pending-install")

    release = site.read()
    assert (release.condition, release.bad[-1].status, release.bad[-1].objects) == (
        "failed",
        "failed",
        [PAGE],
    )
