"""The pre-flight against a real API server: what it refuses, what it doubts, and what it lets pass."""

import random
from dataclasses import dataclass, field, replace

import pytest
from support.clusters import eventually, unique
from support.deployed import Site
from support.facts import preview_of, provider, state_of, step
from support.manifests import claim, config_map, container, job, manifest, service, template, volume, workload
from support.outlooks import SECRET, as_resource, facts_of_update, put

from tasklib.access.roles import DEFAULT_RULES
from tasklib.config.stack import StackRef
from tasklib.guards.interface import DEPLOY, DESTROY, PREVIEW
from tasklib.guards.preflight import GUARD
from tasklib.guards.preflight.admission import pod_of
from tasklib.guards.preflight.outlook import UNKNOWN
from tasklib.kube.errors import ApiError
from tasklib.pulumi.state import RELEASE_TYPE

REFUSED, DOUBTED, UNCHECKED, WARNED = "refused", "This may fail:", "Not checked:", "The API server warns:"
RBAC, ADMISSION = "rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1"
ROLL_BACK = replace(DEPLOY, rolls_back=True)
ENFORCE = "pod-security.kubernetes.io/enforce"

RULES = [(rule.api_groups[0], rule.resources, rule.verbs) for rule in DEFAULT_RULES]


def secret(name, *keys):
    return manifest("v1", "Secret", name, data=dict.fromkeys(keys, "eA=="))


def reading(kind, name, key=None, **more):
    """A container that reads one key into a variable, or else all of them."""
    if key is None:
        return container(envFrom=[{f"{kind}Ref": {"name": name, **more}}])
    return container(env=[{"name": "V", "valueFrom": {f"{kind}KeyRef": {"name": name, "key": key, **more}}}])


def web(*containers, **pod):
    return workload("web", *containers, **pod)


def with_spec(obj, **spec):
    return {**obj, "spec": obj["spec"] | spec}


def sized(cpu, script="sleep 1"):
    return container(script, resources={"requests": {"cpu": cpu}})


def ingress(backend, port=80, annotations=None, **spec):
    target = {"service": {"name": backend, "port": {"number": port}}}
    return manifest(
        "networking.k8s.io/v1", "Ingress", "in", annotations, spec={"defaultBackend": target, **spec}
    )


def autoscaler(target="web", **spec):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    spec = {"scaleTargetRef": reference, "maxReplicas": 2, **spec}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", spec=spec)


def utilization(container):
    metric = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}
    return [{"type": "ContainerResource", "containerResource": metric | {"container": container}}]


def mounting(**source):
    mount = {"name": "v", "mountPath": "/v"}
    return web(container(volumeMounts=[mount]), volumes=[{"name": "v", **source}])


def bound_to(role):
    reference, subject = {"kind": "ClusterRole", "name": role}, {"kind": "ServiceAccount", "name": "runner"}
    return manifest(RBAC, "RoleBinding", "grant", roleRef=reference, subjects=[subject])


def cron_job(*containers, **pod):
    spec = {"template": template("cron", *containers, restartPolicy="Never", **pod)}
    return manifest(
        "batch/v1", "CronJob", "cron", spec={"schedule": "0 0 31 2 *", "jobTemplate": {"spec": spec}}
    )


def quota(**hard):
    return manifest("v1", "ResourceQuota", "room", spec={"hard": hard})


def limit_range(**limits):
    return manifest("v1", "LimitRange", "range", spec={"limits": [{"type": "Container", **limits}]})


def release(version, **names):
    outputs = {"resourceNames": {f"{kind}/v1": [name] for kind, name in names.items()}}
    return {"type": RELEASE_TYPE, "name": "chart", "inputs": {"version": version}, "outputs": outputs}


