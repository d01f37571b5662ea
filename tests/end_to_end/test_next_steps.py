"""Each stuck state is left by running the commands that we print."""

import json

import pytest
from support import access, adoption, manifests
from support.clusters import eventually
from support.guarded import point_context
from support.loopback import Server, self_signed, status
from support.relay import Relay
from support.resources import NEVER_PLACED, component, config_map, deployment, provider, resource

pytestmark = pytest.mark.slow
UP = "pulumi.up app dev --json"
PROBED = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}


def test_a_change_by_hand_is_taken_back_and_an_autoscalers_is_not(repo):
    def declare(version):
        pods = {"annotations": {"version": version}}
        repo.declare(
            *(deployment(name, metadata={"name": name}, **pods) for name in ("edited", "gone", "scaled"))
        )

    declare("1")
    repo.inv(UP)
    by_hand = {"spec": {"template": {"metadata": {"annotations": {"version": "by hand"}}}}}
    repo.cluster.patch("deployment", "edited", repo.namespace, by_hand)
    repo.cluster.patch("deployment", "scaled", repo.namespace, {"spec": {"replicas": 3}}, "scale")
    repo.cluster.delete("deployment", "gone", repo.namespace)
    declare("2")

    error = repo.inv(UP, "--target", "scaled", expect=1).json["error"]
    assert "ignore_changes" in error["hint"] and error["commands"] == []
    for name in ("edited", "gone"):
        repo.follow(repo.inv(UP, "--target", name, "--config", "colour=red", expect=1))
        assert repo.live("deployment")[name]["spec"]["template"]["metadata"]["annotations"]["version"] == "2"
    assert repo.live("deployment")["scaled"]["spec"]["replicas"] == 3


def test_an_object_whose_deletion_was_held_up_is_made_again(repo):
    repo.declare(*(config_map(name, metadata={"name": name}) for name in ("held", "other")))
    repo.inv(UP)
    repo.cluster.patch("configmap", "held", repo.namespace, {"metadata": {"finalizers": ["example.com/a"]}})
    repo.cluster.delete("configmap", "held", repo.namespace)
    failed = repo.inv(UP, expect=5)
    repo.cluster.patch("configmap", "held", repo.namespace, {"metadata": {"finalizers": None}})
    repo.follow(failed)
    assert "held" in repo.live("configmap")


@pytest.mark.pulumi_version
def test_an_object_that_exists_is_imported(repo):
    repo.configure(config={"kubernetes:enableServerSideApply": False})
    repo.inv("kube.bootstrap app dev")
    account = manifests.manifest("v1", "ServiceAccount", "worker")
    uid = repo.cluster.create(account, repo.namespace)["metadata"]["uid"]
    repo.declare(component("site"), resource("v1", "ServiceAccount", "worker", account, parent="site"))
    repo.follow(repo.inv(UP, expect=1))
    assert repo.uids("serviceaccount")["worker"] == uid and uid in str(repo.state())


@pytest.mark.pulumi_version
def test_a_program_may_declare_what_bootstrap_made_and_destroy_keeps_its_access(repo):
    """Without server-side apply, this provider refuses an existing object as those from 4.29 do."""
    verbs = ["get", "list", "watch", "create", "patch", "delete"]
    repo.configure(
        config={"kubernetes:enableServerSideApply": False},
        rbac=[{"resources": ["namespaces"], "verbs": verbs, "cluster_wide": True}],
    )
    repo.declare(
        resource("v1", "Namespace", "home", {"metadata": {"name": repo.namespace}}),
        resource("v1", "ServiceAccount", "account", {"metadata": {"name": "deployer"}}),
        config_map("page", depends_on=["home", "account"]),
    )
    assert len(repo.inv(UP).json["readiness"]) == 3
    assert "acts through them" in repo.inv("pulumi.destroy app dev --yes").err
    assert not repo.live("configmap") and "deployer" in repo.live("serviceaccount")
    assert "deletionTimestamp" not in repo.cluster.get("namespace", repo.namespace)["metadata"]


