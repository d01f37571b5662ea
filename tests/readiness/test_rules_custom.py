"""Verdicts on custom resources, one convention at a time. The cases are model-labelled."""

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
        ("Created True, Scheduled True", "unverified"),
        ("Running True, Initialized False", "progressing"),
        ("Available True, MachinesReady False", "progressing"),
        ("Available True, MetricsReady False MonitoringDisabled", "ready"),
        ("Available True, Progressing False RolloutAborted", "progressing"),
        ("Available True, Progressing Unknown RolloutPaused", "suspended"),
        ("Available True, Progressing False AsExpected", "ready"),
        ("Available True, Progressing Unknown WaitingForPod", "progressing"),
        ("InstallPending True RequiresApproval", "suspended"),
        ("Available Degraded", "progressing"),
        ("Ready Successful", "ready"),
        ("Ready", "ready"),
        ("Database Failed", "progressing"),
        ("Ready True, ACK.ResourceSynced False", "progressing"),
        ("Ready True, LastBackupSucceeded False LastBackupFailed", "ready"),
        ("Running True, LiveMigratable False DisksNotLiveMigratable, ScalingLimited True", "ready"),
        ("Ready True, Valid False", "progressing"),
        ("Accepted True ListenersNotValid, Programmed True", "progressing"),
        ("Synced True NotChanged, MetricsReady True NotConfigured", "ready"),
        ("Active False FlavorNotFound", "progressing"),
        ("NoMatchingInstance True", "progressing"),
        ("UpdateAvailable True", "unverified"),
        ("Throttled False NotThrottled, Drifted False", "unverified"),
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
        ("progressing", "RollingOut|ROLLED_BACK|ImagePullBackOff|NotFound|Unprovisioned|NonCompliant|1/2"),
        ("progressing", "RequiresApproval|reconcileerror|ApplyingChanges|1/2 ready"),
        ("progressing", "Initial|Bootstrap|Upgrade|SUCCEEDING"),
        ("ready", "RolledOut|InSync|Compliant|AtLatestKnown|Enabled|Streaming|2/2"),
        ("unverified", "Created|Initialized|Scheduled"),
        ("failed", "createfailed|Failed|UPGRADE_FAILED|Rejected"),
        ("suspended", "Paused|suspended"),
        ("unverified", "Purple|3|"),
    ],
)
def test_phases(key, expected, phases):
    verdicts = {phase: assess(widget({key: phase})).status for phase in phases.split("|")}
    assert verdicts == dict.fromkeys(verdicts, expected)


