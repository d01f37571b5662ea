"""The wiring between a stack's objects: what cannot work fails, and a doubt is a note."""

import time
from dataclasses import replace

import pytest
from support.clusters import eventually, unique
from support.deployed import Site, in_background
from support.manifests import config_map, container, definition, manifest, service, template, workload

from tasklib.access.roles import DEFAULT_RULES
from tasklib.config.stack import ResourceCheck
from tasklib.kube.client import APPLY
from tasklib.readiness.diagnosis.declared import Declaration
from tasklib.readiness.verify import snapshot

WEB = [{"name": "web", "containerPort": 8080}]
SERVES = "exec httpd -f -p 9090"
RBAC = "rbac.authorization.k8s.io"


def to_web(name, *targets, app="web", **spec):
    ports = [{"name": f"p{n}", "port": 80 + n, "targetPort": each} for n, each in enumerate(targets)]
    return service(name, app, ports=ports, **spec)


def ingress(name, backend, port, **spec):
    target = {"service": {"name": backend, "port": {"number" if isinstance(port, int) else "name": port}}}
    rules = [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": target}]}}]
    return manifest("networking.k8s.io/v1", "Ingress", name, spec={"rules": rules, **spec})


def autoscaler(name, target, kind="Deployment", **spec):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": target}
    spec = {"scaleTargetRef": reference, "maxReplicas": 2, **spec}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)


def cron_job(name, *containers, suspend=False, **pod):
    job = {"spec": {"template": template(name, *containers, restartPolicy="Never", **pod)}}
    return manifest(
        "batch/v1", "CronJob", name, spec={"schedule": "0 0 31 2 *", "jobTemplate": job, "suspend": suspend}
    )


def from_secret(name, **more):
    return container(envFrom=[{"secretRef": {"name": name, **more}}])


def from_key(kind, key, **more):
    return container(
        env=[{"name": "VALUE", "valueFrom": {f"{kind}KeyRef": {"name": "there", "key": key, **more}}}]
    )


def mounting(name, *keys):
    source = {"name": "there", "items": [{"key": key, "path": key} for key in keys]}
    mounts = [{"name": "data", "mountPath": "/d"}]
    return cron_job(name, container(volumeMounts=mounts), volumes=[{"name": "data", "configMap": source}])


def policy(name, app):
    return manifest(
        "networking.k8s.io/v1", "NetworkPolicy", name, spec={"podSelector": {"matchLabels": {"app": app}}}
    )


def budget(name, app):
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def labelled(obj, **labels):
    obj["spec"]["template"]["metadata"]["labels"] |= labels
    return obj


ABSENT_VOLUME = [{"name": "data", "projected": {"sources": [{"secret": {"name": "absent"}}]}}]
ABSENT_CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
STORE_CLASS = {"secretProviderClass": "vault"}
STORE = [{"name": "store", "csi": {"driver": "secrets-store.csi.k8s.io", "volumeAttributes": STORE_CLASS}}]
STORE_MOUNT = {"volumeMounts": [{"name": "store", "mountPath": "/s"}]}
QUEUE = {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "1"}}
STATEFUL = workload("set", kind="StatefulSet", replicas=0)
STATEFUL["spec"]["serviceName"] = "absent"

