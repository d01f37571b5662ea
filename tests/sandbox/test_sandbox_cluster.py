"""What a running sandbox protects, and which parts of Kubernetes work in it."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import sys
from datetime import datetime
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
import urllib3
from support.clusters import Cluster, eventually, unique
from support.sandboxes import pids, ps, runtime_in, serving

from tasklib import sandbox
from tasklib.kube.errors import ApiError, Forbidden

EXAMPLE = Path(__file__).parents[2] / "examples" / "platform"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return runtime_in(tmp_path_factory.mktemp("sandbox"), PULUMI_ACCESS_TOKEN="the-callers-secret")


@pytest.fixture(scope="module")
def box(runtime):
    yield sandbox.start("box", runtime)
    sandbox.stop("box", runtime)


@pytest.fixture(scope="module")
def cluster(box):
    return Cluster(box.kubeconfig)


def manifest(api_version, kind, name, annotations=None, **fields):
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def template(**spec):
    containers = [{"name": "main", "image": "any:1"}]
    return {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers, **spec}}


def create_pod(cluster, namespace, ready_after=None, **spec):
    annotations = {"invoke-pulumi/ready-after": ready_after} if ready_after else None
    pod = manifest("v1", "Pod", "pod", annotations, spec=template(**spec)["spec"])
    eventually(lambda: cluster.get("serviceaccount", "default", namespace))
    cluster.create(pod, namespace)
    return lambda: cluster.get("pod", "pod", namespace)["status"]


def condition(status, kind):
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def test_keys_are_private(box):
    secrets = [box.kubeconfig, *box.pki.glob("*.key")]
    assert len(secrets) == 6
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    assert box.path.stat().st_mode & 0o777 == 0o700


def test_daemons_do_not_hold_the_callers_environment(box):
    for pid in pids(box).values():
        command_and_environment = ps(pid, "eww")
        assert "TMPDIR=" in command_and_environment
        assert "the-callers-secret" not in command_and_environment


@pytest.mark.parametrize("port", ["etcd", "etcd_peer"])
def test_etcd_answers_only_its_own_client_over_tls(port, box):
    def version(scheme, identity=None):
        context = ssl.create_default_context(cafile=box.pki / "etcd-ca.crt")
        if identity:
            context.load_cert_chain(box.pki / f"{identity}.crt", box.pki / f"{identity}.key")
        with urllib3.PoolManager(ssl_context=context, retries=False, timeout=30) as pool:
            url = f"{scheme}://127.0.0.1:{getattr(box.ports(), port)}/version"
            try:
                return pool.request("GET", url).data
            except urllib3.exceptions.HTTPError:
                return b""

    assert b"etcdserver" in version("https", "etcd-client")
    for refused in ("http",), ("https",), ("https", "admin"):
        assert b"etcdserver" not in version(*refused)


def test_a_token_has_only_the_rights_that_rbac_gives(cluster, namespace):
    cluster.create(manifest("v1", "ServiceAccount", "reader"), namespace)
    path = f"/api/v1/namespaces/{namespace}"
    minted = cluster.client.request("POST", f"{path}/serviceaccounts/reader/token", {"spec": {}})
    reader = cluster.as_token(minted["status"]["token"])
    with pytest.raises(Forbidden, match=f"system:serviceaccount:{namespace}:reader"):
        reader.get(f"{path}/secrets")


def test_a_deployment_serves_and_is_collected(cluster, namespace):
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}}
    spec["template"] = template(initContainers=[{"name": "init", "image": "any:1"}])
    cluster.create(manifest("apps/v1", "Deployment", "web", spec=spec), namespace)
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    cluster.create(manifest("v1", "Service", "web", spec=service), namespace)
    eventually(lambda: cluster.get("deployment", "web", namespace)["status"].get("availableReplicas") == 3)

    statuses = [pod["status"] for pod in cluster.list("pods", namespace)]
    for status in statuses:
        assert status["containerStatuses"][0]["state"] == {"running": {"startedAt": status["startTime"]}}
        assert status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
        assert condition(status, "PodScheduled")["status"] == "True"
    addresses = {status["podIP"] for status in statuses}
    assert len(addresses) == 3

    def served():
        subsets = (cluster.get("endpoints", "web", namespace) or {}).get("subsets", ())
        return {address["ip"] for subset in subsets for address in subset.get("addresses", ())}

    eventually(lambda: served() == addresses)
    cluster.delete("deployment", "web", namespace)
    eventually(lambda: not cluster.list("pods", namespace))


def test_a_job_completes(cluster, namespace):
    spec = {"template": template(restartPolicy="Never")}
    cluster.create(manifest("batch/v1", "Job", "once", spec=spec), namespace)
    done = eventually(lambda: condition(cluster.get("job", "once", namespace)["status"], "Complete"))
    assert done["status"] == "True"


@pytest.mark.parametrize(
    ("api_version", "kind", "spec"),
    [
        ("v1", "Service", {"type": "LoadBalancer", "ports": [{"port": 80}]}),
        ("networking.k8s.io/v1", "Ingress", {"rules": [{"host": "web.example.com"}]}),
    ],
)
def test_load_balancers_get_an_address(api_version, kind, spec, cluster, namespace):
    cluster.create(manifest(api_version, kind, "web", spec=spec), namespace)
    given = eventually(lambda: cluster.get(kind.lower(), "web", namespace)["status"]["loadBalancer"])
    assert ip_address(given["ingress"][0]["ip"]) in ip_network("192.0.2.0/24")


def test_a_pod_that_fits_no_node_stays_pending(cluster, namespace):
    status = create_pod(cluster, namespace, nodeSelector={"disk": "none"})
    assert eventually(lambda: condition(status(), "PodScheduled"))["reason"] == "Unschedulable"
    assert status()["phase"] == "Pending"


def test_ready_after_delays_readiness(cluster, namespace):
    status = create_pod(cluster, namespace, ready_after="2")
    eventually(lambda: condition(status(), "Ready").get("status") == "True")
    ready = condition(status(), "Ready")
    waited = datetime.fromisoformat(ready["lastTransitionTime"]) - datetime.fromisoformat(
        status()["startTime"]
    )
    assert waited.total_seconds() >= 2
    assert "reason" not in ready


def test_a_bad_ready_after_is_explained_on_the_pod(cluster, namespace):
    status = create_pod(cluster, namespace, ready_after="soon")
    waiting = eventually(lambda: status().get("containerStatuses"))[0]["state"]["waiting"]
    assert "invoke-pulumi/ready-after must be a number of seconds" in waiting["message"]


def test_a_deleted_node_comes_back_ready(cluster):
    old = cluster.get("node", "sandbox")
    cluster.delete("node", "sandbox")
    new = eventually(lambda: cluster.get("node", "sandbox"))
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert condition(new["status"], "Ready")["status"] == "True"
    assert "taints" not in new["spec"]


def test_a_watch_on_a_quiet_kind_shows_what_exists(cluster, namespace):
    """With etcd 3.4 and the API server's cache, it would end in "Too large resource version"."""
    query = {"watch": "true", "timeoutSeconds": 30}
    with cluster.client.open("GET", "/apis/scheduling.k8s.io/v1/priorityclasses", query=query) as response:
        assert json.loads(next(response.stream()).splitlines()[0])["type"] == "ADDED"


