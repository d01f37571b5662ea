"""Many ways to be broken, all at once, on pods that really run."""

import time
from dataclasses import replace

import pytest
from support.clusters import eventually, unique
from support.deployed import PROVIDER, Site, urn_of
from support.manifests import MISSING_IMAGE, claim, container, job, manifest, service, template, workload

from tasklib.events import ResourceStep
from tasklib.readiness.verify import snapshot
from tasklib.readiness.waiting.failfast import FailFast

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("diagnosis")]

CRASH = container("echo starting; echo DATABASE_URL is not set >&2; exit 3")
FROM_SECRET = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "key"}}}
HOG = container("dd if=/dev/zero of=/dev/null bs=200M count=1", resources={"limits": {"memory": "16Mi"}})
PROBE = {"exec": {"command": ["sh", "-c", "echo no cache; exit 1"]}, "periodSeconds": 1}
HTTPD = "exec httpd -f -p 80"
HTTP_PROBE = {"httpGet": {"path": "/healthz", "port": 80}, "periodSeconds": 1}
UNTRIED = PROBE | {"initialDelaySeconds": 3600}
FROM_KEY = {"name": "URL", "valueFrom": {"configMapKeyRef": {"name": "kube-root-ca.crt", "key": "url"}}}
ITEM = {"name": "kube-root-ca.crt", "items": [{"key": "url", "path": "url"}]}
BACKEND = {"defaultBackend": {"service": {"name": "crash", "port": {"number": 80}}}}
MOUNTING = container(volumeMounts=[{"name": "data", "mountPath": "/data"}])
MISNAMED = {"httpGet": {"port": "htp"}, "periodSeconds": 1}
NO_FOLDER = {"name": "data", "hostPath": {"path": "/no/such/folder", "type": "Directory"}}
WITH_SIDECAR = template(
    "helped",
    container("exit 7"),
    initContainers=[container(name="proxy", restartPolicy="Always")],
    restartPolicy="Never",
)
QUOTA = {"hard": {"pods": "0"}, "scopes": ["Terminating"]}