DB = secret("db", "password", "user")
NEEDS_DB, READS_PASSWORD = web(reading("secret", "db")), web(reading("secret", "db", "password"))
HTTP = container(ports=[{"name": "http", "containerPort": 80}])
TO_HTTP = service("web", ports=[{"port": 80, "targetPort": "http"}])
PRIVILEGED = container(securityContext={"privileged": True})
OF_CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
ACCOUNT = manifest("v1", "ServiceAccount", "runner")
OPERATOR = manifest("example.com/v1", "ExternalSecret", "outside", spec={"target": {"name": "db"}})
MONITOR = manifest("example.com/v1", "ServiceMonitor", "metrics", spec={})
MAKES_SECRETS = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}]
STORE = {"name": "s", "csi": {"driver": "secrets-store.csi.k8s.io"}}
STORED = web(reading("secret", "db") | {"volumeMounts": [{"name": "s", "mountPath": "/s"}]}, volumes=[STORE])
ISSUED = {"cert-manager.io/issuer": "acme"}
STATEFUL = with_spec(
    workload("db", container(volumeMounts=[{"name": "data", "mountPath": "/d"}]), kind="StatefulSet"),
    volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim("data", "")["spec"]}],
)
SIDECAR = HTTP | {"name": "proxy", "restartPolicy": "Always"}
ROLLOUT = manifest("example.com/v1", "Rollout", "site", spec={"replicas": 0, "template": template("web")})
POSTGRES = manifest("example.com/v1", "postgresql", "acid", spec={})
GENERATED = manifest("v1", "Secret", "db", {"secret-generator.v1.mittwald.de/autogenerate": "password"})
HIDDEN_CONTAINERS = web()
HIDDEN_CONTAINERS["spec"]["template"]["spec"]["containers"] = SECRET
OLD_CONFIG, ON_OLD = config_map("config-1", a="1"), web(reading("configMap", "config-1"))
NEW_CONFIG, ON_NEW = config_map("config-2", a="2"), web(reading("configMap", "config-2"))
ARM = {"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]}
WANTS_ARM = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ARM]}}}


@dataclass
class Case:
    after: list
    #: The one sort of objection that is expected, and words of it. With none, the guard has to be silent.
    sort: str | None = None
    words: str = ""
    before: list = field(default_factory=list)
    #: These objects are in the namespace, and not in the stack.
    others: list = field(default_factory=list)
    labels: dict = field(default_factory=dict)
    facts: dict = field(default_factory=dict)


