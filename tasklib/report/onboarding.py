"""What `doctor`, `onboard` and `init` have found, for a person."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import indent

from tasklib.errors import counted, first_few
from tasklib.report.text import Line, columns
from tasklib.results import CheckStatus, DoctorCheck, DoctorResult, InitResult

CHECK_STYLES: dict[CheckStatus, str] = {
    "ok": "green",
    "pending": "yellow",
    "warning": "yellow",
    "failed": "red",
    "skipped": "dim",
}
#: What fails comes last, next to the prompt.
NOTEWORTHY = ("pending", "warning", "failed")
MOST_STACKS = 6
MACHINE = "This machine"
FILE_ACTIONS = {"create": "Wrote", "append": "Added a line to"}
DEPLOYED = {True: "deployed", False: "not deployed", None: "may be deployed"}


def doctor_lines(result: DoctorResult, *, verbose: bool = False) -> Iterator[Line]:
    """Shows each thing that is wrong once, and counts the rest."""
    checks = result.checks
    if not checks:
        return
    yield from _by_stack(checks) if verbose else _by_cause(checks)
    counts = Counter(check.status for check in checks)
    tally = ", ".join(f"{counts[status]} {status}" for status in CHECK_STYLES if counts[status])
    skipped = dict.fromkeys(check.check for check in checks if check.status == "skipped")
    which = f" ({', '.join(skipped)})" if skipped else ""
    yield Line(
        f"{counted(len(checks), 'check')}: {tally}{which}.{'' if verbose else ' --verbose lists them.'}"
    )
    if result.ok and counts["warning"]:
        yield Line("Nothing that can be seen yet would stop a deploy, but read the warnings.", "bold yellow")
    elif result.ok:
        is_partial = counts["pending"] or skipped.keys() - {"keyring"}
        yield Line(f"Nothing is wrong{', as far as can be seen yet' if is_partial else ''}.", "bold green")


def _by_stack(checks: Sequence[DoctorCheck]) -> Iterator[Line]:
    width = max(len(check.check) for check in checks)
    for stack, own in groupby(checks, key=lambda check: check.stack):
        yield Line(stack or MACHINE, "bold")
        for check in own:
            yield from _describe(check, width)


def _by_cause(checks: Sequence[DoctorCheck]) -> Iterator[Line]:
    alike: dict[tuple[str, ...], list[DoctorCheck]] = defaultdict(list)
    for status in NOTEWORTHY:
        for check in checks:
            if check.status == status:
                alike[status, check.check, _without_names(check)].append(check)
    for first, *others in alike.values():
        yield Line(first.stack or MACHINE, "bold")
        yield from _describe(first, len(first.check))
        if others:
            names = first_few([str(other.stack) for other in others], MOST_STACKS)
            yield Line(f"           Likewise for {counted(len(others), 'more stack')}: {names}")


def _without_names(check: DoctorCheck) -> str:
    """Gives a text that is the same for every stack with this trouble."""
    if check.stack is None:
        return check.message
    project, stage = map(re.escape, check.stack.split("/"))
    # A stage's name stays where it stands alone, since a context or a cluster is often named like it.
    message = re.sub(rf"\b({project}([/ -]{stage})?|Pulumi\.{stage})\b", "", check.message)
    return message + re.sub(rf"\b({project}|{stage})\b", "", check.fix or "")


def _describe(check: DoctorCheck, width: int) -> Iterator[Line]:
    first, _, more = check.message.partition("\n")
    yield Line(f"  {check.status:7}  {check.check:{width}}  {first}", CHECK_STYLES[check.status])
    if more:
        yield Line(indent(more, " " * 9), CHECK_STYLES[check.status])
    if check.fix and check.status != "skipped":
        yield Line(indent(f"fix: {check.fix}", " " * 11), "cyan")


def init_lines(result: InitResult) -> Iterator[Line]:
    stacks = result.stacks
    rows: list[tuple[str, ...]] = [
        (
            f"{stack['project']}/{stack['stage']}",
            f"cluster {stack['cluster']}",
            f"namespace {stack['namespace']}" if stack["namespace"] else "",
            DEPLOYED[stack["deployed"]] + (", protected" if stack["protected"] else ""),
        )
        for stack in stacks
    ]
    for stack, row in zip(stacks, columns(rows), strict=True):
        yield Line(f"  {row}")
        if stack["guess"]:
            yield Line(f"      {'OPEN' if stack['open'] else 'GUESS'}: {stack['guess']}", "yellow")
    written = [file for file in result.files if file["action"] in FILE_ACTIONS]
    yield from (Line(f"{FILE_ACTIONS[file['action']]} {file['path']}.") for file in written)
    if not result.ok:
        return
    doctor = f"{'inv' if result.mounted else 'invoke-pulumi'} doctor"
    if not any(file["path"] == "stacks.yaml" for file in written):
        yield Line(f"Next: {doctor}", "bold")
    elif not stacks:
        yield Line("No Pulumi project was found. stacks.yaml shows how to add one.", "bold")
    else:
        chores = []
        if any(stack["open"] for stack in stacks):
            chores.append("fill in each CHANGE-ME")
        if any(stack["guess"] and not stack["open"] for stack in stacks):
            chores.append("check each GUESS")
        first = f"{' and '.join(chores)} in" if chores else "read"
        yield Line(f"Next: {first} stacks.yaml, then run: {doctor}", "bold")
