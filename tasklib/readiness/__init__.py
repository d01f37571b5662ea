"""Whether what was deployed works."""

from tasklib.readiness.rules import assess
from tasklib.readiness.rules.verdict import Verdict

__all__ = ["Verdict", "assess"]
