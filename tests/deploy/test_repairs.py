import pytest
from support.facts import recorded, state_of

from tasklib.deploy.repairs import is_ahead
from tasklib.pulumi.arguments import read_arguments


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
    marked = state.with_field([resource["urn"] for resource in resources[:2]], "initErrors", ["Ours."])
    assert [each.get("initErrors") for each in marked.resources] == [["Ours."], ["Its own."], None]
    assert "initErrors" not in state.resources[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((each, True) for each in ("", "--target-dependents", "--exclude-protected", "--exclude a::b")),
        *((each, True) for each in ("-t a::b --target a::site", "--target=**site", "-yt a::s*", "-ta::site")),
        *((each, False) for each in ("--target a::b", "--target=*", "-t=a::b", "--target-replace a::b")),
        ("--exclude **::site", False),
    ],
)
def test_a_release_is_repaired_only_if_pulumis_own_flags_reach_it(line, expected):
    assert read_arguments("up", (), line.split(), {}).reaches("a::site") is expected
