"""The guards, where it takes a second cluster, a dead one, or a stack that really moves."""

import pytest
from support import access
from support.clusters import Cluster
from support.guarded import new_user, nothing_changes, own_kubeconfig, point_context
from support.relay import Relay
from support.resources import config_file, config_map, provider
from support.sandboxes import runtime_in

from tasklib import sandbox

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guards-clusters")]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    runtime = runtime_in(tmp_path_factory.mktemp("other"))
    try:
        yield Cluster(sandbox.start("other", runtime).kubeconfig)
    finally:
        sandbox.stop("other", runtime)


def test_two_clusters_behind_one_context_name(repo, other):
    repo.declare(config_map("one", metadata={"name": "fixed"}))
    repo.inv("pulumi.up app dev")
    point_context(repo, *access.entries(other))

    with nothing_changes(repo):
        for task in ("pulumi.up app dev --yes", "pulumi.destroy app dev --yes", "kube.bootstrap app dev"):
            ran = repo.call(task, expect=4)
            assert f"{other.endpoint.server} has none of the objects" in ran.err
    assert other.get("namespace", repo.namespace) is None

    # Nor is a twin with the same account and the same names mistaken for it.
    repo.inv("kube.bootstrap app dev --allow cluster")
    other.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "fixed"}}, repo.namespace)
    with nothing_changes(repo):
        assert "ConfigMap/fixed" in repo.inv("pulumi.refresh app dev", expect=4).err
        assert "another cluster" in repo.inv("pulumi.diff app dev").err


def test_each_provider_is_judged_apart(repo, other, tmp_path):
    far = access.write_kubeconfig(tmp_path / "far.yaml", *access.entries(other))
    there = config_map("there", metadata={"namespace": "default"}, provider="far")
    repo.declare(config_map("here"), provider("far", kubeconfig=str(far)), there)
    repo.inv("pulumi.up app dev")
    repo.inv("kube.login app dev")

    access.write_kubeconfig(far, *access.entries(repo.cluster))
    with nothing_changes(repo):
        ran = repo.inv("pulumi.destroy app dev --yes", expect=4)
    assert "none of the objects that state records for the provider far, such as ConfigMap/there" in ran.err


def test_allow_unreachable_gets_a_stack_off_a_dead_cluster(repo, tmp_path):
    repo.cluster.create_namespace(repo.namespace)
    name, user = new_user(repo, "developer")
    repo.configure(minters={"users": [name]}, bootstrap="manual")
    repo.inv("kube.bootstrap app dev")
    repo.declare(config_map("one"))
    with Relay(repo.cluster, tmp_path).start() as relay:
        point_context(repo, relay.entry, user)
        repo.inv("pulumi.up app dev")
        relay.stop()
        repo.inv("kube.logout app dev")

        with nothing_changes(repo):
            ran = repo.inv("pulumi.destroy app dev --yes --allow unreachable", expect=3)
        assert "PULUMI_K8S_DELETE_UNREACHABLE=true inv pulumi.destroy app dev --allow unreachable" in ran.err

        setting = {"PULUMI_K8S_DELETE_UNREACHABLE": "true"}
        repo.inv("pulumi.destroy app dev --yes --allow unreachable --remove", env=setting)
    assert not (repo.backend / ".pulumi/stacks/app/dev.json").exists()
    assert len(repo.live("configmap")) == 1


@pytest.mark.pulumi_version
def test_the_objects_of_a_yaml_file_count_as_replaced_and_allow_replace_moves_them(repo):
    file = repo.write("two.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: two}}")
    repo.configure(service_account=None)
    repo.declare(config_map("one"), config_file("file", file))
    repo.inv("pulumi.up app dev")
    repo.configure(namespace=f"{repo.namespace}-moved")
    assert "2 resources would be replaced" in repo.inv("pulumi.up app dev", expect=4).err

    repo.inv("pulumi.up app dev --allow replace")
    assert not repo.live("configmap")
    assert len(repo.live("configmap", f"{repo.namespace}-moved")) == 2


def test_a_stack_in_two_namespaces_may_reach_its_cluster_by_another_name(repo):
    second = f"{repo.namespace}-second"
    repo.cluster.create_namespace(second)
    repo.configure(service_account=None)
    repo.declare(
        config_map("one"),
        provider("inherits"),
        config_map("two", metadata={"namespace": second}, provider="inherits"),
    )
    repo.inv("pulumi.up app dev")
    file = own_kubeconfig(repo)
    file.write_text(file.read_text().replace("127.0.0.1", "localhost"))

    another_machine = {"XDG_CACHE_HOME": repo.home / "another-cache"}
    ran = repo.inv("pulumi.up app dev --json", env=another_machine)
    assert ran.json["changes"] == {}
    repo.inv("kube.login app dev", env=another_machine)


def test_a_provider_setting_that_would_replace_everything_is_refused_with_the_count(repo, other, tmp_path):
    def use(name, entry, user):
        file = access.write_kubeconfig(tmp_path / name, entry, user, namespace=repo.namespace)
        repo.configure(config={"kubernetes:kubeconfig": str(file)})

    entry, user = access.entries(repo.cluster)
    repo.cluster.create_namespace(repo.namespace)
    repo.configure(service_account=None, manage_kubeconfig=False)
    repo.declare(config_map("one"), config_map("two"))
    use("first", entry, user)
    repo.inv("pulumi.up app dev")

    use("same-cluster", {**entry, "tls-server-name": "localhost"}, user)
    with nothing_changes(repo):
        ran = repo.inv("pulumi.up app dev", expect=4)
    assert "2 resources would be replaced" in ran.err
    assert "the default provider has another setting for kubeconfig" in ran.err

    use("other-cluster", *access.entries(other))
    assert "but this stage is on" in repo.inv("pulumi.up app dev --allow replace", expect=4).err


def test_the_current_context_is_nothing_to_an_unmanaged_stack_with_only_explicit_providers(repo, other):
    repo.cluster.create_namespace(repo.namespace)
    repo.configure(service_account=None, manage_kubeconfig=False)
    named = provider("named", context=repo.cluster.context, namespace=repo.namespace)
    repo.declare(named, config_map("one", provider="named"))
    repo.inv("pulumi.up app dev")

    current = access.write_kubeconfig(repo.home / "current", *access.entries(other))
    repo.inv("pulumi.refresh app dev", env={"KUBECONFIG": f"{current}:{own_kubeconfig(repo)}"})
