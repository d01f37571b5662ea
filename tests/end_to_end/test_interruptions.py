"""Real signals, a real terminal, and locks. Each test stops an update that waits for a pod."""

import json
import os
import signal
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from support.clusters import eventually
from support.interrupts import record_signals
from support.resources import NEVER_PLACED, config_map, deployment
from support.terminal import Terminal

from tasklib.pulumi import locks

CHAIN = "pulumi.up app dev pulumi.set app dev reached yes"


def processes_of(repo):
    listing = subprocess.run(
        ["ps", "axeww", "-o", "pid=,stat=,command="], capture_output=True, text=True
    ).stdout
    return [line[:120] for line in listing.splitlines() if f"HOME={repo.home} " in f"{line} "]


@pytest.fixture
def waiting(repo):
    repo.configure(hooks={"up": {"after": [["touch", "after"]], "on_failure": [["touch", "after"]]}})
    repo.declare(deployment("web", pod=NEVER_PLACED))
    repo.signals = record_signals(repo)
    return repo


def assert_stopped_cleanly(repo):
    assert repo.signals() == ["SIGINT"]
    assert repo.locks() == [] and not repo.state().get("pending_operations")
    assert "reached" not in repo.stack_file().read_text() and not (repo.root / "after").exists()
    assert list(repo.tmp.iterdir()) == []
    eventually(lambda: not processes_of(repo), timeout=10)


@pytest.mark.pulumi_version
def test_repeated_signals_give_pulumi_one_interrupt(waiting):
    run = waiting.start(CHAIN)
    eventually(lambda: waiting.live("deployment"))
    assert processes_of(waiting)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGINT):
        run.send_signal(signum)
        time.sleep(0.03)  # or the kernel would merge them
    output = run.communicate(timeout=120)[0]
    assert run.returncode == 130, output
    assert_stopped_cleanly(waiting)


@pytest.mark.slow
def test_ctrl_c_on_a_terminal(waiting):
    terminal = Terminal(waiting, CHAIN)
    eventually(lambda: waiting.live("deployment"))
    terminal.wait_for("Deployment/web")
    terminal.type("\x03\x03")
    assert terminal.finish() == 130, terminal.text
    assert_stopped_cleanly(waiting)
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")


@pytest.mark.slow
@pytest.mark.pulumi_version
@pytest.mark.parametrize("taken_by", ["stack init", "up"])
def test_a_signal_just_as_pulumi_takes_its_lock_leaves_none(waiting, taken_by):
    if taken_by == "up":
        waiting.pulumi("stack init")
    run = waiting.start(CHAIN)
    while not waiting.locks():
        assert run.poll() is None
        time.sleep(0.002)
    run.send_signal(signal.SIGTERM)
    output = run.communicate(timeout=120)[0]
    assert (run.returncode, waiting.locks()) == (143, []), output


@pytest.mark.slow
def test_a_closed_pipe_and_a_shell_loops_input(repo):
    repo.declare(config_map("page"))
    script = 'while read -r stage; do inv pulumi.up app "$stage" 2>&1 | head -1; echo "did $stage"; done'
    assert repo.run("sh", "-c", script, stdin="dev\nother\n").out.count("did ") == 2
    assert repo.locks() == [] and len(repo.live("configmap")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("joined", ["", "2>&1"])
def test_a_closed_pipe_does_not_reach_an_update_under_pulumi_run(repo, joined):
    repo.declare(config_map("page"))
    ran = repo.run("sh", "-c", f"inv pulumi.run app dev -- up --yes --skip-preview {joined} | head -5")
    assert "Updating" in ran.out
    assert repo.locks() == [] and len(repo.live("configmap")) == 1


@pytest.mark.slow
def test_after_a_kill_pulumi_finishes_and_the_next_run_sweeps_up(repo, cluster):
    label = {repo.namespace: "welcome"}
    repo.declare(deployment("web", pod={"nodeSelector": label}))
    run = repo.start("pulumi.up app dev --config level=debug")
    eventually(lambda: repo.live("deployment"))
    before = repo.stack_file().read_bytes()
    run.kill()
    run.communicate()
    assert "still running on this machine" in repo.inv("pulumi.unlock app dev --yes", expect=4).err
    assert (
        len(locks.local_runs("organization/app/dev")) >= 1 and locks.local_runs("organization/app/de") == []
    )
    cluster.patch("node", cluster.list("node")[0]["metadata"]["name"], None, {"metadata": {"labels": label}})
    eventually(lambda: not processes_of(repo))
    assert repo.locks() == [] and list(repo.tmp.iterdir())
    assert repo.stack_file().read_bytes() == before and b"level" not in before
    assert repo.inv("pulumi.up app dev --json --lock-timeout 30s").json["changes"] == {}
    assert list(repo.tmp.iterdir()) == []


def hold_lock(repo, pid, host):
    since = datetime.now(UTC) - timedelta(hours=2, seconds=5)
    lock = repo.backend / ".pulumi" / "locks" / "organization" / "app" / "dev" / "held.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text(
        json.dumps({"pid": pid, "username": "ci", "hostname": host, "timestamp": since.isoformat()})
    )
    return lock


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_a_held_lock_is_reported_waited_for_and_cleared_on_request(repo):
    repo.configure(cluster="none")
    repo.inv("pulumi.up app dev")
    assert "is not locked" in repo.inv("pulumi.unlock app dev --yes").err

    lock = hold_lock(repo, os.getpid(), socket.gethostname())
    assert "still running" in repo.inv("pulumi.unlock app dev --yes", expect=4).err
    hold_lock(repo, 4242, "runner-7")
    assert "locked by ci@runner-7 (pid 4242) for 2h" in repo.inv("pulumi.up app dev", expect=1).err
    assert "--yes" in repo.inv("pulumi.unlock app dev", expect=4).err and lock.exists()

    patient = repo.start("pulumi.up app dev --lock-timeout 5m")
    assert any("Waiting." in line for line in patient.stdout)
    repo.inv("pulumi.unlock app dev --yes")
    assert "deployed" in patient.communicate(timeout=120)[0] and patient.returncode == 0


@pytest.mark.pulumi_version
@pytest.mark.slow
def test_pending_operations_are_listed_and_never_cleared_unasked(repo):
    repo.configure(cluster="none")
    repo.inv("pulumi.up app dev")
    exported = json.loads(repo.pulumi("stack export").out)
    kind = "kubernetes:core/v1:ConfigMap"
    resource = {"urn": f"urn:pulumi:dev::app::{kind}::half", "custom": True, "type": kind}
    exported["deployment"]["pending_operations"] = [{"type": "creating", "resource": resource}]
    file = repo.backend / ".pulumi" / "stacks" / "app" / "dev.json"
    checkpoint = json.loads(file.read_text())
    checkpoint["checkpoint"]["latest"] = exported["deployment"]
    file.write_text(json.dumps(checkpoint))

    ran = repo.inv("pulumi.up app dev")
    assert "creating ConfigMap/half" in ran.err and "-- --clear-pending-creates" in ran.err
    assert repo.state()["pending_operations"]
    repo.inv("pulumi.refresh app dev -- --clear-pending-creates")
    assert not repo.state().get("pending_operations")
