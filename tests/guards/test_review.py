"""Whether an objection stops a run, warns, or is overridden."""

import pytest

from tasklib.errors import AccessError, Refused
from tasklib.events import Warn
from tasklib.guards.interface import DEPLOY, DRIFT, Guard, Objection
from tasklib.guards.review import decide


@pytest.mark.parametrize(
    ("stops", "intent", "overridable", "allow", "expected"),
    [
        ("a run that writes", DEPLOY, True, [], Refused),
        ("a run that writes", DRIFT, True, [], Warn),
        ("every run", DRIFT, True, [], Refused),
        ("no run", DEPLOY, True, [], Warn),
        ("every run", DEPLOY, True, ["cluster"], Warn),
        ("every run", DEPLOY, True, ["replace", "rights"], Refused),
        ("every run", DEPLOY, False, ["cluster"], Refused),
    ],
)
def test_what_becomes_of_an_objection(stops, intent, overridable, allow, expected):
    guard = Guard("cluster", lambda facts: [], overridable=overridable)
    assert type(decide(guard, Objection("Wrong.", "Mend it.", stops=stops), intent, allow)) is expected


@pytest.mark.parametrize(
    ("advice", "overridable", "count"),
    [("Mend it.", True, 1), ("No.", False, 0)],
)
def test_a_refusal_keeps_its_kind_and_names_its_override_once(advice, overridable, count):
    guard = Guard("x", lambda facts: [], overridable=overridable)
    error = decide(guard, Objection("Wrong.", advice, AccessError), DEPLOY, [])
    assert (error.exit_code, error.message, error.hint.count("--allow x")) == (3, "Wrong.", count)
