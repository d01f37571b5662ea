"""A connection that goes silent gives no verdict, since what was seen before may no longer be true."""

import time

import pytest
from support.clusters import eventually
from support.deployed import PROVIDER, in_background, urn_of
from support.loopback import Server
from support.manifests import config_map, container, workload
from support.resources import deployment
from support.tcp_proxy import TcpProxy

from tasklib.config.stack import HttpCheck, ResourceCheck
from tasklib.events import ResourceStep
from tasklib.kube import watch
from tasklib.kube.errors import Unreachable
from tasklib.readiness import verify
from tasklib.readiness.verify import await_gone
from tasklib.readiness.waiting import failfast

WANTED = {"pulumi.com/waitFor": "jsonpath={.data.state}=done"}
DONE = {"data": {"state": "done"}}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Watches are never renewed here, so only the check before a verdict can notice the silence."""
    monkeypatch.setattr(watch, "WATCH_SECONDS", 600)
    monkeypatch.setattr(watch, "SILENCE", 2.0)
    monkeypatch.setattr(verify, "LAST_LOOK", 3.0)
    monkeypatch.setattr(failfast, "SLOW_STEP", 0.1)


@pytest.fixture
def tcp(live_site):
    with TcpProxy(live_site.cluster) as proxy:
        live_site.client = proxy.client
        yield proxy


def let_watches_open():
    time.sleep(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by_check", "settle"), [(False, 6), (True, 3600)], ids=["settle ends first", "timeout ends first"]
)
def test_a_settling_workload_does_not_pass_unseen(live_site, tcp, by_check, settle):
    site = live_site
    subject = site.create(workload("web"))
    site.verify(subject)
    subjects, checks = ([], [ResourceCheck("deploy/web")]) if by_check else ([subject], [])
    site.seen.events.clear()
    waiting = in_background(site.verify, *subjects, checks=checks, settle=settle, timeout=8)
    site.seen.wait_for("watching that it stays up")
    let_watches_open()
    tcp.silence()
    assert isinstance(waiting.exception(), Unreachable)
    assert "ready" not in [each.status for each in site.seen.findings()]


@pytest.mark.slow
def test_a_crash_that_the_watches_missed_is_found(live_site, tcp):
    site = live_site
    subject = site.create(workload("web", container("sleep 4; exit 3")))
    waiting = in_background(site.verify, subject, settle=8, fail_after=1)
    site.seen.wait_for("watching that it stays up")
    let_watches_open()
    tcp.silence(new_connections_too=False)
    [finding] = waiting.result()
    assert (finding.status, finding.message[:27]) == ("failed", "container web exited with 3")


def test_what_passed_early_must_still_pass_at_the_end(live_site):
    site = live_site
    with Server(lambda request: request.reply(web.code)).start() as web:
        web.code = 200
        flag = site.create(config_map("flag", WANTED))
        waiting = in_background(site.verify, flag, checks=[HttpCheck(web.url)])
        site.seen.wait_for("answers 200")
        site.seen.wait_for("waiting for .data.state")
        web.code = 503
        site.patch("cm", "flag", DONE)
        site.seen.wait_for("answers 503")
        web.code = 204
        assert waiting.result()[1].message == "answers 204"


def test_a_wait_for_deletion_ends_as_unreachable_and_not_as_held(live_site, tcp):
    waiting = in_background(await_gone, [live_site.create(config_map("a"))], live_site.runtime, timeout=4)
    live_site.seen.wait_for("still there")
    let_watches_open()
    tcp.silence()
    assert isinstance(waiting.exception(), Unreachable)


@pytest.mark.slow
def test_an_update_is_not_interrupted_for_a_failure_that_can_no_longer_be_seen(live_site, tcp):
    site, obj = live_site, workload("web", container(image="NOT VALID"))
    clients = {PROVIDER: site.client}
    with failfast.FailFast(clients.get, [], site.runtime, namespace=site.namespace, fail_after=4) as running:
        running.observe(ResourceStep(urn_of(obj), "create", "started", PROVIDER, obj))
        site.create(obj)
        site.seen.wait_for("NOT VALID")
        let_watches_open()
        tcp.silence()
        eventually(lambda: running.verdict() or "cannot be read" in repr(site.seen.findings()))
        assert running.verdict() is None
        tcp.is_down = False
        assert "NOT VALID" in eventually(running.verdict)[0].message


@pytest.mark.slow
def test_up_ends_as_unreachable_when_the_cluster_goes_silent(live_repo, live_cluster):
    with TcpProxy(live_cluster) as tcp:
        kubeconfig = live_repo.home / ".kube" / "config"
        kubeconfig.write_text(kubeconfig.read_text().replace(live_cluster.endpoint.server, tcp.url))
        live_repo.configure(settle="10s", timeout="15s")
        live_repo.declare(deployment("web", "sleep 8; exit 3"))
        with live_repo.start("pulumi.up app dev") as run:
            assert any("watching that it stays up" in line for line in run.stdout)
            tcp.silence()
            rest = run.stdout.read()
    assert (run.returncode, tcp.url in rest) == (3, True), rest
