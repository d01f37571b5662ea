import pytest
from support.facts import (
    DEFAULT,
    PORTABLE,
    PlainCluster,
    facts_of,
    objections,
    preview_of,
    provider,
    recorded,
    step,
    urn,
)

from tasklib.guards.interface import DESTROY
from tasklib.guards.replacement import GUARD, may_replace

PAGE, OLD = recorded("page"), recorded("page", namespace="old")
OWN = provider("own", kubeconfig="/own.yaml")
CONFIG = {"kubernetes:kubeconfig": PORTABLE}


@pytest.mark.parametrize(
    ("resources", "fields", "expected"),
    [
        ([PAGE, recorded("node", "Node", None)], {}, False),
        ([OLD], {}, True),
        ([OLD], {"intent": DESTROY}, False),
        ([OLD | {"external": True}], {}, False),
        ([PAGE], {"config": CONFIG | {"kubernetes:namespace": "web"}}, True),
        ([provider(kubeconfig=PORTABLE, version="4.0.0"), PAGE], {}, False),
        ([OWN, recorded("page", by=OWN)], {"cluster": PlainCluster(foreign=(OWN["urn"],))}, True),
    ],
)
def test_state_alone_shows_whether_a_setting_may_have_changed(resources, fields, expected):
    assert may_replace(facts_of(*resources, **fields)) is expected


def listed(namespace):
    """A YAML file's child has its namespace in its URN."""
    resource = recorded("page", namespace=namespace)
    return resource | {"urn": urn(resource["type"], f"file:{namespace}/page")}


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([step("replace", OLD, PAGE)], "the namespace changed from old to web"),
        ([step("delete", listed("old")), step("create", new=listed("web"))], "changed from old to web"),
        ([step("replace", PAGE, OLD)], None),
        ([step("replace", PAGE, PAGE)], None),
        ([step("delete", OLD)], None),
        (
            [
                step("replace", OWN, provider("own", kubeconfig="/other.yaml")),
                step("replace", recorded("page", by=OWN), recorded("page", by=OWN | {"id": "2"})),
            ],
            "the provider own has another setting for kubeconfig",
        ),
    ],
)
def test_only_a_replacement_that_a_setting_causes_is_an_objection(steps, cause):
    said = objections(GUARD, facts_of(OWN, OLD, changes=preview_of(*steps)))
    assert [each.startswith("1 resource would") and cause in each for each in said] == [True] * bool(cause)


def test_the_default_providers_setting_is_named_with_the_count():
    steps = (step("replace", recorded(name), recorded(name, by=DEFAULT | {"id": "2"})) for name in "ab")
    facts = facts_of(PAGE, config=CONFIG | {"kubernetes:namespace": "web"}, changes=preview_of(*steps))
    (said,) = objections(GUARD, facts)
    assert "2 resources would be replaced (ConfigMap/a" in said
    assert "the default provider has another setting for namespace" in said
