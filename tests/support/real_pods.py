"""The cluster whose pods really run: who starts it, and which tests need it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.clusters import Cluster

SCRIPT = Path(__file__).parents[1] / "lab" / "cluster"
KUBECONFIG = "TASKLIB_TEST_KUBECONFIG"
# The workers learn from this variable why there is no cluster.
OBSTACLE = "TASKLIB_TEST_CLUSTER_OBSTACLE"


def pytest_addoption(parser):
    parser.addoption("--start-cluster", action="store_true", help="Start a cluster whose pods really run.")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Provides the cluster before the workers start, so that they all inherit its address."""
    config = session.config
    if hasattr(config, "workerinput") or config.option.collectonly:
        return
    if config.getoption("start_cluster") and not os.environ.get(KUBECONFIG):
        os.environ.update(provide_cluster(config))


def provide_cluster(config):
    """Returns the variable that names the cluster, or the one that says why there is none."""
    running = run_script("status")
    if running.returncode == 0:
        return {KUBECONFIG: running.stdout.strip()}
    check = run_script("check")
    if check.returncode != 0:
        return {OBSTACLE: check.stdout.strip()}
    print("Starting a cluster whose pods really run.", file=sys.stderr)
    config.add_cleanup(lambda: run_script("down"))
    started = run_script("up")
    if started.returncode != 0:
        return {OBSTACLE: "the cluster did not start; `tests/lab/cluster up` shows why"}
    return {KUBECONFIG: started.stdout.strip()}


def run_script(action):
    return subprocess.run([SCRIPT, action], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def pytest_itemcollected(item):
    if "live_cluster" in item.fixturenames:
        item.add_marker("real_pods")


@pytest.fixture(scope="session")
def live_cluster():
    """A cluster whose pods really run."""
    if not os.environ.get(KUBECONFIG):
        obstacle = os.environ.get(OBSTACLE, "`./inv test --all` starts a cluster for them")
        pytest.skip(f"needs real pods: {obstacle}")
    return Cluster(os.environ[KUBECONFIG])
