import pytest

from tasklib.config.stack import KindRule
from tasklib.errors import UsageError
from tasklib.readiness.rules.expressions import as_declared, parse_annotation, parse_wait_for

THING = {
    "kind": "Thing",
    "metadata": {"generation": 2, "labels": {"app.kubernetes.io/part-of": "shop"}},
    "status": {
        "phase": "Running",
        "replicas": 0,
        "trueNorth": True,
        "note": "a=b c",
        "ingress": [],
        "conditions": [
            {"type": "Ready", "status": "True"},
            {"type": "Degraded", "status": False},
            {"type": "Synced", "status": "True", "observedGeneration": 1},
        ],
    },
}


@pytest.mark.parametrize(
    ("expression", "met"),
    [
        ("condition=Ready", True),
        ("condition=ready=true", True),
        ("condition=Ready=False", False),
        ("condition=Degraded=False", True),
        ("condition=Synced", False),
        ("condition=Absent", False),
        ("jsonpath={.status.phase}=Running", True),
        ("jsonpath='{.status.phase}'='Running'", True),
        ("jsonpath=.status.phase=Running", True),
        ("jsonpath={status.phase}=running", False),
        ("jsonpath={.status.replicas}=0", True),
        ("jsonpath={.status.replicas}", True),
        ("jsonpath={.status.trueNorth}=true", True),
        ("jsonpath={.status.note}=a=b c", True),
        ("jsonpath={.status.ingress}", False),
        ("jsonpath={.status.ingress[0].ip}", False),
        ("jsonpath={.status.replicas[0]}", False),
        ('jsonpath={.status.conditions[?(@.type=="Ready")].status}=True', True),
        ("jsonpath={.status.conditions[?(@.type=='Degraded')].status}=True", False),
        ("jsonpath={.status.conditions[*].type}=Synced", False),
        ("jsonpath={.status.conditions[*].status}=True", False),
        ("jsonpath={.status.conditions[?@.type!='Degraded'].status}=True", True),
        ("jsonpath={.status.conditions[*].type}", True),
        ("jsonpath={.status['phase','ingress']}", False),
        ("jsonpath={$['status']['phase']}=Running", True),
        ("jsonpath={..phase}=Running", True),
        ("jsonpath={.status.conditions[?match(@.type, 'Re.{2}y')].status}=True", True),
        ("jsonpath={.status.conditions[?search(@.type, 'grade')].status}=True", False),
        ("jsonpath={$[?length(@.conditions) >= 3 && count(@.ingress[*]) == 0].phase}=Running", True),
        (r"jsonpath={.metadata[?@.app\.kubernetes\.io/part-of && $.status.replicas<0.5]}", True),
        (r"jsonpath={.metadata.labels.app\.kubernetes\.io/part-of}=shop", True),
        ("jsonpath={.metadata.labels['app.kubernetes.io/part-of']}=shop", True),
    ],
)
def test_expressions(expression, met):
    wanted = parse_wait_for(expression)
    assert (wanted.unmet(THING) is None) == met
    for status in (None, {"conditions": None}, "text"):
        assert wanted.unmet({"kind": "Thing", "metadata": {}, "status": status}).startswith("waiting for")


@pytest.mark.parametrize(
    "expression",
    ["", "Ready", "condition=", "jsonpath=", "jsonpath={.a", "jsonpath={.a[}", "jsonpath={.a[?nope(@)]}"],
)
def test_nonsense_is_refused_with_examples(expression):
    with pytest.raises(UsageError) as caught:
        parse_wait_for(expression)
    assert "condition=Ready" in caught.value.hint


def test_an_annotation_holds_one_expression_or_an_array():
    assert [each.type for each in parse_annotation('["condition=A", "condition=B"]')] == ["A", "B"]
    assert [each.type for each in parse_annotation("condition=A")] == ["A"]


def test_one_match_is_enough_for_what_kinds_calls_failed():
    rule = KindRule("Thing", (), ("jsonpath={.status.conditions[*].type}=Degraded",))
    assert as_declared(rule, THING).status == "failed"
