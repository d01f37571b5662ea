"""What holds for every object, however malformed."""

import copy
import re
from pathlib import Path
from typing import get_args

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tasklib.events import Status
from tasklib.readiness import assess, rules
from tasklib.readiness.health import LONGEST_MESSAGE
from tasklib.readiness.rules.built_in import RULES

# Random keys would never reach a rule, so draw them from the names that the rules mention.
SOURCE = "".join(path.read_text() for path in sorted(Path(rules.__file__).parent.glob("*.py")))
NAMES = sorted(set(re.findall(r'"([A-Za-z]+)"', SOURCE)))
FIELDS = [name for name in NAMES if name[0].islower()]
KINDS = [(f"{group}/v1".lstrip("/"), kind) for group, kind in RULES]
KINDS += [("example.com/v1", "Widget"), ("example.com/v1", "WidgetRun")]
ODD = [None, True, -1, 0, 2, 10**5000, 1.5, float("nan"), b"x", "", "²", "9" * 5000, "a\n" * 400, "1/2"]
ODD += [[], [None], [[]], [{}], {}, {1: 2}, {"": ""}]

# By index, because Hypothesis prints its strategies and Python will not print the huge integer.
leaves = st.sampled_from(range(len(ODD))).map(lambda index: ODD[index]) | st.sampled_from(NAMES)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=8,
)
quick = settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))


def check(obj):
    verdict = assess(obj)
    assert verdict.status in get_args(Status)
    assert 0 < len(verdict.message) <= LONGEST_MESSAGE
    assert "\n" not in verdict.message


@quick
@given(values)
def test_any_value_gets_a_verdict(value):
    check(value)


@quick
@given(
    values, values, values, st.lists(st.fixed_dictionaries({"type": leaves, "status": leaves}), max_size=3)
)
def test_any_content_gets_a_verdict_from_every_rule_and_is_left_unchanged(metadata, spec, status, conditions):
    if isinstance(status, dict):
        status = {"conditions": conditions, **status}
    content = {"metadata": metadata, "spec": spec, "status": status}
    before = copy.deepcopy(content)
    for api_version, kind in KINDS:
        check({"apiVersion": api_version, "kind": kind, **content})
    assert content == before


def test_every_field_may_hold_any_odd_value():
    fields = [name for name in FIELDS if name != "observedGeneration"]
    for odd in ODD:
        flat = dict.fromkeys(fields, odd)
        nested = {
            **flat,
            "conditions": [flat],
            "containerStatuses": [{**flat, "state": {"terminated": flat}}],
        }
        for api_version, kind in KINDS:
            check({"apiVersion": api_version, "kind": kind, "spec": {"replicas": odd}, "status": nested})


def test_a_status_that_contains_itself_gets_a_verdict():
    status = {"phase": "Pending"}
    status["again"] = status
    assert (
        assess({"apiVersion": "example.com/v1", "kind": "Widget", "status": status}).status == "progressing"
    )