#: The object, its status, and words of its message, its evidence and its logs.
BROKEN = [
    (
        workload("crash", CRASH, replicas=2),
        "failed",
        "container web exited with 3, ",
        " and 1 more",
        "DATABASE_URL",
    ),
    (workload("quits", container("echo bye")), "failed", "container web exited with 0", "pod quits-", "bye"),
    (workload("set", CRASH, kind="StatefulSet"), "failed", "exited with 3", "pod set-0", "DATABASE_URL"),
    (workload("agent", CRASH, kind="DaemonSet"), "failed", "exited with 3", "pod agent-", "DATABASE_URL"),
    (
        workload("init", initContainers=[container("echo no schema; exit 4", "migrate")]),
        *("failed", "init container migrate exited with 4", "pod init-", "no schema"),
    ),
    (workload("hog", HOG), "failed", "container web ran out of memory", "pod hog-", ""),
    (workload("typo", container(command=["nope"])), "failed", "executable file not found", "pod typo-", ""),
    (
        workload("pull", container(image=MISSING_IMAGE, imagePullPolicy="Always")),
        *("failed", f"image {MISSING_IMAGE}: its registry cannot be reached", "connection refused", ""),
    ),
    (workload("env", container(env=[FROM_SECRET])), "failed", "Secret absent does not exist", "pod env-", ""),
    (
        workload("mount", MOUNTING, volumes=[{"name": "data", "configMap": {"name": "absent"}}]),
        *("failed", "ConfigMap absent does not exist", "pod mount-", ""),
    ),
    (
        workload("probe", container("echo warming up; exec sleep 3600", readinessProbe=PROBE)),
        *("progressing", "container web fails its readiness probe: no cache", "pod probe-", "warming up"),
    ),
    (
        workload("lost", container(name="quiet"), container(HTTPD, readinessProbe=HTTP_PROBE)),
        *("progressing", "web fails its readiness probe: HTTP probe failed with statuscode: 404", "", ""),
    ),
    (
        workload("deaf", container(readinessProbe=HTTP_PROBE), replicas=2),
        *("progressing", "POD_IP:80: connect: connection refused", " and 1 more", ""),
    ),
    (
        workload("late", container(startupProbe=PROBE | {"failureThreshold": 3600})),
        *("progressing", "container web fails its startup probe: no cache", "", ""),
    ),
    (
        workload("huge", container(resources={"requests": {"cpu": "1000"}})),
        *("progressing", "cannot be scheduled: 0/", "pod huge-", ""),
    ),
    (
        workload(
            "store", MOUNTING, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "disk"}}]
        ),
        *("failed", "StorageClass absent does not exist", "claim disk is not bound", ""),
    ),
    (claim("disk", "absent"), "failed", "not bound: StorageClass absent does not exist", "", ""),
    (
        workload("unclaimed", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]),
        *("failed", "PersistentVolumeClaim absent does not exist", "", ""),
    ),
    (
        workload("key", container(env=[FROM_KEY])),
        "failed",
        "ConfigMap kube-root-ca.crt has no key url",
        "",
        "",
    ),
    (
        workload("item", MOUNTING, volumes=[{"name": "data", "configMap": ITEM}]),
        *("failed", "the volume data has no key url", "", ""),
    ),
    (workload("picky", nodeSelector={"disk": "ssd"}), "progressing", "on a node with disk=ssd: 0/", "", ""),
    (
        workload("killed", container(livenessProbe=HTTP_PROBE | {"failureThreshold": 2})),
        *("failed", "container web was killed for failing its liveness probe: Get", "", ""),
    ),
    (
        workload("pair", container(name="slow", readinessProbe=UNTRIED), container(readinessProbe=PROBE)),
        *("progressing", "container web fails its readiness probe: no cache", "", ""),
    ),
    (
        workload(
            "both", container(name="a", readinessProbe=PROBE), container(name="b", readinessProbe=HTTP_PROBE)
        ),
        *("progressing", "container a fails its readiness probe: no cache", "(container b): Readiness", ""),
    ),
    (
        manifest("networking.k8s.io/v1", "Ingress", "door", spec={"ingressClassName": "absent", **BACKEND}),
        *("failed", "IngressClass absent does not exist", "", ""),
    ),
    (
        workload("nobody", serviceAccountName="absent"),
        "failed",
        "ServiceAccount absent does not exist",
        "",
        "",
    ),
    (
        manifest(
            "batch/v1",
            "Job",
            "quota",
            spec={"template": template("quota", restartPolicy="Never", activeDeadlineSeconds=600)},
        ),
        *("failed", "cannot create pods: exceeded quota: none", "", ""),
    ),
    (
        job("migrate", "echo bad row; exit 7"),
        "failed",
        "container web exited with 7",
        "backoff limit",
        "bad row",
    ),
    (
        manifest("batch/v1", "Job", "helped", spec={"template": WITH_SIDECAR, "backoffLimit": 0}),
        *("failed", "container web exited with 7", "", ""),
    ),
    (
        workload("sidecar", initContainers=[container("sleep 1", "proxy", restartPolicy="Always")]),
        *("failed", "sidecar proxy exited with 0", "", ""),
    ),
    (
        workload("waits", initContainers=[container(name="db")]),
        *("progressing", "init container db has not finished", "", ""),
    ),
    (
        workload("hooked", container(lifecycle={"postStart": {"exec": {"command": ["false"]}}})),
        *("failed", "container web was killed because its postStart hook failed", "", ""),
    ),
    (
        workload("misnamed", container(readinessProbe=MISNAMED)),
        *("failed", "container web has no port named htp, which its readiness probe asks for", "", ""),
    ),
    (workload("folder", MOUNTING, volumes=[NO_FOLDER]), "progressing", "/no/such/folder is not a", "", ""),
    (workload("unplaced", schedulerName="other"), "progressing", "waiting for the scheduler other", "", ""),
    (
        workload("gated", readinessGates=[{"conditionType": "example.com/routed"}]),
        *("progressing", "waiting for the readiness gate example.com/routed", "", ""),
    ),
    (service("crash"), "failed", "no ready endpoints: container web exited with 3", "", ""),
    (service("astray", app="wbe"), "progressing", "no ready endpoints: no pod matches app=wbe", "", ""),
]


def label(obj):
    return f"{obj['kind']}/{obj['metadata']['name']}"


def fits(finding, status, message, evidence, logs):
    texts = finding.message, "\n".join(finding.evidence), "\n".join(finding.logs)
    return finding.status == status and all(map(str.__contains__, texts, (message, evidence, logs)))


@pytest.fixture(scope="module")
def wreck(live_cluster):
    site = Site(live_cluster, unique("test"))
    live_cluster.create_namespace(site.namespace)
    site.create(manifest("v1", "ResourceQuota", "none", spec=QUOTA))
    eventually(lambda: live_cluster.get("quota", "none", site.namespace)["status"].get("used"))
    site.subjects = {label(obj): site.create(obj) for obj, *_ in BROKEN}
    yield site
    live_cluster.delete("namespace", site.namespace)


