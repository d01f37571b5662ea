from dataclasses import replace

import pytest
from support.facts import PORTABLE, facts_of, objections, preview_of, provider, recorded, step

from tasklib.guards import legacy
from tasklib.guards.interface import DEPLOY, REFRESH

KEY = "kubernetes:kubeconfig"
GONE = "/no/such/kubeconfig"
INLINE = "apiVersion: v1\nusers: [{user: {token: hunter2}}]"


@pytest.mark.parametrize(
    ("config", "in_state", "reason"),
    [
        ({KEY: GONE}, {"kubeconfig": PORTABLE}, f"its config has the kubeconfig {GONE}"),
        (
            {KEY: INLINE},
            {"kubeconfig": INLINE},
            "its config has an inline kubeconfig; its state has an inline",
        ),
        ({KEY: {"secure": "v1:abc"}}, {"kubeconfig": PORTABLE}, "its config has a secret kubeconfig"),
        ({f"{KEY},/x": ""}, {"kubeconfig": PORTABLE}, "has a junk key"),
        ({"kubernetes:context": "laptop"}, {"kubeconfig": PORTABLE}, "kubernetes:context is not the stage's"),
        ({"kubernetes:cluster": "eu"}, {"kubeconfig": PORTABLE}, "it sets kubernetes:cluster"),
        ({}, {}, "its state has no kubeconfig"),
        ({KEY: PORTABLE}, {"kubeconfig": GONE}, f"its state has the kubeconfig {GONE}"),
        ({}, {"kubeconfig": PORTABLE, "context": "laptop"}, "its state names another context"),
    ],
)
def test_each_way_of_not_being_portable_is_named_unless_the_stack_is_unmanaged(config, in_state, reason):
    resources = provider(**in_state), recorded("page")
    (objection,) = legacy.check(facts_of(*resources, config=config))
    assert reason in objection.message and "hunter2" not in objection.message
    assert objection.stops == "every run"
    assert (
        objections(legacy.GUARD, facts_of(*resources, config=config, stack="manage_kubeconfig: false")) == []
    )


@pytest.mark.parametrize(
    ("resources", "config"),
    [([], {KEY: GONE}), ([recorded("page")], {}), ([recorded("page")], {"kubernetes:context": "eu"})],
)
def test_what_an_update_can_take_over_is_no_objection(resources, config):
    assert objections(legacy.GUARD, facts_of(*resources, config=config)) == []


def test_a_task_that_takes_such_a_stack_is_only_warned():
    facts = facts_of(provider(), recorded("page"), intent=replace(DEPLOY, takes_legacy=True))
    assert [each.stops for each in legacy.check(facts)] == ["no run"]


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"kubeconfig": GONE}, "missing on this machine"),
        ({"context": "laptop"}, "takes the context laptop"),
        ({"kubeconfig": __file__}, None),
        ({"kubeconfig": INLINE}, None),
        ({"context": "eu"}, None),
    ],
)
def test_a_stranded_provider_stops_a_refresh_but_not_an_update(inputs, reason):
    own = provider("own", **inputs)
    refresh, up = (facts_of(own, recorded("page", by=own), intent=each) for each in (REFRESH, DEPLOY))
    assert [reason in each for each in objections(legacy.GUARD, refresh)] == [True] * bool(reason)
    assert objections(legacy.GUARD, up) == []


@pytest.mark.parametrize(("planned", "count"), [(PORTABLE, 1), (None, 1), ("/its/own.yaml", 0)])
def test_a_stranded_provider_may_not_start_to_follow_our_kubeconfig(planned, count):
    own = provider("own", kubeconfig=GONE)
    preview = preview_of(step("update", own, provider("own", kubeconfig=planned)))
    assert (
        len(objections(legacy.PROVIDERS, facts_of(own, recorded("page", by=own), changes=preview))) == count
    )
