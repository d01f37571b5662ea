"""Verdicts on custom resources, one convention at a time."""

import pytest

from tasklib.readiness import Verdict, assess


def conditions(*entries, **extra):
    """Each entry is "Type Status [Reason]"."""
    keys = ("type", "status", "reason")
    return {"conditions": [dict(zip(keys, entry.split(), strict=False)) | extra for entry in entries]}


def widget(status, spec=None, kind="Widget", api_version="example.com/v1"):
    metadata = {"name": "w", "generation": 2}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("Ready True", "ready"),
        ("ready true", "ready"),
        ("Ready False", "progressing"),
        ("Ready Unknown", "progressing"),
        ("Ready False InstallFailed", "progressing"),
        ("Ready False, Stalled True", "failed"),
        ("Failed True", "failed"),
        ("ACME.Terminal True", "failed"),
        ("BackupFailed True", "progressing"),
        ("Complete True JobFailed", "progressing"),
        ("Available True, Degraded True", "progressing"),
        ("Available True, Degraded False, Progressing False, Upgradeable False", "ready"),
        ("Available True, Progressing True", "progressing"),
        ("Available True, Progressing True NewReplicaSetAvailable", "ready"),
        ("Available True, Progressing False ProgressDeadlineExceeded", "failed"),
        ("Ready True, Reconciling True", "progressing"),
        ("Ready True, Synced False", "progressing"),
        ("Ready True, Active False ScalerNotActive, Fallback False NoFallbackFound", "ready"),
        ("Ready True, MetricsReady False", "ready"),
        ("Ready True, MetricsReady False ScrapeError", "progressing"),
        ("Ready True, Warning True Deprecated, Warning True UnknownField", "ready"),
        ("Ready True, DeadLetterSinkResolved True, FailureDomainsReady True", "ready"),
        ("Ready True ScaledDown, ScalingActive True", "ready"),
        ("DatabaseReady True, CacheReady False", "progressing"),
        ("DatabaseReady True, NoWarnings True, UpdateAvailable False", "ready"),
        ("DatabaseReady True, NoWarnings False", "ready"),
        ("NoErrors False", "progressing"),
        ("NotReady True", "progressing"),
        ("Discovered False", "progressing"),
        ("Ready False, Paused True", "suspended"),
        ("Synced False ReconcilePaused", "suspended"),
        ("Pending True, Error True, Pending True, Ready True", "ready"),
        ("Ready True, Error True, Ready True, Error True", "progressing"),
        ("SyncError", "progressing"),
        ("Degraded False", "unverified"),
        ("Launched True", "unverified"),
        ("Purple False", "unverified"),
    ],
)
def test_conditions(entries, expected):
    assert assess(widget(conditions(*entries.split(", ")))).status == expected


@pytest.mark.parametrize("key", ["phase", "state", "status", "health", "currentState"])
@pytest.mark.parametrize(
    ("expected", "phases"),
    [
        ("ready", "Ready|RUNNING|green|UpToDate|ProvisioningComplete|Cluster in healthy state"),
        ("progressing", "Pending|CREATE_IN_PROGRESS|not-ready|OutOfSync|ScalingUp|Frobnicating|New"),
        ("progressing", "Error|Degraded|red|HEALTH_WARN|Unknown|WaitingForReady|CompletedWithErrors"),
        ("failed", "Failed|UPGRADE_FAILED|Rejected"),
        ("suspended", "Paused|suspended"),
        ("unverified", "Purple|3|"),
    ],
)
def test_phases(key, expected, phases):
    verdicts = {phase: assess(widget({key: phase})).status for phase in phases.split("|")}
    assert verdicts == dict.fromkeys(verdicts, expected)


READY = conditions("Ready True")


