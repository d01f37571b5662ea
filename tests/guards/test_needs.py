"""The `needs` guard."""

import pytest
from support.facts import facts_of, preview_of, recorded, step

from tasklib.config.stack import StackRef
from tasklib.errors import AccessError
from tasklib.guards import needs
from tasklib.guards.interface import DEPLOY, DESTROY
from tasklib.pulumi.changes import ChangeSet
from tasklib.stack.deployed import Dependents

ONE, TWO = (recorded(name) | {"custom": True} for name in ("one", "two"))
DEPLOYED = Dependents({StackRef("shop", "pr-7"): StackRef("web", "dev")})


def deleting(*resources):
    return preview_of(*(step("delete", resource, None) for resource in resources))


@pytest.mark.parametrize(
    ("intent", "changes", "dependents", "expected"),
    [
        (DESTROY, deleting(ONE, TWO), DEPLOYED, ["a run that writes"]),
        (DESTROY, ChangeSet(), DEPLOYED, ["a run that writes"]),
        (DESTROY, deleting(ONE, TWO), Dependents(failure=AccessError("Denied.")), ["a run that writes"]),
        (DESTROY, deleting(ONE), DEPLOYED, ["no run"]),
        (DESTROY, deleting(ONE, TWO), Dependents(), []),
        (DEPLOY, deleting(ONE, TWO), DEPLOYED, []),
    ],
)
def test_what_stops_a_destroy(intent, changes, dependents, expected):
    facts = facts_of(ONE, TWO, intent=intent, changes=changes, find_dependents=lambda: dependents)
    assert [objection.stops for objection in needs.check(facts)] == expected