BROKEN = {
    "no Secret": Case([NEEDS_DB], REFUSED, "Deployment/web cannot start: Secret db does not exist."),
    "near miss": Case(
        [config_map("app-configuration", a="1"), web(reading("configMap", "app-config"))],
        REFUSED,
        "ConfigMap app-config does not exist; this stack has app-configuration",
    ),
    "near miss outside": Case([NEEDS_DB], REFUSED, "the cluster has db-main", others=[secret("db-main")]),
    "no key": Case(
        [config_map("c", url="1"), web(reading("configMap", "c", "uri"))],
        REFUSED,
        "ConfigMap c has no key uri",
    ),
    "no key outside": Case([READS_PASSWORD], REFUSED, "has no key password", others=[secret("db", "user")]),
    "unmounted claim": Case([cron_job(volumes=OF_CLAIM)], REFUSED, "PersistentVolumeClaim data does not"),
    "no account": Case([web(serviceAccountName="runner")], REFUSED, "ServiceAccount runner does not exist"),
    "no priority": Case([web(priorityClassName="absent")], REFUSED, "PriorityClass absent does not exist"),
    "no storage class": Case([claim("data", "absent")], REFUSED, "StorageClass absent does not exist"),
    "a Job cannot supply itself": Case(
        [with_spec(job("j", "true"), template=template("j", reading("secret", "db"), restartPolicy="Never"))],
        REFUSED,
        "Job/j cannot start",
    ),
    "an operator that has no part in it": Case([MONITOR, NEEDS_DB], REFUSED, "Secret db", before=[MONITOR]),
    "no backend": Case([ingress("api")], REFUSED, "Service api does not exist, so no request gets there"),
    "no backend port": Case([web(), service("web"), ingress("web", 81)], REFUSED, "no port 81 (it has 80)"),
    "no pods": Case([web(), service("web", "wbe")], REFUSED, "selector app=wbe; pods here have app=web"),
    "no named port": Case([web(), TO_HTTP], REFUSED, "targets http, but its pods have no port of that name"),
    "nothing to scale": Case([autoscaler("api")], REFUSED, "Deployment api does not exist"),
    "no requests": Case([web(), autoscaler()], REFUSED, "the container web has no cpu request"),
    "a sidecar with no requests": Case(
        [web(sized("1"), initContainers=[SIDECAR]), autoscaler()], REFUSED, "the container proxy has no cpu"
    ),
    "a metric of no container": Case(
        [web(sized("1")), autoscaler(metrics=utilization("app"))], REFUSED, "its pods have no container app"
    ),
    "another protocol": Case(
        [web(HTTP), service("web", ports=[{"port": 80, "targetPort": "http", "protocol": "UDP"}])],
        REFUSED,
        "targets http/UDP, but its pods have no port of that name (they have http)",
    ),
    "projected": Case([mounting(projected={"sources": [{"secret": {"name": "db"}}]})], REFUSED, "Secret db"),
    "Reloader supplies nothing": Case(
        [web(reading("secret", "db"), annotations={"secret.reloader.stakater.com/reload": "db"})],
        REFUSED,
        "Secret db",
    ),
    "a reader supplies nothing": Case([bound_to("view"), NEEDS_DB], REFUSED, "Secret db"),
    "Secret removed": Case([NEEDS_DB], REFUSED, "Secret db is removed by this update", [DB, NEEDS_DB]),
    "key removed": Case(
        [secret("db", "user"), READS_PASSWORD],
        REFUSED,
        "Secret db loses its key password",
        [DB, READS_PASSWORD],
    ),
    "release removed": Case(
        [NEEDS_DB], REFUSED, "Secret db is removed", [release(1, Secret="db"), NEEDS_DB], others=[DB]
    ),
    "backend removed": Case(
        [web(), ingress("web")], REFUSED, "Service web is removed", [web(), service("web"), ingress("web")]
    ),
    "port renamed": Case([web(), TO_HTTP], REFUSED, "targets http", [web(HTTP), TO_HTTP]),
    "pods removed": Case([service("web")], REFUSED, "no pod matches", [web(), service("web")]),
    "requests removed": Case(
        [web(), autoscaler()], REFUSED, "no cpu request", [web(sized("1")), autoscaler()]
    ),
    "older template": Case(
        [NEW_CONFIG, with_spec(ON_NEW, paused=True)],
        REFUSED,
        "pods of an older template, which cannot start: ConfigMap config-1 is removed",
        [OLD_CONFIG, ON_OLD],
    ),
    "Pod Security": Case([web(PRIVILEGED)], REFUSED, "violates PodSecurity", labels={ENFORCE: "baseline"}),
    "Pod Security, new account": Case(
        [ACCOUNT, web(PRIVILEGED, serviceAccountName="runner")],
        REFUSED,
        "violates PodSecurity",
        labels={ENFORCE: "baseline"},
    ),
    "LimitRange": Case([web(sized("1m"))], REFUSED, "minimum cpu", others=[limit_range(min={"cpu": "1"})]),
    "quota wants requests": Case([web()], REFUSED, "must specify cpu", others=[quota(cpu="1")]),
    "quota": Case([web(sized("2"))], REFUSED, "exceeded quota: room", others=[quota(cpu="1")]),
    "quota of objects": Case(
        [claim("data", "")],
        REFUSED,
        "PersistentVolumeClaim/data is not admitted: exceeded quota: room",
        others=[quota(persistentvolumeclaims="0")],
    ),
    "quota of workloads": Case(
        [web()], REFUSED, "Deployment/web is not admitted", others=[quota(**{"count/deployments.apps": "0"})]
    ),
    "quota, in sum": Case(
        [web(sized("400m"), replicas=3)],
        REFUSED,
        "would need 1.2 of cpu, and ResourceQuota room allows 1",
        [web(sized("400m"))],
        [quota(cpu="1")],
    ),
    "quota, in the surge": Case(
        [web(sized("1", "sleep 2"))], REFUSED, "exceeded quota", [web(sized("1"))], [quota(cpu="1")]
    ),
    "a rollback whose pods cannot start": Case(
        [NEEDS_DB], REFUSED, "Secret db", [web()], facts={"intent": ROLL_BACK}
    ),
    "the hook has run": Case(
        [NEEDS_DB],
        REFUSED,
        "Secret db",
        facts={"stack": "hooks: {up: {before: [[make]]}}", "hooks_have_run": True},
    ),
}
DOUBTFUL = {
    "operator": Case([OPERATOR, NEEDS_DB], DOUBTED, "ExternalSecret/outside may supply it"),
    "operator, unchanged": Case([OPERATOR, NEEDS_DB], DOUBTED, "ExternalSecret/outside", [OPERATOR]),
    "operator takes over": Case([OPERATOR, NEEDS_DB], DOUBTED, "is removed", [DB, NEEDS_DB]),
    "operator's pods": Case([OPERATOR, service("db")], DOUBTED, "no pod matches"),
    "operator in the stack": Case(
        [manifest(RBAC, "Role", "maker", rules=MAKES_SECRETS), NEEDS_DB], DOUBTED, "Role/maker may supply"
    ),
    "operator with a built-in role": Case([bound_to("edit"), NEEDS_DB], DOUBTED, "RoleBinding/grant may"),
    "operator's name within": Case(
        [POSTGRES, web(reading("secret", "app.acid.credentials"))], DOUBTED, "postgresql/acid may", [POSTGRES]
    ),
    "asked for by annotation": Case(
        [web(reading("secret", "db"), annotations={"operator.1password.io/item-name": "db"})],
        DOUBTED,
        "the controller that reads the annotation operator.1password.io/item-name",
    ),
    "generated key": Case(
        [GENERATED | {"data": {"user": "eA=="}}, READS_PASSWORD],
        DOUBTED,
        "may fill it",
        [secret("db", "user")],
    ),
    "nothing to scale yet": Case([web(replicas=0), autoscaler()], DOUBTED, "has no replicas"),
    "cert-manager": Case(
        [service("web"), ingress("web", annotations=ISSUED, tls=[{"secretName": "db"}]), NEEDS_DB],
        DOUBTED,
        "Deployment/web cannot start: Secret db does not exist (but Ingress/in may supply it)",
    ),
    "Job": Case([job("seed", "true"), NEEDS_DB], DOUBTED, "Job/seed may supply it"),
    "CSI driver": Case([STORED], DOUBTED, "the Secrets Store CSI driver may supply it"),
    "another provider": Case(
        [{"type": "command:local:Command", "name": "seed", "inputs": {}}, NEEDS_DB], DOUBTED, "Command/seed"
    ),
    "unknown name": Case([config_map(UNKNOWN), web(reading("configMap", "c"))], DOUBTED, "may supply it"),
    "inside an apply": Case(
        [web(reading("secret", "db"), annotations={"after": UNKNOWN})], DOUBTED, "an `apply` on a value"
    ),
    "quota of objects, one goes": Case(
        [claim("new", ""), quota(persistentvolumeclaims="0")],
        DOUBTED,
        "another PersistentVolumeClaim may make room",
        [claim("old", ""), quota(persistentvolumeclaims="0")],
    ),
    "hook": Case([NEEDS_DB], DOUBTED, "hook", facts={"stack": "hooks: {up: {before: [[make]]}}"}),
    "ignored": Case([NEEDS_DB], DOUBTED, "does not wait for it", facts={"stack": "ignore: [web]"}),
    "skipAwait": Case(
        [web(reading("secret", "db"), annotations={"pulumi.com/skipAwait": "true"})], DOUBTED, "does not wait"
    ),
    "no replicas": Case([web(reading("secret", "db"), replicas=0)], DOUBTED, "runs no pods"),
    "pull secret": Case([web(imagePullSecrets=[{"name": "pull"}])], DOUBTED, "may not be pulled"),
    "empty ConfigMap": Case(
        [config_map("ca"), web(reading("configMap", "ca", "crt"))], DOUBTED, "may fill it"
    ),
    "leader's label": Case(
        [web(), service("web", selector={"app": "web", "role": "leader"})], DOUBTED, "while it runs"
    ),
    "another stack's pods": Case([], DOUBTED, "does not declare it", [DB], others=[NEEDS_DB]),
    "quota, freed first": Case(
        [with_spec(web(sized("1", "sleep 2")), strategy={"type": "Recreate"})],
        DOUBTED,
        "its old pods may make room",
        [web(sized("1"))],
        [quota(cpu="1")],
    ),
    "quota, raised too": Case(
        [quota(cpu="9"), web(sized("2"))], DOUBTED, "may change the rules", [quota(cpu="1")]
    ),
    "no default storage": Case([claim("data", None)], DOUBTED, "the cluster has no default"),
    "node selector": Case([web(nodeSelector={"gpu": "yes"})], DOUBTED, "no node has the label gpu=yes"),
    "node affinity": Case([web(affinity=WANTS_ARM)], DOUBTED, "affinity for kubernetes.io/arch"),
    "too large": Case([web(sized("20k"))], DOUBTED, "requests 20000 of cpu, and the largest node has 10000"),
    "a rollback that ran so": Case(
        [web(), autoscaler()], DOUBTED, "no cpu", [web(sized("1")), autoscaler()], facts={"intent": ROLL_BACK}
    ),
    "warning of a pod": Case(
        [web(PRIVILEGED)],
        WARNED,
        'would violate PodSecurity "baseline',
        labels={f"{ENFORCE[:-7]}warn": "baseline"},
    ),
    "warning of an object": Case(
        [web(), service("web"), ingress("web", annotations={"kubernetes.io/ingress.class": "nginx"})],
        WARNED,
        'Ingress/in: annotation "kubernetes.io/ingress.class" is deprecated',
    ),
    "hidden keys": Case([DB, READS_PASSWORD], UNCHECKED, "the keys of Secret/db, which this preview hides"),
    "hidden containers": Case([HIDDEN_CONTAINERS], UNCHECKED, "what Deployment/web refers to"),
    "hidden ports": Case([HIDDEN_CONTAINERS, TO_HTTP], UNCHECKED, "the ports of Deployment/web"),
    "hidden requests": Case([HIDDEN_CONTAINERS, autoscaler()], UNCHECKED, "the requests that"),
    "unknown reference": Case([web(reading("secret", UNKNOWN))], UNCHECKED, "not known yet"),
    "Helm release": Case([release(2)], UNCHECKED, "the objects of Release/chart", [release(1)]),
}
HEALTHY = {
    "all in one update": Case(
        [
            *(ACCOUNT, DB, config_map("c", url="1"), TO_HTTP, ingress("web"), autoscaler()),
            web(
                HTTP
                | reading("configMap", "c", "url")
                | sized("1")
                | {"envFrom": [{"secretRef": {"name": "db"}}]},
                serviceAccountName="runner",
            ),
        ]
    ),
    "outside the stack": Case([READS_PASSWORD], others=[DB]),
    "optional": Case([web(reading("secret", "db", "password", optional=True))]),
    "unmounted": Case([web(volumes=[{"name": "s", "secret": {"secretName": "db"}}])]),
    "the cluster's own": Case([web(reading("configMap", "kube-root-ca.crt", "ca.crt"))]),
    "claim templates": Case([STATEFUL]),
    "one pod of a set": Case(
        [STATEFUL, service("db", selector={"app": "db", "statefulset.kubernetes.io/pod-name": "db-0"})]
    ),
    "a sidecar's port": Case([web(initContainers=[SIDECAR]), TO_HTTP]),
    "a ReplicaSet's pods": Case([web(HTTP, kind="ReplicaSet"), TO_HTTP]),
    "an idle Rollout's pods": Case([ROLLOUT, service("web")], before=[ROLLOUT]),
    "a metric of one container": Case(
        [web(sized("1"), container(name="log")), autoscaler(metrics=utilization("web"))]
    ),
    "ExternalName": Case(
        [service("api", type="ExternalName", externalName="a.example"), ingress("api", 443)]
    ),
    "no selector": Case([with_spec(TO_HTTP, selector={}), ingress("web")]),
    "pods outside the stack": Case([TO_HTTP], others=[web(HTTP)]),
    "a generated name moves on": Case([NEW_CONFIG, ON_NEW], before=[OLD_CONFIG, ON_OLD]),
    "both go": Case([], before=[DB, NEEDS_DB]),
    "an unread key goes": Case([secret("db", "password"), READS_PASSWORD], before=[DB, READS_PASSWORD]),
    "a key comes": Case([DB, READS_PASSWORD], before=[secret("db", "user"), web()]),
    "the Job is done": Case(
        [
            done := with_spec(
                job("j", "true"), template=template("j", reading("secret", "db"), restartPolicy="Never")
            )
        ],
        before=[DB, done],
    ),
    "a hotfix beside older breakage": Case([NEEDS_DB, config_map("c", a="1")], before=[NEEDS_DB]),
    "default requests": Case([web(), autoscaler()], others=[limit_range(defaultRequest={"cpu": "1"})]),
    "limits as requests": Case([web(container(resources={"limits": {"cpu": "1"}})), autoscaler()]),
    "within the quota": Case([web(sized("250m"), replicas=4)], others=[quota(cpu="1")]),
    "a DaemonSet for other nodes": Case([web(kind="DaemonSet", nodeSelector={"gpu": "yes"})]),
    "destroy": Case([], before=[DB], others=[NEEDS_DB], facts={"intent": DESTROY}),
}


