"""One cluster for the whole run, and a namespace for each test."""

import os

import pytest
from support.clusters import Cluster, unique

os.environ["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
os.environ["PULUMI_SKIP_UPDATE_CHECK"] = "true"


@pytest.fixture(scope="session")
def cluster(live_cluster):
    """A real API server. Its pods may be simulated."""
    return live_cluster


@pytest.fixture(scope="session")
def live_cluster():
    """A cluster whose pods really run."""
    if not os.environ.get("TASKLIB_TEST_KUBECONFIG"):
        pytest.skip("needs pods that really run: set TASKLIB_TEST_KUBECONFIG to such a cluster's kubeconfig")
    return Cluster(os.environ["TASKLIB_TEST_KUBECONFIG"])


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
