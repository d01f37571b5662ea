"""Shows a diff on the terminal, and takes out of a result the values that a report should not have."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tasklib.errors import counted
from tasklib.events import ChangedField, Diff, ResourceDiff
from tasklib.pulumi.urn import type_of
from tasklib.report.text import Line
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


def diff_lines(diff: Diff) -> Iterator[Line]:
    for resource in diff.resources:
        mark, style = OPERATIONS.get(resource["op"], ("=", ""))
        why = f", since {resource['reason']}" if "reason" in resource else ""
        yield Line(f"  {mark:2} {resource['op']} {resource['resource']}{_provider_of(resource)}{why}", style)
        shown, rest = first_fields(resource["fields"], MOST_FIELDS)
        for field in shown:
            values = " → ".join(values_of(field, resource["op"]))
            yield Line(f"       {short_path(field)}{': ' * bool(values)}{values}")
        if rest:
            yield Line(f"       … and {counted(rest, 'more field')}; --verbose shows all", "dim")
    if diff.effects:
        yield Line("Effect:", "bold")
    for effect in diff.effects:
        yield Line(f"  {effect['resource']} {effect['message']}", EFFECT_STYLES.get(effect["kind"], ""))


def first_fields(fields: Sequence[ChangedField], most: int) -> tuple[list[ChangedField], int]:
    """Returns those to show, and how many are left. An image is the last to be left out."""
    return sorted(fields, key=lambda field: not field["public"])[:most], max(len(fields) - most, 0)


def short_path(field: ChangedField) -> str:
    return POD_SPEC.sub("", field["path"])


def values_of(field: ChangedField, op: str) -> list[str]:
    """Gives the old and the new value, only the new one for a new resource, or none if the field has none."""
    if "new" not in field:
        return []
    values = [field["new"]] if op == "create" else [field["old"], field["new"]]
    return ["(none)" if value is None else value for value in values]


def with_public_values(result: Result) -> Result:
    """More people can read a report than the stack's config."""
    if isinstance(result, StageResult):
        return replace(result, stacks=list(map(with_public_values, result.stacks)))
    if not (isinstance(result, EngineResult) and result.diff):
        return result

    def public(field: ChangedField) -> ChangedField:
        return field if field["public"] else {"path": field["path"], "public": False}

    return replace(result, diff=[{**row, "fields": list(map(public, row["fields"]))} for row in result.diff])


def _provider_of(resource: ResourceDiff) -> str:
    package = type_of(resource["urn"]).partition(":")[0]
    return "" if package in ("kubernetes", "pulumi") else f" ({package})"
