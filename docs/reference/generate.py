"""Writes the pages beside this file from the code. To renew them, run: python docs/reference/generate.py"""

import ast
import inspect
import re
import signal
import sys
import textwrap
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, Union

from tasklib import errors
from tasklib.config.models import LocalFile, Section, StacksFile
from tasklib.config.values import DURATION_PATTERN
from tasklib.guards import GUARDS
from tasklib.guards.interface import Guard
from tasklib.report.answers import ResultDocument
from tasklib.results import RESULT_TYPES, JobReport, Result
from tasklib.tasks import ns, usage
from tasklib.tasks.invocation import SIGNALS
from tasklib.tasks.surface import OurTask

FOLDER = Path(__file__).parent
NOTICE = "<!-- Generated from the code. To renew it, run: python docs/reference/generate.py -->"

Blocks = Iterator[str]
Schema = dict[str, Any]


def prose(text: str | None) -> str:
    """Puts a text on one line, and keeps Markdown from acting on what stands outside its backticks."""
    parts = re.split(r"(`[^`]*`)", " ".join((text or "").split()))
    return "".join(part if part.startswith("`") else re.sub(r"([*<\[$])", r"\\\1", part) for part in parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def link(heading: str, page: str = "") -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}]({page}#{anchor})"


def list_tasks() -> list[OurTask]:
    """A team's own tasks.py may have added its tasks to the collection."""
    return [ns[name] for name in sorted(ns.task_names) if isinstance(ns[name], OurTask)]


def tasks_page() -> Blocks:
    yield "# Tasks"
    yield "`inv --help TASK` prints the same as this page. `inv --dry TASK` shows what a task would do."
    summaries = ((link(task.full_name), prose(str(task.__doc__).splitlines()[0])) for task in list_tasks())
    yield table(("Task", "What it does"), summaries)
    for task in list_tasks():
        command = f"inv {task.full_name}"
        yield from (f"## {task.full_name}", f"`{usage.synopsis(task, command)}`", prose(task.__doc__))
        if aliases := ns.task_names[task.full_name]:
            yield f"It is also called {', '.join(f'`{alias}`' for alias in aliases)}."
        yield f"```sh\n{usage.example(task, command)}\n```"
        if rows := [*usage.list_arguments(task), *usage.list_flags(task)]:
            yield table(("Argument or flag", "Meaning"), ((f"`{name}`", prose(text)) for name, text in rows))
        if "json" in task.flags:
            heading = (
                RESULT_TYPES[task.full_name].__name__ if task.full_name in RESULT_TYPES else "Every task"
            )
            yield f"Its JSON: {link(heading, 'json.md')}."


def settings_page() -> Blocks:
    yield "# The keys of stacks.yaml"
    yield "This page has every key, and those of stacks.local.yaml. A duration is written like `90s`."
    models = {model.__name__: model for model in subclasses(Section)}
    for file, top in (("stacks.yaml", StacksFile), ("stacks.local.yaml", LocalFile)):
        schema = top.model_json_schema()
        yield from (f"## {file}", settings_table(schema, ()))
        for name in referenced(schema):
            base = models[name].__mro__[1]
            is_extension = base.__name__ in schema["$defs"] and issubclass(base, Section)
            yield f"### {section_title(name)}"
            if is_extension:
                yield f"It takes every key of {link(section_title(base.__name__))} too."
            yield settings_table(schema["$defs"][name], base.known_keys() if is_extension else ())


def referenced(schema: Schema) -> list[str]:
    """Lists the sections of a schema in the order in which a reader comes upon them."""
    found = re.findall(r"#/\$defs/(\w+)", str(schema["properties"]))
    for name in found:
        found += [
            inner for inner in re.findall(r"#/\$defs/(\w+)", str(schema["$defs"][name])) if inner not in found
        ]
    return list(dict.fromkeys(found))


def section_title(model: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", " ", model.removesuffix("Spec")).capitalize()


def settings_table(section: Schema, inherited: Sequence[str]) -> str:
    rows = []
    for key, value in section["properties"].items():
        required = " Required." if key in section.get("required", ()) else ""
        default = f" By default `{value['default']}`." if value.get("default") else ""
        if key not in inherited:
            rows.append((f"`{key}`", setting_type(value), prose(value["description"]) + required + default))
    return table(("Key", "Value", "Meaning"), rows)


def setting_type(schema: Schema) -> str:
    if "$ref" in schema:
        return link(section_title(schema["$ref"].rpartition("/")[2]))
    if "anyOf" in schema:
        return ", or ".join(
            setting_type(option) for option in schema["anyOf"] if option.get("type") != "null"
        )
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return " or ".join(f"`{choice}`" for choice in choices)
    if schema.get("pattern") == DURATION_PATTERN:
        return "duration"
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if "string" in kinds:
        return "text"
    return ", or ".join(plain_setting_type(kind, schema) for kind in kinds)


def plain_setting_type(kind: str, schema: Schema) -> str:
    if kind == "array":
        return f"list of {setting_type(schema['items'])}"
    if kind != "object":
        return "`true` or `false`" if kind == "boolean" else kind
    keys = schema.get("propertyNames", {}).get("enum") or schema.get("properties")
    values = schema.get("additionalProperties")
    of = f" of {setting_type(values)}" if isinstance(values, dict) else ""
    return f"map{of}" + (f", by {', '.join(f'`{key}`' for key in keys)}" if keys else "")


def subclasses(base: type[Any]) -> Iterator[type[Any]]:
    for child in base.__subclasses__():
        yield from (child, *subclasses(child))


def guards_page() -> Blocks:
    yield "# Guards"
    yield (
        "A guard looks at a run before anything is changed, and refuses it or warns. Each of its checks "
        "judges the *place* (whether the backend and the cluster are the stack's own), the *state*, or the "
        "*changes* that the preview shows. `inv doctor` asks all that judge the place or the state."
    )
    by_name: dict[str, list[Guard]] = defaultdict(list)
    for guard in GUARDS:
        by_name[guard.name].append(guard)
    for name, guards in sorted(by_name.items()):
        yield f"## {name}"
        by_module: dict[str, list[Guard]] = defaultdict(list)
        for guard in guards:
            by_module[guard.check.__module__].append(guard)
        for module, own in by_module.items():
            yield prose(sys.modules[module].__doc__)
            yield table(("Check", "Judges", "Overridden by", "Notes"), map(guard_row, own))


def guard_row(guard: Guard) -> tuple[str, ...]:
    check = f"{guard.check.__module__.rpartition('.')[2]}.{guard.check.__name__}"
    override = f"`--allow {guard.name}`" if guard.overridable else "nothing"
    scope = "" if guard.needs_cluster else " It also holds for a stack with no cluster."
    return f"`{check}`", guard.judges, override, (prose(guard.check.__doc__) + scope).strip()


def exit_codes_page() -> Blocks:
    meanings: dict[int, list[str]] = defaultdict(list, {0: ["The task succeeded."]})
    for kind in subclasses(errors.TasklibError):
        if kind.__module__ == errors.__name__ and kind.__doc__:
            meanings[kind.exit_code].append(prose(kind.__doc__))
    for signum in SIGNALS:
        interrupted = errors.Interrupted(signal.Signals(signum))
        meanings[interrupted.exit_code].append(interrupted.message)
    yield "# Exit codes"
    yield table(
        ("Code", "Meaning"), ((str(code), " ".join(texts)) for code, texts in sorted(meanings.items()))
    )
    yield "Invoke itself exits with 1 if it does not know the task."


def json_page() -> Blocks:
    records: list[type] = []

    def fields_table(record: type, names: Iterable[str]) -> str:
        hints, comments = typing.get_type_hints(record, include_extras=True), read_comments(record)
        optional = (
            {field.name for field in fields(record) if field.metadata.get("if_set")}
            if is_dataclass(record)
            else ()
        )
        rows = []
        for name in names:
            hint = hints[name]
            is_optional = name in optional or typing.get_origin(hint) is NotRequired
            kind = json_type(hint, records).removesuffix(" or null" if name in optional else "")
            rows.append(
                (f"`{name}`", kind + (", or absent" if is_optional else ""), prose(comments.get(name)))
            )
        return table(("Field", "Type", "Meaning"), rows)

    yield "# JSON"
    yield "With `--json`, a task prints one document on standard output, on failure too."
    yield from ("## Every task", fields_table(ResultDocument, ResultDocument.__annotations__))
    yield from ("A task may add these.", fields_table(Result, detail_names(Result)))
    yield from (
        "In a run of many stacks, the document of each stack adds these.",
        fields_table(JobReport, JobReport.__annotations__),
    )
    with_json = [task.full_name for task in list_tasks() if "json" in task.flags]
    for result in dict.fromkeys(RESULT_TYPES[task] for task in with_json if task in RESULT_TYPES):
        tasks = ", ".join(link(task, "tasks.md") for task in with_json if RESULT_TYPES.get(task) is result)
        own = [name for name in detail_names(result) if name not in detail_names(Result)]
        yield from (f"## {result.__name__}", f"Added by {tasks}.", fields_table(result, own))
    yield "## Records"
    for record in records:  # The list grows as records name further ones.
        yield from (f"### {record.__name__}", fields_table(record, typing.get_type_hints(record)))


def detail_names(kind: type[Result]) -> list[str]:
    """Lists the fields that a result adds to the document once all of them are set."""
    result = kind("")
    for field in fields(result):
        if field.metadata.get("if_set"):
            setattr(result, field.name, True)
    return list(result.details)


def read_comments(record: type) -> dict[str, str]:
    """Reads the `#:` comment above each field of a class and of its bases."""
    comments = {}
    for base in reversed(record.__mro__):
        if not base.__module__.startswith("tasklib"):
            continue
        source = textwrap.dedent(inspect.getsource(base))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                before = "".join(source.splitlines(keepends=True)[: node.lineno - 1])
                if found := re.search(r"(?:^ *#: .*\n)+\Z", before, re.MULTILINE):
                    comments[node.target.id] = found[0].replace("#: ", "")
    return comments


def json_type(hint: Any, records: list[type]) -> str:
    """Describes a type in JSON's words, and adds any record that it names to `records`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Union, UnionType, NotRequired):
        return " or ".join(json_type(argument, records) for argument in arguments)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is not None:
        is_object = issubclass(origin, Mapping)
        return f"{'object' if is_object else 'list'} of {json_type(arguments[is_object], records)}"
    if isinstance(hint, type) and issubclass(hint, Result):
        return "[documents](#every-task)"
    if is_dataclass(hint) or typing.is_typeddict(hint):
        records += [] if hint in records else [hint]
        return link(hint.__name__)
    return {str: "text", int: "number", float: "number", bool: "boolean", NoneType: "null"}.get(
        hint, "any value"
    )


PAGES: dict[str, Callable[[], Blocks]] = {
    "tasks.md": tasks_page,
    "settings.md": settings_page,
    "guards.md": guards_page,
    "exit-codes.md": exit_codes_page,
    "json.md": json_page,
}


def render(page: str) -> str:
    return "\n\n".join([NOTICE, *PAGES[page]()]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(render(name), encoding="utf-8")
