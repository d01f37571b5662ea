import time

import pytest
from support.loopback import Proxy, Server
from support.manifests import config_map, manifest

from tasklib.kube.client import Client
from tasklib.kube.discovery import ApiResource
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.watch import CHANGED_AT, LAST_APPLIED, Collection, Reflector

CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps", True)
OURS = "metadata.name!=kube-root-ca.crt"


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.client).start() as proxy:
        yield proxy


def names(update):
    return [each["metadata"]["name"] for each in update.objects]


def test_a_list_comes_in_pages_and_without_bookkeeping(cluster, namespace, proxy, monkeypatch):
    monkeypatch.setattr("tasklib.kube.client.PAGE_SIZE", 2)
    for name in "abcde":
        cluster.create(config_map(name), namespace)
    [update] = Reflector(proxy.client, Collection(CONFIG_MAPS, namespace, fields=OURS)).fetch()
    assert (names(update), update.complete, len(proxy.seen)) == (list("abcde"), True, 3)
    assert {obj["kind"] for obj in update.objects} == {"ConfigMap"}
    namespaces = Collection(ApiResource("v1", "Namespace", "namespaces", False), name=namespace)
    [update] = Reflector(cluster.client, namespaces).fetch()
    assert "managedFields" not in update.objects[0]["metadata"]


def test_metadata_holds_no_copy_of_a_secret(cluster, namespace):
    cluster.create(
        manifest("v1", "Secret", "a", {LAST_APPLIED: "hunter2"}, stringData={"k": "hunter2"}), namespace
    )
    secrets = Collection(ApiResource("v1", "Secret", "secrets", True), namespace, metadata_only=True)
    [update] = Reflector(cluster.client, secrets).fetch()
    assert set(update.objects[0]) == {"apiVersion", "kind", "metadata", CHANGED_AT}
    assert "hunter2" not in repr(update)
    assert update.objects[0][CHANGED_AT] >= update.objects[0]["metadata"]["creationTimestamp"]


def test_a_dropped_watch_resumes_where_it_was_without_a_list(cluster, namespace, proxy):
    watcher = Reflector(proxy.client, Collection(CONFIG_MAPS, namespace, fields=OURS))
    list(watcher.fetch())
    cluster.create(config_map("a"), namespace)
    updates = watcher.fetch()
    assert names(next(updates)) == ["a"]
    proxy.drop_connections()
    assert list(updates) == []
    cluster.delete("cm", "a", namespace)
    change = next(watcher.fetch())
    assert (names(change), change.deleted, len(proxy.paths("limit="))) == (["a"], True, 1)


@pytest.mark.parametrize("ahead", [-600, 0, 600])
def test_the_client_knows_how_far_the_servers_clock_is_off(ahead):
    def answer(request):
        request.date_time_string = lambda: type(request).date_time_string(request, time.time() + ahead)
        request.reply(200)

    with Server(answer).start() as server:
        client = Client(Endpoint(server.url), lambda _refused: Credential())
        client.get("/version")
    assert client.skew == pytest.approx(ahead, abs=30)
