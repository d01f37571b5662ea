"""Bootstrap, minters, and rights that are missing."""

import pytest
import yaml
from support import access
from support.clusters import eventually
from support.guarded import account_client, kubectl, new_user, nothing_changes, point_context, revoke
from support.resources import config_map, deployment, resource

from tasklib.access import roles, tenancy

QUOTA = resource("v1", "ResourceQuota", "quota", {"spec": {"hard": {"pods": "9"}}})


def test_bootstrap_changes_only_what_differs(repo):
    role = f"invoke-pulumi:{repo.namespace}:app:dev"
    made = [f"Namespace/{repo.namespace}", "ServiceAccount/deployer", f"Role/{role}", f"RoleBinding/{role}"]
    made += [f"ClusterRole/{role}:storage", f"ClusterRoleBinding/{role}:storage"]
    assert repo.inv("kube.bootstrap app dev --json").json["changed"] == made
    with nothing_changes(repo):
        assert "Everything was in place" in repo.inv("kube.bootstrap app dev").err


def test_an_administrator_applies_what_print_shows_which_needs_no_cluster(repo):
    elsewhere = f"{repo.namespace}-elsewhere"
    repo.cluster.create_namespace(elsewhere)
    repo.configure(ready=[{"resource": "deployment/webhook", "namespace": elsewhere}])
    printed = repo.inv("kube.bootstrap app dev --print", env={"KUBECONFIG": repo.home / "none"}).out
    assert repo.cluster.get("namespace", repo.namespace) is None
    assert "*" not in printed

    applied = kubectl(repo, repo.cluster.kubeconfig, "apply", "-f", repo.write("rights.yaml", printed))
    assert applied.returncode == 0, applied.stderr
    account = account_client(repo)
    eventually(lambda: access.can(account, "watch", "deployments", elsewhere, "apps", "webhook"))
    assert not access.can(account, "watch", "deployments", elsewhere, "apps", "another")
    assert repo.inv("kube.bootstrap app dev --json").json["changed"] == []


@pytest.mark.slow
def test_a_minter_deploys_but_can_neither_bootstrap_nor_do_anything_directly(repo):
    repo.cluster.create_namespace(repo.namespace)
    name, user = new_user(repo, "developer")
    repo.configure(minters={"users": [name]})
    repo.inv("kube.bootstrap app dev")
    point_context(repo, user=user)
    repo.declare(config_map("one"))

    repo.inv("pulumi.up app dev")
    assert len(repo.live("configmap")) == 1
    assert "inv kube.bootstrap app dev --print" in repo.inv("kube.bootstrap app dev", expect=3).err
    assert not access.can(repo.cluster.as_token(user["token"]), "get", "configmaps", repo.namespace)

    # Neither the minter nor now the account may look, which is no sign of another cluster.
    revoke(repo, "get", "configmaps")
    assert "get on configmaps" in repo.inv("pulumi.refresh app dev", expect=3).err


@pytest.mark.slow
def test_a_missing_watch_is_named_before_anything_changes(repo):
    repo.declare(deployment("web"))
    repo.inv("pulumi.up app dev")
    repo.configure(bootstrap="manual")
    revoke(repo, "watch", "replicasets", "apps")
    repo.declare(deployment("web"), config_map("new"))

    with nothing_changes(repo):
        error = repo.inv("pulumi.up app dev --yes --json", expect=3).json["error"]
    assert f"watch on replicasets.apps in namespace {repo.namespace}" in error["message"]
    assert "inv kube.bootstrap app dev" in error["hint"]
    assert "watch on replicasets.apps" in repo.inv("pulumi.diff app dev").err

    repo.inv("pulumi.up app dev --allow rights --no-verify")
    assert len(repo.live("configmap")) == 1


@pytest.mark.slow
def test_a_first_deploy_names_the_rule_to_add_which_then_works(repo):
    repo.configure(bootstrap="manual")
    repo.inv("kube.bootstrap app dev")
    repo.declare(config_map("one"), QUOTA)
    error = repo.inv("pulumi.up app dev --json", expect=3).json["error"]
    assert f"on resourcequotas in namespace {repo.namespace}" in error["message"]
    assert not repo.live("configmap")

    repo.configure(**yaml.safe_load("\n".join(error["hint"].splitlines()[1:-1])))
    repo.inv("kube.bootstrap app dev")
    account = account_client(repo)
    assert all(access.can(account, verb, "resourcequotas", repo.namespace) for verb in ("create", "watch"))


@pytest.mark.slow
def test_a_kind_that_is_new_to_the_stack_is_caught_before_pulumi_hangs(repo):
    repo.declare(config_map("one"))
    repo.inv("pulumi.up app dev")
    repo.configure(bootstrap="manual")
    revoke(repo, "watch", "deployments", "apps")
    revoke(repo, "list", "replicasets", "apps")
    repo.declare(config_map("one"), deployment("web"))

    error = repo.inv("pulumi.up app dev --json", expect=3).json["error"]
    assert "watch on deployments.apps" in error["message"]
    assert "list on replicasets.apps" in error["message"]
    assert repo.locks() == []
    assert not repo.state().get("pending_operations")


@pytest.mark.slow
def test_remove_leaves_a_namespace_and_an_account_that_bootstrap_did_not_make(repo):
    repo.cluster.create_namespace(repo.namespace)
    access.new_account(repo.cluster, repo.namespace, "deployer")
    repo.declare(config_map("one"))
    repo.inv("pulumi.up app dev")
    assert repo.live("role")

    repo.inv("pulumi.destroy app dev --yes --remove")
    assert not repo.live("role") | repo.live("rolebinding")
    assert "deployer" in repo.live("serviceaccount")
    assert "deletionTimestamp" not in repo.cluster.get("namespace", repo.namespace)["metadata"]


@pytest.mark.slow
def test_a_diff_before_the_first_up_makes_nothing_and_leaves_no_file_that_acts_as_the_user(repo):
    repo.declare(config_map("one"))
    ran = repo.inv("pulumi.diff app dev --json")
    assert "this runs as you" in ran.err
    assert ran.json["changes"]["create"] == 2
    assert repo.cluster.get("namespace", repo.namespace) is None
    assert not repo.kubeconfig().exists()


def test_two_stacks_that_leave_a_shared_account_at_once_still_delete_it(cluster, namespace, monkeypatch):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/shared"
    marks = [f"{roles.LABEL_PREFIX}{name}" for name in "ab"]
    account = {"kind": "ServiceAccount", "metadata": {"name": "shared"}}
    for mark in marks:
        tenancy.join(cluster.client, path, account, mark, print)
    read_by_both = [cluster.client.get(path)]
    assert not tenancy.leave(cluster.client, path, marks[0], tenancy.is_bound)

    find = cluster.client.find
    monkeypatch.setattr(
        cluster.client, "find", lambda path: read_by_both.pop() if read_by_both else find(path)
    )
    assert tenancy.leave(cluster.client, path, marks[1], tenancy.is_bound)
    assert cluster.get("serviceaccount", "shared", namespace) is None