@pytest.mark.parametrize(
    ("status", "spec", "expected"),
    [
        (None, None, "unverified"),
        ({"conditions": None}, None, "unverified"),
        ({"conditions": [], "observedGeneration": 2}, None, "unverified"),
        ("Ready", None, "ready"),
        ({"conditions": [{"type": "Ready", "status": True}]}, None, "ready"),
        ({"conditions": [{"type": "Ready", "status": False}]}, None, "progressing"),
        ({**READY, "observedGeneration": 1}, None, "progressing"),
        ({**READY, "observedGeneration": "1"}, None, "progressing"),
        ({**READY, "observedGeneration": "2"}, None, "ready"),
        ({**READY, "observedGeneration": "7d9f6c"}, None, "ready"),
        (conditions("Ready True", observedGeneration=1), None, "progressing"),
        (conditions("Failed True", observedGeneration=1), None, "progressing"),
        ({"phase": "Failed", **conditions("Ready False", observedGeneration=1)}, None, "progressing"),
        ({"phase": "Failed", "observedGeneration": 1}, None, "progressing"),
        ({"phase": "Upgrading", **READY}, None, "progressing"),
        ({"phase": "Replicating", **READY}, None, "ready"),
        ({"ready": True}, None, "ready"),
        ({"healthy": False, "phase": "Running"}, None, "progressing"),
        ({"databaseReady": False}, None, "progressing"),
        ({"unhealthy": False, "notReady": False}, None, "unverified"),
        ({"updateAvailable": False}, None, "unverified"),
        ({"errors": ["no such bucket"], "phase": "Active"}, None, "progressing"),
        ({"errors": [], "error": "", "phase": "Active"}, None, "ready"),
        ({"lastError": "timeout", "phase": "Active"}, None, "ready"),
        ({"readyReplicas": 3}, {"replicas": 3}, "ready"),
        ({"readyReplicas": 2, **READY}, {"replicas": 3}, "progressing"),
        ({"readyReplicas": 3, "updatedReplicas": 1}, {"replicas": 3}, "progressing"),
        ({"availableNodes": 1, "expectedNodes": 2}, None, "progressing"),
        ({"availableAddresses": 1, "totalAddresses": 9}, None, "unverified"),
        ({"ready": "1/3"}, None, "progressing"),
        ({"ready": "3/3"}, None, "ready"),
        (conditions("Available False"), {"replicas": 0}, "ready"),
        (conditions("Ready False"), {"suspend": True}, "suspended"),
        (READY, {"paused": False}, "ready"),
        (conditions("Synced True"), {"forProvider": {}}, "progressing"),
        (conditions("Synced True", "Ready True"), {"forProvider": {}}, "ready"),
        ({"parents": [conditions("Accepted True", "ResolvedRefs True")]}, None, "ready"),
        ({"parents": [conditions("Accepted True"), conditions("Accepted False")]}, None, "progressing"),
        ({"parents": [conditions("Accepted True", observedGeneration=1)]}, None, "progressing"),
        (
            {"listeners": [conditions("Conflicted True")], **conditions("Programmed True")},
            None,
            "progressing",
        ),
        ({"health": {"status": "Degraded"}}, None, "progressing"),
        ({"tasks": [{"state": "FAILED"}]}, None, "progressing"),
        ({"steps": [{"phase": "Failed"}], "phase": "Succeeded"}, None, "ready"),
        ({"history": [{"status": "failed"}], "phase": "Deployed"}, None, "ready"),
    ],
)
def test_other_conventions(status, spec, expected):
    assert assess(widget(status, spec)).status == expected


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        ("Database", {"phase": "Running"}, "ready"),
        ("TrainingJob", {"phase": "Running"}, "progressing"),
        ("ScheduledBackup", {"phase": "Running"}, "ready"),
        ("TrainingJob", conditions("Running True", "Succeeded True"), "ready"),
        ("TaskRun", conditions("Succeeded False TaskRunTimeout"), "failed"),
        ("Binding", conditions("Succeeded False CreateFailed"), "progressing"),
    ],
)
def test_a_kind_named_like_a_job_is_judged_like_one(kind, status, expected):
    assert assess(widget(status, kind=kind)).status == expected


@pytest.mark.parametrize(
    ("api_version", "kind", "status", "expected"),
    [
        ("serving.knative.dev/v1", "Service", conditions("Ready False"), "progressing"),
        ("example.com/v1", "Deployment", READY, "ready"),
        ("example.com/v1", "ConfigMap", None, "unverified"),
        ("gateway.networking.k8s.io/v1", "ReferenceGrant", None, "unverified"),
        ("gateway.networking.k8s.io/v1", "HTTPRoute", {"parents": []}, "progressing"),
        ("cert-manager.io/v1", "Certificate", None, "progressing"),
        ("example.com/v1", "Certificate", None, "unverified"),
    ],
)
def test_a_kind_is_known_by_its_group_too(api_version, kind, status, expected):
    assert assess(widget(status, kind=kind, api_version=api_version)).status == expected


def test_a_pause_annotation_suspends():
    obj = widget(READY)
    obj["metadata"]["annotations"] = {"example.com/paused": "true"}
    assert assess(obj) == Verdict("suspended", "the annotation example.com/paused is set")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (conditions("Ready False NoIssuer", message="not\nfound"), "Ready=False (NoIssuer): not found"),
        (
            {"listeners": [{"name": "https", **conditions("Accepted False")}]},
            "listeners https: Accepted=False",
        ),
        ({"phase": "Error", "message": "disk full"}, "phase is Error: disk full"),
        ({"replicas": 3, "readyReplicas": 2}, "2 of 3 replicas ready"),
        ({"phase": "Purple"}, "shows no sign of health: the meaning of 'Purple' is not known"),
    ],
)
def test_the_message_names_the_evidence(status, message):
    assert assess(widget(status)).message == message
