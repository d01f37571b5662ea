from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support import access
from support.access import can
from support.clusters import eventually, unique
from support.loopback import Proxy

from tasklib.access import rbac, roles, tenancy
from tasklib.access.rights import whoami
from tasklib.config.stack import Minters, RbacRule
from tasklib.errors import AccessError
from tasklib.kube.errors import Forbidden

WEB = access.stack(service_account="deployer")
RBAC = "rbac.authorization.k8s.io"
GRANTS = ["RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole"]


@pytest.fixture
def home(cluster):
    """The name of a namespace that does not exist yet."""
    name = unique("test")
    yield name
    cluster.delete("namespace", name)


def alive(cluster, *what):
    found = cluster.get(*what)
    return bool(found) and "deletionTimestamp" not in found["metadata"]


def kinds(labels):
    return [label.partition("/")[0] for label in labels]


def test_the_default_role_is_enough_and_no_more(cluster, home, admin_file, environ):
    assert kinds(rbac.apply(cluster.client, WEB, home)) == [
        "Namespace",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
    ]
    assert rbac.apply(cluster.client, WEB, home) == []

    client = access.identity(admin_file, environ, home).client()
    assert can(client, "create", "deployments", home, "apps")
    assert can(client, "get", "pods/log", home) and can(client, "get", "pods/proxy", home)
    assert not can(client, "get", "pods/proxy", "default") and not can(client, "patch", "pods/status", home)
    assert can(client, "create", "pods", home) and not can(client, "patch", "pods", home)
    assert can(client, "get", "storageclasses", group="storage.k8s.io")
    assert not can(client, "list", "storageclasses", group="storage.k8s.io")
    assert not can(client, "get", "secrets", "default")
    for resource in ("serviceaccounts/token", "pods/exec", "pods/proxy", "namespaces"):
        assert not can(client, "create", resource, home)
    for resource in ("roles", "rolebindings"):
        assert not can(client, "create", resource, home, RBAC)
    assert "*" not in str(rbac.manifests(WEB, home))


def test_rules_reach_elsewhere_only_while_written_out(cluster, home, namespace, admin_file, environ):
    rules = (
        RbacRule(("pods",), ("patch",)),
        RbacRule(("configmaps",), ("get",), namespace=namespace),
        RbacRule(("nodes",), ("list",), cluster_wide=True),
    )
    wide = replace(WEB, rbac=rules)
    rbac.apply(cluster.client, wide, home)
    assert rbac.apply(cluster.client, wide, home) == []
    client = access.identity(admin_file, environ, home).client()

    def granted():
        asked = [("patch", "pods", home), ("get", "configmaps", namespace), ("list", "nodes")]
        return [can(client, *each) for each in asked]

    assert all(granted())
    assert not can(client, "patch", "pods", namespace)
    assert sum("(removed)" in label for label in rbac.apply(cluster.client, WEB, home)) == 4
    eventually(lambda: not any(granted()))


