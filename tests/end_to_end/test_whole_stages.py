"""Promoting and adopting a stage, and what keeps its stacks from harming each other, through `inv`."""

import re
import shlex

import pytest
import yaml
from support.adoption import UP, stack_config, start_stack
from support.resources import config_map
from support.stages import add_projects, by_project, config_maps, states
from support.terminal import Terminal

pytestmark = pytest.mark.slow

#: It deploys its version in a ConfigMap, and then fails if the version is `bad` and the stage is prod.
VERSIONED = """
import pulumi
from pulumi_kubernetes.core.v1 import ConfigMap

version = pulumi.Config().require("version")
ConfigMap("version", data={"version": version})
assert (version, pulumi.get_stack()) != ("bad", "prod") or pulumi.runtime.is_dry_run()
"""


def set_versions(repo, stage, **versions):
    for project, version in versions.items():
        file = repo.stack_file(project, stage)
        settings = yaml.safe_load(file.read_text()) if file.exists() else {}
        settings.setdefault("config", {})[f"{project}:version"] = version
        file.write_text(yaml.safe_dump(settings))


def versions_at_prod(repo):
    return [
        found["data"]["version"]
        for name in ("db", "web")
        for found in config_maps(repo, name, "prod").values()
    ]


def test_a_stage_is_promoted_as_a_whole_or_returns_as_a_whole(live_repo):
    repo = live_repo
    add_projects(repo, db=[], web=["db"], unversioned=[])
    repo.config["stages"]["prod"] = repo.config["stages"]["dev"] | {"protected": True}
    repo.save()
    for project in ("db", "web"):
        repo.write(f"pulumi/{project}/__main__.py", VERSIONED)
    set_versions(repo, "dev", db="v1", web="v1")
    repo.commit()
    planned = repo.call("--dry stacks.promote dev prod --rollback-on-failure --json").json["planned"]
    assert "in reverse order" in planned[-1]["text"]
    repo.call("stacks.up dev --only db")

    refused = repo.call("stacks.promote dev prod --confirm prod", expect=4)
    assert "web/dev is not ready" in refused.err and not repo.stack_file("db", "prod").exists()

    repo.call("stacks.up dev --only web --no-verify")
    terminal = Terminal(repo, "stacks.promote dev prod")
    terminal.wait_for(r"(?s)unversioned has no `version`.*web/prod gets version v1.*Apply this\?")
    terminal.type("y\n")
    assert terminal.finish() == 0
    assert versions_at_prod(repo) == ["v1", "v1"]

    set_versions(repo, "dev", db="v2", web="bad")
    repo.commit()
    repo.call("stacks.up dev --only db,web")
    failed = repo.inv("stacks.promote dev prod --confirm prod --rollback-on-failure --json", expect=1)

    assert failed.json["error"]["message"].endswith("Failed: web/prod. Rolled back: db/prod, web/prod.")
    db = by_project(failed)["db"]
    assert (db["promoted"], db["rolled_back_to"], db["rollback"]["ok"]) == ({"version": "v2"}, 1, True)
    assert versions_at_prod(repo) == ["v1", "v1"]

    repo.call("stacks.promote dev prod --confirm prod --only db")
    assert versions_at_prod(repo) == ["v2", "v1"]


def test_a_stack_that_a_deployed_one_needs_is_not_destroyed(repo):
    add_projects(repo, base=[], app=[])
    repo.configure("app", stages={"pr-*": {"cluster": "main", "bootstrap": "auto", "needs": ["base/dev"]}})
    repo.call("stacks.up dev")
    repo.call("stacks.up pr-7 --no-verify")

    for task in (
        "stacks.destroy dev --yes",
        "pulumi.run base dev -- destroy --yes",
        "pulumi.destroy base dev --yes",
    ):
        refused = repo.inv(task, expect=4)
        assert "app/pr-7" in refused.err and "--allow needs" in refused.err and config_maps(repo, "base")
    repo.call("stacks.destroy dev --yes --allow needs")
    assert not config_maps(repo, "base")

    repo.call("stacks.up dev")
    repo.run(*shlex.split(re.search(r"`(inv .*?)`", refused.err)[1]), "--yes")
    repo.call("pulumi.destroy base dev --yes")
    assert not config_maps(repo, "base") and not config_maps(repo, "app", "pr-7")


def test_a_fresh_clone_skips_a_preview_until_shared_code_or_its_config_changes(repo, tmp_path):
    def is_skipped_in_a_fresh_clone(number):
        repo.run("git", "clone", "--quiet", repo.root, clone := tmp_path / f"clone-{number}")
        return repo.inv("stacks.up pr-7 --skip-unchanged --json", cwd=clone).json["stacks"][0]["unchanged"]

    add_projects(repo, app=[])
    preview = repo.config["stages"]["dev"] | {"config_from": "dev"}
    repo.configure("app", stages={"dev": {}, "pr-*": preview})
    repo.write("lib/shared.py", "old")
    repo.inv("pulumi.set app dev password --secret", stdin="a long secret")
    repo.commit()

    assert [is_skipped_in_a_fresh_clone(number) for number in (1, 2)] == [False, True]
    repo.write("lib/shared.py", "new")
    repo.commit()
    assert not is_skipped_in_a_fresh_clone(3)
    repo.inv("pulumi.set app dev password --secret", stdin="another long secret")
    repo.commit()
    assert not is_skipped_in_a_fresh_clone(4)

    unsafe = repo.call("pulumi.up app dev", env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}, expect=4)
    assert "safe.directory" in unsafe.err and "--allow revision" in unsafe.err


def test_one_command_adopts_a_stage_and_can_be_repeated(repo):
    start_stack(repo, config_map("settings"))
    repo.pulumi(UP)
    repo.add_project("cloud", cluster="none")
    repo.config["stages"]["dev"] = {"cluster": "main", "manage_kubeconfig": False}
    repo.save()
    uids, before = repo.uids("configmap"), repo.snapshot()

    unasked = repo.call("stacks.adopt dev", expect=4)
    assert (
        "kube.bootstrap" in unasked.text
        and "kubernetes:kubeconfig" in unasked.text
        and "--yes" in unasked.err
    )
    repo.call("--dry stacks.adopt dev")
    assert {path: text for path, text in repo.snapshot().items() if path in before} == before

    repo.configure(namespace=f"{repo.namespace}-mistyped")
    assert f"`namespace: {repo.namespace}`" in repo.call("stacks.adopt dev --yes", expect=4).text
    assert repo.cluster.get("namespace", f"{repo.namespace}-mistyped") is None

    # Builds share a folder, so they run before the stacks, which run side by side.
    repo.configure(namespace=repo.namespace, build=[["mkdir", "built-once"]])
    adopted = repo.inv("stacks.adopt dev --yes --json")
    assert states(adopted) == {"app": "done", "cloud": "skipped"}
    assert adopted.err.index("Building app/dev") < adopted.err.index("adopt started")
    (repo.root / "built-once").rmdir()
    assert stack_config(repo)["kubernetes:kubeconfig"] == ".kube/dev.yaml"
    assert "manage_kubeconfig: true" in (repo.root / "stacks.yaml").read_text()
    assert by_project(repo.call("stacks.adopt dev --json"))["app"]["reason"] == "it is adopted already"
    assert repo.call("pulumi.up app dev --json").json["changes"] == {}
    assert repo.uids("configmap") == uids
