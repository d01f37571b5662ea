"""Verdicts on the kinds that every cluster has."""

import json

import pytest

from tasklib.readiness import assess

API_VERSIONS = {
    "APIService": "apiregistration.k8s.io/v1",
    "CertificateSigningRequest": "certificates.k8s.io/v1",
    "CronJob": "batch/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "Ingress": "networking.k8s.io/v1",
    "Job": "batch/v1",
    "PodDisruptionBudget": "policy/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
}


def make(kind, spec=None, *conditions, **status):
    """Each condition is "Type Status [Reason]"."""
    listed = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    return {
        "apiVersion": API_VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": "web", "generation": 2},
        "spec": spec or {},
        "status": {"observedGeneration": 2, "conditions": listed or None, **status},
    }


def replicas(kind, *conditions, spec=None, total=3, updated=3, up=3, **status):
    counts = {"replicas": total, "updatedReplicas": updated, "readyReplicas": up, "availableReplicas": up}
    return make(kind, {"replicas": 3, **(spec or {})}, *conditions, **{**counts, **status})


def daemons(spec=None, wanted=2, updated=2, up=2):
    counts = {"updatedNumberScheduled": updated, "numberAvailable": up, "numberReady": up}
    return make("DaemonSet", spec, desiredNumberScheduled=wanted, **counts)


def pod(state, spec=None, last=None, restarts=0, field="containerStatuses"):
    container = {"name": "app", "state": state, "lastState": last or {}, "restartCount": restarts}
    return make("Pod", spec, "Ready False", phase="Running", **{field: [container]})


def waiting(reason):
    return {"waiting": {"reason": reason}}


def exited(code, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason}}


def check(obj, status, message):
    verdict = assess(obj)
    assert (verdict.status, message in verdict.message) == (status, True), verdict


DEADLINE = "Progressing False ProgressDeadlineExceeded"
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITION = {"updateStrategy": {"rollingUpdate": {"partition": 2}}}
ROLLING = {"currentRevision": "a", "updateRevision": "b"}


@pytest.mark.parametrize(
    ("obj", "status", "message"),
    [
        (replicas("Deployment"), "ready", "3 of 3 replicas available"),
        (replicas("Deployment", up=2), "progressing", "2 of 3 replicas available"),
        (replicas("Deployment", updated=1), "progressing", "1 of 3 replicas updated"),
        (replicas("Deployment", total=4), "progressing", "1 of 4 replicas still to stop"),
        (replicas("Deployment", "Available False"), "progressing", "Available=False"),
        (replicas("Deployment", "ReplicaFailure True FailedCreate", up=0), "progressing", "FailedCreate"),
        (replicas("Deployment", DEADLINE, up=0), "failed", "deadline exceeded with 0 of 3"),
        (replicas("Deployment", DEADLINE, up=0, observedGeneration=1), "progressing", "latest change"),
        (replicas("Deployment", spec={"paused": True}, updated=0), "suspended", "0 of 3 replicas updated"),
        (make("Deployment", {"replicas": 0}), "ready", "scaled to zero"),
        (make("Deployment", {"replicas": 0}, observedGeneration=None), "progressing", "its controller"),
        (replicas("ReplicaSet"), "ready", "3 of 3"),
        (replicas("ReplicaSet", "ReplicaFailure True FailedCreate", up=1), "progressing", "FailedCreate"),
        (replicas("ReplicationController", up=1), "progressing", "1 of 3"),
        (replicas("StatefulSet"), "ready", "3 of 3 replicas ready"),
        (replicas("StatefulSet", up=1), "progressing", "1 of 3 replicas ready"),
        (replicas("StatefulSet", updated=1, **ROLLING), "progressing", "1 of 3 replicas updated"),
        (replicas("StatefulSet", updated=2, currentReplicas=2), "progressing", "2 of 3 replicas updated"),
        (replicas("StatefulSet", spec={"minReadySeconds": 9}, availableReplicas=2), "progressing", "2 of 3"),
        (replicas("StatefulSet", spec=ON_DELETE, updated=0, **ROLLING), "ready", "OnDelete"),
        (replicas("StatefulSet", spec=ON_DELETE, up=2), "progressing", "2 of 3"),
        (replicas("StatefulSet", spec=PARTITION, updated=1, **ROLLING), "ready", "partition 2"),
        (replicas("StatefulSet", spec=PARTITION, updated=0, **ROLLING), "progressing", "0 of 1"),
        (make("StatefulSet", {"replicas": 0}, **ROLLING), "ready", "scaled to zero"),
        (daemons(), "ready", "2 of 2 pods available"),
        (daemons(up=1), "progressing", "1 of 2 pods available"),
        (daemons(updated=1), "progressing", "1 of 2 pods updated"),
        (daemons(ON_DELETE, updated=0), "ready", "OnDelete"),
        (daemons(wanted=0, updated=0, up=0), "ready", "no node matches"),
        (make("Job", {}, "Complete True"), "ready", "completed"),
        (make("Job", {}, "Failed False", "Suspended False", active=1), "progressing", "1 active"),
        (make("Job", {}, "Failed True BackoffLimitExceeded"), "failed", "BackoffLimitExceeded"),
        (make("Job", {}, "FailureTarget True DeadlineExceeded"), "failed", "DeadlineExceeded"),
        (make("Job", {"suspend": True}, "Suspended True"), "suspended", "suspended"),
        (make("Job", {"suspend": False}, "Suspended True"), "progressing", "not finished"),
        (make("CronJob", {"schedule": "@daily"}), "ready", "@daily"),
        (make("CronJob", {"suspend": True}), "suspended", "suspended"),
    ],
)
def test_workloads(obj, status, message):
    check(obj, status, message)