def test_a_role_edited_by_hand_is_put_back(cluster, home):
    rbac.apply(cluster.client, WEB, home)
    [role] = cluster.list("role", home)
    everything = {"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}
    cluster.patch("role", role["metadata"]["name"], home, everything)
    assert kinds(rbac.apply(cluster.client, WEB, home)) == ["Role"]
    assert cluster.list("role", home)[0]["rules"] == role["rules"]


def test_a_rule_for_a_missing_namespace_is_explained(cluster, home):
    rule = RbacRule(("pods",), ("get",), namespace="no-such-namespace")
    with pytest.raises(AccessError, match="no-such-namespace, which does not exist"):
        rbac.apply(cluster.client, replace(WEB, rbac=(rule,)), home)


@pytest.mark.parametrize("by", ["user", "group"])
def test_a_minter_may_mint_this_account_and_nothing_else(
    cluster, home, namespace, server, environ, tmp_path, by
):
    token = access.new_account(cluster, namespace, "ann")
    minters = {
        "user": Minters(users=(access.user_name(namespace, "ann"),)),
        "group": Minters(groups=(f"system:serviceaccounts:{namespace}",)),
    }
    rbac.apply(cluster.client, replace(WEB, minters=minters[by]), home)
    access.new_account(cluster, home, "other")
    ann, path = cluster.as_token(token), access.write_kubeconfig(tmp_path / "ann", server, {"token": token})
    eventually(lambda: can(ann, "create", "serviceaccounts/token", home, name="deployer"))

    assert whoami(access.identity(path, environ, home).client()) == access.user_name(home, "deployer")
    assert not can(ann, "get", "secrets", home)
    with pytest.raises(Forbidden):
        access.identity(path, environ, home, "other").login()
    with pytest.raises(Forbidden) as caught:
        rbac.apply(ann, WEB, home)
    assert "inv kube.bootstrap web dev --print" in caught.value.hint


def test_the_administrator_of_two_namespaces_can_grant_and_revoke(cluster, home, namespace):
    token = access.new_account(cluster, namespace, "ann")
    cluster.create_namespace(home)
    for each in (home, namespace):
        access.make_admin(cluster, each, token, access.user_name(namespace, "ann"))
    ann = cluster.as_token(token)
    rbac.apply(ann, replace(WEB, rbac=(RbacRule(("pods",), ("get",), namespace=namespace),)), home)
    assert len(cluster.list("role", namespace)) == 1
    rbac.apply(ann, WEB, home)
    assert cluster.list("role", namespace) == []
    assert kinds(rbac.remove(ann, WEB, home)) == ["RoleBinding", "Role", "ServiceAccount"]


def test_printed_manifests_need_no_further_apply(cluster, home):
    for manifest in rbac.manifests(WEB, home):
        cluster.create(manifest, home)
    assert rbac.apply(cluster.client, WEB, home) == []


def test_remove_deletes_what_apply_created(cluster, home):
    wide = replace(WEB, rbac=(RbacRule(("nodes",), ("list",), cluster_wide=True),))
    created = rbac.apply(cluster.client, wide, home)
    assert sorted(rbac.remove(cluster.client, wide, home)) == sorted(created)
    assert not alive(cluster, "namespace", home)
    assert cluster.get("clusterrolebinding", f"invoke-pulumi:{home}:web:dev") is None
    assert rbac.remove(cluster.client, wide, home) == []


def test_remove_keeps_what_was_there_before(cluster, namespace, deployer_token):
    before = [cluster.get("namespace", namespace), cluster.get("serviceaccount", "deployer", namespace)]
    rbac.apply(cluster.client, WEB, namespace)
    assert kinds(rbac.remove(cluster.client, WEB, namespace)) == GRANTS
    assert [
        cluster.get("namespace", namespace),
        cluster.get("serviceaccount", "deployer", namespace),
    ] == before


def test_the_last_stack_to_leave_deletes_what_they_shared(cluster, home):
    api = replace(WEB, project="api")
    for each in (WEB, api):
        rbac.apply(cluster.client, each, home)
    assert kinds(rbac.remove(cluster.client, WEB, home)) == GRANTS
    assert rbac.apply(cluster.client, api, home) == []
    assert kinds(rbac.remove(cluster.client, api, home))[4:] == ["ServiceAccount", "Namespace"]


def test_stacks_that_leave_at_once_leave_nothing(cluster, home):
    stacks = [replace(WEB, project=f"app{number}") for number in range(6)]
    for each in stacks:
        rbac.apply(cluster.client, each, home)
    with ThreadPoolExecutor(len(stacks)) as pool:
        labels = pool.map(lambda each: rbac.remove(cluster.client, each, home), stacks)
    removed = [kind for each in labels for kind in kinds(each)]
    assert (removed.count("ServiceAccount"), removed.count("Namespace")) == (1, 1)


def test_remove_keeps_an_account_that_someone_else_has_bound(cluster, home):
    rbac.apply(cluster.client, WEB, home)
    for manifest in rbac.manifests(replace(WEB, project="api"), home)[2:]:
        cluster.create(manifest, home)
    assert kinds(rbac.remove(cluster.client, WEB, home)) == GRANTS


def test_remove_keeps_a_namespace_that_holds_anything_else(cluster, home):
    rbac.apply(cluster.client, WEB, home)
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "retained"}}, home)
    assert "Namespace" not in kinds(rbac.remove(cluster.client, WEB, home))
    assert alive(cluster, "namespace", home)

    cluster.delete("secret", "retained", home)
    assert kinds(rbac.remove(cluster.client, WEB, home)) == ["Namespace"]


def test_the_storage_role_is_left_to_whoever_may_touch_it(cluster, home, namespace):
    token, ann = access.new_account(cluster, namespace, "ann"), access.user_name(namespace, "ann")
    cluster.create_namespace(home)
    access.make_admin(cluster, home, token, ann)
    sees_all = RbacRule(("*",), ("list",), (RBAC,), cluster_wide=True)
    viewer = access.stack(project="viewer", service_account="ann", rbac=(sees_all,))
    rbac.apply(cluster.client, viewer, namespace)
    client = cluster.as_token(token)

    assert kinds(rbac.apply(client, WEB, home)) == ["ServiceAccount", "Role", "RoleBinding"]
    assert rbac.apply(client, WEB, home) == []
    assert kinds(rbac.apply(cluster.client, WEB, home)) == ["ClusterRole", "ClusterRoleBinding"]
    assert kinds(rbac.remove(client, WEB, home)) == ["RoleBinding", "Role", "ServiceAccount"]
    rbac.remove(cluster.client, viewer, namespace)


