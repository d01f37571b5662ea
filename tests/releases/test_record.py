"""Which updates become releases, and how the record is kept in a real API server."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from support.loopback import Proxy, status

from tasklib.access.tenancy import is_occupied
from tasklib.errors import AccessError
from tasklib.releases.record import (
    KEY,
    LONGEST_TEXT,
    MOST_OBJECTS,
    MOST_RELEASES,
    Entry,
    LastRun,
    Record,
    RecordStore,
    parse,
)
from tasklib.stack.config_map import StackConfigMap

NOW = datetime(2025, 1, 1, tzinfo=UTC)
RUN = LastRun(started=NOW, state_time="t", inputs="i", needs=None, objects=())


def entry(id, **fields):
    usual = {"time": NOW, "by": "me", "commit": "a" * 40, "dirty": False, "version": "1", "config": "c"}
    return Entry(id=id, **(usual | {"verdict": "unverified"} | fields))


def after_up(record, id, verdict="ready", changed=False, **fields):
    return record.with_run(entry(id, verdict=verdict, **fields), RUN, changed=changed)


def store_in(cluster, namespace):
    return RecordStore(StackConfigMap(cluster.client, namespace, "releases", "app", "dev"))


def listed(record):
    return [(each.number, each.id, each.verdict) for each in record.releases]


@pytest.mark.parametrize(
    ("difference", "is_release"),
    [
        ({}, False),
        ({"by": "you"}, False),
        ({"changed": True}, True),
        ({"commit": "b" * 40}, True),
        ({"dirty": True}, True),
        ({"config": "other"}, True),
        ({"verdict": "not-ready"}, True),
        ({"verdict": "unverified"}, True),
    ],
)
def test_what_makes_an_up_a_release(difference, is_release):
    record = after_up(after_up(Record(), "first"), "second", **difference)

    second = [(2, "second", difference.get("verdict", "ready"))]
    assert listed(record) == [(1, "first", "ready"), *second * is_release]
    assert record.last_run == RUN


def test_the_record_is_capped_and_keeps_counting():
    record = Record()
    for number in range(MOST_RELEASES + 7):
        record = after_up(
            record, str(number), changed=True, by="b" * LONGEST_TEXT, version="v" * LONGEST_TEXT
        )
    objects = (("apps/v1", "Deployment", "n" * 253, "n" * 63),) * MOST_OBJECTS
    record = record.model_copy(update={"last_run": RUN.model_copy(update={"objects": objects})})

    assert [each.number for each in record.releases] == list(range(8, MOST_RELEASES + 8))
    assert len(record.model_dump_json()) < 128 * 1024


def with_entry(**fields):
    return json.dumps({"format": 1, "releases": [entry("a").model_dump(mode="json") | fields]})


@pytest.mark.parametrize(
    "text",
    [
        *("", "{", "[]", "null", "3", '{"format": "x"}', '{"format": 1, "releases": 3}', "[" * 100_000),
        *(
            with_entry(commit="--upload-pack=x"),
            with_entry(verdict="great"),
            with_entry(by="\ud800"),
            with_entry(number=-1),
            with_entry(number=int("9" * 4300)),
            with_entry(time="2025-01-01T00:00"),
        ),
    ],
    ids=lambda text: text[-30:],
)
def test_a_damaged_record_reads_as_an_empty_one(text):
    assert parse({"data": {KEY: with_entry()}}).last.id == "a"
    assert parse({"data": {KEY: text}}) == Record()


def test_no_writer_loses_anothers_release(cluster, namespace):
    store = store_in(cluster, namespace)

    def write(id):
        store.update(lambda record: after_up(record, id, changed=True))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, "abcdef"))

    assert sorted(each.id for each in store.read().releases) == list("abcdef")
    assert [each.number for each in store.read().releases] == [1, 2, 3, 4, 5, 6]


def test_a_server_that_stumbles_once_loses_no_verdict(cluster, namespace):
    store = store_in(cluster, namespace)
    with Proxy(cluster.client).start() as proxy:
        proxy.fail("/configmaps", status(500), times=2)
        RecordStore(replace(store.place, client=proxy.client)).update(lambda record: after_up(record, "a"))
    assert store.read().last.id == "a"


def test_a_record_is_not_somebody_elses_object_in_a_namespace(cluster, namespace):
    store_in(cluster, namespace).update(lambda record: after_up(record, "a"))

    assert not is_occupied(cluster.client, cluster.get("namespace", namespace))


def test_a_damaged_record_is_replaced_but_a_later_format_is_not(cluster, namespace):
    store = store_in(cluster, namespace)

    def overwrite(text):
        (name,) = (
            each
            for item in cluster.list("configmap", namespace)
            if "releases" in (each := item["metadata"]["name"])
        )
        cluster.patch("configmap", name, namespace, {"data": {KEY: text}})

    store.update(lambda record: after_up(record, "a"))
    overwrite("junk")
    store.update(lambda record: after_up(record, "b"))
    assert listed(store.read()) == [(1, "b", "ready")]

    overwrite('{"format": 2, "releases": "elsewhere"}')
    with pytest.raises(AccessError, match="later version"):
        store.update(lambda record: after_up(record, "c"))


def test_a_record_comes_back_as_it_was_written():
    record = after_up(Record(backend="file:///state"), "a", by="Zoë")
    run = RUN.model_copy(update={"objects": (("v1", "Namespace", "web", None),)})
    record = record.model_copy(update={"last_run": run})

    assert parse({"data": {KEY: record.model_dump_json()}}) == record
    assert parse({"data": {KEY: '{"format": 2, "releases": "elsewhere"}'}}) == Record(format=2)
