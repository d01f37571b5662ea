"""The key that goes along in a saved plan."""

import json

import pytest

from tasklib.pulumi.engine import add_key, read_key


def test_a_plan_takes_a_key_along_and_keeps_the_rest(tmp_path):
    plan, key = tmp_path / "plan.json", {"encryptionsalt": "v1:salt"}
    plan.write_text('{"resourcePlans": {"urn": {"steps": ["create"]}}}')
    plan.chmod(0o640)
    add_key(plan, key)
    assert read_key(plan) == key
    assert json.loads(plan.read_text())["resourcePlans"] == {"urn": {"steps": ["create"]}}
    assert plan.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("text", ["{}", "", "[]", "{"])
def test_any_other_file_has_no_key(tmp_path, text):
    (plan := tmp_path / "plan.json").write_text(text)
    assert read_key(plan) == {}