def judged(facts):
    """Gives the guard's objections by their sort."""
    return {
        objection.message.split("\n")[0] if objection.stops == "no run" else REFUSED: objection
        for objection in GUARD.check(facts)
    }


@pytest.mark.parametrize("name", BROKEN | DOUBTFUL | HEALTHY)
def test_what_the_guard_says(cluster, namespace, name):
    case = (BROKEN | DOUBTFUL | HEALTHY)[name]
    cluster.patch("namespace", namespace, None, {"metadata": {"labels": case.labels}})
    put(cluster, namespace, [*case.others, *case.before])
    pods = {pod["metadata"]["uid"] for pod in cluster.list("pod", namespace)}

    def says():  # Admission reads labels, ranges and quotas from caches, which may lag.
        found.clear()
        found.update(
            judged(facts_of_update(cluster.client, namespace, case.before, case.after, **case.facts))
        )
        return list(found) == ([case.sort] if case.sort else []) and (
            not case.sort or case.words in found[case.sort].message
        )

    found = {}
    try:
        eventually(says, timeout=5 if case.labels or case.others or case.before else 0)
    except AssertionError:
        pytest.fail(f"it said {[objection.message for objection in found.values()]}")
    assert {pod["metadata"]["uid"] for pod in cluster.list("pod", namespace)} == pods


