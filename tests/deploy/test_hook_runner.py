from types import SimpleNamespace as Some

import pytest
from support.facts import target_with

from tasklib.deploy.hooks import HookRunner
from tasklib.errors import NotReady, PulumiError, Refused
from tasklib.runtime import Runtime
from tasklib.stack.lease import VARIABLE, Held, LeaseHolder

BROKEN, REFUSAL = PulumiError("The program is broken."), Refused("No.")


def runner(hooks, ran, **hold):
    engine = Some(run_hook=lambda argv, variables: ran.append((*argv, variables)))
    hold = Some(
        **{"has_lost_lease": False, "has_updated": False, "lease": None, "note_hook": lambda: None} | hold
    )
    return HookRunner("up", target_with(f"hooks: {{up: {{{hooks}}}}}"), engine, hold, Runtime())


@pytest.mark.parametrize(
    ("raised", "hold", "runs"),
    [
        (BROKEN, {}, True),
        (REFUSAL, {}, False),
        (Held(LeaseHolder("id", "alice", 1, False)), {}, False),
        (NotReady("It crashes."), {"has_updated": True}, True),
        (BROKEN, {"has_updated": True, "has_lost_lease": True}, False),
    ],
)
def test_a_failed_preview_reaches_on_failure_but_a_refusal_does_not(raised, hold, runs):
    ran = []
    with pytest.raises(type(raised)), runner("on_failure: [page]", ran, **hold):
        raise raised
    assert len(ran) == runs


def test_before_hooks_run_once_with_the_lease_and_then_the_run_looks_again():
    ran = []
    hooks = runner("before: [[first], [second]]", ran, lease=Some(id="ours"))
    actions = hooks.plan("before")
    Runtime().carry_out(*actions)

    assert [(name, variables[VARIABLE]) for name, variables in ran] == [("first", "ours"), ("second", "ours")]
    assert [action.looks_again for action in actions] == [False, True]
    assert hooks.plan("before") == []
