"""A finished run, for a person: what is ready, what is not and why, the verdict, and what to do next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tasklib.events import Finding, GuardFinding
from tasklib.report.onboarding import doctor_lines, init_lines
from tasklib.report.text import Line, columns, hint_lines
from tasklib.results import (
    DeployResult,
    DoctorResult,
    DriftResult,
    EngineResult,
    InitResult,
    Result,
    StageResult,
    job_of,
)

STYLES = {
    "ready": "green",
    "failed": "red",
    "progressing": "yellow",
    "suspended": "blue",
    "unverified": "blue",
}
STATE_STYLES = {"done": "green", "failed": "red", "skipped": "yellow"}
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

SIMULATED = "The sandbox only simulates pods: no container has run there."


def summary_lines(result: Result, *, verbose: bool = False) -> Iterator[Line]:
    """Sums up a run of any task. Its error is left to `closing_lines`."""
    match result:
        case StageResult():
            return _stage_lines(result)
        case DoctorResult():
            return doctor_lines(result, verbose=verbose)
        case InitResult():
            return init_lines(result)
    return _stack_lines(result)


def _stack_lines(result: Result) -> Iterator[Line]:
    yield from action_lines(result)
    yield from finding_lines(result.readiness, gone=result.command == "destroy")
    if not result.job:  # A run of a stage says it once for all its stacks.
        yield from simulation_lines([result])
    if isinstance(result, DriftResult):
        for row in result.drift:
            yield Line(f"  drifted  {row['resource']}: {', '.join(row['fields']) or 'deleted'}", "yellow")
    if result.link:
        yield Line(f"In Pulumi Cloud: {result.link}")
    yield from refusal_lines(result)
    if result.ok and result.command in HEADLINES:
        yield Line(f"{result.stack}: {headline(result)}", "bold yellow" if refusals(result) else "bold green")


def _stage_lines(result: StageResult) -> Iterator[Line]:
    rows: list[tuple[str, ...]] = []
    for stack in result.stacks:
        yield from _diagnosis(stack)
        job = job_of(stack)
        rows.append(
            (job.state, job.ref, "" if job.state == "skipped" else f"{job.seconds:.0f}s", outcome(stack))
        )
    if rows:
        yield Line("")
    for stack, row in zip(result.stacks, columns(rows), strict=True):
        yield Line(f"  {row}", "yellow" if stack.found_changes else STATE_STYLES[job_of(stack).state])
    yield from simulation_lines(result.stacks)
    if logs := [job.log for job in map(job_of, result.stacks) if job.log]:
        yield Line(f"Logs: {Path(logs[0]).parent}", "dim")
    if result.ok:
        yield Line(f"{result.stage}: {tally(result)}", "bold green")


def _diagnosis(result: Result) -> Iterator[Line]:
    if job_of(result).state == "skipped":
        return
    if result.ok or (result.command == "diff" and result.found_changes):
        lines = list(finding_lines([finding for finding in result.readiness if finding.addresses]))
    else:
        lines = [*summary_lines(result), *error_lines(result)]
        if log := job_of(result).log:
            lines.append(Line(f"log: {log}", "dim"))
    if lines:
        yield from (Line(""), Line(str(result.stack), "bold"), *lines)


def tally(result: StageResult) -> str:
    counts = Counter[str](job_of(stack).state for stack in result.stacks)
    return (
        ", ".join(f"{counts[state]} {state}" for state in STATE_STYLES if counts[state]) or "no stack chosen"
    )


def outcome(result: Result) -> str:
    """Says in one line how a stack ended, and which release it runs now."""
    if reason := job_of(result).reason:
        ending = reason
    elif result.error and not (result.command == "diff" and result.found_changes):
        ending = result.error.message.partition("\n")[0]
    else:
        ending = headline(result)
    running = say_running(result)
    return f"{ending.removesuffix('.')}. {running}" if running else ending


def simulation_lines(results: Sequence[Result]) -> list[Line]:
    """Says what "ready" is worth, if a verdict comes from the sandbox."""
    judged = (result for result in results if result.readiness and result.command != "destroy")
    return [Line(SIMULATED, "yellow")] if any(result.is_simulated for result in judged) else []


def refusals(result: Result) -> list[GuardFinding]:
    """Lists what a diff has only warned of, but would stop an `up`."""
    found = result.objections if isinstance(result, EngineResult) and result.command == "diff" else None
    return [objection for objection in found or () if objection["refuses"]]


def refusal_lines(result: Result) -> Iterator[Line]:
    """Repeats the first line of each refusal. The whole was printed as a warning."""
    for objection in refusals(result):
        if not (result.error and result.error.message == objection["message"]):
            gist = objection["message"].partition("\n")[0].removesuffix(":")
            yield Line(f"The guard {objection['guard']} would refuse an up: {gist}", "red")


def say_running(result: Result) -> str | None:
    """Says which release runs after a deploy, if that is known."""
    release = result.running if isinstance(result, DeployResult) else None
    if release is None:
        return None
    known = [f"version {release['version']}"] if release["version"] else []
    if release["commit"]:
        known.append(f"commit {release['commit'][:8]}{' with uncommitted changes' * release['dirty']}")
    details = f" ({', '.join(known)})" if known else ""
    verdict = (release["verdict"] or "with no verdict").replace("-", " ")
    return f"Running now: release {release['number']}{details}, {verdict}."


def closing_lines(result: Result) -> list[Line]:
    """Gives the last lines of a run, however it has ended."""
    running = say_running(result)
    return [*error_lines(result), *([Line(running, "bold")] if running else [])]


def action_lines(result: Result) -> Iterator[Line]:
    """Lists what a failed run wrote, or what `up` would. A run that succeeded showed it as it went."""
    if isinstance(result, EngineResult) and result.actions and (result.command == "diff" or not result.ok):
        yield Line(f"{actions_title(result)}:")
        yield from (Line(f"  - {action}") for action in result.actions)


def actions_title(result: Result) -> str:
    return "Besides the update, up would" if result.command == "diff" else "Actions taken"


def changes_outputs(result: Result) -> bool:
    return isinstance(result, EngineResult) and bool(result.outputs_changed)


def error_lines(result: Result) -> list[Line]:
    error = result.error
    return [Line(f"error: {error.message}", "bold red"), *hint_lines(error.hint)] if error else []


def headline(result: Result) -> str:
    is_unchanged = isinstance(result, DeployResult) and result.unchanged
    parts = ["not deployed again" if is_unchanged else HEADLINES[result.command]]
    if result.command not in ("verify", "drift"):
        changes = ", ".join(f"{count} {op}" for op, count in result.changes.items())
        parts.append(changes or ("outputs change" if changes_outputs(result) else "no changes"))
    if result.readiness and result.command != "destroy":
        counts = Counter(finding.status for finding in result.readiness)
        parts.append(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    if refusals(result):
        parts.append("up would be refused")
    return "; ".join(parts)


def finding_lines(findings: Sequence[Finding], *, gone: bool = False) -> Iterator[Line]:
    """Lists the findings, with what fails last, next to the prompt. `gone` is for those of a destroy."""
    brief = gone or len(findings) > LISTED
    shown = [finding for finding in findings if not brief or finding.status != "ready" or finding.addresses]
    shown.sort(key=lambda finding: (not finding.passes(), finding.status == "failed"))
    several = len({finding.namespace for finding in findings} - {None}) > 1
    rows = columns([(finding.status, name_of(finding, several), finding.description) for finding in shown])
    for finding, row in zip(shown, rows, strict=True):
        yield Line(f"  {row}", "dim" if finding.advisory else STYLES[finding.status])
        if finding.status != "ready":
            if finding.urn and not finding.passes():
                yield Line(f"      {finding.urn}", "dim")
            yield from (Line(f"      {line}") for line in finding.explanation)


def name_of(finding: Finding, with_namespace: bool) -> str:
    return finding.resource + (f" ({finding.namespace})" if with_namespace and finding.namespace else "")