READY = conditions("Ready True")
HALF_UPDATED = {"replicas": 2, "readyReplicas": 2, "updatedReplicas": 1}
BOTH_VERSIONS = {"replicas": 4, "availableReplicas": 2, "updatedReplicas": 2}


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
        ({**READY, "lastGeneration": 1}, None, "progressing"),
        ({**READY, "lastGeneration": 1, "observedGeneration": 2}, None, "ready"),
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
        # Conditions in other places and shapes
        ({"conditions": {"Ready": {"status": "False"}}}, None, "progressing"),
        ({"condition": {"type": "Ready", "status": "True"}}, None, "ready"),
        ({"clusterConditions": conditions("Ready False")["conditions"]}, None, "progressing"),
        ({"shards": [{"replicas": [conditions("Ready False")]}]}, None, "progressing"),
        ({"conditions": []}, None, "progressing"),
        (conditions("Ready True", observedGeneration=0), None, "ready"),
        (conditions("Ready True", "CacheReady False Error", severity="Warning"), None, "ready"),
        (conditions("IPsAvailable Unknown", message="250"), None, "unverified"),
        # Counters
        ({"numberReady": 1, "desiredNumberScheduled": 2}, None, "progressing"),
        ({"numberReady": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2}, None, "ready"),
        ({"ready": 2, "size": 3, "state": "ready"}, None, "progressing"),
        ({"readyReplicaCount": 1}, {"size": 2}, "progressing"),
        ({"nodesReady": 3, "nodeCount": 3}, None, "ready"),
        ({"available": 1, "total": 9}, None, "unverified"),
        ({"unavailableReplicas": 1, "phase": "Running"}, None, "progressing"),
        ({"unavailableReplicas": 1, "availableReplicas": 3}, {"replicas": 3}, "ready"),
        ({"replicas": 3, "updatedReplicas": 3}, {"replicas": 3}, "progressing"),
        ({"replicas": 4, "updatedReplicas": 3, "readyReplicas": 4}, {"replicas": 3}, "progressing"),
        ({"replicas": 3}, {"replicas": 3}, "unverified"),
        ({"ready": 2, "replicas": 3}, None, "progressing"),
        ({"currentHealthy": 3, "expectedMachines": 3}, None, "ready"),
        ({"desiredReplicas": 2}, {"maxReplicas": 5}, "unverified"),
        ({"expectedNodes": 1}, None, "progressing"),
        (HALF_UPDATED, {"replicas": 2}, "progressing"),
        (HALF_UPDATED, {"replicas": 2, "updateStrategy": {"partition": 1}}, "ready"),
        (HALF_UPDATED, {"replicas": 2, "updateStrategy": {"type": "OnDelete"}}, "ready"),
        (HALF_UPDATED, {"replicas": 2, "updateStrategy": {"paused": True}}, "suspended"),
        (HALF_UPDATED, {"replicas": 2, "updateStrategy": {"partition": "50%"}}, "ready"),
        (HALF_UPDATED, {"replicas": 2, "rolloutStrategy": {"rolling": {"partition": 1}}}, "ready"),
        ({**HALF_UPDATED, "updatedReplicas": 0}, {"updateStrategy": {"partition": 1}}, "progressing"),
        (BOTH_VERSIONS, {"replicas": 2, "strategy": {"canary": {}}}, "progressing"),
        (BOTH_VERSIONS, {"replicas": 2, "strategy": {"blueGreen": {}}}, "ready"),
        (BOTH_VERSIONS, {"replicas": 2, "strategy": {"canary": {"trafficRouting": {"alb": {}}}}}, "ready"),
        ({"matchedPods": 3, "readyPods": 3, "updatedPods": 1}, None, "progressing"),
        ({"state": "ready", "desiredWorkerReplicas": 2}, None, "progressing"),
        ({"availableNodes": 3, "health": "green"}, {"nodeSets": [{"count": 3}, {"count": 2}]}, "progressing"),
        ({"availableNodes": 3}, {"nodePools": [{"replicas": 3}]}, "ready"),
        ({"scale": {"statusReplicas": "0/0"}}, None, "unverified"),
        ({"version": "8", "targetVersion": "9", "phase": "Running"}, None, "progressing"),
        ({"currentVersion": "1", "targetVersion": "2", "phase": "Running"}, None, "progressing"),
        ({"scale": {"statusReplicas": "0/1"}}, None, "progressing"),
        ({"quota": "1/9", "phase": "Active"}, None, "ready"),
        # Flags
        ({"abort": True, **READY}, None, "failed"),
        ({"abort": False, "paused": False, **READY}, None, "ready"),
        ({"pauseConditions": [{"reason": "CanaryPauseStep"}], **READY}, None, "suspended"),
        ({"readyToUse": False}, None, "progressing"),
        ({"isReady": True}, None, "ready"),
        ({"isRollingUpdate": True, "phase": "ready"}, None, "progressing"),
        ({"upgradeInProgress": True, "phase": "Running"}, None, "progressing"),
        # The text of errors, and words that only look like one
        ({"failureMessage": "no quota", "phase": "Running"}, None, "progressing"),
        ({"message": "Failed to reach the broker", "phase": "Running"}, None, "progressing"),
        ({"reason": "ImagePullBackOff"}, None, "progressing"),
        ({"validationMessages": [{"level": "Error", "message": "no such gateway"}]}, None, "progressing"),
        ({"members": {"ready": ["a"], "unready": ["b"]}, "phase": "Running"}, None, "progressing"),
        ({"validationMessages": [{"level": "Warn", "message": "no mTLS"}]}, None, "unverified"),
        ({"validationMessages": [{"level": "ERROR", "type": {"code": "IST0101"}}]}, None, "progressing"),
        ({"message": "workload not found", "phase": "Running"}, None, "progressing"),
        ({"logging": {"level": "error"}, "phase": "Running"}, None, "ready"),
        ({"message": "12 synced, 0 failed", "phase": "Running"}, None, "ready"),
        ({"error": "<nil>", "errors": "0", "ignoreErrors": "true", "phase": "Running"}, None, "ready"),
        ({"config": {"onError": "retry"}, "phase": "Running"}, None, "ready"),
        # Parts against the whole
        ({"storage": {"health": "HEALTH_ERR"}, **READY}, None, "progressing"),
        ({"lastOperation": {"state": "Failed"}, **READY}, None, "progressing"),
        ({"lastOperation": {"state": "Succeeded"}}, None, "unverified"),
        ({"backup": {"state": "Failed"}, "backupStatus": "Failed", **READY}, None, "ready"),
        ({"catalogs": [{"healthy": True}]}, None, "unverified"),
        ({"site": {"health": "Healthy", "pods": {"unavailable": 1}}}, None, "ready"),
        ({"connectorStatus": {"tasks": [{"state": "FAILED"}]}, **READY}, None, "progressing"),
        ({"health": {"queue": {"status": "Failing"}}, **READY}, None, "progressing"),
        ({"atProvider": {"certificates": [{"status": "EXPIRED"}]}, **READY}, None, "ready"),
        ({"jobStatus": {"savepoint": {"state": "FAILED"}}, **READY}, None, "ready"),
        ({"metrics": [{"measurements": [{"phase": "Failed"}]}], "phase": "Successful"}, None, "ready"),
        ({"state": "attached", "robustness": "degraded"}, None, "progressing"),
        ({"phase": "Succeeded", "progress": "2/3"}, None, "ready"),
        ({"phase": "Running", "health": "unknown"}, None, "progressing"),
        ({"phase": "Running", "members": [{"health": "Unknown"}]}, None, "ready"),
        ({"status": "INACTIVE", **conditions("Synced True")}, None, "unverified"),
        ({"status": "True", **conditions("Synced True")}, None, "ready"),
        ({"phase": "Purple", "cache": {"ready": True}}, None, "unverified"),
        (None, {"replicas": 1, "template": {"spec": {"containers": [{}]}}}, "progressing"),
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
        ("RayJob", {"jobStatus": "RUNNING"}, "progressing"),
        ("FlinkSessionJob", {"jobState": "RUNNING"}, "ready"),
        ("Job", {"state": {"phase": "Running"}}, "progressing"),
        ("Experiment", {"phase": "Running"}, "progressing"),
        ("TrainingJob", conditions("Created True"), "progressing"),
        ("BroadcastJob", {"phase": "completed", "desired": 3, "succeeded": 1}, "progressing"),
        ("BroadcastJob", {"phase": "completed", "desired": 3, "succeeded": 3}, "ready"),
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
        ("s3.services.k8s.aws/v1alpha1", "Bucket", None, "progressing"),
        ("monitoring.coreos.com/v1", "PrometheusRule", None, "unverified"),
        ("pxc.percona.com/v1", "PerconaXtraDBCluster", None, "progressing"),
        ("everest.percona.com/v1alpha1", "MonitoringConfig", None, "unverified"),
        ("k8s.mariadb.com/v1alpha1", "PointInTimeRecovery", None, "unverified"),
        ("core.cnrm.cloud.google.com/v1alpha1", "ServiceMapping", None, "unverified"),
        (
            "sparkoperator.k8s.io/v1",
            "ScheduledSparkApplication",
            {"scheduleState": "Scheduled"},
            "unverified",
        ),
        ("flagger.app/v1beta1", "Canary", {"phase": "Initialized"}, "unverified"),
    ],
)
def test_a_kind_is_known_by_its_group_too(api_version, kind, status, expected):
    assert assess(widget(status, kind=kind, api_version=api_version)).status == expected


