"""Writes a result as Markdown, for a step summary or a pull request. Others' text appears only as code."""

import re
from collections.abc import Iterator, Sequence

from tasklib.events import Finding
from tasklib.report.many import outcome, tally
from tasklib.report.summary import HEADLINES, actions_title, describe, headline, name_of
from tasklib.report.text import printable, without_workflow_commands
from tasklib.results import ChangedResource, DriftResult, EngineResult, Result, StageResult, job_of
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
    for block in _stage(result, strict) if isinstance(result, StageResult) else _stack(result, "##", strict):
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


def _stage(result: StageResult, strict: bool) -> Iterator[str]:
    title = f"## {_mark(result)} {result.command} {code(result.stage or '')}"
    yield f"{title}: {tally(result)}" if result.stacks or result.ok else title
    yield from _error(result)
    ordered = sorted(result.stacks, key=lambda stack: (job_of(stack).state != "failed", stack.ok))
    yield from _listed(
        [f"{_mark(stack)} {code(job_of(stack).ref)}: {code(outcome(stack))}" for stack in ordered]
    )
    for stack in ordered:
        if job_of(stack).state != "skipped":
            yield from _stack(stack, "###", strict)


def _stack(result: Result, level: str, strict: bool) -> Iterator[str]:
    name = f" {code(result.stack)}" if result.stack else ""
    ending = f": {headline(result)}" if result.ok and result.command in HEADLINES else ""
    yield f"{level} {_mark(result)} {result.command}{name}{ending}"
    if result.job and result.job.chosen != WHOLE_STAGE:
        yield f"Chosen: {code(result.job.chosen)}"
    if result.link:
        yield f"[View in Pulumi Cloud]({result.link})"
    yield from _error(result)
    for finding in result.readiness:
        if not finding.passes(strict):
            yield f"**{finding.status}** {_finding(finding)}"
            if finding.evidence or finding.logs:
                yield fenced([*finding.evidence, *(f"| {line}" for line in finding.logs)])
    if isinstance(result, EngineResult):
        yield from _changes(result)
    passing = [finding for finding in result.readiness if finding.passes(strict)]
    if passing and result.command != "destroy":
        yield "**Readiness**"
        passing.sort(key=lambda finding: finding.status == "ready")
        yield from _listed([f"{finding.status} {_finding(finding)}" for finding in passing])


def _changes(result: EngineResult) -> Iterator[str]:
    changed = result.drift if isinstance(result, DriftResult) else result.resources
    if changed or result.changes:
        counts = ", ".join(f"{count} {op}" for op, count in result.changes.items())
        yield f"**{'Drift' if result.command == 'drift' else 'Changes'}**: {counts or 'none'}"
        yield from _listed([_change(row) for row in changed])
    if result.actions:
        yield f"**{actions_title(result)}**"
        yield from _listed([code(action) for action in result.actions])


def _error(result: Result) -> Iterator[str]:
    if error := result.error:
        yield f"Exit code {error.exit_code}:"
        yield fenced([error.message, *([f"hint: {error.hint}"] if error.hint else [])], LONGEST_ERROR_LINE)


def _finding(finding: Finding) -> str:
    return f"{code(name_of(finding, with_namespace=True))}: {code(describe(finding))}"


def _change(row: ChangedResource) -> str:
    what = f"{row['op']} {code(row['resource'])}" + (
        f": {code(', '.join(row['fields']))}" if row["fields"] else ""
    )
    return f"**failed** to {what}" if row["failed"] else what


def _listed(items: Sequence[str]) -> Iterator[str]:
    rest = [f"… and {len(items) - MOST_LINES} more"] if items[MOST_LINES:] else []
    if items:
        yield "\n".join(f"- {item}" for item in (*items[:MOST_LINES], *rest))


def _mark(result: Result) -> str:
    if result.job and result.job.state == "skipped":
        return "⏭️"
    return {0: "✅", 6: "⚠️"}.get(result.exit_code, "❌")


def _clipped(line: str, longest: int = LONGEST_LINE) -> str:
    return line if len(line) <= longest else f"{line[:longest]}…"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
