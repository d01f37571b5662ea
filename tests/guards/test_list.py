"""What holds for every guard in the list."""

import pytest
from support.facts import facts_of, objections, preview_of, recorded, step

from tasklib.errors import UsageError
from tasklib.guards import GUARDS
from tasklib.guards.interface import DEPLOY, DESTROY, DRIFT, PREVIEW, REFRESH
from tasklib.options import OVERRIDES, Options


@pytest.mark.parametrize("intent", [DEPLOY, PREVIEW, REFRESH, DRIFT, DESTROY])
def test_no_guard_objects_to_a_stack_that_is_in_order(intent):
    settings = recorded("settings")
    settings["inputs"]["metadata"]["annotations"] = {"pulumi.com/autonamed": "true"}
    facts = facts_of(settings, intent=intent, changes=preview_of(step("same", settings, settings)))

    assert [message for guard in GUARDS for message in objections(guard, facts)] == []


def test_allow_takes_only_the_guards_that_can_be_overridden():
    assert set(OVERRIDES) == {guard.name for guard in GUARDS if guard.overridable}
    with pytest.raises(UsageError, match="no guard named 'legacy'"):
        Options(allow=["legacy"])