@pytest.mark.pulumi_version
def test_a_provider_whose_token_has_died_in_state_gets_a_new_one(repo):
    def declare():
        kubeconfig = adoption.own_kubeconfig(repo, user={"token": token})
        repo.declare(provider("own", kubeconfig=kubeconfig), config_map("page", provider="own"))

    repo.inv("kube.bootstrap app dev")
    token = adoption.account_token(repo)
    declare()
    repo.inv(UP)
    adoption.revoke(repo, token)
    repo.cluster.delete("rolebinding", "old-deployer", repo.namespace)
    token = adoption.account_token(repo)
    declare()
    repo.follow(repo.inv("pulumi.destroy app dev --yes --json", expect=3))
    assert not repo.live("configmap")


@pytest.mark.pulumi_version
def test_an_empty_lock_file_is_cleared(repo):
    repo.configure(cluster="none")
    repo.pulumi("stack init")
    lock = repo.backend / ".pulumi" / "locks" / "organization" / "app" / "dev" / "held.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    repo.follow(repo.inv(UP, "--config", "colour=red", expect=1))
    assert json.dumps("red") in json.dumps(repo.state())


def test_a_failed_job_runs_again_once_its_cause_is_gone(live_repo, tmp_path):
    job = manifests.job("migrate", "test -e /shared/database")
    pod = job["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "shared", "hostPath": {"path": str(tmp_path)}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
    live_repo.declare(resource("batch/v1", "Job", "migrate", job))
    failed = live_repo.inv(UP, expect=None)
    assert failed.code in (1, 5)
    (tmp_path / "database").touch()
    live_repo.follow(failed)


def test_a_claim_from_a_mended_template_is_made_anew(live_repo, tmp_path, request):
    repo = live_repo
    repo.cluster.create(manifests.volume(repo.namespace, tmp_path / "volume"))
    request.addfinalizer(lambda: repo.cluster.delete("pv", repo.namespace))
    repo.configure(fail_after="1s")
    repo.declare(resource("apps/v1", "StatefulSet", "db", manifests.stateful_set("db", "typo")))
    assert "data-db-0 is not bound" in repo.inv(UP, "--allow", "preflight", "--timeout", "3s", expect=5).out
    repo.declare(resource("apps/v1", "StatefulSet", "db", manifests.stateful_set("db", repo.namespace)))
    stuck = repo.inv(UP, expect=5)
    assert "from an earlier template" in stuck.out
    repo.follow(stuck)
    assert repo.live("pvc")["data-db-0"]["status"]["phase"] == "Bound"


def test_a_server_that_goes_away_during_the_update_is_no_fault_of_the_objects(repo, tmp_path):
    repo.inv("kube.bootstrap app dev")
    repo.declare(deployment("web", pod=NEVER_PLACED))
    with Relay(repo.cluster, tmp_path).start() as relay:
        path = f"/api/v1/namespaces/{repo.namespace}/serviceaccounts/deployer/token"
        token = repo.cluster.client.request("POST", path, {"spec": {}})["status"]["token"]
        point_context(repo, relay.entry, {"token": token})
        repo.configure(bootstrap="manual")
        up = repo.start(UP, "--timeout", "5s", stderr=None)
        eventually(lambda: repo.live("deployment"))
    error = json.loads(up.communicate(timeout=240)[0])["error"]
    assert up.returncode == 3 and "network" in error["hint"], error
    assert error["commands"] == [["inv", "pulumi.up", "app", "dev", "--timeout", "5s"]]


def test_an_overloaded_api_server_gets_a_hint(repo, tmp_path):
    tls, certificate = self_signed(tmp_path)
    with Server(status(429), tls).start() as server:
        entry = {"server": server.url, "certificate-authority-data": access.encoded(certificate.decode())}
        point_context(repo, entry, {"token": "any"})
        error = repo.inv("kube.login app dev --json", expect=3).json["error"]
    assert error["commands"] == [["inv", "kube.login", "app", "dev"]] and "overloaded" in error["hint"]
