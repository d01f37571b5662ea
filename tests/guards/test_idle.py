from datetime import UTC, datetime

import pytest
from support.facts import DEFAULT, PlainRevisions, facts_of, state_of

from tasklib.guards.interface import DESTROY
from tasklib.guards.pending import IDLE, InUse
from tasklib.releases.record import LastRun, Record

NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("written", "idle_since", "objects"),
    [
        ("2025-01-01T12:00:01.123456789Z", NOON, True),
        ("2025-01-01T11:59:59Z", NOON, False),
        ("2025-01-01T13:00:00+02:00", NOON, False),
        ("0001-01-01T00:00:00Z", NOON, False),
        ("2025-01-01T12:00:01Z", None, False),
    ],
)
def test_a_stack_that_was_updated_since_it_was_chosen_is_not_pruned(written, idle_since, objects):
    facts = facts_of(
        state=state_of(DEFAULT, manifest={"time": written}), intent=DESTROY, idle_since=idle_since
    )
    assert [objection.kind for objection in IDLE.check(facts)] == [InUse] * objects


def test_an_up_that_had_nothing_to_change_counts_as_an_update():
    written = "2024-01-01T00:00:00Z"
    run = LastRun(started=NOON, state_time=written, inputs=None, needs=None, objects=None)
    revisions = PlainRevisions(Record(last_run=run))
    facts = facts_of(
        state=state_of(DEFAULT, manifest={"time": written}), idle_since=NOON, revisions=revisions
    )
    assert [objection.kind for objection in IDLE.check(facts)] == [InUse]