@pytest.mark.slow
def test_a_namespace_with_a_running_pod_is_deleted(cluster):
    cluster.create_namespace(name := unique("gone"))
    status = create_pod(cluster, name)
    eventually(lambda: status()["phase"] == "Running")
    cluster.delete("namespace", name)
    eventually(lambda: cluster.get("namespace", name) is None)


@pytest.mark.parametrize(
    ("route", "answer"), [("url", "the webhook says no"), ("service", "the-sandbox-runs-no-containers")]
)
def test_a_webhook_is_reached_by_url_but_no_service_is_dialled(route, answer, cluster, namespace, box):
    def deny(_path, body):
        review = json.loads(body)
        verdict = {"uid": review.pop("request")["uid"], "allowed": False}
        review["response"] = {**verdict, "status": {"message": "the webhook says no"}}
        return 200, json.dumps(review).encode()

    def refusal():
        try:
            cluster.create(manifest("v1", "Secret", unique("secret")), namespace)
        except ApiError as error:
            return error.detail
        return None

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(box.pki / "apiserver.crt", box.pki / "apiserver.key")
    alias = {"type": "ExternalName", "externalName": "localhost"}
    cluster.create(manifest("v1", "Service", "hook", spec=alias), namespace)
    with serving(deny, tls) as server:
        routes = {"url": server.url, "service": {"namespace": namespace, "name": "hook"}}
        routes["service"]["port"] = server.server_port
        authority = base64.b64encode(cluster.endpoint.certificate_authority.encode()).decode()
        hook = {
            "name": "deny.example.com",
            "clientConfig": {route: routes[route], "caBundle": authority},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
            ],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = "ValidatingWebhookConfiguration"
        cluster.create(manifest("admissionregistration.k8s.io/v1", kind, namespace, webhooks=[hook]))
        eventually(lambda: answer in (refusal() or ""))


@pytest.mark.slow
def test_plain_pulumi_deploys_a_crd_with_the_sandboxs_tools_and_state(box, cluster, runtime, tmp_path):
    program = shutil.copytree(EXAMPLE, tmp_path / "program", ignore=shutil.ignore_patterns("Pulumi.dev.yaml"))
    environ = {
        **runtime.environ,
        "PATH": os.pathsep.join(filter(None, [str(box.pulumi_bin or ""), runtime.environ["PATH"]])),
        "KUBECONFIG": str(box.kubeconfig),
        "PULUMI_BACKEND_URL": box.backend,
        "PULUMI_HOME": str(box.pulumi_home),
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_PYTHON_CMD": sys.executable,
    }
    for arguments in ["stack", "init", "dev"], ["up", "--yes", "--skip-preview"]:
        done = subprocess.run(
            ["pulumi", *arguments], cwd=program, env=environ, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert cluster.list("greetings.example.com")
    assert list(box.kubeconfig.parent.rglob("stacks/platform/dev.json"))
