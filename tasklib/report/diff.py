"""Shows a diff on the terminal, and takes out of a result the values that a report should not have."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tasklib.errors import counted
from tasklib.events import ChangedField, Diff, ResourceDiff
from tasklib.pulumi.urn import type_of
from tasklib.report.text import Line, one_line
from tasklib.results import EngineResult, Result, StageResult

#: Each operation has Pulumi's own mark, and a style.
OPERATIONS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "replace": ("+-", "magenta"),
    "delete": ("-", "red"),
}
EFFECT_STYLES = {"data": "bold red", "down": "red"}
MOST_FIELDS = 20
#: Every field of a workload's pods starts with this.
POD_SPEC = re.compile(r"^spec\.(jobTemplate\.spec\.)?template\.spec\.")

#: This keeps the text of others from acting on the view that shows it.
Quote = Callable[[str], str]


def diff_lines(diff: Diff) -> Iterator[Line]:
    for resource in diff.resources:
        mark, style = OPERATIONS.get(resource["op"], ("=", ""))
        yield Line(f"  {mark:2} {describe_resource(resource, one_line)}", style)
        yield from (Line(f"       {text}") for text in describe_fields(resource, one_line, MOST_FIELDS))
        if rest := resource["fields"][MOST_FIELDS:]:
            yield Line(f"       … and {counted(len(rest), 'more field')}; --verbose shows all", "dim")
    if diff.effects:
        yield Line("Effect:", "bold")
    for effect in diff.effects:
        text = one_line(f"{effect['resource']} {effect['message']}")
        yield Line(f"  {text}", EFFECT_STYLES.get(effect["kind"], ""))


def describe_resource(resource: ResourceDiff, quote: Quote) -> str:
    package = type_of(resource["urn"]).partition(":")[0]
    provider = "" if package in ("kubernetes", "pulumi") else f" ({package})"
    why = f", since {quote(resource['reason'])}" if "reason" in resource else ""
    return f"{resource['op']} {quote(resource['resource'] + provider)}{why}"


def describe_fields(resource: ResourceDiff, quote: Quote, most: int) -> Iterator[str]:
    """Gives the first fields as old → new. An image is the last to be left out."""
    ordered = sorted(resource["fields"], key=lambda field: not (field["public"] and "new" in field))
    for field in ordered[:most]:
        path = quote(POD_SPEC.sub("", field["path"]))
        if "new" not in field:
            yield path
            continue
        values = [field["new"]] if resource["op"] == "create" else [field["old"], field["new"]]
        yield f"{path}: {' → '.join(quote('(none)' if value is None else value) for value in values)}"


def with_public_values(result: Result) -> Result:
    """More people can read a report than the stack's config."""
    if isinstance(result, StageResult):
        return replace(result, stacks=list(map(with_public_values, result.stacks)))
    if not (isinstance(result, EngineResult) and result.diff):
        return result

    def public(field: ChangedField) -> ChangedField:
        return field if field["public"] else {"path": field["path"], "public": False}

    return replace(result, diff=[{**row, "fields": list(map(public, row["fields"]))} for row in result.diff])
