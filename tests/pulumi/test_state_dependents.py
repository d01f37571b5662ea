import pytest
from support.facts import recorded, state_of

from tasklib.pulumi.urn import name_of


def urn_of(name):
    return recorded(name)["urn"]


STATE = state_of(
    recorded("base"),
    recorded("child", parent=urn_of("base")),
    recorded("user", dependencies=[urn_of("child")]),
    recorded("inside", deletedWith=urn_of("user")),
    recorded("apart", dependencies=None),
    recorded("replaced", dependencies=[urn_of("apart")], delete=True),
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("base", "child user inside"),
        ("user", "inside"),
        ("base user", "child inside"),
        ("apart", ""),
        ("", ""),
    ],
)
def test_dependents_are_found_at_any_depth(names, expected):
    found = STATE.list_dependents([urn_of(name) for name in names.split()])
    assert set(map(name_of, found)) == set(expected.split())