def test_a_helm_release_may_supply_it(cluster, namespace):
    put(cluster, namespace, [])
    found = judged(facts_of_update(cluster.client, namespace, [], [release(1), NEEDS_DB]))
    assert list(found) == [DOUBTED, UNCHECKED]
    assert "Release/chart may supply it" in found[DOUBTED].message


@pytest.mark.parametrize(
    ("resources", "fields", "sort"),
    [
        ([], {}, DOUBTED),
        ([provider()], {}, REFUSED),
        ([provider()], {"is_of_stage": True}, REFUSED),
        ([provider()], {"is_of_stage": True, "intent": PREVIEW}, DOUBTED),
    ],
)
def test_a_need_may_supply_it_until_it_is_deployed(cluster, namespace, resources, fields, sort):
    put(cluster, namespace, [])
    facts = facts_of_update(
        cluster.client, namespace, [], [NEEDS_DB], read_needs=lambda: [state_of(*resources)], **fields
    )
    stack = replace(facts.target.stack, needs=(StackRef("db", "dev"),))
    assert list(judged(replace(facts, target=replace(facts.target, stack=stack)))) == [sort]


def test_a_limit_range_that_comes_in_the_same_update_may_give_the_requests(cluster, namespace):
    put(cluster, namespace, [])
    after = [limit_range(defaultRequest={"cpu": "1"}), web(), autoscaler()]
    assert list(judged(facts_of_update(cluster.client, namespace, [], after))) == [DOUBTED, UNCHECKED]


