import pytest
from support.clusters import unique
from support.deployed import Site
from support.loopback import Proxy
from support.manifests import definition


@pytest.fixture
def site(cluster, namespace):
    return Site(cluster, namespace)


@pytest.fixture
def live_site(live_cluster, live_namespace):
    return Site(live_cluster, live_namespace)


@pytest.fixture
def proxy(site):
    """From here on, `site` is verified through it."""
    with Proxy(site.client).start() as proxy:
        site.client = proxy.client
        yield proxy


def own_group(cluster):
    group = f"{unique('test')}.example.com"
    cluster.create(definition(group))
    yield group
    cluster.delete("crd", f"databases.{group}")


@pytest.fixture(scope="session")
def group(cluster):
    """An API group that serves the kind Database."""
    yield from own_group(cluster)


@pytest.fixture(scope="session")
def live_group(live_cluster):
    yield from own_group(live_cluster)
