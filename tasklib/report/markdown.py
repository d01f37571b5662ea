"""Writes a result as Markdown, for a step summary or a pull request. Others' text appears only as code."""

import re
from collections.abc import Iterator, Sequence

from tasklib.events import Finding, ResourceDiff
from tasklib.report.diff import describe_fields, describe_resource
from tasklib.report.summary import (
    HEADLINES,
    actions_title,
    headline,
    name_of,
    outcome,
    refusals,
    say_running,
    simulation_lines,
    tally,
)
from tasklib.report.text import printable, without_workflow_commands
from tasklib.results import ChangedResource, DriftResult, EngineResult, Result, StageResult, job_of
from tasklib.stages.scope import WHOLE_STAGE

#: GitHub refuses a comment of more than 65,536 characters.
LONGEST = 60_000
LONGEST_LINE = 400
LONGEST_ERROR_LINE = 1000
MOST_LINES = 50
MOST_FIELDS = 10
#: An output like this is an address. One with a path or a login might let its reader in, so it is left out.
SITE = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]+)?/?")
#: Markdown does nothing with such text.
PLAIN = re.compile(r"Running now: [A-Za-z0-9 (),.+-]*")
CUT = "The report is cut short here. The job's log has the rest."


def markdown(result: Result, *, strict: bool = False) -> str:
    """Writes the report. What failed comes first, so that it is never what a cut takes."""
    text = ""
    for block in _stage(result, strict) if isinstance(result, StageResult) else _stack(result, "##", strict):
        if len(text) + len(block) > LONGEST:
            text += f"{CUT}\n\n"
            break
        text += f"{block}\n\n"
    return without_workflow_commands(text.removesuffix("\n"))


def code(text: str) -> str:
    line = _clipped(re.sub(r"[^\S ]", " ", printable(text)).strip()) or "-"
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
    yield from (line.text for line in simulation_lines(result.stacks))
    yield from _error(result)
    yield from _addresses(result.stacks)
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
    if running := say_running(result):
        yield running if PLAIN.fullmatch(running) else code(running)
    if not result.job:
        yield from (line.text for line in simulation_lines([result]))
    if result.job and result.job.chosen != WHOLE_STAGE:
        yield f"Chosen: {code(result.job.chosen)}"
    if result.link:
        yield f"[View in Pulumi Cloud]({result.link})"
    yield from _error(result)
    for finding in result.readiness:
        if not finding.passes(strict):
            yield f"**{finding.status}** {_finding(finding)}"
            if finding.evidence or finding.logs:
                yield fenced(finding.explanation)
    if not result.job:
        yield from _addresses([result])
    if isinstance(result, EngineResult):
        yield from _objections(result)
        yield from _changes(result)
    passing = [finding for finding in result.readiness if finding.passes(strict)]
    if passing and result.command != "destroy":
        yield "**Readiness**"
        passing.sort(key=lambda finding: finding.status == "ready")
        yield from _listed([f"{finding.status} {_finding(finding)}" for finding in passing])


def _addresses(results: Sequence[Result]) -> Iterator[str]:
    items = []
    for result in results:
        whose = f"{code(result.job.ref)} " if result.job else ""
        for name, value in result.outputs.items():
            is_site = isinstance(value, str) and SITE.fullmatch(value)
            if is_site and not any(secret in value for secret in result.secrets):
                items.append(f"{whose}{code(name)}: <{value}>")
        for finding in result.readiness:
            if finding.addresses:
                items.append(f"{whose}{code(finding.resource)}: {', '.join(map(code, finding.addresses))}")
    if items:
        yield "**Addresses**"
        yield from _listed(items)


def _objections(result: EngineResult) -> Iterator[str]:
    said = result.error.message if result.error else None
    for objection in sorted(result.objections or (), key=lambda objection: not objection["refuses"]):
        if objection["message"] != said:
            verb = "**would refuse an `up`**" if objection in refusals(result) else "warns"
            yield f"The guard {code(objection['guard'])} {verb}:"
            hint = [f"hint: {objection['hint']}"] if objection["hint"] else []
            yield fenced([objection["message"], *hint], LONGEST_ERROR_LINE)


def _changes(result: EngineResult) -> Iterator[str]:
    changed = result.drift if isinstance(result, DriftResult) else result.resources
    if changed or result.changes or result.outputs_changed:
        counts = ", ".join(f"{count} {op}" for op, count in result.changes.items())
        yield f"**{'Drift' if result.command == 'drift' else 'Changes'}**: {counts or 'none'}"
        yield from _changed_resources(changed, result)
    # The effect is that of the whole preview, which an update that has failed has not had.
    if result.effects and (result.ok or result.command == "diff"):
        yield "**Effect**"
        yield from _listed([f"{code(row['resource'])} {code(row['message'])}" for row in result.effects])
    if result.actions:
        yield f"**{actions_title(result)}**"
        yield from _listed([code(action) for action in result.actions])


def _changed_resources(changed: Sequence[ChangedResource], result: EngineResult) -> Iterator[str]:
    previewed = {(row["urn"], row["resource"]): row for row in result.diff or ()}
    ordered = sorted(changed, key=lambda row: (not row["failed"], row["op"] not in ("delete", "replace")))
    items = [_change(row, previewed.get((row["urn"], row["resource"]))) for row in ordered]
    if result.outputs_changed:
        items += [f"outputs{_fields(row)}" for row in previewed.values() if row["resource"] == "outputs"]
    if sum(map(len, items[:MOST_LINES])) > LONGEST // 2:
        items = [_change(row, None) for row in ordered]
    yield from _listed(items)
    fields = (field for row in previewed.values() for field in row["fields"])
    if any(not field["public"] and "new" not in field for field in fields):
        yield "Values are shown only for images, replicas and resources. `--report-values` adds the rest."


def _error(result: Result) -> Iterator[str]:
    if error := result.error:
        yield f"Exit code {error.exit_code}:"
        yield fenced([error.message, *([f"hint: {error.hint}"] if error.hint else [])], LONGEST_ERROR_LINE)


def _finding(finding: Finding) -> str:
    return f"{code(name_of(finding, with_namespace=True))}: {code(finding.description)}"


def _change(row: ChangedResource, previewed: ResourceDiff | None) -> str:
    if previewed:
        what = describe_resource({**previewed, "op": row["op"]}, code) + _fields(previewed)
    else:
        fields = f": {code(', '.join(row['fields']))}" if row["fields"] else ""
        what = f"{row['op']} {code(row['resource'])}{fields}"
    return f"**failed** to {what}" if row["failed"] else what


def _fields(row: ResourceDiff) -> str:
    lines = list(describe_fields(row, code, MOST_FIELDS))
    if rest := row["fields"][MOST_FIELDS:]:
        lines.append(f"… and {len(rest)} more")
    return "".join(f"\n  - {line}" for line in lines)


def _listed(items: Sequence[str]) -> Iterator[str]:
    rest = [f"… and {len(items) - MOST_LINES} more"] if items[MOST_LINES:] else []
    if items:
        yield "\n".join(f"- {item}" for item in (*items[:MOST_LINES], *rest))


def _mark(result: Result) -> str:
    if result.job and result.job.state == "skipped":
        return "⏭️"
    if result.ok and any(map(refusals, result.stacks if isinstance(result, StageResult) else [result])):
        return "⚠️"
    return "✅" if result.ok else "⚠️" if result.found_changes else "❌"


def _clipped(line: str, longest: int = LONGEST_LINE) -> str:
    return line if len(line) <= longest else f"{line[:longest]}…"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
