"""Tokens, refusals, and what a backend says of its stacks and locks."""

import json
import shlex

import pytest
import urllib3
from support import keyrings
from support.loopback import Server, self_signed
from support.repo import PASSPHRASE

from tasklib.pulumi.backends import CloudBackend

pytestmark = pytest.mark.pulumi_version


def checks(ran):
    return {each["check"]: each for each in ran.json["checks"]}


def without_cluster(repo):
    repo.config["projects"]["app"] = {"cluster": "none"}
    repo.save()


@pytest.mark.slow
def test_our_token_is_not_saved_and_wins_over_one_that_is(cloud_repo, cloud):
    repo, saved = cloud_repo, cloud_repo.home / ".pulumi" / "credentials.json"
    account = {"accessToken": "pul-old", "username": "old"}
    saved.write_text(
        text := json.dumps({"accessTokens": {cloud.url: "pul-old"}, "accounts": {cloud.url: account}})
    )
    env = keyrings.backend("Limited", repo.home) | {"TASKLIB_KEYRING": None, "PULUMI_ACCESS_TOKEN": None}
    repo.inv("pulumi.login app dev", env=env, stdin="pul-new")
    repo.configure(protected=True)

    assert repo.inv("pulumi.run app dev -- whoami", env=env).out == "new\n"
    assert repo.inv("pulumi.run app dev -- whoami", env=env | {"PULUMI_ACCESS_TOKEN": "pul-ci"}).out == "ci\n"
    assert saved.read_text() == text and not list(repo.tmp.iterdir())
    refused = repo.inv("pulumi.output app dev", env={"PULUMI_ACCESS_TOKEN": "expired"}, expect=3)
    assert "Set a valid PULUMI_ACCESS_TOKEN" in refused.err


@pytest.mark.slow
def test_a_login_with_insecure_holds_for_our_token_too(cloud_repo, cloud):
    def relay(request):
        headers = {"Authorization": request.headers["Authorization"]}
        answer = urllib3.request(request.command, cloud.url + request.path, headers=headers)
        request.reply(answer.status, answer.json())

    without_cluster(repo := cloud_repo)
    cloud.request("POST", "stacks/acme/app", {"stackName": "dev"})
    with Server(relay, self_signed(repo.home)[0]).start() as front:
        repo.environ["PULUMI_BACKEND_URL"] = front.url
        assert "certificate" in repo.inv("pulumi.run app dev -- whoami", expect=1).err
        backend = CloudBackend(front.url, repo.environment())
        assert backend.lock_holders(repo.name()) is None
        repo.run("pulumi", "login", "--insecure", front.url)
        assert backend.lock_holders(repo.name()) == []
        assert repo.inv("pulumi.run app dev -- whoami", env={"PULUMI_ACCESS_TOKEN": "pul-ci"}).out == "ci\n"
        repo.config["clusters"]["made"] = {"from_stack": {"project": "app"}}
        repo.add_project("web", cluster="made")
        repo.save()
        assert "or has no outputs" in repo.inv("kube.login web dev", expect=3).err


@pytest.mark.slow
def test_a_missing_bucket_and_a_key_that_refuses(s3_repo, aws):
    repo = s3_repo
    without_cluster(repo)
    missing = repo.inv("pulumi.up app dev", env={"PULUMI_BACKEND_URL": aws.bucket_url("missing")}, expect=3)
    assert "Check that the bucket" in missing.err

    repo.inv("pulumi.set app dev password --secret", stdin="s3cr3t")
    # moto has the keys of each region apart, so another region refuses this one.
    repo.stack_file().write_text(repo.stack_file().read_text().replace("us-east-1", "eu-west-1"))
    refused = checks(repo.inv("doctor --json", expect=3))["secrets"]
    assert refused["status"] == "failed" and "The key must be enabled" in str(refused["fix"]), refused


@pytest.mark.slow
def test_doctor_notices_a_secrets_provider_that_is_not_the_stacks(cloud_repo, cloud):
    repo, env = cloud_repo, {"PULUMI_CONFIG_PASSPHRASE": PASSPHRASE}
    repo.config["defaults"]["secrets_provider"] = "passphrase"
    without_cluster(repo)
    cloud.request("POST", "stacks/acme/app", {"stackName": "dev"})
    found = checks(repo.inv("doctor --json", env=env, expect=2))["secrets"]
    assert "but the stack has default" in found["message"]
    repo.run(*shlex.split(found["fix"].rpartition(": ")[2]), env=env)
    assert "encryptionsalt" in repo.stack_file().read_text()


def test_previews_are_listed_for_their_own_organization_alone(cloud_repo, cloud):
    cloud_repo.config["stages"]["pr-*"] = {"cluster": "main"}
    cloud_repo.configure(stages={"dev": {}, "pr-*": {}})
    for org, stage in (("acme", "pr-1"), ("other", "pr-1"), ("other", "pr-2"), ("alice", "pr-3")):
        cloud.request("POST", f"stacks/{org}/app", {"stackName": stage})
    listed = cloud_repo.inv("stacks.list --stage pr-* --json").json["stacks"]
    assert [each["stack"] for each in listed] == ["acme/app/pr-1"]


def test_a_cloud_lock_names_its_author_and_the_advice_is_to_wait(cloud_repo, cloud):
    without_cluster(cloud_repo)
    cloud.request("POST", "stacks/acme/app", {"stackName": "dev"})
    cloud.start_update("acme/app/dev", "bob")
    error = cloud_repo.inv("pulumi.refresh app dev --json", expect=1).json["error"]
    assert error["message"].startswith("The stack is locked by bob for ")
    assert "unlock" not in error["hint"] and error["commands"][0][-2:] == ["--lock-timeout", "10m"]


def test_the_legacy_layout_is_refused_with_the_way_out(repo):
    (stacks := repo.backend / ".pulumi" / "stacks").mkdir(parents=True)
    (stacks / "dev.json").write_text(json.dumps({"version": 3, "checkpoint": {"stack": "dev"}}))
    assert "pulumi state upgrade" in repo.inv("pulumi.up app dev", expect=2).err
    (repo.root / "stacks.yaml").unlink()
    assert "legacy layout" in repo.inv("init").text