#: The object, its status, and words of its message or its evidence.
CASES = [
    (labelled(workload("web", container(ports=WEB)), tier="front"), "ready", "1 of 1"),
    (workload("plain"), "ready", "1 of 1"),
    (
        workload(
            "probed",
            container(SERVES, ports=WEB, readinessProbe={"tcpSocket": {"port": 9090}, "periodSeconds": 1}),
        ),
        "ready",
        "1 of 1",
    ),
    (
        labelled(
            workload("idle", container(ports=[{"name": "admin", "containerPort": 1}]), replicas=0),
            tier="front",
        ),
        "ready",
        "zero",
    ),
    (manifest("v1", "Secret", "there", stringData={"password": "hunter2"}), "ready", "exists"),
    (manifest("v1", "ConfigMap", "there", data={"url": ""}, binaryData={"logo": "AA=="}), "ready", "exists"),
    (to_web("named", "web"), "ready", "1 ready endpoint"),
    (to_web("numbered", 8080), "ready", "1 ready endpoint"),
    (to_web("undeclared", 1234, app="plain"), "ready", "1 ready endpoint"),
    (to_web("probed", 9090, app="probed"), "ready", "1 ready endpoint"),
    (to_web("partly-idle", "web", "admin", selector={"tier": "front"}), "ready", "1 ready endpoint"),
    (
        to_web("renamed", "http"),
        "failed",
        "port 80 targets http, but its pods have no port of that name (they have web)",
    ),
    (to_web("one-of-two", "web", "metrics"), "failed", "port 81 targets metrics"),
    (to_web("balanced", "http", type="LoadBalancer"), "failed", "port 80 targets http"),
    (
        service("udp", "web", ports=[{"port": 53, "targetPort": "web", "protocol": "UDP"}]),
        "failed",
        "targets web/UDP",
    ),
    (to_web("other-number", 80), "unverified", "targets 80, which its pods do not declare (they have 8080)"),
    (to_web("headless", "http", clusterIP="None"), "unverified", "port 80 targets http"),
    (to_web("headless-number", 80, clusterIP="None"), "ready", "1 ready endpoint"),
    (service("nightly"), "unverified", "until its CronJob runs"),
    (service("astray", "wbe"), "progressing", "pods here have app=plain, app=probed, app=web"),
    (
        manifest("v1", "Service", "outside", spec={"type": "ExternalName", "externalName": "a.example"}),
        "ready",
        "exists",
    ),
    (ingress("by-number", "named", 80, tls=[{"secretName": "there"}, {}]), "ready", "192.0.2.7"),
    (ingress("by-name", "named", "p0"), "ready", "192.0.2.7"),
    (ingress("to-outside", "outside", 443), "ready", "192.0.2.7"),
    (ingress("aws-action", "redirect", "use-annotation"), "ready", "192.0.2.7"),
    (ingress("no-service", "absent", 80), "failed", "Service absent does not exist"),
    (ingress("pod-port", "named", 8080), "failed", "Service named has no port 8080 (it has p0, 80)"),
    (ingress("no-port-name", "named", "web"), "failed", "Service named has no port web"),
    (
        ingress(
            "fallback", "named", 80, defaultBackend={"service": {"name": "gone", "port": {"number": 80}}}
        ),
        "failed",
        "Service gone does not exist",
    ),
    (
        ingress("no-certificate", "named", 80, tls=[{"secretName": "absent"}]),
        "unverified",
        "Secret absent does not exist",
    ),
    (autoscaler("no-metrics", "plain"), "unverified", "no metrics API (metrics.k8s.io)"),
    (
        autoscaler("no-adapter", "probed", metrics=[{"type": "External", "external": QUEUE}]),
        "unverified",
        "(external.metrics.k8s.io)",
    ),
    (autoscaler("no-target", "absent"), "failed", "Deployment absent does not exist"),
    (autoscaler("other-kind", "web", "StatefulSet"), "failed", "StatefulSet web does not exist"),
    (autoscaler("daemons", "agent", "DaemonSet"), "failed", "a DaemonSet cannot be scaled"),
    (cron_job("nightly", from_secret("there")), "ready", ""),
    (cron_job("optional", from_secret("absent", optional=True)), "ready", ""),
    (cron_job("unmounted", volumes=ABSENT_VOLUME), "ready", ""),
    (cron_job("no-claim", volumes=ABSENT_CLAIM), "failed", "PersistentVolumeClaim absent does not exist"),
    (cron_job("stored", from_secret("absent") | STORE_MOUNT, volumes=STORE), "unverified", "CSI driver may"),
    (cron_job("store-unmounted", from_secret("absent"), volumes=STORE), "failed", "Secret absent does not"),
    (cron_job("paused", from_secret("absent"), suspend=True), "suspended", ""),
    (
        cron_job("no-secret", from_secret("absent")),
        "failed",
        "Secret absent does not exist, so its Jobs cannot",
    ),
    (cron_job("has-key", from_key("secret", "password")), "ready", ""),
    (cron_job("optional-key", from_key("secret", "token", optional=True)), "ready", ""),
    (cron_job("no-key", from_key("secret", "token")), "failed", "Secret there has no key token"),
    (cron_job("no-setting", from_key("configMap", "uri")), "failed", "ConfigMap there has no key uri"),
    (mounting("has-items", "url", "logo"), "ready", ""),
    (mounting("no-item", "url", "icon"), "failed", "ConfigMap there has no key icon"),
    (cron_job("no-account", serviceAccountName="absent"), "failed", "ServiceAccount absent does not exist"),
    (
        cron_job(
            "no-volume", container(volumeMounts=[{"name": "data", "mountPath": "/d"}]), volumes=ABSENT_VOLUME
        ),
        "failed",
        "Secret absent",
    ),
    (workload("dormant", from_secret("absent"), replicas=0), "unverified", "new pods cannot start"),
    (STATEFUL, "unverified", "Service absent does not exist, so its pods have no DNS names"),
    (policy("of-pods", "web"), "ready", "exists"),
    (policy("of-jobs", "nightly"), "ready", "exists"),
    (policy("of-nothing", "wbe"), "unverified", "no pod matches app=wbe"),
    (budget("of-idle", "idle"), "ready", "disruptions allowed"),
    (budget("of-nothing", "wbe"), "unverified", "no pod matches app=wbe"),
]