LOOP = waiting("CrashLoopBackOff")
PROBED = {"restartPolicy": "Never", "containers": [{"readinessProbe": {"tcpSocket": {"port": 80}}}]}


@pytest.mark.parametrize(
    ("obj", "status", "message"),
    [
        (make("Pod", {}, "Ready True", phase="Running"), "ready", "running and ready"),
        (
            make("Pod", {"restartPolicy": "Never"}, "Ready True", phase="Running"),
            "progressing",
            "not finished",
        ),
        (make("Pod", PROBED, "Ready True", phase="Running"), "ready", "running and ready"),
        (make("Pod", {}, "Ready False", phase="Succeeded"), "ready", "completed"),
        (make("Pod", phase="Failed", reason="Evicted"), "failed", "Evicted"),
        (
            make("Pod", {}, "PodScheduled False Unschedulable", phase="Pending"),
            "progressing",
            "Unschedulable",
        ),
        (pod(waiting("ContainerCreating")), "progressing", "not ready"),
        (pod(waiting("ImagePullBackOff")), "failed", "container app: ImagePullBackOff"),
        (pod(waiting("ErrImageNeverPull")), "failed", "ErrImageNeverPull"),
        (pod(waiting("CreateContainerConfigError")), "failed", "CreateContainerConfigError"),
        (pod(LOOP, last=exited(3), restarts=4), "failed", "container app exited with 3, 4 restarts"),
        (pod(LOOP, last=exited(0, "Completed"), restarts=2), "failed", "keeps exiting"),
        (pod(LOOP, last=exited(137, "OOMKilled"), restarts=1), "failed", "ran out of memory, 1 restart"),
        (pod(LOOP, last=exited(1), restarts=2, field="initContainerStatuses"), "failed", "exited with 1"),
        (pod(LOOP, {"restartPolicy": "OnFailure"}, exited(1), 2), "progressing", "exited with 1"),
        (pod(exited(3), restarts=2), "failed", "exited with 3, 2 restarts"),
        (pod(exited(3)), "progressing", "not ready"),
    ],
)
def test_pods(obj, status, message):
    check(obj, status, message)


BALANCED = {"type": "LoadBalancer"}
CRD, HPA, CSR = "CustomResourceDefinition", "HorizontalPodAutoscaler", "CertificateSigningRequest"


