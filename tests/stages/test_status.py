"""When `stacks.status` takes a record to be up to date."""

import pytest

from tasklib.stages.inventory import is_same_time

WRITTEN = "2025-01-01T12:00:00.623456789+02:00"


@pytest.mark.parametrize(
    ("listed", "recorded", "expected"),
    [
        ("2025-01-01T10:00:00.623Z", WRITTEN, True),
        ("2025-01-01T10:00:00.000Z", WRITTEN, True),
        ("2025-01-01T10:00:02.000Z", WRITTEN, False),
        ("2025-01-01T09:00:00.000Z", WRITTEN, False),
        (None, WRITTEN, False),
        ("2025-01-01T10:00:00.623Z", "", False),
        ("2025-01-01T10:00:00.623Z", "2025-01-01T10:00:00", False),
    ],
)
def test_the_backend_must_have_the_time_that_the_record_has(listed, recorded, expected):
    assert is_same_time(listed, recorded) is expected
