from pathlib import Path
from types import SimpleNamespace

import pytest

from tasklib.config import stack
from tasklib.deploy.hooks import HookRunner
from tasklib.errors import PulumiError, Refused

BROKEN, REFUSAL = PulumiError("The program is broken."), Refused("No.")


@pytest.mark.parametrize(
    ("early", "raised", "runs"), [(BROKEN, BROKEN, True), (BROKEN, REFUSAL, False), (None, BROKEN, False)]
)
def test_only_a_guards_failed_preview_reaches_on_failure_early(early, raised, runs):
    planned, declared = [], {"up": stack.Hooks(on_failure=(("page",),))}
    runtime = SimpleNamespace(dry=True, emit=planned.append)
    hooks = HookRunner(
        SimpleNamespace(stack=SimpleNamespace(hooks=declared, root=Path()), runtime=runtime), "up"
    )
    hooks.early_failure = early
    with pytest.raises(type(raised)), hooks:
        raise raised
    assert len(planned) == runs
