import shlex
from contextlib import suppress
from dataclasses import replace

import pytest
import yaml
from support import access
from support.clusters import eventually

from tasklib.access import rbac, rights, roles
from tasklib.access.rights import Missing
from tasklib.config.stack import RbacRule
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.objects import DeployedObject

USUAL_KINDS = {
    "v1": ["ConfigMap", "Secret", "Service", "ServiceAccount", "PersistentVolumeClaim"],
    "apps/v1": ["Deployment", "StatefulSet", "DaemonSet"],
    "batch/v1": ["Job", "CronJob"],
    "networking.k8s.io/v1": ["Ingress", "NetworkPolicy"],
    "autoscaling/v2": ["HorizontalPodAutoscaler"],
    "policy/v1": ["PodDisruptionBudget"],
}


def planned(api_version, kind, namespace, **settings):
    return DeployedObject("urn", "provider", api_version, kind, "web", namespace, **settings)


@pytest.fixture
def web(namespace):
    return access.stack(service_account="deployer", namespace=namespace)


@pytest.fixture
def client(cluster, deployer_token):
    return cluster.as_token(deployer_token)


def test_the_default_role_covers_the_usual_kinds(cluster, client, web, namespace):
    rbac.apply(cluster.client, web, namespace)
    objects = [planned(version, kind, namespace) for version, kinds in USUAL_KINDS.items() for kind in kinds]
    objects += [
        planned("v1", "Service", namespace, in_release=True),
        planned("a.test/v1", "NotYet", namespace),
    ]
    for verbs in ("write", "read", "delete"):
        assert rights.missing(client, objects, verbs) == []


def test_a_role_without_the_later_additions_still_passes(cluster, client, web, namespace):
    crds = RbacRule(roles.CRDS[1:], roles.WRITE, roles.CRDS[:1], cluster_wide=True)
    for manifest in roles.grants(replace(web, rbac=(crds,)), namespace):
        if "rules" in manifest:
            manifest["rules"] = [
                rule
                for rule in manifest["rules"]
                if rule["verbs"] != ["update"] and rule["resources"] != ["pods/proxy"]
            ]
        if not manifest["metadata"]["name"].endswith(roles.STORAGE):
            cluster.create(manifest, namespace)
    objects = [
        planned("v1", "PersistentVolumeClaim", namespace),
        planned("v1", "Service", namespace),
        planned("apiextensions.k8s.io/v1", "CustomResourceDefinition", None),
    ]
    eventually(lambda: rights.missing(client, objects, "write") == [])
    assert not access.can(client, "update", roles.CRDS[1], group=roles.CRDS[0])

    rbac.apply(cluster.client, replace(web, rbac=(crds,)), namespace)
    assert access.can(client, "update", roles.CRDS[1], group=roles.CRDS[0])
    rbac.remove(cluster.client, web, namespace)


def test_a_missing_watch_is_named_with_bootstrap(cluster, client, web, namespace):
    rbac.apply(cluster.client, web, namespace)
    [role] = cluster.list("role", namespace)
    next(rule for rule in role["rules"] if "replicasets" in rule["resources"])["verbs"].remove("watch")
    cluster.patch("role", role["metadata"]["name"], namespace, {"rules": role["rules"]})

    missing = eventually(
        lambda: rights.missing(client, [planned("apps/v1", "Deployment", namespace)], "write")
    )
    assert missing == [Missing("watch", "apps", "replicasets", namespace)]
    error = rights.refusal(missing, web, rights.whoami(client))
    assert f"watch on replicasets.apps in namespace {namespace}" in error.message
    assert error.hint.startswith("Run `inv kube.bootstrap web dev`")


@pytest.mark.parametrize(
    ("verbs", "settings", "expected"),
    [
        ("read", {}, "get list watch"),
        ("delete", {}, "get list watch delete"),
        ("write", {}, "get list watch create patch delete"),
        ("write", {"external": True, "outlives_stack": True}, "get list watch"),
        ("write", {"outlives_stack": True}, "get list watch patch"),
        ("delete", {"outlives_stack": True}, ""),
    ],
)
def test_only_what_the_task_does_is_needed(client, namespace, verbs, settings, expected):
    missing = rights.missing(client, [planned("v1", "ConfigMap", namespace, **settings)], verbs)
    assert [right.verb for right in missing if right.resource == "configmaps"] == expected.split()


def test_a_role_in_a_namespace_does_not_cover_a_cluster_wide_kind(cluster, client, web, namespace):
    rbac.apply(cluster.client, replace(web, rbac=(RbacRule(("*",), ("*",), ("*",)),)), namespace)
    objects = [planned("v1", "PersistentVolume", namespace, in_release=True)]
    assert rights.missing(client, objects, "read") == [
        Missing(verb, "", "persistentvolumes", None) for verb in roles.READ
    ]
    assert rights.missing(cluster.client, objects, "write") == []


def test_the_suggested_rules_grant_what_is_missing(cluster, client, web, namespace):
    rbac.apply(cluster.client, web, namespace)
    objects = [
        planned("v1", "ResourceQuota", namespace),
        planned("v1", "ConfigMap", "default"),
        planned("storage.k8s.io/v1", "StorageClass", None),
    ]
    hint = rights.refusal(rights.missing(client, objects, "write"), web, "deployer").hint
    suggested = yaml.safe_load("\n".join(hint.splitlines()[1:]))["rbac"]
    rules = [{key: tuple(v) if isinstance(v, list) else v for key, v in each.items()} for each in suggested]
    rbac.apply(cluster.client, replace(web, rbac=tuple(RbacRule(**each) for each in rules)), namespace)
    assert rights.missing(client, objects, "write") == []
    rbac.remove(cluster.client, web, namespace)


