"""The guards that only ever warn."""

import json

import pytest
from support.facts import NAME, facts_of, recorded, state_of, target_with

from tasklib.guards import backend, pending
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.stack.credentials import OPEN_SALT

SALTED = "encryptionsalt: v1:abc"


@pytest.mark.parametrize(
    ("protected", "state", "text", "warns"),
    [
        ("true", State({}), SALTED, True),
        ("true", State({}), "encryptedkey: abc", True),
        ("true", State({}), f"encryptionsalt: {OPEN_SALT}", False),
        ("true", State({}), "config: {}", False),
        ("true", state_of(), SALTED, False),
        ("false", State({}), SALTED, False),
    ],
)
def test_a_protected_stack_with_a_key_is_expected_in_the_backend(tmp_path, protected, state, text, warns):
    target = target_with(f"protected: {protected}", directory=tmp_path)
    target.project.stack_file("dev").write_text(text)
    facts = facts_of(target=target, state=state, file=StackFile.read(target.project, "dev"))
    assert [each.stops for each in backend.check(facts)] == ["no run"] * warns


@pytest.mark.parametrize(
    ("kind", "locked", "words"),
    [
        ("file://", False, "An update was cut short while creating ConfigMap/half"),
        ("file://", True, "An update by ci@runner-7"),
        ("s3://bucket", False, "An update is running, or was cut short"),
    ],
)
def test_pending_operations_are_told_from_an_update_that_still_runs(tmp_path, kind, locked, words):
    lock = tmp_path / ".pulumi" / "locks" / NAME / "held.json"
    lock.parent.mkdir(parents=True)
    if locked:
        holder = {"pid": 7, "username": "ci", "hostname": "runner-7", "timestamp": "2026-01-01T00:00:00Z"}
        lock.write_text(json.dumps(holder))
    state = state_of(pending_operations=[{"type": "creating", "resource": recorded("half")}])
    (objection,) = pending.check(facts_of(target=target_with(backend=f"{kind}{tmp_path}"), state=state))
    assert objection.message.startswith(words) and objection.stops == "no run"
