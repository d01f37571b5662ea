"""However an update was stopped, the next `up` brings the cluster to what the program says."""

import os
import signal

import pytest
from support import manifests
from support.clusters import eventually
from support.resources import NEVER_PLACED, deployment, ready_after, resource

pytestmark = pytest.mark.slow

PROBED = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
WAITED_FOR = (*WORKLOADS, "Job", "Pod", "Service", "Ingress", "PersistentVolumeClaim", "ConfigMap")


def declared(manifest, **annotations):
    """Pulumi names the object, so one that state has lost would stay behind for good."""
    inputs = {key: value for key, value in manifest.items() if key not in ("apiVersion", "kind")}
    inputs["metadata"] = {"annotations": annotations}
    return resource(manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"], inputs)


def workloads(**pod):
    return [declared(manifests.workload(kind.lower(), kind=kind, **pod)) for kind in WORKLOADS]


def never_satisfied():
    return {"pulumi.com/waitFor": "jsonpath={.metadata.labels.never}"}


def live(repo):
    objects = {kind: repo.live(kind.lower()).values() for kind in WAITED_FOR}
    return [
        each | {"kind": kind}
        for kind in objects
        for each in objects[kind]
        if "ownerReferences" not in each["metadata"]
    ]


@pytest.mark.pulumi_version
def test_after_failing_fast_the_good_version_comes_back(live_repo):
    good = deployment("web", "touch /up; sleep 9999", container=PROBED)
    live_repo.configure(fail_after="2s")
    live_repo.declare(good)
    live_repo.inv("pulumi.up app dev")
    live_repo.declare(deployment("web", "exit 3", container=PROBED))
    assert "Stopped Pulumi" in live_repo.inv("pulumi.up app dev", expect=5).err

    live_repo.declare(good)
    assert "1 to update" in live_repo.pulumi("preview").out
    assert live_repo.inv("pulumi.up app dev --json").json["changes"] == {"update": 1}
    assert "exit 3" not in str(live_repo.live("deployment"))


def test_after_a_timeout_every_kind_goes_back_even_if_the_update_only_added_a_field(repo):
    page = manifests.config_map("page")
    service = manifests.service("front", app="deployment", clusterIP="None")
    good = [*workloads(), declared(page), declared(service)]
    repo.declare(*good)
    repo.inv("pulumi.up app dev")
    repo.declare(
        *workloads(**NEVER_PLACED), *(declared(each, **never_satisfied()) for each in (page, service))
    )
    repo.inv("pulumi.up app dev --timeout 3s --no-fail-fast", expect=5)
    assert all("no-such" in str(each) or "never" in str(each) for each in live(repo))

    repo.declare(*good)
    # A StatefulSet keeps a pod that never became ready, which is Kubernetes's doing and no concern here.
    stuck = [name for name in repo.live("pod") if name.startswith("statefulset")]
    up = repo.start("pulumi.up app dev")
    eventually(lambda: "no-such" not in str(repo.live("statefulset")))
    for name in stuck:
        repo.cluster.delete("pod", name, repo.namespace)
    assert up.communicate(timeout=240)[0] and up.returncode == 0
    assert [each["kind"] for each in live(repo) if "no-such" in str(each) or "never" in str(each)] == []


def test_after_an_interrupt_no_kind_that_was_being_created_stays_behind(repo):
    pod = manifests.manifest("v1", "Pod", "pod", spec=manifests.template("pod", **NEVER_PLACED)["spec"])
    job = manifests.job("job", "true")
    job["spec"]["template"]["spec"] |= NEVER_PLACED
    backend = {"defaultBackend": {"service": {"name": "absent", "port": {"number": 80}}}}
    ingress = manifests.manifest("networking.k8s.io/v1", "Ingress", "ingress", spec=backend)
    others = (pod, job, ingress, manifests.service("front"), manifests.claim("claim", "absent"))
    waited_for = [declared(each, **never_satisfied()) for each in (manifests.config_map("page"),)]
    repo.declare(*workloads(**NEVER_PLACED), *map(declared, others), *waited_for)
    repo.configure(service_account=None)  # The account may not create pods or read storage classes.
    up = repo.start("pulumi.up app dev --allow preflight --no-fail-fast -- --parallel 16")
    for kind in WAITED_FOR:
        eventually(lambda kind=kind: [each for each in live(repo) if each["kind"] == kind])
    up.send_signal(signal.SIGINT)
    output = up.communicate(timeout=120)[0]
    assert up.returncode == 130, output

    repo.declare()
    repo.inv("pulumi.up app dev")
    assert [each["kind"] for each in live(repo)] == []


@pytest.mark.pulumi_version
def test_what_could_not_be_recorded_is_noticed_by_the_next_run(repo):
    """Plain Pulumi stands in for a job that was killed before it could refresh."""
    repo.declare(deployment("web"))
    repo.inv("pulumi.up app dev")
    repo.declare(
        deployment("web", container={"env": [{"name": "ADDED", "value": "1"}]}, annotations=ready_after(4))
    )
    plain = repo.start_pulumi("up --yes --skip-preview")
    eventually(lambda: "ADDED" in str(repo.live("deployment")))
    os.kill(plain.pid, signal.SIGINT)
    plain.communicate(timeout=120)
    assert "ADDED" not in str(repo.state())
    repo.inv("pulumi.verify app dev")  # It has become healthy, so a refresh alone would see nothing wrong.

    repo.declare(deployment("web"))
    assert repo.inv("pulumi.diff app dev --exit-code --json", expect=6).json["changes"] == {"update": 1}
    assert "interrupted update" in repo.inv("pulumi.up app dev").err
    assert "ADDED" not in str(repo.live("deployment"))
    repo.cluster.patch(
        "deployment", *repo.live("deployment"), repo.namespace, {"spec": {"minReadySeconds": 1}}
    )
    assert "interrupted update" not in repo.inv("pulumi.diff app dev --exit-code").err
