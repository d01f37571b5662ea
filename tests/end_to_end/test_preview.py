"""Every change is built, previewed and judged before anything is written."""

import json
import sys

import pytest
import yaml
from support import manifests
from support.clusters import unique
from support.guarded import nothing_changes
from support.resources import config_file, config_map, deployment, helm_release, resource

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev --json"


def claim(name):
    declared = resource("v1", "PersistentVolumeClaim", name, manifests.claim(name, "none"))
    declared["inputs"]["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}
    return declared


def copying(source):
    return ["cp", source, "pulumi/app/resources.json"]


def updates(repo):
    return sum(entry["kind"] == "update" for entry in repo.pulumi("stack history --json").json)


@pytest.mark.pulumi_version
def test_a_failed_preview_changes_nothing_and_only_a_stack_without_data_may_skip_it(repo):
    def declare(image, port, *more):
        spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": port}]}
        service = resource("v1", "Service", "web", {"spec": spec})
        repo.declare(deployment("web", container={"image": image}), service, *more)

    repo.configure(ignore=["pvc/*"])
    declare("web:1", 80)
    repo.inv(UP)
    declare("web:2", 99999, config_map("settings", {"password": "not-marked"}))
    before = repo.live("deployment")
    with nothing_changes(repo):
        ran = repo.inv(UP, expect=1)
    assert "targetPort" in ran.err and "--skip-preview" in ran.json["error"]["hint"]
    assert repo.live("deployment") == before and "not-marked" not in ran.text

    declare("web:2", 80, claim("data"))
    ran = repo.inv(UP, "--skip-preview")
    assert "the guards are blind" in ran.err and "Previewing" not in ran.err
    assert "PersistentVolumeClaim/data" in repo.inv(UP, "--skip-preview", expect=4).json["error"]["message"]


def test_an_update_that_would_change_nothing_is_not_run_but_hooks_and_verification_are(repo):
    repo.declare(deployment("web"))
    hooks = {"after": ["touch", "after-ran"]}
    repo.configure(hooks={"up": hooks})
    first = repo.inv(UP)
    assert "run pulumi up" in first.json["actions"]
    (repo.root / "after-ran").unlink()
    # A run is not overtaken by what its own hook writes to state.
    repo.configure(hooks={"up": hooks | {"before": ["inv", "pulumi.refresh", "app", "dev"]}})
    ran = repo.inv(UP)
    repo.configure(hooks={})
    assert "run pulumi up" not in ran.json["actions"] and updates(repo) == 1
    assert (repo.root / "after-ran").exists() and ran.json["readiness"][0]["status"] == "ready"
    assert ran.json["verdict"] == "ready"

    # The program exports its config, so this changes only an output.
    assert repo.inv(UP, "--config", "greeting=Hi").json["outputs"] == {"greeting": "Hi"}
    assert updates(repo) == 2


def test_build_makes_the_input_of_diff_up_and_of_a_rollbacks_own_checkout(repo):
    def write_source(value):
        repo.write("pulumi/app/source.json", json.dumps([config_map("page", {"value": value})]))
        repo.commit()

    (repo.directory() / "resources.json").unlink()
    repo.write(".gitignore", "resources.json\n")
    repo.configure(build=copying("pulumi/app/source.json"))
    write_source("old")
    assert repo.inv("pulumi.diff app dev --json").json["changes"] == {"create": 2}
    repo.inv(UP)
    write_source("new")
    repo.inv(UP)
    repo.inv("pulumi.rollback app dev")
    assert [page["data"] for page in repo.live("configmap").values()] == [{"value": "old"}]
    assert "new" in (repo.directory() / "resources.json").read_text()

    repo.configure(build=[sys.executable, "-c", "raise SystemExit('no compiler')"])
    ran = repo.inv(UP, expect=1)
    assert "no compiler" in ran.err and ran.json["actions"] == []


def test_what_a_before_hook_changes_is_judged_again(repo):
    repo.declare(claim("data"))
    repo.configure(keep=["pvc/*"], ignore=["pvc/*"])
    repo.inv(UP)
    repo.write("renamed.json", json.dumps([claim("other")]))
    repo.configure(hooks={"up": {"before": copying("renamed.json")}})
    assert "`keep:` lists" in repo.inv(UP, expect=4).json["error"]["message"]
    assert set(repo.live("pvc")) == {"data"}


@pytest.mark.pulumi_version
@pytest.mark.parametrize("is_charted", [False, True])
def test_a_first_deploy_of_a_namespace_a_definition_and_its_instance_needs_no_flag(repo, request, is_charted):
    group = f"{unique('test')}.example.com"
    request.addfinalizer(lambda: repo.cluster.delete("crd", f"databases.{group}"))
    inner = f"{repo.namespace}-inner"
    database = manifests.manifest(f"{group}/v1", "Database", "db", spec={"size": 1})
    database["metadata"]["namespace"] = inner
    needed = [manifests.manifest("v1", "Namespace", inner), manifests.definition(group)]
    repo.write("pulumi/app/all.yaml", yaml.safe_dump_all([database] if is_charted else [*needed, database]))
    repo.write("pulumi/app/chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
    repo.write("pulumi/app/chart/templates/all.yaml", yaml.safe_dump_all(needed))
    releases = [helm_release("operator", "chart")] if is_charted else []
    waiting = {"options": {"depends_on": [release["name"] for release in releases]}}
    repo.declare(config_map("page"), *releases, config_file("all", "all.yaml") | waiting)
    repo.configure(service_account=None)
    repo.inv(UP)
    assert repo.cluster.get(f"databases.{group}", "db", inner)["spec"] == {"size": 1}
