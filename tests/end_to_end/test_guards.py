"""The guards, on one deployed stack."""

import pytest
from support import access
from support.guarded import edits_undone, nothing_changes, point_context
from support.loopback import Server, self_signed, status
from support.resources import config_map

pytestmark = pytest.mark.xdist_group("guards")

DELETE = "PULUMI_K8S_DELETE_UNREACHABLE"
RUN_PULUMI = [
    "pulumi.up app dev --yes",
    "pulumi.refresh app dev --yes",
    "pulumi.destroy app dev --yes",
    "pulumi.watch app dev",
    "pulumi.run app dev -- up --yes",
]
USE_THE_CLUSTER = ["kube.login app dev", "kube.bootstrap app dev", "kube.mint app dev --out minted.yaml"]


@pytest.fixture(scope="module")
def deployed(shared_repo):
    shared_repo.declare(config_map("one"), config_map("two"))
    shared_repo.inv("pulumi.up app dev")
    return shared_repo


@pytest.fixture
def app(deployed):
    with edits_undone(deployed):
        yield deployed


def pin(repo, server):
    repo.config["clusters"]["main"]["server"] = server
    repo.save()


def call_it_localhost(repo):
    entry, _ = access.entries(repo.cluster)
    point_context(repo, {**entry, "server": entry["server"].replace("127.0.0.1", "localhost")})


@pytest.mark.parametrize("task", RUN_PULUMI + USE_THE_CLUSTER)
def test_a_server_that_is_not_the_pinned_one_stops_every_task_that_writes(app, task):
    pin(app, app.cluster.endpoint.server)
    call_it_localhost(app)
    with nothing_changes(app):
        ran = app.call(task, expect=4)
    assert "leads to https://localhost:" in ran.err
    assert f"pinned to {app.cluster.endpoint.server}" in ran.err
    assert "--allow cluster" in ran.err


@pytest.mark.parametrize("task", ["pulumi.drift", "pulumi.verify"])
def test_a_task_that_reads_warns_and_leaves_the_generated_file_as_it_was(app, task):
    pin(app, app.cluster.endpoint.server)
    call_it_localhost(app)
    with nothing_changes(app):
        assert "pinned to" in app.call(f"{task} app dev").err


def test_only_the_guards_own_name_overrides_it(app):
    pin(app, app.cluster.endpoint.server)
    call_it_localhost(app)
    app.inv("kube.login app dev --allow replace --allow rights --allow unreachable", expect=4)
    assert "because of --allow cluster" in app.inv("kube.login app dev --allow cluster").err
    assert "https://localhost:" in app.kubeconfig().read_text()


@pytest.mark.parametrize("task", RUN_PULUMI)
def test_an_inherited_unreachable_setting_stops_every_task_that_writes(app, task):
    with nothing_changes(app):
        ran = app.call(task, expect=4, env={DELETE: "true"})
    assert DELETE in ran.err
    assert "--allow unreachable" in ran.err


def test_the_unreachable_settings_are_found_in_stacks_yaml_and_on_the_command_line(app):
    app.configure(env={DELETE: "true"})
    ran = app.inv("pulumi.up app dev --config kubernetes:skipUpdateUnreachable=true", expect=4)
    assert f"{DELETE} and kubernetes:skipUpdateUnreachable" in ran.err


def test_allow_unreachable_is_not_for_a_cluster_that_refuses_the_credential(app):
    point_context(app, user={"token": "expired"})
    with nothing_changes(app):
        ran = app.inv("pulumi.destroy app dev --yes --allow unreachable", expect=3, env={DELETE: "true"})
    assert "(401)" in ran.err


def test_a_gateway_with_no_cluster_behind_it_is_told_the_way_out(app, tmp_path):
    tls, certificate = self_signed(tmp_path)
    with Server(status(503), tls).start() as gateway:
        entry = {"server": gateway.url, "certificate-authority-data": access.encoded(certificate.decode())}
        point_context(app, entry, {"token": "any"})
        assert f"{DELETE}=true inv pulumi.destroy" in app.inv("pulumi.destroy app dev --yes", expect=3).err


@pytest.mark.pulumi_version
def test_a_changed_namespace_is_refused_with_the_count(app):
    moved = f"{app.namespace}-moved"
    app.configure(namespace=moved)
    with nothing_changes(app):
        ran = app.inv("pulumi.up app dev --yes", expect=4)
    assert "2 resources would be replaced" in ran.err
    assert f"the namespace changed from {app.namespace} to {moved}" in ran.err
    assert "--allow replace" in ran.err
    assert app.cluster.get("namespace", moved) is None


@pytest.mark.slow
def test_a_changed_namespace_does_not_reach_plain_pulumi_through_the_generated_file(app):
    app.configure(namespace=f"{app.namespace}-moved")
    with nothing_changes(app):
        assert "2 resources would be replaced" in app.inv("pulumi.diff app dev").err
        assert "2 resources would be replaced" in app.inv("kube.env app dev", expect=4).err


@pytest.mark.slow
def test_a_deleted_account_is_not_taken_for_another_cluster(app):
    app.inv("kube.logout app dev")
    app.cluster.delete("serviceaccount", "deployer", app.namespace)
    app.configure(bootstrap="manual")
    ran = app.inv("pulumi.up app dev", expect=3)
    assert "inv kube.bootstrap app dev" in ran.err
    assert app.inv("kube.bootstrap app dev --json").json["changed"] == ["ServiceAccount/deployer"]


@pytest.mark.slow
def test_a_cluster_with_none_of_the_objects_is_refused_until_the_hint_is_followed(app):
    first, second = app.live("configmap")
    app.cluster.delete("configmap", first, app.namespace)
    app.inv("kube.login app dev")
    app.cluster.delete("configmap", second, app.namespace)
    with nothing_changes(app):
        ran = app.inv("pulumi.refresh app dev --yes", expect=4)
    assert "none of the objects that state records" in ran.err
    app.inv(ran.err.rpartition(": inv ")[2].splitlines()[0])
    assert len(app.live("configmap")) == 2