def test_a_namespace_with_only_a_name_changes_no_rule(cluster, namespace):
    put(cluster, namespace, [])
    after = [manifest("v1", "Namespace", namespace), web(), autoscaler()]
    assert list(judged(facts_of_update(cluster.client, namespace, [], after))) == [REFUSED]


def test_replicas_that_were_first_raised_by_hand_need_no_more_room(cluster, namespace):
    before, after = web(sized("500m")), web(sized("500m"), replicas=2)
    put(cluster, namespace, [quota(cpu="1"), after])
    eventually(lambda: cluster.get("resourcequota", "room", namespace)["status"]["used"] == {"cpu": "1"})
    assert REFUSED not in judged(facts_of_update(cluster.client, namespace, [before], [after]))


def test_a_key_that_moves_to_string_data_is_not_lost(cluster, namespace):
    put(cluster, namespace, [DB, READS_PASSWORD])
    db, reader = as_resource(DB, namespace), as_resource(READS_PASSWORD, namespace)
    moved = {"data.password": {"diffKind": "delete"}, "stringData.password": {"diffKind": "add"}}
    changes = preview_of(step("update", db, db, detailedDiff=moved), step("same", reader, reader))
    assert judged(facts_of_update(cluster.client, namespace, [DB, READS_PASSWORD], [], changes=changes)) == {}


