"""Writes a result as Markdown, for a step summary or a pull request. Others' text appears only as code."""

import re
from collections.abc import Iterator, Sequence

from tasklib.events import Finding
from tasklib.results import Result
from tasklib.report.many import outcome, ref_of, tally
from tasklib.report.summary import HEADLINES, describe, headline, name_of
from tasklib.report.text import printable, without_workflow_commands
from tasklib.stages.scope import WHOLE_STAGE

#: GitHub refuses a comment of more than 65,536 characters.
LONGEST = 60_000
LONGEST_LINE = 400
LONGEST_ERROR_LINE = 1000
MOST_LINES = 50
CUT = "The report is cut short here. The job's log has the rest."


def markdown(result: Result, *, strict: bool = False) -> str:
    """What failed comes first, so that it is never what a cut takes."""
    text = ""
    for block in _stage(result, strict) if "stacks" in result.details else _stack(result, "##", strict):
        if len(text) + len(block) > LONGEST:
            text += f"{CUT}\n\n"
            break
        text += f"{block}\n\n"
    return without_workflow_commands(text.removesuffix("\n"))


def code(text: str) -> str:
    line = _clipped(" ".join(printable(text).split())) or "-"
    ticks = _more_ticks_than(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def fenced(texts: Sequence[str], longest: int = LONGEST_LINE) -> str:
    lines = [_clipped(line, longest) for text in texts for line in printable(text).split("\n")]
    if len(lines) > MOST_LINES:
        half = MOST_LINES // 2
        lines = [*lines[:half], f"… {len(lines) - 2 * half} more lines", *lines[-half:]]
    body = "\n".join(lines)
    ticks = _more_ticks_than(body, 3)
    return f"{ticks}text\n{body}\n{ticks}"


def _stage(result: Result, strict: bool) -> Iterator[str]:
    stacks: list[Result] = result.details["stacks"]
    title = f"## {_mark(result)} {result.command} {code(result.details['stage'])}"
    yield f"{title}: {tally(result)}" if stacks or result.ok else title
    yield from _error(result)
    ordered = sorted(stacks, key=lambda each: (each.details["state"] != "failed", each.ok))
    yield from _listed([f"{_mark(each)} {code(ref_of(each))}: {code(outcome(each))}" for each in ordered])
    for each in ordered:
        if each.details["state"] != "skipped":
            yield from _stack(each, "###", strict)


def _stack(result: Result, level: str, strict: bool) -> Iterator[str]:
    name = f" {code(result.stack)}" if result.stack else ""
    ending = f": {headline(result)}" if result.ok and result.command in HEADLINES else ""
    yield f"{level} {_mark(result)} {result.command}{name}{ending}"
    if (chosen := result.details.get("chosen", WHOLE_STAGE)) != WHOLE_STAGE:
        yield f"Chosen: {code(chosen)}"
    if link := result.details.get("link"):
        yield f"[View in Pulumi Cloud]({link})"
    yield from _error(result)
    for finding in result.readiness:
        if not finding.passes(strict):
            yield f"**{finding.status}** {_finding(finding)}"
            if finding.evidence or finding.logs:
                yield fenced([*finding.evidence, *(f"| {line}" for line in finding.logs)])
    changed = result.details.get("drift") or result.details.get("resources") or ()
    if changed or result.changes:
        counts = ", ".join(f"{count} {op}" for op, count in result.changes.items())
        yield f"**{'Drift' if result.command == 'drift' else 'Changes'}**: {counts or 'none'}"
        yield from _listed([_change(**each) for each in changed])
    passing = [each for each in result.readiness if each.passes(strict)]
    if passing and result.command != "destroy":
        yield "**Readiness**"
        passing.sort(key=lambda each: each.status == "ready")
        yield from _listed([f"{each.status} {_finding(each)}" for each in passing])


def _error(result: Result) -> Iterator[str]:
    if error := result.error:
        yield f"Exit code {error.exit_code}:"
        yield fenced([error.message, *([f"hint: {error.hint}"] if error.hint else [])], LONGEST_ERROR_LINE)


def _finding(finding: Finding) -> str:
    return f"{code(name_of(finding, with_namespace=True))}: {code(describe(finding))}"


def _change(op: str, resource: str, fields: Sequence[str], failed: bool = False, **_others: object) -> str:
    what = f"{op} {code(resource)}" + (f": {code(', '.join(fields))}" if fields else "")
    return f"**failed** to {what}" if failed else what


def _listed(items: Sequence[str]) -> Iterator[str]:
    rest = [f"… and {len(items) - MOST_LINES} more"] if items[MOST_LINES:] else []
    if items:
        yield "\n".join(f"- {item}" for item in (*items[:MOST_LINES], *rest))


def _mark(result: Result) -> str:
    if result.details.get("state") == "skipped":
        return "⏭️"
    return {0: "✅", 6: "⚠️"}.get(result.exit_code, "❌")


def _clipped(line: str, longest: int = LONGEST_LINE) -> str:
    return line if len(line) <= longest else f"{line[:longest]}…"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
