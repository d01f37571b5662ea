"""Puts the cause of a failure into the one line that closes a run, which is often all that CI shows."""

from collections.abc import Sequence

from tasklib.events import Finding
from tasklib.pulumi.failures import LONGEST_HEADLINE, shortened
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import type_of
from tasklib.readiness.diagnosis.workloads import WORKLOADS
from tasklib.redaction import Redactor


def headline_of(findings: Sequence[Finding], redactor: Redactor) -> str:
    """Names the finding that is likeliest to be behind the others, and counts those."""
    root = min(findings, key=_distance_from_cause)
    others = f" (and {len(findings) - 1} more)" if findings[1:] else ""
    link = " cannot start: " if root.cause == "unstartable" else ": "
    line = " ".join(f"{root.resource}{link}{root.message}".splitlines())
    return shortened(line, redactor, LONGEST_HEADLINE - len(others)) + others


def _distance_from_cause(finding: Finding) -> int:
    """A Service fails because its pods do, and a Helm release because of an object or a hook of its own."""
    kind = finding.resource.partition("/")[0]
    of_release = bool(finding.urn) and type_of(str(finding.urn)) == RELEASE_TYPE
    if of_release and kind == "Release":
        return 2
    if of_release and finding.cause == "missing":  # Helm may not have got as far as making it.
        return 3
    if finding.cause == "unserved":
        return 5
    if finding.status == "failed" or finding.cause == "deleting":
        return 0
    return 1 if any(kind == workload for _, workload in WORKLOADS) else 4
