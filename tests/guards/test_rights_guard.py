import pytest
from support.facts import PlainCluster, facts_of, preview_of, provider, recorded, step

from tasklib.errors import AccessError
from tasklib.guards.interface import DEPLOY, DESTROY, DRIFT, Intent
from tasklib.guards.rights import check_deployed, check_planned

OWN = provider("own", kubeconfig="/own.yaml")


@pytest.mark.parametrize(
    ("intent", "needed"), [(DEPLOY, "write"), (DRIFT, "read"), (DESTROY, "delete"), (Intent(True), None)]
)
def test_the_account_is_asked_for_what_the_task_needs_on_its_own_objects(intent, needed):
    cluster = PlainCluster(foreign=(OWN["urn"],), refusal=AccessError("No watch.", "Bootstrap."))
    found = list(
        check_deployed(
            facts_of(OWN, recorded("page"), recorded("far", by=OWN), intent=intent, cluster=cluster)
        )
    )
    assert cluster.asked == [(needed, ["web/page"])] * bool(needed)
    assert [(each.message, each.kind) for each in found] == [("No watch.", AccessError)] * bool(needed)


def test_a_first_deploy_is_judged_by_what_its_preview_creates():
    facts = facts_of(changes=preview_of(step("create", new=recorded("quota", "ResourceQuota", None))))
    assert (list(check_planned(facts)), facts.cluster.asked) == ([], [("write", ["web/quota"])])


def test_an_account_that_bootstrap_has_yet_to_make_is_asked_nothing():
    facts = facts_of(
        recorded("page"), changes=preview_of(step("create", new=recorded("new"))), needs_bootstrap=True
    )
    assert ([*check_deployed(facts), *check_planned(facts)], facts.cluster.asked) == ([], [])
