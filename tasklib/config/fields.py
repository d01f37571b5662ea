"""Defines the kinds of value in stacks.yaml. An error never quotes the value, which may be a secret."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from tasklib.config import names
from tasklib.config.document import NULLS, Plain, is_blank, suggest
from tasklib.config.values import CONDITION, DURATION_PATTERN, JSONPATH, parse_duration
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE

T = TypeVar("T")

#: A plain list of flags, or `all`, applies to these tasks.
FLAG_TASKS = ("up", "diff", "refresh", "destroy")
TASKS = (*FLAG_TASKS, "drift", "watch")

#: Pulumi's engine keeps numbers as doubles, which hold 15 digits exactly.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")

# We read every scalar as text, but an editor's YAML reader also sees numbers and booleans.
_SCALAR = {"type": ["string", "number", "boolean"]}
_SCALARS = {"type": "array", "items": _SCALAR}
_OPTIONAL_SCALARS = {"type": ["array", "null"], "items": _SCALAR}


def _rule(holds: Callable[[Any], object], otherwise: str) -> AfterValidator:
    def check(value: T) -> T:
        if not holds(value):
            raise ValueError(otherwise)
        return value

    return AfterValidator(check)


def _without_blanks(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if not is_blank(item)}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _duration(value: Any) -> float:
    return parse_duration(value if isinstance(value, str) else "")


def _typed(value: Any) -> Any:
    """Turns each plain scalar into a boolean or a number, if that prints back as it was typed."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in _without_blanks(value).items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, Plain):
        return value
    if value in ("true", "false"):
        return value == "true"
    if _INTEGER.fullmatch(value):
        return int(value)
    if _DECIMAL.fullmatch(value) and repr(float(value)) == value:
        return float(value)
    return None if value in NULLS else str(value)


def _as_list(command: str) -> str:
    """Shows a command line as the list to write, and leaves out whatever could be a secret."""
    if re.search(r"[|&;<>$`\n]", command):
        return '[sh, -c, "…"]'
    try:
        words = shlex.split(command[:500])
    except ValueError:
        return "[program, argument, …]"
    shown = []
    hide = False
    for word in words:
        harmless = re.fullmatch(r"(?!.*[0-9].*[0-9].*[0-9])[\w./{}-]{1,40}", word)
        safe = word if harmless and not hide else "…"
        shown.append(json.dumps(safe) if "{" in safe or "}" in safe else safe)
        hide = bool(re.search(r"(?i)token|pass|secret|key|auth|^-[pu]$", word))
    return f"[{', '.join(shown)}]"


