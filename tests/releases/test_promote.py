"""When the version of a stage's last release may not be the one that runs."""

from types import SimpleNamespace as Some

import pytest

from tasklib.releases.history import Release, Stamp
from tasklib.workflows.promote import may_be_partial


@pytest.mark.parametrize(
    ("story", "was_whole", "expected"),
    [
        ("1:ready 2:ready", False, False),
        ("1:ready 2:unverified", True, False),
        ("1:ready 2:unverified", False, True),
        ("1:ready 2:not-ready", False, True),
        ("1:unverified", False, True),
        ("1:ready 1:unverified 1:unverified", False, False),
        ("1:ready 2:unverified 1:unverified", False, True),
        ("1:ready 2:", False, False),
    ],
)
def test_a_version_that_came_with_a_partial_update_is_in_doubt(story, was_whole, expected):
    pairs = (word.split(":") for word in story.split())
    releases = [
        Release(0, "", Stamp(), {"v": version}, True, verdict=verdict or None) for version, verdict in pairs
    ]
    record = Some(last_run=Some(inputs="digest" if was_whole else None))

    assert may_be_partial(releases, record, [("v",)]) is expected
