"""A finished run, for a person: what is ready, what is not and why, and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tasklib.events import Finding
from tasklib.results import Result
from tasklib.report.text import Line, columns, hint_lines

STYLES = {
    "ready": "green",
    "failed": "red",
    "progressing": "yellow",
    "suspended": "blue",
    "unverified": "blue",
}
#: Beyond this many, objects that are simply ready are only counted.
LISTED = 30
HEADLINES = {
    "up": "deployed",
    "rollback": "rolled back",
    "promote": "promoted",
    "diff": "previewed",
    "destroy": "destroyed",
    "refresh": "refreshed",
    "drift": "no drift",
    "verify": "verified",
}


def summary_lines(result: Result) -> Iterator[Line]:
    yield from finding_lines(result.readiness, gone=result.command == "destroy")
    for each in result.details.get("drift", ()):
        yield Line(f"  drifted  {each['resource']}: {', '.join(each['fields']) or 'deleted'}", "yellow")
    if link := result.details.get("link"):
        yield Line(f"In Pulumi Cloud: {link}")
    if result.ok and result.command in HEADLINES:
        yield Line(f"{result.stack}: {headline(result)}", "bold green")


def error_lines(result: Result) -> list[Line]:
    error = result.error
    return [Line(f"error: {error.message}", "bold red"), *hint_lines(error.hint)] if error else []


def headline(result: Result) -> str:
    parts = [HEADLINES[result.command]]
    if result.command not in ("verify", "drift"):
        changes = ", ".join(f"{count} {op}" for op, count in result.changes.items())
        parts.append(changes or ("outputs change" if result.details.get("outputs_changed") else "no changes"))
    if result.readiness and result.command != "destroy":
        counts = Counter(each.status for each in result.readiness)
        parts.append(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    return "; ".join(parts)


def finding_lines(findings: Sequence[Finding], *, gone: bool = False) -> Iterator[Line]:
    """What fails comes last, next to the prompt. `gone`: the findings are of a destroy."""
    brief = gone or len(findings) > LISTED
    shown = [each for each in findings if not brief or each.status != "ready" or each.addresses]
    shown.sort(key=lambda each: (not each.passes(), each.status == "failed"))
    several = len({each.namespace for each in findings} - {None}) > 1
    rows = columns([(each.status, name_of(each, several), describe(each)) for each in shown])
    for finding, row in zip(shown, rows, strict=True):
        yield Line(f"  {row}", "dim" if finding.advisory else STYLES[finding.status])
        if finding.status != "ready":
            if finding.urn and not finding.passes():
                yield Line(f"      {finding.urn}", "dim")
            yield from (Line(f"      {line}") for line in finding.evidence)
            yield from (Line(f"      | {line}") for line in finding.logs)


def name_of(finding: Finding, with_namespace: bool) -> str:
    return finding.resource + (f" ({finding.namespace})" if with_namespace and finding.namespace else "")


def describe(finding: Finding) -> str:
    unsaid = [address for address in finding.addresses if address not in finding.message]
    return finding.message + (f" at {', '.join(unsaid)}" if unsaid else "")