def label(obj):
    return f"{obj['kind']}/{obj['metadata']['name']}"


@pytest.fixture(scope="module")
def stack(live_cluster):
    """All cases in one namespace, read with the rights of the Role that bootstrap makes."""
    site = Site(live_cluster, unique("test"))
    live_cluster.create_namespace(site.namespace)
    site.client = site.account(*((rule.api_groups[0], rule.resources, rule.verbs) for rule in DEFAULT_RULES))
    site.subjects = {label(obj): site.create(obj) for obj, *_ in CASES}
    address = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}
    for obj, *_ in CASES:
        if obj["kind"] == "Ingress":
            site.patch("ingress", obj["metadata"]["name"], address, "status")
    site.verify(*(site.subjects[f"Deployment/{name}"] for name in ("web", "plain", "probed")))
    yield site
    live_cluster.delete("namespace", site.namespace)


@pytest.mark.parametrize(("obj", "status", "words"), CASES, ids=[label(obj) for obj, *_ in CASES])
def test_the_verdict(stack, obj, status, words):
    def look():
        [finding] = snapshot([stack.subjects[label(obj)]], stack.runtime)
        seen[:] = finding.status, "\n".join([finding.message, *finding.evidence])
        return seen[0] == status and words in seen[1]

    seen = []
    try:
        eventually(look, timeout=30)  # The controllers may lag.
    except AssertionError:
        pytest.fail(f"last saw {seen}")


def test_a_doubt_fails_when_strict(stack):
    names = "Service/other-number", "Ingress/no-certificate", "NetworkPolicy/of-nothing", "Deployment/dormant"
    findings = stack.verify(*map(stack.subjects.get, names))
    assert {(each.status, each.passes(strict=True)) for each in findings} == {("unverified", False)}


def test_a_fault_ends_the_wait_and_missing_metrics_fail_only_when_strict(stack):
    names = "Service/renamed", "Ingress/no-service", "HorizontalPodAutoscaler/no-metrics"
    check = ResourceCheck("hpa/no-metrics")
    findings = stack.verify(*map(stack.subjects.get, names), checks=[check], timeout=3600, fail_after=0.5)
    assert [each.passes() for each in findings] == [False, False, True, True]
    assert not any(each.passes(strict=True) for each in findings)


def test_what_may_not_be_read_is_a_doubt(stack):
    client = stack.account(("networking.k8s.io", ["ingresses"], ["list", "watch"]))
    [finding] = stack.verify(replace(stack.subjects["Ingress/no-service"], client=client))
    assert finding.status == "unverified"
    assert "no permission to look for Service absent" in finding.message


def test_a_renamed_port_fails_while_the_old_pods_still_stop_and_passes_once_fixed(live_site):
    site = live_site
    old = container(ports=[{"name": "http", "containerPort": 8080}])
    subjects = (
        site.create(workload("web", old, terminationGracePeriodSeconds=20)),
        site.create(to_web("web", "http")),
    )
    assert [each.status for each in site.verify(*subjects)] == ["ready", "ready"]
    site.patch("deploy", "web", {"spec": {"template": template("web", container(ports=WEB))}})
    waiting = in_background(site.verify, *subjects, settle=1)
    assert site.seen.wait_for("port 80 targets http").status == "failed"
    site.patch("svc", "web", {"spec": to_web("web", "web")["spec"]})
    assert [each.status for each in waiting.result()] == ["ready", "ready"]


def test_a_running_workload_fails_once_its_next_pod_could_not_start(live_site):
    site = live_site
    site.create(config_map("there", url="a", other="b"))
    subject = site.create(workload("web", from_key("configMap", "url")))
    assert site.verify(subject)[0].status == "ready"

    def says(words):
        [finding] = snapshot([subject], site.runtime)
        return finding.status == "failed" and finding.message == f"ConfigMap there {words}"

    site.patch("cm", "there", {"data": {"url": None}})
    assert says("has no key url, so new pods cannot start")
    site.cluster.delete("cm", "there", site.namespace)
    assert says("does not exist, so new pods cannot start")

    site.patch("deploy", "web", {"spec": {"paused": True, "template": template("web")}})
    eventually(
        lambda: says("does not exist, so its pods of an older template cannot start again"), timeout=30
    )


