"""Custom resources, judged by convention."""

from tasklib.readiness.rules.fields import Fields, condition
from tasklib.readiness.rules.infrastructure import awaiting
from tasklib.readiness.rules.verdict import Verdict


def by_convention(obj: Fields) -> Verdict:
    ready = condition(obj, "Ready")
    return awaiting(ready, "ready") if ready.type else Verdict("unverified", "shows no sign of health")
