"""Settling and failing fast, on pods that really run. A false alarm is the fault to look for."""

import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from support.clusters import eventually
from support.deployed import PROVIDER, in_background, urn_of
from support.manifests import MISSING_IMAGE, config_map, container, manifest, service, workload

from tasklib.events import ResourceStep, Warn
from tasklib.kube.errors import Unreachable
from tasklib.readiness.waiting import failfast
from tasklib.readiness.waiting.failfast import FailFast
from tasklib.readiness.waiting.monitor import Monitor

FAIL_AFTER = 1.0
CRASH = container("echo no database; exit 3")
#: Fails definitely at once, and shows no retries, so that nothing waits for the kubelet's back-off.
BAD_NAME = container(image="NOT VALID")
NEVER_READY = {"exec": {"command": ["true"]}, "initialDelaySeconds": 600}
STACK = "urn:pulumi:dev::app::pulumi:pulumi:Stack::app-dev"
BUCKET = ResourceStep("urn:pulumi:dev::app::aws:s3/bucket:Bucket::b", "create", "started", "aws-provider")
RELEASE = ResourceStep("urn:pulumi:dev::app::kubernetes:helm.sh/v3:Release::r", "create", "started", PROVIDER)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(failfast, "SLOW_STEP", 0.1)


def step(obj, phase="started", op="create"):
    return ResourceStep(urn_of(obj), op, phase, PROVIDER, obj, obj if phase == "done" else {})


@contextmanager
def running(site, *subjects, client_for=None):
    client_for = client_for or {PROVIDER: site.client}.get
    with FailFast(
        client_for, subjects, site.runtime, namespace=site.namespace, fail_after=FAIL_AFTER
    ) as watch:
        watch.observe(ResourceStep(STACK, "create", "started"))
        yield watch


def begin(site, watch, *objects):
    for obj in objects:
        watch.observe(step(obj))
        site.create(obj)


def stays_quiet(watch, seconds=2 * FAIL_AFTER):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert watch.verdict() is None
        time.sleep(0.05)


def restarts(site, app):
    pods = [
        pod for pod in site.cluster.list("pods", site.namespace) if pod["metadata"]["labels"]["app"] == app
    ]
    return max(
        (each["restartCount"] for pod in pods for each in pod["status"].get("containerStatuses", ())),
        default=0,
    )


def backing_off(site, app):
    """Until its next restart, which is at least ten seconds after the last crash."""
    eventually(lambda: restarts(site, app))


def needs_database(site):
    """A pod that crashes until the config map `db` has a key; the kubelet reads that anew at each start."""
    site.create(config_map("db"))
    source = {"configMapKeyRef": {"name": "db", "key": "up", "optional": True}}
    script = 'test "$UP" || exit 3; exec sleep 3600'
    return workload("web", container(script, env=[{"name": "UP", "valueFrom": source}]))


def test_an_unchanged_up_asks_the_cluster_nothing(site, proxy):
    obj = workload("web", replicas=0)
    with running(site, site.create(obj)) as watch:
        watch.observe(step(obj, op="same"))
        watch.observe(replace(step(obj), planning=True))
        stays_quiet(watch, 0.5)
    assert proxy.seen == []


@pytest.mark.slow
def test_only_a_stack_with_nothing_else_under_way_is_interrupted(live_site, live_group):
    site, database = live_site, manifest(f"{live_group}/v1", "Database", "db")
    with running(site) as watch:
        begin(site, watch, workload("web", BAD_NAME))
        [finding] = eventually(watch.verdict)
        assert (finding.resource, finding.status) == ("Deployment/web", "failed")
        assert site.seen.wait_for("NOT VALID").urn == finding.urn
        for other in (BUCKET, RELEASE):
            watch.observe(other)
            stays_quiet(watch)
            watch.observe(replace(other, phase="done"))
            stays_quiet(watch, FAIL_AFTER / 2)
            eventually(watch.verdict)
        begin(site, watch, database)
        site.report(live_group, "db", ready=False)
        watch.observe(step(database, "done"))
        stays_quiet(watch)
        site.report(live_group, "db", ready=True)
        eventually(watch.verdict)
        begin(site, watch, workload("huge", container(resources={"requests": {"cpu": "1000"}})))
        site.seen.wait_for("cannot be scheduled")
        stays_quiet(watch)


@pytest.mark.slow
def test_a_finished_helm_release_that_is_still_starting_holds_the_verdict_back(live_site):
    site = live_site
    site.create(workload("db", container(resources={"requests": {"cpu": "1000"}})))
    outputs = {"namespace": site.namespace, "resourceNames": {"Deployment.apps/apps/v1": ["db"]}}
    with running(site) as watch:
        watch.observe(replace(RELEASE, phase="done", outputs=outputs))
        begin(site, watch, workload("web", BAD_NAME))
        site.seen.wait_for("NOT VALID")
        stays_quiet(watch)
        site.patch("deploy", "db", {"spec": {"replicas": 0}})
        eventually(watch.verdict)