@pytest.mark.parametrize(
    ("changes", "name", "may_update"),
    [
        ({}, None, True),
        ({"resources": ("*",)}, None, True),
        ({"resource_names": ("widgets.a.test",)}, "widgets.a.test", True),
        ({"resource_names": ("widgets.a.test",)}, "others.a.test", False),
        ({"verbs": roles.READ}, None, False),
        ({"api_groups": ("apps",), "resources": ("*",)}, None, False),
    ],
)
def test_a_stack_that_may_patch_crds_may_update_them(changes, name, may_update):
    group, resource = roles.CRDS
    rule = replace(RbacRule((resource,), roles.WRITE, (group,), cluster_wide=True), **changes)
    rules = roles.rules_by_scope(replace(WEB, rbac=(rule,)), "shop")[None]
    assert roles.allows(rules, "update", group, resource, name) is may_update


def bare(api_version, kind, name, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def binding(name):
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}
    return {**bare(f"{RBAC}/v1", "RoleBinding", name), "roleRef": role}


GKE = [bare("v1", "ResourceQuota", "gke-resource-quotas")]
OPENSHIFT = [
    bare("v1", "ConfigMap", "openshift-service-ca.crt"),
    bare("v1", "ServiceAccount", "builder"),
    bare("v1", "ServiceAccount", "pipeline"),
    bare(
        "v1",
        "Secret",
        "builder-dockercfg-x7k2p",
        annotations={"kubernetes.io/service-account.name": "builder"},
    ),
    bare("v1", "ConfigMap", "stands-for-an-operator", labels={"olm.copiedFrom": "openshift-operators"}),
    *map(binding, ("system:deployers", "system:image-builders", "system:image-pullers")),
]


@pytest.mark.parametrize(
    ("contents", "deleted"),
    [
        (GKE, True),
        (OPENSHIFT, True),
        ([*GKE, bare("v1", "ResourceQuota", "mine")], False),
        ([*OPENSHIFT, bare("v1", "Secret", "builder-dockercfg-mine")], False),
        ([bare("v1", "ServiceAccount", "builder")], False),
    ],
)
def test_what_a_managed_cluster_adds_does_not_keep_a_namespace(cluster, home, contents, deleted):
    rbac.apply(cluster.client, WEB, home)
    for manifest in contents:
        cluster.create(manifest, home)
    assert ("Namespace" in kinds(rbac.remove(cluster.client, WEB, home))) is deleted


def test_a_kind_that_only_shows_a_catalog_does_not_keep_a_namespace(cluster, home):
    def answer(document):
        return lambda request: request.reply(200, document)

    version = "packages.operators.coreos.com/v1"
    group = {"name": version.partition("/")[0], "preferredVersion": {"groupVersion": version}}
    catalog = {"name": "packagemanifests", "kind": "PackageManifest", "namespaced": True}
    cluster.create_namespace(home)
    for verbs, occupied in (["get", "list"], False), (["get", "list", "delete"], True):
        with Proxy(cluster.client).start() as proxy:
            proxy.fail("/packagemanifests", answer({"items": [{"metadata": {"name": "an-operator"}}]}))
            proxy.fail(version, answer({"resources": [{**catalog, "verbs": verbs}]}))
            proxy.fail("/apis", answer({"groups": [group]}))
            assert tenancy.is_occupied(proxy.client, {"metadata": {"name": home}}) is occupied


def test_a_namespace_that_is_being_deleted_is_waited_for_and_made_again(cluster, home, monkeypatch):
    def hold(finalizers):
        cluster.patch("serviceaccount", "deployer", home, {"metadata": {"finalizers": finalizers}})

    rbac.apply(cluster.client, WEB, home)
    hold(["example.com/backup"])
    cluster.delete("namespace", home)
    eventually(lambda: "example.com/backup" in str(cluster.get("namespace", home)["status"]))
    with monkeypatch.context() as patch, pytest.raises(AccessError, match="is being deleted") as raised:
        patch.setattr(tenancy, "GONE_WITHIN", 0)
        rbac.apply(cluster.client, WEB, home)
    assert "example.com/backup" in raised.value.hint

    made = rbac.apply(cluster.client, WEB, home, say=lambda _waiting: hold(None))
    assert kinds(made) == ["Namespace", "ServiceAccount", "Role", "RoleBinding"]
