"""`destroy --remove` on a stack that an administrator has bootstrapped."""

import shlex

import pytest
from support import access
from support.clusters import eventually
from support.guarded import new_user, point_context

pytestmark = pytest.mark.slow


def cluster_roles(repo):
    names = (role["metadata"]["name"] for role in repo.cluster.list("clusterrole"))
    return [name for name in names if name.startswith(f"invoke-pulumi:{repo.namespace}:")]


@pytest.mark.parametrize("bootstrap", ["manual", "auto"])
def test_an_empty_stack_is_removed_after_its_namespace_and_no_role_stays_unmentioned(repo, bootstrap):
    repo.configure(bootstrap=bootstrap)
    repo.call("kube.bootstrap app dev")
    repo.pulumi("stack init")
    repo.cluster.delete("namespace", repo.namespace)
    eventually(lambda: repo.cluster.get("namespace", repo.namespace) is None)

    ran = repo.inv("pulumi.destroy app dev --yes --remove --json")

    assert repo.name() in ran.json["removed"] and not repo.stack_file().exists()
    assert "could not be removed" not in ran.err and f"{repo.namespace} stays" not in ran.err
    if bootstrap == "manual":
        assert f"ClusterRole/{cluster_roles(repo)[0]}" in ran.err
        command = shlex.split(ran.err.partition("An administrator removes them with: ")[2].splitlines()[0])
        done = access.kubectl(
            {"KUBECONFIG": command[1].partition("=")[2], **repo.environment()}, *command[3:]
        )
        assert done.returncode == 0, done.stderr
    else:
        assert "warning" not in ran.err
    assert cluster_roles(repo) == []


def test_the_roles_of_a_stack_that_was_never_created_are_named_too(repo):
    repo.call("kube.bootstrap app dev")
    assert f"ClusterRole/{cluster_roles(repo)[0]}" in repo.inv("pulumi.destroy app dev --yes --remove").err


def test_a_minter_removes_an_empty_stack_though_the_right_to_mint_has_gone(repo):
    repo.configure(bootstrap="manual")
    repo.cluster.create_namespace(repo.namespace)
    point_context(repo, user=new_user(repo, "developer")[1])
    repo.pulumi("stack init")
    ran = repo.inv("pulumi.destroy app dev --yes --remove --json")
    assert repo.name() in ran.json["removed"] and "Cannot see whether cluster-wide roles" in ran.err