@pytest.mark.parametrize(
    ("obj", "status", "message"),
    [
        (make("Service"), "ready", "exists"),
        (make("Service", BALANCED, loadBalancer={}), "progressing", "waiting for an address"),
        (make("Service", BALANCED, loadBalancer={"ingress": [{"ip": "192.0.2.1"}]}), "ready", "192.0.2.1"),
        (make("Ingress"), "progressing", "waiting for an address"),
        (make("Ingress", loadBalancer={"ingress": [{"hostname": "a.example"}]}), "ready", "a.example"),
        (make("Ingress", loadBalancer={"ingress": [{}]}), "ready", "publishes no address"),
        (make("PersistentVolumeClaim", phase="Bound"), "ready", "bound"),
        (make("PersistentVolumeClaim", phase="Pending"), "progressing", "not bound"),
        (make("PersistentVolumeClaim", phase="Lost"), "failed", "lost"),
        (make("PersistentVolume", phase="Available"), "ready", "available"),
        (make("PersistentVolume", phase="Released"), "ready", "claimRef"),
        (make("PersistentVolume", phase="Pending"), "progressing", "not available"),
        (make("PersistentVolume", phase="Failed"), "failed", "reclaimed"),
        (make("Namespace", phase="Active"), "ready", "active"),
        (make("Namespace", phase="Terminating"), "failed", "being deleted"),
        (make("Node", {}, "Ready Unknown NodeStatusUnknown"), "progressing", "NodeStatusUnknown"),
        (make("APIService", {}, "Available True"), "ready", "available"),
        (make("APIService", {}, "Available False MissingEndpoints"), "progressing", "MissingEndpoints"),
        (make(CRD), "progressing", "not established"),
        (make(CRD, {}, "Established False Installing"), "progressing", "Installing"),
        (make(CRD, {}, "NamesAccepted True", "Established True"), "ready", "established"),
        (make(CRD, {}, "NamesAccepted False KindConflict"), "failed", "KindConflict"),
        (make(CSR), "progressing", "not approved"),
        (make(CSR, {}, "Denied True"), "failed", "denied"),
        (make(CSR, {}, "Approved True", certificate="abc"), "ready", "issued"),
        (make("PodDisruptionBudget", {}, "DisruptionAllowed False InsufficientPods"), "ready", "allowed: 0"),
        (make("PodDisruptionBudget", {}, "DisruptionAllowed False SyncFailed"), "progressing", "cannot"),
        (make(HPA), "progressing", "its controller"),
        (make(HPA, {}, "AbleToScale True", "ScalingActive True"), "ready", "able to scale"),
        (make(HPA, {}, "AbleToScale False FailedGetScale"), "progressing", "FailedGetScale"),
        (make(HPA, {}, "AbleToScale True", "ScalingActive False NoMetric"), "progressing", "NoMetric"),
        (make(HPA, {}, "AbleToScale True", "ScalingActive False ScalingDisabled"), "ready", "scaled to zero"),
    ],
)
def test_infrastructure(obj, status, message):
    check(obj, status, message)


@pytest.mark.parametrize(
    ("packed", "status"),
    [
        (json.dumps([{"type": "AbleToScale", "status": "True"}]), "ready"),
        (json.dumps([{"type": "AbleToScale", "status": "False"}]), "progressing"),
        ("not json", "progressing"),
        ("[" * 100_000, "progressing"),
    ],
    ids=["able", "unable", "garbage", "deep"],
)
def test_a_v1_autoscaler_has_its_conditions_in_an_annotation(packed, status):
    metadata = {"annotations": {"autoscaling.alpha.kubernetes.io/conditions": packed}}
    assert assess({"apiVersion": "autoscaling/v1", "kind": HPA, "metadata": metadata}).status == status


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [
        ("v1", "ConfigMap"),
        ("v1", "Secret"),
        ("v1", "ServiceAccount"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding"),
        ("networking.k8s.io/v1", "NetworkPolicy"),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
        ("storage.k8s.io/v1", "StorageClass"),
    ],
)
def test_a_built_in_kind_without_health_is_ready(api_version, kind):
    assert assess({"apiVersion": api_version, "kind": kind}).status == "ready"


@pytest.mark.parametrize("kind", [*sorted(API_VERSIONS.keys() - {"CronJob"}), "Pod", "PersistentVolumeClaim"])
@pytest.mark.parametrize("status", [None, {}, {"conditions": None}])
def test_a_fresh_object_is_progressing(kind, status):
    assert assess({**make(kind), "status": status}).status == "progressing"


def test_a_terminating_object_fails_and_names_its_finalizers():
    obj = replicas("Deployment")
    obj["metadata"] |= {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["example.com/hold"]}
    check(obj, "failed", "being deleted, held by example.com/hold")
