"""One sandbox for the whole run, whatever the number of workers, and a namespace for each test."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import tools
from support.clusters import Cluster, unique
from support.repo import Repo

from tasklib import sandbox
from tasklib.runtime import Runtime
from tasklib.sandbox.toolbox import tools_dir

SANDBOX = "local"
pytest_plugins = ["support.backends", "support.real_pods", "support.summary"]


def pytest_configure(config):
    os.environ["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
    os.environ["PULUMI_SKIP_UPDATE_CHECK"] = "true"
    if not hasattr(config, "workerinput"):
        folders = [Path(sys.executable).parent, *tools.first_on_path(Runtime()), os.environ["PATH"]]
        os.environ["PATH"] = os.pathsep.join(map(str, folders))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Tests have homes of their own, but share the tools.
    os.environ["TASKLIB_TOOLS_DIR"] = str(tools_dir(Runtime()))
    if kept := os.environ.get("TASKLIB_TEST_SANDBOX_DIR"):
        os.environ["TASKLIB_SANDBOX_DIR"] = kept
    elif not hasattr(config, "workerinput"):
        folder = os.environ["TASKLIB_SANDBOX_DIR"] = tempfile.mkdtemp(prefix="invoke-pulumi-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))
        config.add_cleanup(lambda: sandbox.stop(SANDBOX, Runtime()))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left alone with one at the end."""
    long = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in long)


@pytest.fixture(scope="session")
def box():
    return sandbox.start(SANDBOX, Runtime())


@pytest.fixture(scope="session")
def cluster(box):
    """A real API server, whose pods are simulated."""
    return Cluster(box.kubeconfig)


def own_namespace(cluster):
    name = unique("test")
    cluster.create_namespace(name)
    yield name
    cluster.delete("namespace", name)


@pytest.fixture
def namespace(cluster):
    yield from own_namespace(cluster)


@pytest.fixture
def live_namespace(live_cluster):
    yield from own_namespace(live_cluster)


@pytest.fixture
def repo(tmp_path, box, cluster):
    with Repo(tmp_path, box, cluster) as made:
        yield made


@pytest.fixture(scope="module")
def shared_repo(tmp_path_factory, box, cluster):
    """For a module whose tests can share one deployed stack. Mark the module with `xdist_group`."""
    with Repo(tmp_path_factory.mktemp("shared"), box, cluster) as made:
        yield made


@pytest.fixture
def live_repo(tmp_path, box, live_cluster):
    with Repo(tmp_path, box, live_cluster) as made:
        yield made
