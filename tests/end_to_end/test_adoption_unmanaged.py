"""`manage_kubeconfig: false`, for a team in which some still run plain Pulumi."""

import pytest
from support.adoption import UP, assert_refused, in_home, own_kubeconfig, providers, start_stack
from support.resources import config_map, provider


@pytest.fixture
def repo(repo):
    repo.configure(manage_kubeconfig=False, service_account=None)
    return repo


@pytest.mark.slow
def test_inv_and_plain_pulumi_take_turns_and_neither_sees_a_change(repo):
    resources = [config_map("web"), provider("named"), config_map("other", provider="named")]
    start_stack(repo, *resources)
    repo.environ["KUBECONFIG"] = str(in_home(repo, "team.yaml", own_kubeconfig(repo)))
    repo.pulumi(UP)
    uids, file, recorded = repo.uids("configmap"), repo.stack_file().read_text(), providers(repo)

    assert repo.inv("pulumi.up app dev --json").json["changes"] == {}
    repo.declare(*resources, config_map("by-inv"))
    assert repo.inv("pulumi.up app dev --json").json["changes"] == {"create": 1}
    repo.pulumi(UP, "--expect-no-changes")

    assert uids.items() < repo.uids("configmap").items()
    assert (repo.stack_file().read_text(), providers(repo)) == (file, recorded)
    assert not repo.kubeconfig().exists()


def test_an_ambient_context_that_leads_elsewhere_is_refused(repo):
    start_stack(repo, config_map("web"))
    other_name = repo.cluster.endpoint.server.replace("127.0.0.1", "localhost")
    elsewhere = in_home(
        repo, "other.yaml", own_kubeconfig(repo, name="other", cluster={"server": other_name})
    )
    ambient = {"KUBECONFIG": f"{elsewhere}:{repo.home / '.kube/config'}"}

    assert_refused(repo, "pulumi.up app dev", saying="Pulumi would use the context other", env=ambient)
    assert not repo.uids("configmap")


@pytest.mark.slow
def test_a_context_with_another_namespace_is_named_by_the_doctor_and_the_guard(repo):
    start_stack(repo, config_map("web"))
    usual = {"KUBECONFIG": in_home(repo, "usual.yaml", own_kubeconfig(repo))}
    repo.pulumi(UP, env=usual)
    changed = {"KUBECONFIG": in_home(repo, "other.yaml", own_kubeconfig(repo, namespace="default"))}

    assert "ok       namespace" in repo.inv("doctor --verbose", env=usual).out
    assert f"would go to default, not {repo.namespace}" in repo.inv("doctor", env=changed).out
    assert_refused(repo, "pulumi.up app dev", saying="Switch to the one that", env=changed)


def test_a_context_that_the_stacks_config_names_must_be_renamed(repo):
    repo.stack_file().write_text("config: {kubernetes:context: theirs}")
    ran = repo.inv("pulumi.diff app dev", expect=3)
    assert f"rename-context {repo.cluster.context} theirs" in ran.err and "stacks.local" not in ran.err