def test_a_pod_is_stale_once_what_it_has_read_is_changed(site):
    site.create(config_map("there", url="a", other="b"))
    web = workload("web", from_key("configMap", "url"))
    only_read = site.create(web)
    subject = replace(only_read, declaration=Declaration(web, dict, only_read.object.key))
    assert site.verify(subject)[0].status == "ready"
    time.sleep(1.1)  # The cluster's times are whole seconds.

    def write(**data):
        path = f"/api/v1/namespaces/{site.namespace}/configmaps/there"
        site.cluster.client.patch(path, {"data": data}, query={"fieldManager": f"by-hand-{next(iter(data))}"})
        return snapshot([subject], site.runtime)[0]

    assert write(other="c").status == "ready"
    stale = write(url="b")
    assert stale.status == "failed" and "ConfigMap there was changed after" in stale.message
    assert snapshot([only_read], site.runtime)[0].status == "unverified"
    site.patch("deploy", "web", {"metadata": {"annotations": {"invoke-pulumi/restart": "false"}}})
    assert site.verify(subject)[0].status == "ready"


def test_a_write_that_may_have_changed_only_a_label_fails_no_workload(site):
    path = f"/api/v1/namespaces/{site.namespace}/configmaps/there"

    def apply(**labels):
        settings = config_map("there", url="a")
        settings["metadata"]["labels"] = labels
        site.client.patch(path, settings, APPLY, {"fieldManager": "pulumi-kubernetes-1"})

    apply()
    web = workload("web", from_key("configMap", "url"))
    subject = site.create(web)
    subject = replace(subject, declaration=Declaration(web, dict, subject.object.key))
    assert site.verify(subject)[0].status == "ready"
    time.sleep(1.1)  # The cluster's times are whole seconds.
    apply(team="web")
    [finding] = site.verify(subject, timeout=0)
    assert finding.passes() and "may be stale" in finding.message


@pytest.mark.parametrize(
    ("kind", "annotations", "status"),
    [
        ("Deployment", {}, "failed"),
        ("Deployment", {"pulumi.com/skipAwait": "true"}, "failed"),
        ("Deployment", {"pulumi.com/waitFor": "jsonpath={.status.readyReplicas}=1"}, "failed"),
        ("ReplicaSet", {}, "unverified"),
        ("Pod", {}, "unverified"),
    ],
)
def test_a_value_that_kubectl_has_applied_leaves_no_kind_of_pod_ready(site, kind, annotations, status):
    site.create(config_map("there", url="a"))
    web = workload("web", from_key("configMap", "url"), kind=kind, annotations=annotations)
    if kind == "Pod":
        web = manifest("v1", "Pod", "web", spec=web["spec"]["template"]["spec"])
    subject = site.create(web)
    subject = replace(subject, declaration=Declaration(web, dict, subject.object.key))
    assert site.verify(subject)[0].status == "ready"
    time.sleep(1.1)  # The cluster's times are whole seconds.
    applied = config_map("there", {"kubectl.kubernetes.io/last-applied-configuration": "{}"}, url="b")
    path = f"/api/v1/namespaces/{site.namespace}/configmaps/there"
    site.client.patch(path, applied, query={"fieldManager": "kubectl-client-side-apply"})
    [finding] = snapshot([subject], site.runtime)
    assert finding.status == status and "ConfigMap there was changed after" in finding.message
    assert not finding.advisory


def test_a_secret_that_the_csi_driver_would_make_need_not_exist(site):
    group, crd = "secrets-store.csi.x-k8s.io", definition("x")
    names = {"kind": "SecretProviderClass", "plural": "secretproviderclasses"}
    crd["spec"] |= {"group": group, "names": names}
    crd["metadata"] = {"name": f"{names['plural']}.{group}"}
    site.cluster.create(crd)
    try:
        made = {"secretObjects": [{"secretName": "made"}]}
        site.create(manifest(f"{group}/v1", names["kind"], "vault", spec=made))
        jobs = [cron_job(name, from_secret(name) | STORE_MOUNT, volumes=STORE) for name in ("made", "other")]
        findings = snapshot(list(map(site.create, jobs)), site.runtime)
        assert [finding.status for finding in findings] == ["ready", "failed"]
    finally:
        site.cluster.delete("crd", crd["metadata"]["name"])


def test_a_webhook_needs_its_service_and_a_binding_its_role(live_site):
    site, kind = live_site, "ValidatingWebhookConfiguration"
    hook = {
        "name": "idle.example.com",
        "clientConfig": {"service": {"name": "hook", "namespace": site.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    role = {"apiGroup": RBAC, "kind": "Role", "name": "reader"}
    binding = site.create(manifest(f"{RBAC}/v1", "RoleBinding", "reader", roleRef=role))
    hooks = site.create(manifest("admissionregistration.k8s.io/v1", kind, site.namespace, webhooks=[hook]))
    try:
        assert [each.status for each in snapshot([hooks, binding], site.runtime)] == ["failed", "unverified"]
        site.create(service("hook", ports=[{"port": 443}]))
        site.create(manifest(f"{RBAC}/v1", "Role", "reader"))
        assert [each.status for each in snapshot([hooks, binding], site.runtime)] == ["ready", "ready"]
    finally:
        site.cluster.delete(kind, site.namespace)
