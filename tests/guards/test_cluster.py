from dataclasses import replace

import pytest
from support.facts import (
    DEFAULT,
    ELSEWHERE,
    HERE,
    PlainCluster,
    PlainRevisions,
    facts_of,
    objections,
    preview_of,
    provider,
    recorded,
    step,
    target_with,
    urn,
)

from tasklib.guards import cluster
from tasklib.guards.cluster import OBJECTS, PIN, UNMANAGED
from tasklib.pulumi.state import RELEASE_TYPE

FAR = provider("far", kubeconfig="/far.yaml")
UNMANAGED_STACK = "manage_kubeconfig: false"


@pytest.mark.parametrize(
    ("pin", "objects"),
    [
        (None, False),
        ("https://eu.example.com", False),
        ("https://EU.example.com:443/", False),
        ("https://eu.example.com:6443", True),
        ("https://eu.example.com/clusters/other", True),
        ("http://eu.example.com", True),
        ("https://us.example.com", True),
    ],
)
def test_the_context_must_lead_to_the_pinned_server(pin, objects):
    target = target_with()
    stack = replace(target.stack, cluster=replace(target.stack.cluster, server=pin))
    said = objections(PIN, facts_of(target=replace(target, stack=stack)))
    assert [f"pinned to {pin}" in each and HERE.server in each for each in said] == [True] * objects


@pytest.mark.parametrize(
    ("stack", "cluster", "objects"),
    [
        (UNMANAGED_STACK, PlainCluster(), False),
        (UNMANAGED_STACK, PlainCluster(configured=HERE._replace(context="another name")), False),
        (UNMANAGED_STACK, PlainCluster(configured=ELSEWHERE), True),
        (UNMANAGED_STACK, PlainCluster(places={DEFAULT["urn"]: ELSEWHERE}), True),
        (UNMANAGED_STACK, PlainCluster(configured=ELSEWHERE, places={DEFAULT["urn"]: ELSEWHERE}), True),
        (UNMANAGED_STACK, PlainCluster(places={FAR["urn"]: ELSEWHERE}), False),
        ("", PlainCluster(configured=ELSEWHERE), False),
    ],
)
def test_an_unmanaged_stacks_config_and_state_must_lead_to_the_stages_cluster(stack, cluster, objects):
    facts = facts_of(FAR, recorded("here"), recorded("there", by=FAR), stack=stack, cluster=cluster)
    assert ["would use the context us" in each for each in objections(UNMANAGED, facts)] == [True] * objects


@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        ((), []),
        (("one",), []),
        (("one", "two"), ["records, such as ConfigMap/one"]),
        (("there",), ["records for the provider far, such as ConfigMap/there"]),
    ],
)
def test_each_providers_cluster_must_have_one_of_its_objects(absent, expected):
    resources = FAR, recorded("one"), recorded("two"), recorded("there", by=FAR)
    said = objections(OBJECTS, facts_of(*resources, cluster=PlainCluster(absent=absent)))
    assert all(words in message for words, message in zip(expected, said, strict=True))


@pytest.mark.parametrize(("spec", "count"), [({"ttlSecondsAfterFinished": 0}, 0), ({}, 1)])
def test_a_job_that_is_meant_to_vanish_proves_nothing(spec, count):
    job = recorded("migrate", "Job", api_version="batch/v1", spec=spec)
    assert len(objections(OBJECTS, facts_of(job, cluster=PlainCluster(absent=("migrate",))))) == count


RELEASE = recorded("site") | {
    "type": RELEASE_TYPE,
    "urn": urn(RELEASE_TYPE, "site"),
    "outputs": {"resourceNames": {"Service/v1": ["web/site"]}},
}


@pytest.mark.parametrize(
    ("stamped", "now", "has_release", "refuses"),
    [
        (("a", "b", "c"), ("a", "b", "c"), False, False),
        (("a", "b", "c"), ("", "other", "c"), True, False),
        (("a", "b", "c"), ("x", "y", "z"), True, True),
        (("", "b", "c"), ("x", "-", "-"), True, True),
        (("a", "-", "-"), ("", "y", "z"), True, False),
        ((), ("x", "y", "z"), False, True),
        ((), ("x", "y", "z"), None, False),
    ],
)
def test_a_stack_of_helm_releases_recognises_its_cluster(stamped, now, has_release, refuses):
    view = PlainCluster(landmarks=now, has_release=has_release)
    facts = facts_of(RELEASE, cluster=view, revisions=PlainRevisions(landmarks=stamped))
    assert bool(objections(cluster.OBJECTS, facts)) is refuses


@pytest.mark.parametrize(("now", "refuses"), [(("a", "b", "c"), False), (("x", "y", "z"), True), ((), True)])
def test_an_object_that_was_deleted_beside_a_helm_release_makes_no_other_cluster(now, refuses):
    view = PlainCluster(landmarks=now, absent=("page",))
    facts = facts_of(
        RELEASE, recorded("page"), cluster=view, revisions=PlainRevisions(landmarks=("a", "b", "c"))
    )
    assert bool(objections(cluster.OBJECTS, facts)) is refuses


@pytest.mark.parametrize(
    ("inputs", "refuses"),
    [
        (None, True),
        ({}, True),
        ({"context": "prod"}, True),
        ({"kubeconfig": "/home/me/ambient"}, True),
        ({"kubeconfig": "apiVersion: v1"}, False),
        ({"renderYamlToDirectory": "out"}, False),
    ],
)
def test_without_a_cluster_no_provider_may_follow_the_shell(inputs, refuses):
    by = provider() if inputs is None else provider("own", **inputs)
    steps = [step("create", None, by), step("create", None, recorded("page", by=by))]
    facts = facts_of(
        stack="cluster: none",
        environ={"KUBECONFIG": "/home/me/ambient"},
        config={},
        changes=preview_of(*steps),
    )
    assert bool(objections(cluster.AMBIENT, facts)) is refuses
