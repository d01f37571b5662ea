"""Parses the `condition=…` and `jsonpath=…` of `kubectl wait`, and applies those under `kinds:`."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tasklib.config.stack import KindRule
from tasklib.config.values import CONDITION, JSONPATH
from tasklib.errors import UsageError
from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import Condition, is_behind, mapping, mappings
from tasklib.readiness.health import BEHIND, Verdict, verdict
from tasklib.readiness.rules import assess
from tasklib.readiness.rules.status_fields import PHASE
from tasklib.readiness.rules.words import words

HINT = "Write condition=Ready, condition=Degraded=False, or jsonpath={.status.phase}=Running."
#: This matches a quoted string or a number, which stay as they are, or a field name as kubectl writes it.
FIELD = re.compile(r"""("[^"]*"|'[^']*'|(?<=[=<>\s])-?\d+\.\d+)|(\.?)\.((?:\\.|[^.\[\]\s=!<>()*'",&|])+)""")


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

    def is_met_anywhere(self, obj: Json) -> bool:
        return self.unmet(obj) is None


@dataclass(frozen=True)
class WantedValue:
    path: str
    compiled: Any
    value: str | None

    def unmet(self, obj: Json) -> str | None:
        """Says what is lacking, unless the path has a match and every match is as wanted."""
        found = self._find(obj)
        if found and all(map(self._is_wanted, found)):
            return None
        if obj["kind"] == "Secret":
            return f"waiting for {self.path}" + (" to match" if any(found) else "")
        wanted = f"waiting for {self.path}" + ("" if self.value is None else f"={self.value}")
        return f"{wanted}; it is {', '.join(value or 'not set' for value in found)[:100] or 'not set'}"

    def is_met_anywhere(self, obj: Json) -> bool:
        return any(map(self._is_wanted, self._find(obj)))

    def _is_wanted(self, found: str) -> bool:
        return bool(found) and self.value in (None, found)

    def _find(self, obj: Json) -> list[str]:
        """Returns each match as text. One that is null or empty has no text."""
        return [
            "" if value in (None, [], {}) else value if isinstance(value, str) else json.dumps(value)
            for value in self.compiled.find(obj).values()
        ]


Wanted = WantedCondition | WantedValue


@cache
def parse_wait_for(expression: str) -> Wanted:
    if match := CONDITION.fullmatch(expression.strip()):
        return WantedCondition(match["type"], match["value"] or "True")
    if match := JSONPATH.fullmatch(expression.strip()):
        path = (match["braced"] or match["bare"]).strip().removeprefix("$")
        path = path if path.startswith((".", "[")) else f".{path}"
        value = re.sub(r"""^(['"])(.*)\1$""", r"\2", match["value"]) if match["value"] else None
        return WantedValue(path, _compile(path), value)
    raise UsageError(f"Cannot wait for {expression!r}.", HINT)


def parse_annotation(annotation: str) -> list[Wanted]:
    """Parses a waitFor annotation, which holds one expression or a JSON array of them."""
    try:
        expressions = json.loads(annotation) if annotation.lstrip().startswith("[") else [annotation]
    except ValueError:
        expressions = [annotation]
    return [parse_wait_for(str(expression)) for expression in expressions]


def first_unmet(wanted: Iterable[Wanted], obj: Json) -> str | None:
    """Says what the object is still waited for, or returns None if it meets every expression."""
    for expression in wanted:
        if unmet := expression.unmet(obj):
            return unmet
    return None


def rule_for(rules: Sequence[KindRule], resource: ApiResource) -> KindRule | None:
    """Finds the kind's rule, under any spelling that kubectl takes. One that names the group wins."""
    names = (resource.kind.lower(), resource.plural, *resource.short_names)
    by_name = {rule.kind.lower(): rule for rule in rules}
    spellings = (*(f"{name}.{resource.group}" for name in names), *names)
    return next((by_name[spelling] for spelling in spellings if spelling in by_name), None)


def as_declared(rule: KindRule, obj: Json) -> Verdict | None:
    """Judges by a rule under `kinds:`. Returns None if it leaves this object to the built-in rules."""
    if is_behind(obj, obj.get("status")):
        return BEHIND
    for expression in rule.failed:
        if parse_wait_for(expression).is_met_anywhere(obj):
            return verdict("failed", f"meets {expression}, which `kinds:` calls failed")
    if not rule.ready:
        return None
    unmet = first_unmet(map(parse_wait_for, rule.ready), obj)
    if not unmet:
        return verdict("ready", f"meets {' and '.join(rule.ready)}")
    usual = assess(obj)
    return usual if usual.status == "failed" and not rule.failed else verdict("progressing", unmet)


def lines_to_add(resource: ApiResource, obj: Json) -> tuple[str, ...]:
    """Writes the rule under which this object, as it is now, would be ready."""
    return (
        "If this is how a working one looks, add to stacks.yaml:",
        "  kinds:",
        f"    {resource.kind}.{resource.group}:",
        f"      ready: {json.dumps(_likeliest(obj))}",
    )


def _compile(path: str) -> Any:
    """Compiles a path in the dialect of RFC 9535, which Pulumi takes, or else in kubectl's."""
    import jsonpath_rfc9535  # It is slow to import, and few stacks need it.

    for spelling in (path, FIELD.sub(_in_brackets, path)):
        with suppress(jsonpath_rfc9535.JSONPathError):
            return jsonpath_rfc9535.compile(f"${spelling}")
    raise UsageError(f"{path} is not a JSONPath.", HINT)


def _in_brackets(field: re.Match[str]) -> str:
    """Quotes a name, since kubectl allows a slash or an escaped dot in it."""
    literal, descends, name = field.groups()
    return literal or "{}[{}]".format(".." if descends else "", json.dumps(name.replace("\\", "")))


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
