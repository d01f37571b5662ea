"""The simulated node's decisions."""

from datetime import UTC, datetime

import pytest

from tasklib.sandbox import simulation

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def pod(ready_after="0", owner="ReplicaSet", **spec):
    annotations = {simulation.READY_AFTER: ready_after}
    metadata = {"resourceVersion": "7", "annotations": annotations, "ownerReferences": [{"kind": owner}]}
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "any"}], **spec}}


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("5", 5), ("0.25", 0.25), (" 5s\n", 5)])
def test_ready_after_is_seconds(text, seconds):
    assert simulation.ready_after(pod(text)) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1", "nan", "inf", "1e99", "5m", "5ms"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="number of seconds"):
        simulation.ready_after(pod(text))


@pytest.mark.parametrize(
    ("ready_after", "owner", "phase", "ready", "delayed"),
    [
        ("0", "ReplicaSet", "Running", True, False),
        ("5", "ReplicaSet", "Running", False, True),
        ("0", "Job", "Succeeded", False, False),
        ("5", "Job", "Running", False, True),
    ],
)
def test_the_first_status(ready_after, owner, phase, ready, delayed):
    status = simulation.started(pod(ready_after, owner), NOW)
    assert (status["phase"], status["containerStatuses"][0]["ready"]) == (phase, ready)
    assert simulation.is_delayed({"status": status}) == delayed


def test_a_sidecar_keeps_running():
    first = [{"name": "init", "image": "any"}, {"name": "sidecar", "image": "any", "restartPolicy": "Always"}]
    statuses = simulation.started(pod(initContainers=first), NOW)["initContainerStatuses"]
    assert [list(status["state"]) for status in statuses] == [["terminated"], ["running"]]


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({"type": "ClusterIP"}, {}),
        ({"type": "LoadBalancer", "loadBalancerClass": "example.com/other"}, {}),
        ({"type": "LoadBalancer"}, {"loadBalancer": {"ingress": [{"hostname": "set.example.com"}]}}),
    ],
)
def test_other_services_are_left_alone(spec, status):
    assert simulation.load_balancer({"kind": "Service", "spec": spec, "status": status}) is None