def diagnosed(site, subject, *expected):
    """Crashing pods pass through many states, so look until the expected one shows."""
    looks = []

    def look():
        looks.extend(snapshot([subject], site.runtime))
        return fits(looks[-1], *expected)

    try:
        eventually(look, timeout=90)
    except AssertionError:
        pytest.fail(f"wanted {expected}, last saw {looks[-1]}")
    return looks[-1]


@pytest.mark.parametrize("case", BROKEN, ids=lambda case: label(case[0]))
def test_the_cause_is_named_against_the_pulumi_resource(wreck, case):
    subject = wreck.subjects[label(case[0])]
    finding = diagnosed(wreck, subject, *case[1:])
    assert (finding.resource, finding.urn) == (label(case[0]), subject.object.urn)
    assert not finding.passes()


def test_identical_replicas_are_told_once(wreck):
    finding = diagnosed(
        wreck, wreck.subjects["Deployment/crash"], "failed", "restart", "and 1 more", "starting"
    )
    assert sorted(finding.logs) == ["DATABASE_URL is not set", "starting"]
    assert sum(line.startswith("pod ") for line in finding.evidence) == 1


def test_a_liveness_probe_that_cannot_run_fails_although_it_kills_nothing(live_site):
    subject = live_site.create(workload("web", container(livenessProbe=MISNAMED)))
    [finding] = live_site.verify(subject, settle=None, fail_after=0)
    assert finding.status == "failed" and "no port named htp, which its liveness probe" in finding.message


def test_definite_failures_end_the_wait_early(wreck):
    names = "Deployment/crash", "Deployment/pull", "Deployment/env", "Deployment/mount", "Service/crash"
    wreck.seen.events.clear()
    findings = wreck.verify(*map(wreck.subjects.get, names), timeout=3600, settle=5, fail_after=1)
    assert not any(finding.passes() for finding in findings)
    assert [finding.resource for finding in findings] == list(names)
    assert findings[0].logs


@pytest.mark.parametrize("slow", ["Deployment/huge", "Deployment/probe"])
def test_what_may_be_a_slow_start_gets_all_the_time(wreck, slow):
    """With it, a definite failure beside it gets all the time too."""
    started = time.monotonic()
    wreck.verify(wreck.subjects[slow], wreck.subjects["Deployment/env"], timeout=1.5, fail_after=0)
    assert time.monotonic() - started >= 1.5


def test_what_a_probe_answers_is_shown_while_waiting(wreck):
    """This holds both for a verification and for an update that Pulumi still waits for."""
    subject, obj = wreck.subjects["Deployment/lost"], workload("lost")
    diagnosed(wreck, subject, "progressing", "404", "", "")
    wreck.seen.events.clear()
    wreck.verify(subject, timeout=2)
    assert "statuscode: 404" in wreck.seen.findings()[0].message
    wreck.seen.events.clear()
    clients = {PROVIDER: wreck.client}
    with FailFast(clients.get, [], wreck.runtime, namespace=wreck.namespace, fail_after=0) as running:
        running.observe(ResourceStep(urn_of(obj), "create", "started", PROVIDER, obj))
        wreck.seen.wait_for("statuscode: 404")
        assert running.verdict() is None


def test_a_failed_job_is_not_waited_for(wreck):
    [finding] = wreck.verify(wreck.subjects["Job/migrate"], timeout=3600, fail_after=3600)
    assert finding.status == "failed"


READ = ["list", "watch"]
WORKLOADS = ("apps", ["deployments", "replicasets"], READ)


@pytest.mark.parametrize(
    ("rights", "expected"),
    [
        ([WORKLOADS], ("progressing", "0 of 1 replicas available; no permission to read its pods", "", "")),
        (
            [WORKLOADS, ("", ["pods"], READ)],
            ("failed", "exited with 4", "no permission to read its events", ""),
        ),
        (
            [WORKLOADS, ("", ["pods", "events"], READ)],
            ("failed", "with 4", "no permission to read its logs", ""),
        ),
    ],
)
def test_without_the_rights_to_diagnose_it_says_what_it_could_not_read(wreck, rights, expected):
    subject = replace(wreck.subjects["Deployment/init"], client=wreck.account(*rights))
    assert diagnosed(wreck, subject, *expected).logs == ()
