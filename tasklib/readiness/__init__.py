"""Decides whether what was deployed works. Start reading at `verify.py`."""

from tasklib.readiness.health import Verdict
from tasklib.readiness.rules import assess

__all__ = ["Verdict", "assess"]
