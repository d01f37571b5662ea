"""Which Secrets a pod reads, and when its log has to be withheld."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from support import access

from tasklib.kube.pod_logs import LogWithheld, PodSecrets, secrets_read_by
from tasklib.readiness.health import LogSource
from tasklib.readiness.waiting import monitor
from tasklib.redaction import Redactor

SPEC = {
    "initContainers": [
        {"name": "init", "envFrom": [{"secretRef": {"name": "a"}}, {"configMapRef": {"name": "x"}}]}
    ],
    "containers": [
        {
            "name": "main",
            "env": [
                {"name": "B", "valueFrom": {"secretKeyRef": {"name": "b", "optional": True}}},
                {"name": "C"},
            ],
            "volumeMounts": [{"name": "plain"}, {"name": "mixed"}],
        }
    ],
    "volumes": [
        {"name": "plain", "secret": {"secretName": "c"}},
        {
            "name": "mixed",
            "projected": {"sources": [{"configMap": {"name": "x"}}, {"secret": {"name": "d"}}]},
        },
        {"name": "unmounted", "secret": {"secretName": "x"}},
    ],
}


def test_a_pod_reads_secrets_as_variables_and_as_files():
    assert list(secrets_read_by(SPEC)) == [("a", False), ("b", True), ("c", False), ("d", False)]
    assert list(secrets_read_by(SPEC, "init")) == [("a", False)]


@pytest.fixture
def secret(cluster, namespace):
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"PW": "pw1"}}
    return cluster.create(manifest, namespace)


def pod_beside(secret, started=60, restarted=None, **reference):
    """The times are in seconds since the Secret was made."""

    def run(seconds):
        created = datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
        return {"startedAt": (created + timedelta(seconds=seconds)).isoformat()}

    status = {"name": "main", "state": {"running": run(restarted or started)}}
    status["lastState"] = {"terminated": run(started)} if restarted else {}
    containers = [
        {"name": "main", "envFrom": [{"secretRef": {"name": "db", **reference}}]},
        {"name": "proxy"},
    ]
    return {
        "metadata": secret["metadata"],
        "spec": {"containers": containers},
        "status": {"containerStatuses": [status]},
    }


def test_both_values_of_a_rotated_secret_are_hidden(cluster, namespace, secret):
    redactor, pod = Redactor(), pod_beside(secret, started=0)
    secrets = PodSecrets(cluster.client, redactor)
    secrets.learn(pod, "main")
    cluster.patch("secret", "db", namespace, {"stringData": {"PW": "pw2"}})
    secrets.refresh()
    secrets.learn(pod, "main")
    assert redactor.hide("pw1 pw2") == "[secret] [secret]"


def test_a_run_that_is_older_than_its_secret_is_withheld(cluster, secret):
    secrets, pod = PodSecrets(cluster.client, Redactor()), pod_beside(secret, started=-60, restarted=60)
    secrets.learn(pod, "main")
    with pytest.raises(LogWithheld, match="db has changed since"):
        secrets.learn(pod, "main", previous=True)


def test_a_diagnosis_does_not_fall_back_to_the_log_of_such_a_run(cluster, namespace, secret, monkeypatch):
    pod = pod_beside(secret, started=-60, restarted=60)
    client = SimpleNamespace(get=lambda path: pod if "/pods/" in path else cluster.client.get(path))
    monkeypatch.setattr(monitor, "_read", lambda _client, _source, previous: ["old password"] * previous)
    with pytest.raises(LogWithheld, match="db has changed since"):
        monitor._tail(client, LogSource(namespace, "db", "main"), Redactor())


def test_a_secret_that_is_gone_withholds_the_log_unless_it_is_optional(cluster, secret):
    secrets = PodSecrets(cluster.client, Redactor())
    secrets.learn(pod_beside(secret, name="other", optional=True), "main")
    with pytest.raises(LogWithheld, match="other is gone"):
        secrets.learn(pod_beside(secret, name="other"), "main")


def test_a_forbidden_secret_withholds_only_its_own_containers_log(cluster, namespace, secret):
    redactor, pod = Redactor(), pod_beside(secret)
    secrets = PodSecrets(cluster.as_token(access.new_account(cluster, namespace, "guest")), redactor)
    secrets.learn(pod, "proxy")
    with pytest.raises(LogWithheld, match="no permission to read its Secret db"):
        secrets.learn(pod, "main")
    redactor.shows_logs = True
    secrets.learn(pod, "main")