@pytest.mark.slow
def test_what_it_cannot_see_it_has_no_verdict_on(live_site):
    def unreachable(_provider):
        raise Unreachable("no way")

    site, obj = live_site, workload("web", BAD_NAME)
    assert site.verify(site.create(obj), fail_after=0)[0].status == "failed"
    for client_for in (unreachable, lambda _: None, {PROVIDER: site.account()}.get):
        with running(site, client_for=client_for) as watch:
            watch.observe(step(obj))
            stays_quiet(watch)
    assert not any(isinstance(event, Warn) for event in site.seen.events)


@pytest.mark.slow
def test_several_failures_and_their_service_are_diagnosed_together(live_site, monkeypatch):
    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "key"}}}
    broken = {
        "web": (CRASH | {"readinessProbe": NEVER_READY}, "exited with 3"),
        "pull": (container(image=MISSING_IMAGE, imagePullPolicy="Always"), "cannot pull"),
        "env": (container(env=[secret]), "Secret absent does not exist"),
    }
    with running(live_site) as watch:
        begin(live_site, watch, *(workload(name, each) for name, (each, _) in broken.items()), service("web"))
        findings = eventually(watch.verdict, timeout=120)
        progress = []
        monkeypatch.setattr(Monitor, "note_progress", lambda _monitor, moment: progress.append(moment))
        watch.observe(step(service("web"), "done"))
        eventually(watch.verdict)
    assert progress == [], "a Service that Pulumi lets pass without endpoints must not restart the clock"
    words = [*(words for _, words in broken.values()), "no ready endpoints"]
    assert all(each in finding.message for each, finding in zip(words, findings, strict=True))
    assert findings[0].logs == ("no database",)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Deployment", "Database", "Database without managedFields"])
def test_a_pod_that_crashes_only_until_its_database_is_up_is_left_alone(live_site, live_group, kind):
    site = live_site
    if kind != "Deployment":
        # The server never tracks the fields of an object that was created without any.
        spec = {"spec": {"size": 1}} if kind == "Database" else {}
        database = site.create(manifest(f"{live_group}/v1", "Database", "db", **spec))
    else:
        database = site.create(workload("db", container(resources={"requests": {"cpu": "1000"}})))
    with running(site, database) as watch:
        web = needs_database(site)
        begin(site, watch, web)
        backing_off(site, "web")
        site.patch("cm", "db", {"data": {"up": "yes"}})
        stays_quiet(watch, 4 * FAIL_AFTER)
        if kind != "Deployment":
            site.report(live_group, "db", ready=True)
        else:
            site.patch("deploy", "db", {"spec": {"replicas": 0}})
        # One that starts only now finds a ready database and a pod that looks broken.
        late = in_background(site.verify, site.subject(web), database, settle=3, fail_after=FAIL_AFTER)
        while not late.done():
            stays_quiet(watch, 0.1)
    assert [finding.status for finding in late.result()] == ["ready", "ready"], late.result()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_rollback_is_not_blamed_for_the_pods_that_it_replaces(live_site, kind):
    site = live_site
    before = site.create(workload("web", BAD_NAME, kind=kind))
    assert site.verify(before, fail_after=0)[0].status == "failed"
    site.seen.events.clear()
    slow_start = container(readinessProbe=NEVER_READY)
    good = workload("web", slow_start, kind=kind)
    with running(site, before) as watch:
        watch.observe(step(good, op="update"))
        site.patch(kind, "web", {"spec": good["spec"]})
        words = "running, but not ready" if kind == "Deployment" else "of an earlier revision"
        eventually(lambda: words in repr(site.seen.findings()))
        if kind == "Deployment":
            stays_quiet(watch)
        else:  # Its rollout really is stuck, though not for the old pod's own fault.
            assert words in eventually(watch.verdict)[0].message


@pytest.mark.slow
def test_a_pod_that_has_failed_for_good_stops_pulumi(live_site):
    spec = {"containers": [container("exit 3")], "restartPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "once"}, "spec": spec}
    with running(live_site) as watch:
        watch.observe(step(pod))
        live_site.create(pod)
        assert "exited with 3" in eventually(watch.verdict)[0].message


@pytest.mark.slow
def test_settling_catches_a_pod_that_is_ready_and_then_crashes(live_site):
    site = live_site
    flaky, sound = (
        site.create(workload("flaky", container("sleep 4; exit 9"))),
        site.create(workload("sound")),
    )
    assert site.verify(flaky, settle=0)[0].status == "ready"
    findings = site.verify(flaky, sound, settle=8, fail_after=FAIL_AFTER, timeout=180)
    assert [(each.status, each.message[:27]) for each in findings] == [
        ("failed", "container web exited with 9"),
        ("ready", "1 of 1 replicas available"),
    ]
