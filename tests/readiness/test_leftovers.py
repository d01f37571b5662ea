"""Pods and claims that keep a workload broken after its cause is mended."""

import time
from datetime import UTC, datetime

import pytest
from support.clusters import eventually
from support.manifests import claim, config_map, container, template, workload

from tasklib.events import Warn
from tasklib.helm.manifests import as_stored
from tasklib.readiness.diagnosis.causes import is_outdated

PROVISIONED = {"volume.kubernetes.io/storage-provisioner": "disks"}
BROKEN = container(envFrom=[{"secretRef": {"name": "absent"}}])


def made(storage_class="typo", phase="Pending", annotations=None, **spec):
    obj = claim("data", storage_class) | {"status": {"phase": phase}}
    obj["metadata"]["annotations"] = annotations
    obj["spec"] |= spec
    return obj


@pytest.mark.parametrize(
    ("live", "wanted", "is_older", "is_failing", "expected"),
    [
        (made(), "fast", True, False, True),
        (made("fast", accessModes=["ReadWriteMany"]), "fast", True, False, True),
        (made("fast"), "fast", True, True, False),
        (made(annotations=PROVISIONED), "fast", True, False, False),
        (made(annotations=PROVISIONED), "fast", True, True, True),
        (made(), None, True, True, True),
        (made("default"), None, True, False, False),
        (made("default"), None, False, True, False),
        # These may hold data, or be about to.
        *((made(phase=each), "fast", True, True, False) for each in ("Bound", "Lost")),
        (made(volumeName="old"), "fast", True, True, False),
        (made(dataSourceRef={"name": "backup"}), "fast", True, True, False),
    ],
)
def test_only_an_unused_claim_of_another_template_is_outdated(live, wanted, is_older, is_failing, expected):
    now = as_stored(claim("data", wanted))
    assert is_outdated(live, now, predates_template=is_older, is_failing=is_failing) is expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "strategy", "is_left_over"),
    [
        ("StatefulSet", {"type": "OnDelete"}, True),
        ("DaemonSet", {"type": "OnDelete"}, True),
        ("StatefulSet", {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}, False),
    ],
)
def test_a_broken_pod_that_the_strategy_does_not_replace(live_site, kind, strategy, is_left_over):
    site, broken = live_site, workload("db", BROKEN, kind=kind)
    broken["spec"]["updateStrategy"] = strategy
    subject = site.create(broken)
    assert site.verify(subject, fail_after=0)[0].leftovers == ()
    site.patch(kind, "db", {"spec": {"template": template("db")}})
    [finding], [pod] = site.verify(subject, fail_after=0), site.cluster.list("pod", site.namespace)
    name = pod["metadata"]["name"]
    assert (finding.status, finding.leftovers) == ("failed", (f"pod/{name}",) * is_left_over)
    if is_left_over:
        site.cluster.delete("pod", name, site.namespace)
        assert site.verify(subject)[0].status == "ready"


def test_a_back_off_is_told_at_once_and_not_waited_for_beyond_the_deadline(site):
    """The status is written here, since a kubelet takes five minutes to back off this far."""
    subject = site.create(workload("web", nodeSelector={"no-such": "node"}))
    name = eventually(lambda: site.cluster.list("pod", site.namespace))[0]["metadata"]["name"]
    eventually(lambda: site.cluster.get("pod", name, site.namespace)["status"].get("conditions"))
    then = datetime.fromtimestamp(time.time() - 10, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    waiting = {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container=web"}
    crashed = {
        "name": "web",
        "image": "web",
        "imageID": "",
        "ready": False,
        "restartCount": 6,
        "state": {"waiting": waiting},
        "lastState": {"terminated": {"exitCode": 3, "startedAt": then, "finishedAt": then}},
    }
    site.patch("pod", name, {"status": {"containerStatuses": [crashed]}}, "status")
    began = time.monotonic()
    finding, _ = site.verify(subject, site.create(config_map("mended")), timeout=240, fail_after=0)
    assert (finding.status, finding.leftovers) == ("failed", (f"pod/{name}",))
    assert time.monotonic() - began < 240
    assert f"delete pod/{name}" in str([each for each in site.seen.events if isinstance(each, Warn)])
