"""How a run that has no lease notices another. A run that is slow to verify must not judge a newer update."""

from concurrent.futures import Future
from types import SimpleNamespace as Some

import pytest
from support.facts import state_of, target_with

from tasklib.deploy.hold import Hold
from tasklib.errors import Overtaken
from tasklib.releases.history import Release, Stamp
from tasklib.runtime import Runtime


@pytest.fixture
def updates():
    return ["first"]


@pytest.fixture
def hold(tmp_path, updates):
    def newest_update():
        found = Future()
        found.set_result(Release(0, "2025-01-01T12:00:00Z", Stamp(updates[-1], "alice"), {}, True))
        return found

    state = Some(target=target_with(backend=f"file://{tmp_path}"), read=state_of, has_moved=lambda: False)
    made = Hold(state, Some(newest_update=newest_update), Runtime(), None)
    with made.taken(None):
        yield made


def test_before_its_update_a_run_looks_again(hold, updates):
    assert hold.is_current()
    updates.append("theirs")
    assert not hold.is_current()
    hold.look()
    assert hold.is_current()


def test_after_its_update_a_run_is_overtaken(hold, updates):
    updates.append("ours")
    hold.note_update("ours")
    assert hold.is_current()
    updates.append("theirs")
    with pytest.raises(Overtaken, match="updated by alice"):
        hold.is_current()
