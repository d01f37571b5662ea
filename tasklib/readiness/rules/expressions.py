"""Parses the `condition=…` and `jsonpath=…` of `kubectl wait`, and applies those under `kinds:`."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from tasklib.config.stack import KindRule
from tasklib.config.values import CONDITION, JSONPATH
from tasklib.errors import UsageError
from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import Condition, is_behind, mapping, mappings
from tasklib.readiness.rules import assess
from tasklib.readiness.rules.status_fields import PHASE
from tasklib.readiness.rules.verdict import BEHIND, Verdict, verdict
from tasklib.readiness.rules.words import words

HINT = "Write condition=Ready, condition=Degraded=False, or jsonpath={.status.phase}=Running."
#: This matches a quoted string, which stays as it is, or a field name, in which kubectl escapes dots.
FIELD = re.compile(r"""("[^"]*"|'[^']*')|\.((?:\\.|[^.\[\]\s=!<>()*'"])+)""")


@dataclass(frozen=True)
class WantedCondition:
    type: str
    value: str

    def unmet(self, obj: Json) -> str | None:
        wanted = f"waiting for {self.type}={self.value}"
        for entry in mappings(obj, "status", "conditions"):
            if str(entry.get("type")).lower() == self.type.lower():
                if is_behind(obj, entry) or is_behind(obj, obj["status"]):
                    return f"{wanted}; its controller has not seen the latest change"
                met = str(entry.get("status")).lower() == self.value.lower()
                return None if met else f"{wanted}; it is {Condition.read(entry).summary}"
        return f"{wanted}; it has no such condition"


@dataclass(frozen=True)
class WantedValue:
    path: str
    compiled: Any
    value: str | None

    def unmet(self, obj: Json) -> str | None:
        try:
            values = [match.value for match in self.compiled.find(obj)]
        except (TypeError, KeyError, IndexError):  # The path does not fit the object's shape yet.
            values = []
        values = [value for value in values if value not in (None, "", [], {})]
        found = [value if isinstance(value, str) else json.dumps(value) for value in values]
        if found and self.value in (None, *found):
            return None
        if obj["kind"] == "Secret":
            return f"waiting for {self.path}" + (" to match" if found else "")
        wanted = f"waiting for {self.path}" + ("" if self.value is None else f"={self.value}")
        return f"{wanted}; it is {', '.join(found)[:100] or 'not set'}"


Wanted = WantedCondition | WantedValue


@cache
def parse_wait_for(expression: str) -> Wanted:
    if match := CONDITION.fullmatch(expression.strip()):
        return WantedCondition(match["type"], match["value"] or "True")
    if match := JSONPATH.fullmatch(expression.strip()):
        path = "." + (match["braced"] or match["bare"]).strip().removeprefix("$").removeprefix(".")
        value = re.sub(r"""^(['"])(.*)\1$""", r"\2", match["value"]) if match["value"] else None
        return WantedValue(path, _compile(path), value)
    raise UsageError(f"Cannot wait for {expression!r}.", HINT)


def parse_annotation(annotation: str) -> list[Wanted]:
    """Parse a waitFor annotation, which holds one expression or a JSON array of them."""
    try:
        expressions = json.loads(annotation) if annotation.lstrip().startswith("[") else [annotation]
    except ValueError:
        expressions = [annotation]
    return [parse_wait_for(str(expression)) for expression in expressions]


def first_unmet(wanted: Iterable[Wanted], obj: Json) -> str | None:
    """Say what the object is still waited for, or return None if it meets every expression."""
    for expression in wanted:
        if unmet := expression.unmet(obj):
            return unmet
    return None


def rule_for(rules: Sequence[KindRule], resource: ApiResource) -> KindRule | None:
    """Find the kind's rule, under any spelling that kubectl takes. One that names the group wins."""
    names = (resource.kind.lower(), resource.plural, *resource.short_names)
    by_name = {rule.kind.lower(): rule for rule in rules}
    spellings = (*(f"{name}.{resource.group}" for name in names), *names)
    return next((by_name[spelling] for spelling in spellings if spelling in by_name), None)


def as_declared(rule: KindRule, obj: Json) -> Verdict | None:
    """Judge by a rule under `kinds:`. Return None if it leaves this object to the built-in rules."""
    if is_behind(obj, obj.get("status")):
        return BEHIND
    for expression in rule.failed:
        if not parse_wait_for(expression).unmet(obj):
            return verdict("failed", f"meets {expression}, which `kinds:` calls failed")
    if not rule.ready:
        return None
    unmet = first_unmet(map(parse_wait_for, rule.ready), obj)
    if not unmet:
        return verdict("ready", f"meets {' and '.join(rule.ready)}")
    usual = assess(obj)
    return usual if usual.status == "failed" and not rule.failed else verdict("progressing", unmet)


def lines_to_add(resource: ApiResource, obj: Json) -> tuple[str, ...]:
    """Write the rule under which this object, as it is now, would be ready."""
    return (
        "If this is how a working one looks, add to stacks.yaml:",
        "  kinds:",
        f"    {resource.kind}.{resource.group}:",
        f"      ready: {json.dumps(_likeliest(obj))}",
    )


def _compile(path: str) -> Any:
    import jsonpath_ng.ext  # It is slow to import, and few stacks need it.

    # Quote names, since jsonpath-ng reads a bare `-`, `/` or `true` in a name as an operator or a value.
    quoted = FIELD.sub(lambda match: match[1] or '."{}"'.format(match[2].replace("\\", "")), path)
    try:
        return jsonpath_ng.ext.parse(f"${quoted}")
    except jsonpath_ng.exceptions.JSONPathError as error:
        raise UsageError(f"{path} is not a JSONPath.", HINT) from error


def _likeliest(obj: Json) -> str:
    """Guess what shows readiness: a phase, else a true condition, else any plain word, else existing."""
    fields = {
        key: f"jsonpath={{.status.{key}}}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in mapping(obj, "status").items()
        if key.isalnum()
        and isinstance(value, str | int)
        and re.fullmatch(r"\w[\w .-]{0,60}(?<! )", str(value))
    }
    for key, expression in fields.items():
        if PHASE.has(*words(key)[-1:]):
            return expression
    for condition in map(Condition.read, mappings(obj, "status", "conditions")):
        if condition.holds and re.fullmatch(r"[\w./-]+", condition.type):
            return f"condition={condition.type}"
    for key, expression in fields.items():
        if str(obj["status"][key]).isalpha():
            return expression
    return "jsonpath={.metadata.name}"