@pytest.mark.parametrize(
    ("other", "field", "its", "readys", "expected"),
    [
        ("Initializing", "lastTransitionTime", "2024-01-01", "2024-01-02", "ready"),
        ("Error", "lastTransitionTime", "2024-01-01", "2024-01-02", "ready"),
        ("Error", "lastTransitionTime", "2024-01-02", "2024-01-02", "progressing"),
        ("Degraded", "lastTransitionTime", "2024-01-01", "2024-01-02", "progressing"),
        ("Bootstrapped", "observedGeneration", 1, 2, "ready"),
        ("Bootstrapped", "observedGeneration", 1, None, "progressing"),
        ("Programmed", "observedGeneration", 1, 2, "progressing"),
    ],
)
def test_a_condition_that_the_controller_has_moved_on_from_does_not_count(
    other, field, its, readys, expected
):
    entries = [
        {"type": other, "status": "True", field: its},
        {"type": "Ready", "status": "True", field: readys},
    ]
    assert assess(widget({"conditions": entries})).status == expected


@pytest.mark.parametrize(
    ("written", "others", "expected"),
    [
        ({}, [], "ready"),
        ({"lastUpdateTime": "2024-01-03"}, [], "progressing"),
        ({}, [{"type": "HasErrors", "status": "False"}], "progressing"),
    ],
)
def test_an_old_condition_counts_while_the_controller_keeps_it_up(written, others, expected):
    entries = [
        {"type": "RollingUpdate", "status": "True", "lastTransitionTime": "2024-01-01", **written},
        {"type": "Ready", "status": "True", "lastTransitionTime": "2024-01-02"},
    ]
    assert assess(widget({"conditions": entries + others})).status == expected


@pytest.mark.parametrize(
    ("status", "columns", "expected"),
    [
        ({"x": 1}, {"Health": "Green"}, "ready"),
        ({"x": 1}, {"Ready": "False"}, "progressing"),
        ({"x": 1}, {"READY": "1/3"}, "progressing"),
        ({"x": 1}, {"Desired": 3, "Ready": 2}, "progressing"),
        ({"x": 1}, {"Status": "Failed"}, "failed"),
        ({"x": 1}, {"Status": None, "Issuer": "failed-over"}, "unverified"),
        ({"x": 1}, {"Status": "Stored the chart error-pages at revision 3"}, "unverified"),
        ({"phase": "Running"}, {"Health": "Red"}, "progressing"),
        (READY, {"Status": "error-pages"}, "ready"),
    ],
)
def test_printer_columns_decide_where_the_status_does_not(status, columns, expected):
    assert assess(widget(status), columns).status == expected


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
