"""What `init`, `doctor` and `onboard` end with."""

from collections.abc import Iterator
from itertools import groupby
from textwrap import indent

from tasklib.results import Result
from tasklib.report.text import Line, columns

STYLES = {"ok": "green", "pending": "yellow", "failed": "red", "skipped": "dim"}
DONE = {"create": "Wrote", "append": "Added a line to"}
STATES = {True: "deployed", False: "not deployed", None: "may be deployed"}


def init_lines(result: Result) -> Iterator[Line]:
    stacks = result.details.get("stacks", ())
    rows: list[tuple[str, ...]] = [
        (
            f"{each['project']}/{each['stage']}",
            f"cluster {each['cluster']}",
            f"namespace {each['namespace']}" if each["namespace"] else "",
            STATES[each["deployed"]] + (", protected" if each["protected"] else ""),
        )
        for each in stacks
    ]
    for stack, row in zip(stacks, columns(rows), strict=True):
        yield Line(f"  {row}")
        if stack["guess"]:
            yield Line(f"      {'OPEN' if stack['open'] else 'GUESS'}: {stack['guess']}", "yellow")
    written = [each for each in result.details.get("files", ()) if each["action"] in DONE]
    yield from (Line(f"{DONE[each['action']]} {each['path']}.") for each in written)
    if not result.ok:
        return
    doctor = f"{'inv' if result.details['mounted'] else 'invoke-pulumi'} doctor"
    if not any(each["path"] == "stacks.yaml" for each in written):
        yield Line(f"Next: {doctor}", "bold")
    elif not stacks:
        yield Line("No Pulumi project was found. stacks.yaml shows how to add one.", "bold")
    else:
        chores = ["fill in each CHANGE-ME"] * any(each["open"] for each in stacks)
        chores += ["check each GUESS"] * any(each["guess"] and not each["open"] for each in stacks)
        first = f"{' and '.join(chores)} in" if chores else "read"
        yield Line(f"Next: {first} stacks.yaml, then run: {doctor}", "bold")


def doctor_lines(result: Result) -> Iterator[Line]:
    checks = result.details.get("checks", ())
    rows = columns([(each["status"], each["check"], "") for each in checks])
    width = max(map(len, rows), default=0)
    for stack, group in groupby(zip(checks, rows, strict=True), key=lambda pair: pair[0]["stack"]):
        yield Line(stack or "This machine", "bold")
        for check, row in group:
            first, _, more = check["message"].partition("\n")
            yield Line(f"  {row:{width}}  {first}", STYLES[check["status"]])
            if more:
                yield Line(indent(more, " " * 9), STYLES[check["status"]])
            if check["fix"] and check["status"] != "skipped":
                yield Line(indent(f"fix: {check['fix']}", " " * 11), "cyan")
    if result.ok:
        pending = any(each["status"] == "pending" for each in checks)
        yield Line(f"Nothing is wrong{', as far as can be seen yet' * pending}.", "bold green")
