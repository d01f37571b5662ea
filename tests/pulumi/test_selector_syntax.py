import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasklib.errors import UsageError
from tasklib.pulumi.selectors import Catalog

PREFIX = "urn:pulumi:dev::shop::"
DEPLOYMENT, SERVICE = "kubernetes:apps/v1:Deployment", "kubernetes:core/v1:Service"


def resource(kind, name, identifier=None, parent=None):
    types = f"{parent['urn'].split('::')[2]}${kind}" if parent else kind
    return {
        "urn": f"{PREFIX}{types}::{name}",
        "type": kind,
        "custom": identifier is not None,
        "id": identifier,
        "parent": parent and parent["urn"],
    }


APP = resource("my:index:App", "app")
INNER = resource("my:index:Part", "part", parent=APP)
RESOURCES = {
    "stack": resource("pulumi:pulumi:Stack", "shop-dev"),
    "default": resource("pulumi:providers:kubernetes", "default_4_24_1", "1"),
    "app": APP,
    "part": INNER,
    "web": resource(DEPLOYMENT, "web", "ns/web-7f3a2c1b", APP),
    "service": resource(SERVICE, "web", "ns/web-0a", INNER),
    "worker": resource(DEPLOYMENT, "worker", "ns/worker"),
    "policy": resource("kubernetes:networking.k8s.io/v1:NetworkPolicy", "a::b$c", "ns/deny"),
    "ingress": resource("kubernetes:networking.k8s.io/v1:Ingress", "chart:ns/front", "ns/front"),
    "bucket": resource("aws:s3/bucket:Bucket", "files[0]?", "files-1"),
}
CATALOG = Catalog(RESOURCES.values())


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("worker", "worker"),
        *((each, "web") for each in ("Deployment/web", "DEPLOYMENT/web", "deploy/web", "deployments/web")),
        *((each, "web") for each in ("web-7f3a2c1b", "deploy/web-7f3a2c1b", "ns/web-7f3a2c1b")),
        (RESOURCES["web"]["urn"], "web"),
        *((each, "service") for each in ("svc/web", SERVICE, "kubernetes:v1:Service", "kubernetes:v1:*")),
        (DEPLOYMENT, "web worker"),
        ("app", "app part web service"),
        ("part", "part service"),
        *((each, "policy") for each in ("a::b$c", "netpol/a::b$c", "networkpolicies/deny")),
        *(
            (each, "ingress")
            for each in ("chart:ns/front", "ing/front", "ingresses/chart:ns/front", "chart:*")
        ),
        ("files[0]?", "bucket"),
        ("files[*]?", "bucket"),
        ("w*", "web service worker"),
        ("deploy/*", "web worker"),
        ("*/web", "web service"),
        ("kubernetes:networking*", "policy ingress"),
        ("**::worker", "worker"),
        ("*", "app part web service worker policy ingress bucket"),
    ],
)
def test_what_a_selector_means(selector, expected):
    assert {each.urn for each in CATALOG.resolve(selector)} == {
        RESOURCES[each]["urn"] for each in expected.split()
    }


@pytest.mark.parametrize(
    ("selector", "says"),
    [
        ("web", "names 2 resources:\n  Deployment/web\n  Service/web"),
        ("wroker", "Did you mean worker?"),
        ("deploy/wbe", "Did you mean Deployment/web"),
        ("sts/worker", "Did you mean Deployment/worker"),
        ("*shop*", "No resource matches"),
        ("*apps*", "No resource matches"),
        ("default_4_24_1", "No resource matches"),
        (f"{PREFIX}{DEPLOYMENT}::gone", "No resource matches"),
    ],
)
def test_what_is_refused(selector, says):
    with pytest.raises(UsageError) as refused:
        CATALOG.resolve(selector)
    assert says in f"{refused.value.message} {refused.value.hint}"


def test_only_a_single_resource_is_settled_by_state_alone():
    selectors = ("worker", "deploy/web", "app", "w*", DEPLOYMENT, "new")
    assert [each for each in selectors if CATALOG.names_one(each)] == ["worker", "deploy/web"]


NAMES = st.text("ab*/:$", min_size=1, max_size=4)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([DEPLOYMENT, SERVICE]), NAMES, NAMES, st.booleans()), max_size=8))
def test_the_shortest_selector_means_its_resource_alone(declared):
    catalog = Catalog(
        resource(kind, name, f"ns/{live}", APP if inside else None) for kind, name, live, inside in declared
    )
    for entry in catalog.entries:
        assert catalog.resolve(catalog.shortest(entry)) == [entry]