def test_the_suggested_commands_grant_what_is_missing(client, admin_file, environ, namespace):
    objects = [planned("v1", "ConfigMap", namespace)]
    for verbs in ("read", "delete"):  # a second round must not collide with the first
        missing = rights.missing(client, objects, verbs)
        for line in rights.refusal(missing, access.stack(), rights.whoami(client)).hint.splitlines()[1:]:
            result = access.kubectl({**environ, "KUBECONFIG": str(admin_file)}, *shlex.split(line)[1:])
            assert result.returncode == 0, result.stderr
        eventually(lambda verbs=verbs: rights.missing(client, objects, verbs) == [])


@pytest.mark.parametrize(
    ("rule", "name", "allowed"),
    [
        ({}, None, True),
        ({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}, None, True),
        ({"verbs": ["list"]}, None, False),
        ({"apiGroups": [""]}, None, False),
        ({"resources": ["deployments/scale"]}, None, False),
        ({"resourceNames": ["web"]}, "web", True),
        ({"resourceNames": ["web"]}, None, False),
    ],
)
def test_what_a_rule_allows(rule, name, allowed):
    rule = {"verbs": ["get"], "apiGroups": ["apps"], "resources": ["deployments"], **rule}
    assert roles.allows([rule], "get", "apps", "deployments", name) is allowed


def denial(verb, resource, place='in the namespace "shop"', user="system:serviceaccount:shop:deployer"):
    return f'x is forbidden: User "{user}" cannot {verb} resource "{resource}" in API group "a.test" {place}'


def escalation(plural, verbs):
    return (
        f'{plural}.rbac.authorization.k8s.io "x" is forbidden: user "system:serviceaccount:shop:deployer" '
        '(groups=["system:authenticated"]) is attempting to grant RBAC permissions not currently held:\n'
        f'{{APIGroups:["a.test"], Resources:["widgets"], Verbs:[{verbs}]}}\n'
    )


RELEASE = "urn:pulumi:dev::web::kubernetes:helm.sh/v3:Release::site"


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (denial("get", "widgets"), {"verbs": [*roles.WRITE]}),
        (denial("update", "widgets"), {"verbs": [*roles.WRITE, "update"]}),
        (denial("list", "widgets"), {"verbs": [*roles.READ]}),
        (f"error calling lookup: {denial('get', 'widgets')}", {"verbs": [*roles.READ]}),
        (denial("get", "widgets", "at the cluster scope"), {"verbs": [*roles.WRITE], "cluster_wide": True}),
        (denial("get", "widgets", 'in the namespace "no"'), {"verbs": [*roles.WRITE], "namespace": "no"}),
        (escalation("roles", '"get" "delete"'), {"verbs": ["get", "delete"]}),
        (escalation("clusterrolebindings", '"*"'), {"verbs": ["*"], "cluster_wide": True}),
        (denial("patch", "widgets/scale"), {"verbs": ["patch"], "resources": ["widgets/scale"]}),
    ],
)
def test_a_denial_becomes_a_rule(text, rule):
    stack = access.stack(service_account="deployer", namespace="shop")
    lines = rights.remedy_for_denials({RELEASE: text * 2}, stack).partition("\n")[2]
    assert yaml.safe_load(lines) == {"rbac": [{"api_groups": ["a.test"], "resources": ["widgets"], **rule}]}


def test_only_the_stacks_own_account_is_sent_to_stacks_yaml():
    stack = access.stack(service_account="deployer", namespace="shop")
    assert "--user=ci" in rights.remedy_for_denials({RELEASE: denial("get", "widgets", user="ci")}, stack)
    assert rights.remedy_for_denials({RELEASE: "x is forbidden: exceeded quota"}, stack) is None


def test_a_stack_that_keeps_its_own_kubeconfig_does_not_act_as_its_account():
    stack = access.stack(service_account="deployer", namespace="shop", manage_kubeconfig=False)
    assert "--user=ci" in rights.refusal([Missing("get", "", "secrets", "shop")], stack, "ci").hint


def test_what_a_refused_role_has_is_granted_and_no_more(cluster, client, web, admin_file, environ, namespace):
    rules = [
        {
            "apiGroups": ["apps"],
            "resources": ["deployments/scale"],
            "resourceNames": ["web"],
            "verbs": ["patch"],
        },
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]
    role, path = {"metadata": {"name": namespace}, "rules": rules}, f"/apis/{roles.GROUP}/v1/clusterroles"
    creates = RbacRule(("clusterroles",), ("create",), (roles.GROUP,), cluster_wide=True)
    rbac.apply(cluster.client, replace(web, rbac=(creates,)), namespace)
    with pytest.raises(Forbidden) as refused:
        client.request("POST", path, role)
    errors = {RELEASE: refused.value.detail}

    _, _, rule, _, *commands = rights.remedy_for_denials(errors, web).splitlines()
    assert yaml.safe_load(rule)[0]["resource_names"] == ["web"]
    assert len(commands) == 2 and "--non-resource-url=/metrics" in commands[0]

    for line in rights.remedy_for_denials(errors, access.stack()).splitlines()[1:]:
        result = access.kubectl({**environ, "KUBECONFIG": str(admin_file)}, *shlex.split(line)[1:])
        assert result.returncode == 0, result.stderr

    def is_accepted():
        with suppress(Forbidden):
            return client.request("POST", f"{path}?dryRun=All", role)

    eventually(is_accepted)
    assert not access.can(client, "patch", "deployments/scale", namespace, "apps", "another")
    rbac.remove(cluster.client, web, namespace)
