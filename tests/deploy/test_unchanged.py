"""When --skip-unchanged may leave an update out."""

from datetime import UTC, datetime

import pytest
from support.facts import DEFAULT, state_of

from tasklib.deploy.unchanged import digest_needs, what_changed
from tasklib.pulumi.state import STACK_TYPE
from tasklib.releases.record import Entry, LastRun, Record

EARLIER, THEN, LATER = (f"2025-01-01T1{hour}:00:00.123456789+02:00" for hour in "135")
STARTED = datetime(2025, 1, 1, 10, tzinfo=UTC)


def need(time, url="a"):
    return state_of({"type": STACK_TYPE, "outputs": {"url": url}}, manifest={"time": time})


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({}, None),
        ({"verdict": "not-ready"}, "not known to be ready"),
        ({"verdict": "unverified"}, "not known to be ready"),
        ({"inputs": "other"}, "program, settings or config"),
        ({"inputs": None}, "program, settings or config"),
        ({"written": LATER}, "state has been written"),
        ({"edit": {"taint": True}}, "state has been written"),
        ({"needs": [need(EARLIER)]}, None),
        ({"needs": [need(LATER)]}, "its needs"),
        ({"needs": [need(LATER)], "read": digest_needs([need(EARLIER)])}, None),
        ({"needs": [need(EARLIER, "b")], "read": digest_needs([need(EARLIER)])}, "its needs"),
    ],
)
def test_what_makes_an_update_necessary(facts, reason):
    verdict, inputs = facts.get("verdict", "ready"), facts.get("inputs", "same")
    entry = Entry(
        id="a", time=STARTED, by="me", commit=None, dirty=False, version=None, config="", verdict=verdict
    )
    run = LastRun(
        started=STARTED,
        state_time=THEN,
        state=state_of(DEFAULT, manifest={"time": THEN}).digest,
        inputs=inputs,
        needs=facts.get("read"),
        objects=None,
    )
    state = state_of(DEFAULT | facts.get("edit", {}), manifest={"time": facts.get("written", THEN)})

    found = what_changed(Record(releases=[entry], last_run=run), state, "same", facts.get("needs", []))

    assert reason in found if reason else found is None
