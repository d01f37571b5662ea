"""The lease on a stack, in a real API server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from support import access
from support.clusters import eventually, unique

from tasklib.access import rbac
from tasklib.stack.config_map import StackConfigMap
from tasklib.stack.lease import DURATION, VARIABLE, Held, Lease


@pytest.fixture
def place(cluster, namespace):
    return StackConfigMap(cluster.client, namespace, "lease", "web", "dev")


@pytest.fixture
def lease_of(place, monkeypatch):
    """Its leases do not renew themselves, so that a test decides when they do."""
    monkeypatch.setattr("tasklib.stack.lease.RENEW_EVERY", 3600)
    with ExitStack() as cleanup:

        def make(actor, *places, **environ):
            lease = Lease(lambda: places or [place], actor, environ)
            cleanup.callback(lease.release)
            return lease

        yield make


def taken(lease):
    lease.take()
    return lease


def holder_id(place):
    return place.read().get("data", {}).get("id")


def age(place, seconds):
    """Makes the last renewal this much older."""
    while True:
        found = place.read()
        if place.write({"renewed": str(float(found["data"]["renewed"]) - seconds)}, found):
            return


def test_a_second_run_is_refused_with_the_holders_name_until_that_lets_go(lease_of, place):
    first, second = taken(lease_of("alice")), lease_of("bob")

    with pytest.raises(Held, match=rf"held by alice \(pid {os.getpid()} on "):
        second.take()
    assert second.find_holder().id == first.id

    first.release()
    assert (place.read(), second.find_holder()) == ({}, None)
    assert taken(second).id == holder_id(place)


def test_a_run_that_was_refused_leaves_the_lease_alone(lease_of, place):
    first, second = taken(lease_of("alice")), lease_of("bob")
    with pytest.raises(Held):
        second.take()

    second.release()

    assert holder_id(place) == first.id


def test_another_stack_in_the_namespace_has_its_own_lease(lease_of, place):
    other = replace(place, stage="prod")

    leases = taken(lease_of("alice")), taken(lease_of("bob", other))

    assert [lease.id for lease in leases] == [holder_id(place), holder_id(other)]


def test_a_lease_that_has_lapsed_goes_to_the_next_run_and_its_holder_finds_out(lease_of, place):
    first, second = taken(lease_of("alice")), lease_of("bob")
    age(place, DURATION + 5)
    assert second.find_holder() is None

    second.take()
    first.confirm()
    first.release()

    assert (first.is_lost, second.is_lost, holder_id(place)) == (True, False, second.id)


def test_a_holder_renews_its_lease_by_itself(lease_of, place, monkeypatch):
    monkeypatch.setattr("tasklib.stack.lease.RENEW_EVERY", 0.1)
    first = taken(lease_of("alice"))

    age(place, DURATION + 5)

    assert eventually(lease_of("bob").find_holder).id == first.id


def test_a_holder_whose_lease_is_taken_away_loses_it_for_good(lease_of, place):
    first = taken(lease_of("alice"))

    lease_of("bob").take_away()
    first.confirm()
    first.take()

    assert (first.is_lost, place.read()) == (True, {})


@pytest.mark.parametrize("has_lapsed_lease", [False, True])
def test_of_many_runs_that_start_at_once_exactly_one_gets_the_lease(lease_of, place, has_lapsed_lease):
    if has_lapsed_lease:
        taken(lease_of("killed"))
        age(place, DURATION + 5)
    leases = [lease_of(f"run {number}") for number in range(8)]
    start = threading.Barrier(len(leases))

    def race(lease):
        start.wait()
        try:
            return taken(lease).id
        except Held:
            return None

    with ThreadPoolExecutor(len(leases)) as pool:
        assert list(filter(None, pool.map(race, leases))) == [holder_id(place)]


def test_a_task_that_a_hook_runs_shares_the_lease_and_does_not_end_it(lease_of, place):
    outer = taken(lease_of("alice"))

    inner = taken(lease_of("hook", **{VARIABLE: outer.id}))
    inner.release()
    outer.confirm()

    assert (inner.id, holder_id(place), outer.is_lost) == (outer.id, outer.id, False)


def test_a_task_that_a_hook_runs_does_not_bring_back_a_lease_that_was_taken_away(lease_of, place):
    outer = taken(lease_of("alice"))
    inner = taken(lease_of("hook", **{VARIABLE: outer.id}))

    lease_of("bob").take_away()
    inner.confirm()
    outer.confirm()

    assert (inner.is_lost, outer.is_lost, place.read()) == (True, True, {})


def test_the_inherited_id_of_another_lease_opens_nothing(lease_of):
    taken(lease_of("alice"))

    with pytest.raises(Held):
        lease_of("hook", **{VARIABLE: "another"}).take()


def test_a_run_goes_on_without_a_namespace_and_takes_the_lease_once_there_is_one(lease_of, place, cluster):
    later = replace(place, namespace=unique("test"))
    lease = taken(lease_of("alice", later))
    assert (lease.is_lost, lease.find_holder()) == (False, None)

    cluster.create_namespace(later.namespace)
    lease.confirm()
    assert holder_id(later) == lease.id

    cluster.delete("namespace", later.namespace)
    eventually(lambda: not later.read())
    lease.confirm()
    assert not lease.is_lost


def test_a_damaged_lease_holds_nobody_up(lease_of, place):
    place.write({"id": "junk", "holder": "nobody", "since": "long"}, {})

    assert taken(lease_of("alice")).id == holder_id(place)


def test_a_stacks_own_role_is_enough(lease_of, place, cluster, namespace):
    client = cluster.as_token(access.new_account(cluster, namespace, "deployer"))
    rbac.apply(cluster.client, access.stack(service_account="deployer", namespace=namespace), namespace)
    eventually(lambda: access.can(client, "create", "configmaps", namespace))

    lease = taken(lease_of("alice", replace(place, client=client)))
    age(place, DURATION + 5)
    lease.confirm()
    assert lease.find_holder().id == lease.id
    lease.release()
    assert place.read() == {}


def test_the_next_client_is_tried_if_one_may_not_write(lease_of, place, cluster, namespace):
    without_rights = replace(place, client=cluster.as_token(access.new_account(cluster, namespace, "nobody")))

    lease = taken(lease_of("alice", without_rights, place))
    assert holder_id(place) == lease.id
    lease.release()
    assert place.read() == {}