def test_a_long_denial_has_a_short_first_line(cluster, namespace):
    cluster.patch("namespace", namespace, None, {"metadata": {"labels": {ENFORCE: "restricted"}}})
    put(cluster, namespace, [])
    facts = facts_of_update(cluster.client, namespace, [], [web()])
    eventually(lambda: list(judged(facts)) == [REFUSED])
    first, whole = judged(facts)[REFUSED].message.split("\n")
    assert len(f"error: {first}") < 200 and "violates PodSecurity" in first and "runAsNonRoot" in first
    assert "must set securityContext.runAsNonRoot=true" in whole


def test_no_dry_run_is_lost_while_a_kind_is_looked_up(cluster, namespace):
    put(cluster, namespace, [])
    after = [workload(f"web-{number}") for number in range(8)]
    assert judged(facts_of_update(Site(cluster, namespace).account(*RULES), namespace, [], after)) == {}


def test_a_rollback_may_return_to_the_pods_that_still_run(cluster, namespace):
    put(cluster, namespace, [NEEDS_DB])
    stuck = web(nodeSelector={"no-such": "node"})
    cluster.patch("deployment", "web", namespace, {"spec": stuck["spec"]})
    eventually(lambda: cluster.get("deployment", "web", namespace)["status"]["replicas"] == 2)
    found = judged(facts_of_update(cluster.client, namespace, [stuck], [NEEDS_DB], intent=ROLL_BACK))
    assert list(found) == [DOUBTED]


@pytest.mark.parametrize("settings", [{"kubeconfig": "other.yaml"}, {"namespace": UNKNOWN}])
def test_the_objects_of_a_new_provider_are_not_looked_for_on_the_stage_s_cluster(
    cluster, namespace, settings
):
    elsewhere = provider("other", **settings)
    facts = facts_of_update(cluster.client, namespace, [], [])
    planned = as_resource(NEEDS_DB, namespace) | {"provider": f"{elsewhere['urn']}::1"}
    changes = preview_of(step("create", None, elsewhere), step("create", None, planned))
    found = judged(replace(facts, changes=changes))
    assert list(found) == [UNCHECKED] and "whose cluster is not known yet" in found[UNCHECKED].message


