from types import SimpleNamespace

import pytest
from support.facts import recorded, state_of

from tasklib.deploy.recovery import INTERRUPTED, edit_state, is_ahead, with_failure
from tasklib.runtime import Runtime
from tasklib.stack.state import StateStore


def written(**times):
    return {"managedFields": [{"manager": manager, "time": time} for manager, time in times.items()]}


@pytest.mark.parametrize(
    ("in_state", "live", "expected"),
    [
        (written(pulumi="1"), written(pulumi="1"), False),
        (written(pulumi="1"), written(pulumi="2"), True),
        (written(pulumi="1"), written(pulumi="1", kubectl="2"), False),
        (written(pulumi="1"), written(kubectl="2"), False),
        (written(pulumi="1"), {}, False),
        ({}, written(pulumi="2"), False),
        ("[secret]", written(pulumi="2"), False),
        ({"managedFields": "[secret]"}, written(pulumi="2"), False),
    ],
)
def test_the_cluster_is_ahead_only_if_pulumi_itself_wrote_later(in_state, live, expected):
    assert is_ahead({"__fieldManager": "pulumi", "metadata": in_state}, live) is expected


def test_only_the_named_resources_are_marked_and_their_own_errors_stay():
    resources = recorded("stopped"), recorded("failed", initErrors=["Its own."]), recorded("other")
    state = state_of(*resources)
    marked = with_failure(state, [each["urn"] for each in resources[:2]])
    assert [each.get("initErrors") for each in marked.resources] == [[INTERRUPTED], ["Its own."], None]
    assert "initErrors" not in state.resources[0]


def test_an_edit_keeps_what_another_run_has_written_since_we_looked():
    ours, backend = recorded("ours"), []
    pulumi = SimpleNamespace(
        export=lambda **_: backend[-1], import_state=lambda state, _: backend.append(state)
    )
    target = SimpleNamespace(backend=SimpleNamespace(is_blank=lambda: False), environ={})
    store = StateStore(target, Runtime())
    cli = store.cli = SimpleNamespace(check_version=lambda: None, open=lambda: pulumi)
    backend.append(state_of(ours))
    store.read()
    backend.append(state_of(ours, recorded("theirs")))

    session = SimpleNamespace(state=store, encryption=cli, folder=SimpleNamespace(new_path=str))
    edit_state(session, lambda state: with_failure(state, [ours["urn"]]))

    assert [each.get("initErrors") for each in store.read().resources] == [[INTERRUPTED], None]