def _no_shell_string(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(f"must be a list of arguments, since no shell splits it. Write {_as_list(value)}.")
    return value


def _commands(value: Any) -> Any:
    """Takes a flat list for one command, unless it looks like a list of command lines."""
    _no_shell_string(value)
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return value if " " in value[0] else [value]
    return value


def _flag(flag: str) -> str:
    # Pulumi lets short switches run together, as in -ys.
    if re.match(r"--(stack|cwd)(?![\w-])|-[defjyQ]*[sC]", flag):
        raise ValueError("the stack and its folder come from the project and the stage. Remove this flag.")
    if re.match(r"--?[\w-]+ ", flag):
        raise ValueError(f"a flag and its value are two items. Write {_as_list(flag)}.")
    return flag


def _flags_by_task(value: Any) -> Any:
    _no_shell_string(value)
    return {"all": value} if isinstance(value, list) else _without_blanks(value)


def _one_of(*tasks: str) -> BeforeValidator:
    def check(task: str) -> str:
        if task not in tasks:
            raise ValueError(f"no such task. {suggest('diff' if task == 'preview' else task, tasks)}")
        return task

    return BeforeValidator(check)


Word = Annotated[str, WithJsonSchema(_SCALAR)]
#: {project} and {stage} are filled into a template.
Template = Annotated[Word, _rule(str.strip, "is empty. Write a value, or null for none.")]
Text = Annotated[
    Template,
    _rule(
        lambda text: not names.PLACEHOLDER.search(text),
        "{project} and {stage} are not filled in here. Write the value out, for each stage if need be.",
    ),
]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed), WithJsonSchema({"anyOf": [_SCALAR, _SCALARS]})]
Texts = OneOrMany[Text]
Name = Annotated[Text, _rule(names.is_name, f"not a valid name. {names.NAME_RULE}")]
Need = Annotated[
    Text,
    _rule(
        lambda text: all(names.is_name(part) for part in text.split("/", 1)),
        "not the name of a stack. Write project, or project/stage, one to an item.",
    ),
]
BackendUrl = Annotated[
    Text,
    _rule(
        re.compile(r"[a-z0-9]+://.").match,
        "not a URL. Write one like file://.state, s3://bucket or https://api.pulumi.com.",
    ),
]
Server = Annotated[
    Text, _rule(re.compile(r"https?://\S+$").match, "not a URL. Write one like https://eu.example.com:6443.")
]
HttpUrl = Annotated[
    Template,
    _rule(
        re.compile(r"https?://.|\{outputs\.").match,
        "not a URL. Start it with http://, https:// or {outputs.name}.",
    ),
]
WaitFor = Annotated[
    Template,
    _rule(
        re.compile(r"(condition|jsonpath)=.|delete$").match,
        "not something to wait for. Write condition=Ready, jsonpath={.status.phase}=Running or delete.",
    ),
]
_Expression = Annotated[
    Template,
    _rule(
        lambda text: CONDITION.fullmatch(text.strip()) or JSONPATH.fullmatch(text.strip()),
        "not an expression. Write condition=Ready, condition=Degraded=False or jsonpath={.status.phase}=Up.",
    ),
]
Expressions = OneOrMany[_Expression]
_Kind = Annotated[
    str,
    _rule(
        re.compile(r"[A-Za-z][A-Za-z0-9-]*(?!\.v[0-9]+((alpha|beta)[0-9]+)?\b)(\.[A-Za-z0-9-]+)*$").match,
        "not a kind. Write Kind.group with no version, like Certificate.cert-manager.io.",
    ),
]
ByKind = Annotated[dict[_Kind, T | None], BeforeValidator(_without_blanks)]
Duration = Annotated[
    float,
    BeforeValidator(_duration),
    WithJsonSchema({"type": ["string", "number"], "pattern": DURATION_PATTERN, "minimum": 0}),
]
TokenTtl = Annotated[
    Duration,
    _rule(lambda ttl: ttl >= 600, "Kubernetes issues no token for less than ten minutes. Write 10m or more."),
]
CommandSpec = Annotated[
    tuple[Word, ...],
    BeforeValidator(_no_shell_string),
    _rule(lambda argv: argv and argv[0], "names no program. Write [program, argument, …]."),
]
Commands = Annotated[
    tuple[CommandSpec, ...],
    BeforeValidator(_commands),
    WithJsonSchema({"anyOf": [_SCALARS, {"type": "array", "items": _SCALARS}]}),
]
Config = Annotated[dict[str, Any], BeforeValidator(_typed)]
_Variable = Annotated[
    str,
    _rule(
        re.compile(r"[A-Za-z_][\w.-]*").fullmatch,
        "not the name of a variable. Write NAME: value, with a space after the colon.",
    ),
    _rule(
        lambda name: name.upper() not in (PASSPHRASE, ACCESS_TOKEN),
        "a secret does not belong in git. Set it in the environment, or store it with `inv pulumi.login`.",
    ),
]
Env = Annotated[dict[_Variable, Word | None], BeforeValidator(_without_blanks)]
_FlagList = Annotated[tuple[Annotated[str, AfterValidator(_flag)], ...], BeforeValidator(_no_shell_string)]
FlagsSpec = Annotated[
    dict[Annotated[str, _one_of("all", *TASKS)], _FlagList | None],
    BeforeValidator(_flags_by_task),
    WithJsonSchema(
        {
            "type": ["array", "object"],
            "items": _SCALAR,
            "properties": dict.fromkeys(("all", *TASKS), _OPTIONAL_SCALARS),
            "additionalProperties": False,
        }
    ),
]
_Task = Annotated[Literal["up", "diff", "refresh", "destroy", "drift", "watch"], _one_of(*TASKS)]
ByTask = Annotated[dict[_Task, T | None], BeforeValidator(_without_blanks)]
