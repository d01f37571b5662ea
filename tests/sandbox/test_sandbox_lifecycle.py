"""Starting, stopping and starting again, with real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.clusters import Cluster, eventually
from support.sandboxes import exists, kill, pids, runtime_in

from tasklib import sandbox
from tasklib.errors import Interrupted, UsageError
from tasklib.events import Step
from tasklib.sandbox import control_plane, toolbox
from tasklib.sandbox.instance import DAEMONS

NOTE = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}}
START = """
import sys
from tasklib import sandbox
from tasklib.runtime import Runtime
print(sandbox.start("box", Runtime()).server)
print(*{"cryptography", "filelock", "rattler", "urllib3", "yaml"} & set(sys.modules))
"""


@pytest.fixture
def runtime(tmp_path):
    runtime = runtime_in(tmp_path)
    yield runtime
    for name in "box", "other":
        sandbox.stop(name, runtime_in(tmp_path))


def start_elsewhere(runtime):
    command = [sys.executable, "-c", START]
    return subprocess.Popen(command, env=runtime.environ, stdout=subprocess.PIPE, text=True)


def pod_runs(cluster, name, annotations=None):
    metadata = {"name": name, "annotations": annotations}
    spec = {"containers": [{"name": "c", "image": "any"}]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, "default")
    return eventually(lambda: cluster.get("pod", name, "default")["status"]["phase"] == "Running")


@pytest.mark.slow
def test_callers_at_once_share_one_sandbox_and_stop_leaves_nothing(runtime):
    children = [start_elsewhere(runtime) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        boxes = list(pool.map(lambda _: sandbox.start("box", runtime), range(3)))
    box, running = boxes[0], pids(boxes[0])
    # This returns only if no daemon has kept the child's output open.
    servers = {child.communicate(timeout=120)[0].split()[0] for child in children}
    assert servers == {each.server for each in boxes} == {sandbox.locate("box", runtime).server}
    assert sorted(running) == sorted(DAEMONS)
    assert all(os.getsid(pid) == pid for pid in running.values())

    assert start_elsewhere(runtime).communicate(timeout=60)[0].split() == [box.server], "a heavy import"
    assert pids(box) == running

    assert sandbox.stop("box", runtime)
    eventually(lambda: not any(map(exists, running.values())), timeout=5)
    assert not box.kubeconfig.parent.exists()
    assert not sandbox.is_running("box", runtime)
    assert not sandbox.stop("box", runtime)


@pytest.mark.slow
def test_after_a_reboot_it_keeps_everything_and_signals_no_reused_pid(runtime):
    box = sandbox.start("box", runtime)
    assert "runs no containers" in runtime.observer.text
    kubeconfig, state = box.kubeconfig.read_text(), Path(box.backend.removeprefix("file://"), "stack")
    note = Cluster(box.kubeconfig).create(NOTE, "default")
    state.write_text("state")
    kill(*pids(box).values())
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        for file in box.pids.iterdir():
            file.write_text(str(bystander.pid))
        assert not sandbox.is_running("box", runtime)
        sandbox.start("box", runtime)
        bystander.communicate(b"\n")
    assert bystander.returncode == 0
    assert (box.kubeconfig.read_text(), state.read_text()) == (kubeconfig, "state")
    cluster = Cluster(box.kubeconfig)
    assert cluster.get("configmap", "note", "default") == note
    assert pod_runs(cluster, "after")


@pytest.mark.slow
def test_only_dead_clients_are_started_again_and_a_delay_outlasts_the_node(runtime):
    box = sandbox.start("box", runtime)
    cluster, before = Cluster(box.kubeconfig), pids(box)
    assert pod_runs(cluster, "slow", {"invoke-pulumi/ready-after": "3"})
    kill(before["node"], before["kube-scheduler"])
    sandbox.start("box", runtime)
    assert {name for name, pid in pids(box).items() if pid != before[name]} == {"node", "kube-scheduler"}
    eventually(lambda: cluster.get("pod", "slow", "default")["status"]["containerStatuses"][0]["ready"])


@pytest.mark.slow
def test_a_taken_port_is_replaced(runtime):
    box = sandbox.start("box", runtime)
    old, before = Cluster(box.kubeconfig), pids(box)
    note = old.create(NOTE, "default")
    kill(before["kube-apiserver"])
    with socket.create_server(("127.0.0.1", box.ports().api)):
        moved = sandbox.start("box", runtime)
    new = Cluster(moved.kubeconfig)
    assert new.endpoint.server == moved.server != old.endpoint.server
    assert new.endpoint.certificate_authority == old.endpoint.certificate_authority
    assert new.get("configmap", "note", "default") == note
    assert not any(map(exists, before.values()))


@pytest.mark.slow
def test_the_node_outlives_the_api_server(runtime):
    box = sandbox.start("box", runtime)
    before = pids(box)
    kill(before["kube-apiserver"])
    command = control_plane.command("kube-apiserver", toolbox.KUBERNETES.programs(runtime), box.ports())
    box.launch("kube-apiserver", *command)
    box.started.unlink()
    cluster = Cluster(sandbox.start("box", runtime).kubeconfig)
    assert pod_runs(cluster, "after")
    assert pids(box)["node"] == before["node"]


@pytest.mark.slow
def test_two_sandboxes_run_side_by_side(runtime):
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(lambda name: sandbox.start(name, runtime), ["box", "other"])
    Cluster(one.kubeconfig).create(NOTE, "default")
    assert one.backend != other.backend
    sandbox.stop("box", runtime)
    assert Cluster(other.kubeconfig).get("configmap", "note", "default") is None


def test_an_interrupted_start_leaves_no_process(runtime):
    box = sandbox.locate("box", runtime)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(sandbox.start, "box", runtime)
        eventually(lambda: box.is_alive("kube-apiserver"), timeout=600)
        runtime.cancellation.request(signal.SIGTERM)
        error = starting.exception()
    assert isinstance(error, Interrupted)
    assert error.exit_code == 143
    eventually(lambda: not any(map(exists, pids(box).values())), timeout=5)


def test_a_daemon_that_cannot_start_is_named_with_its_log(runtime):
    box = sandbox.locate("box", runtime)
    box.create()
    (box.path / "etcd").write_text("a file where the data belongs")
    with pytest.raises(
        UsageError, match=r"(?s)etcd ended while starting.*etcd\.log.*not a directory"
    ) as caught:
        sandbox.start("box", runtime)
    assert "sandbox.down" in caught.value.hint
    eventually(lambda: not any(map(exists, pids(box).values())), timeout=5)


def test_looking_writes_nothing(runtime, tmp_path):
    assert sandbox.locate("box", runtime).server == ""
    assert not sandbox.is_running("box", runtime)
    assert not sandbox.stop("box", runtime)
    assert list(tmp_path.iterdir()) == []
    assert runtime.observer.of(Step) == []


def test_a_pulumi_on_path_is_preferred(tmp_path):
    runtime = runtime_in(tmp_path, PATH=tmp_path, TASKLIB_TOOLS_DIR=tmp_path / "tools")
    assert sandbox.locate("box", runtime).pulumi_bin.is_relative_to(tmp_path / "tools")
    (tmp_path / "pulumi").touch(mode=0o755)
    assert sandbox.locate("box", runtime).pulumi_bin is None


def test_a_folder_that_is_not_a_sandbox_is_left_alone(runtime):
    theirs = sandbox.locate("box", runtime).path / "ports.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(json.dumps({"http": 80}))
    with pytest.raises(UsageError, match="is not a sandbox"):
        sandbox.start("box", runtime)
    assert sandbox.locate("box", runtime).server == ""
    assert not sandbox.stop("box", runtime)
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("name", ["", ".", "..", "../box", "a/b", "box\n", "x" * 101])
def test_a_name_cannot_lead_out_of_the_folder(name, runtime):
    with pytest.raises(UsageError, match="cannot name a sandbox"):
        sandbox.locate(name, runtime)


@pytest.mark.parametrize("module", ["cryptography", "rattler"])
def test_a_missing_extra_is_named(module, tmp_path, monkeypatch):
    provider = toolbox.cached_provider(runtime := runtime_in(tmp_path, TASKLIB_TOOLS_DIR=tmp_path / "tools"))
    provider.parent.mkdir(parents=True)
    provider.touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=module) as caught:
        sandbox.start("box", runtime)
    assert "[sandbox]" in caught.value.hint