def test_a_class_that_is_missing_may_not_be_needed(cluster, namespace):
    name = unique("test")
    put(cluster, namespace, [web(), service("web")])

    def sorts(*after):
        return list(judged(facts_of_update(cluster.client, namespace, [], after)))

    assert sorts(volume(name, "/tmp"), claim("data", name)) == [DOUBTED]
    cluster.create(manifest("networking.k8s.io/v1", "IngressClass", name, spec={"controller": "a.example/b"}))
    try:
        assert sorts(ingress("web", ingressClassName=name)) == []
        assert sorts(ingress("web", ingressClassName="absent")) == [REFUSED]
    finally:
        cluster.delete("ingressclass", name)


@pytest.mark.parametrize(
    ("expression", "sorts"),
    [
        ("'team' in object.metadata.labels", [REFUSED]),
        ("has(object.metadata.ownerReferences)", []),
        ("request.userInfo.username.startsWith('system:serviceaccount:kube-system:')", [DOUBTED]),
    ],
)
def test_a_policy_refuses_only_if_it_would_deny_the_controller_too(cluster, namespace, expression, sorts):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    constraints = {"resourceRules": [rule], "namespaceSelector": here}
    policy = {"matchConstraints": constraints, "validations": [{"expression": expression}]}
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    kinds = {"ValidatingAdmissionPolicy": policy, "ValidatingAdmissionPolicyBinding": binding}

    def is_in_force():
        bare = pod_of(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}, template("p"), namespace
        )
        try:
            cluster.client.request(
                "POST", f"/api/v1/namespaces/{namespace}/pods", bare, query={"dryRun": "All"}
            )
        except ApiError as error:
            return namespace in error.detail
        return False

    put(cluster, namespace, [manifest(ADMISSION, kind, namespace, spec=spec) for kind, spec in kinds.items()])
    try:
        eventually(is_in_force)
        assert list(judged(facts_of_update(cluster.client, namespace, [], [web()]))) == sorts
    finally:
        for kind in kinds:
            cluster.delete(kind, namespace)


def test_the_role_is_enough_and_an_older_one_gives_not_checked(cluster, namespace):
    put(cluster, namespace, [DB])
    older = [rule for rule in RULES if rule[1] not in (("pods",), ("resourcequotas",))]
    after = [web(HTTP | sized("1") | reading("secret", "db", "user")), TO_HTTP, autoscaler()]

    def with_rules(granted):
        client = Site(cluster, namespace).account(*granted)
        return judged(
            facts_of_update(client, namespace, [], after, stack="service_account: deployer, namespace: web")
        )

    assert with_rules(RULES) == {}
    [(sort, objection)] = with_rules(older).items()
    assert sort == UNCHECKED and "takes the right to create pods" in objection.message
    assert objection.advice.endswith("inv kube.bootstrap web dev")


def test_no_secret_or_unknown_value_gets_a_healthy_stack_refused(cluster, namespace):
    put(cluster, namespace, [])
    rng, healthy = random.Random(21), HEALTHY["all in one update"].after
    facts = facts_of_update(cluster.client, namespace, [], healthy)

    def concealed(value):
        if rng.random() < 0.04:
            return rng.choice([UNKNOWN, SECRET])
        if isinstance(value, dict):
            return {key: concealed(item) for key, item in value.items()}
        return list(map(concealed, value)) if isinstance(value, list) else value

    sorts = set()
    for _ in range(200):
        resources = [as_resource(obj, namespace) for obj in healthy]
        steps = [
            step("create", None, planned | {"inputs": concealed(planned["inputs"])}) for planned in resources
        ]
        found = judged(replace(facts, changes=preview_of(*steps)))
        assert REFUSED not in found, (found[REFUSED].message, steps)
        sorts |= found.keys()
    assert sorts >= {DOUBTED, UNCHECKED}


def test_a_secret_that_is_copied_into_each_namespace_may_yet_come(cluster, namespace):
    marks = {"replicator.v1.mittwald.de/replicate-to": "preview-.*"}
    put(cluster, namespace, [manifest("v1", "Secret", namespace, marks)])
    found = judged(
        facts_of_update(cluster.client, unique("preview"), [], [web(reading("secret", namespace))])
    )
    assert list(found) == [DOUBTED, UNCHECKED]
    assert "the controller that copies it" in found[DOUBTED].message
    assert "does not exist yet" in found[UNCHECKED].message
