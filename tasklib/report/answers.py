"""What a task that answers a question prints on standard output, for a script to take as it is."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import yaml

from tasklib.errors import UsageError, did_you_mean, first_lines
from tasklib.results import Result
from tasklib.report.text import columns, printable

SHELLS: dict[str, Callable[[str], str]] = {
    "sh": lambda path: f"export KUBECONFIG={shlex.quote(path)}",
    "fish": lambda path: "set -gx KUBECONFIG '{}'".format(path.replace("\\", "\\\\").replace("'", "\\'")),
    # PowerShell takes typographic quotes for quotes too.
    "powershell": lambda path: "$env:KUBECONFIG = '{}'".format(
        "".join(each * 2 if each in "'\u2018\u2019\u201a\u201b" else each for each in path)
    ),
}
SHELL_ALIASES = {"bash": "sh", "zsh": "sh", "pwsh": "powershell"}

#: A branch of the tree that is indented this far goes on below, from the left margin.
_WIDEST_INDENT = 80

MOST_COMMITS = 20
UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def name(result: Result) -> str:
    return str(result.stack)


def urns(result: Result) -> str:
    rows = [
        (each["selector"], each["id"] or "-", each["urn"]) for each in result.details.get("resources", ())
    ]
    return printable("\n".join(columns(list(rows))))


def outputs(result: Result) -> str:
    if key := result.details.get("key"):
        return _as_text(result.outputs[key])
    return printable("\n".join(columns([(key, _as_text(value)) for key, value in result.outputs.items()])))


def manifests(result: Result) -> str:
    return str(yaml.safe_dump_all(result.details.get("manifests", ()), sort_keys=False)).removesuffix("\n")


def minted(result: Result) -> str:
    return str(result.details.get("contents", "")).removesuffix("\n")


def exporter(shell: str) -> Callable[[Result], str]:
    export = SHELLS.get(SHELL_ALIASES.get(shell.lower(), shell.lower()))
    if export is None:
        hint = did_you_mean(shell, SHELLS) or f"Choose from {', '.join(SHELLS)}."
        raise UsageError(f"{shell!r} is not a shell that we can print for.", hint)
    return lambda result: export(result.details["kubeconfig"])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def table(result: Result) -> str:
    rows = [
        (each["stack"] or _ref(each), each["cluster"] or "none", _last_update(each), _resources(each))
        for each in result.details["stacks"]
    ]
    return printable("\n".join(columns([("STACK", "CLUSTER", "LAST UPDATE", "RESOURCES"), *rows])))


def tree(result: Result) -> str:
    """Shows each stack under those that it needs. What depends on a stack is shown only once."""
    stacks, seen = result.details["stacks"], set[str]()
    roots = [_ref(each) for each in stacks if not each["needs"]]
    dependents = defaultdict(list)
    for each in stacks:
        for need in each["needs"]:
            dependents[need].append(_ref(each))

    def lines(name: str, lead: str, indent: str) -> Iterator[str]:
        if name in seen:
            yield f"{lead}{name} (see above)"
        elif len(indent) >= _WIDEST_INDENT and dependents[name]:
            roots.append(name)
            yield f"{lead}{name} (see below)"
        else:
            seen.add(name)
            yield f"{lead}{name}"
            for each in dependents[name]:
                branch, rail = ("└── ", "    ") if each == dependents[name][-1] else ("├── ", "│   ")
                yield from lines(each, indent + branch, indent + rail)

    return "\n".join(line for name in roots if name not in seen for line in lines(name, "", ""))


def mermaid(result: Result) -> str:
    """Nodes are numbered, since a name such as `end` or `a--b` means something to Mermaid."""
    stacks = result.details["stacks"]
    ids = {_ref(each): f"s{number}" for number, each in enumerate(stacks, 1)}
    nodes = [f'  {node}["{name}"]' for name, node in ids.items()]
    edges = [f"  {ids[need]} --> {ids[_ref(each)]}" for each in stacks for need in each["needs"]]
    return "\n".join(["flowchart LR", *nodes, *edges])


def validity(result: Result) -> str:
    counts = [(len(result.details[f"{noun}s"]), noun) for noun in ("project", "stage", "warning")]
    counted = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
    return printable(f"{result.details['file']} is valid: {counted}.")


def waves(result: Result) -> str:
    return json.dumps(result.details["waves"])


def wave_outputs(result: Result) -> dict[str, Any]:
    """GitHub refuses an empty matrix, so a wave that does not exist gets no output."""
    found = result.details["waves"]
    each = {f"wave{number}": {"include": wave} for number, wave in enumerate(found, 1)}
    return {"count": len(found), "waves": found, **each}


def _ref(entry: dict[str, Any]) -> str:
    return f"{entry['project']}/{entry['stage']}"


def _last_update(row: dict[str, Any]) -> str:
    if row["last_update"]:
        is_bad = row.get("verdict") in ("failed", "not-ready")
        return format_time(row["last_update"]) + (f" ({row['verdict']})" if is_bad else "")
    return "unreadable" if row["error"] else "never" if row["resources"] == 0 else "-"


def _resources(row: dict[str, Any]) -> str:
    return "-" if row["resources"] is None else str(row["resources"])


def history(result: Result) -> str:
    rows = [
        (
            str(each["number"]),
            format_time(each["time"]),
            _cell(each["by"]),
            _commit(each),
            _cell(each["version"]),
            _cell(each["verdict"])
            + (f" (back to {each['rolled_back_to']})" if each["rolled_back_to"] else ""),
        )
        for each in result.details.get("releases", ())
    ]
    return _table([("RELEASE", "TIME", "BY", "COMMIT", "VERSION", "VERDICT"), *rows]) if rows else ""


def comparison(result: Result) -> str:
    if "stages" not in result.details:
        return ""
    stages, commits = result.details["stages"], result.details["commits"]
    names = [each["stage"] for each in stages]
    running = [f"{it['number']}, {_commit(it)}" if (it := each["release"]) else "none" for each in stages]
    rows = [(each["key"], *map(_config_value, each["values"])) for each in result.details["config"]]
    parts = [
        _table([("", *names), ("(release)", *running), *rows]) + ("" if rows else "\nThe config is the same.")
    ]
    for name in dict.fromkeys(names):
        if own := [
            f"{each['commit']} {each['subject']}" for each in commits or () if each["only_in"] == name
        ]:
            parts.append(printable(f"Only in {name}:{first_lines(own, MOST_COMMITS)}"))
    if not commits:
        parts.append("The commits cannot be compared." if commits is None else "No commits lie between them.")
    return "\n\n".join(parts)


def status(result: Result) -> str:
    cells = {(each["project"], each["stage"]): _status(each) for each in result.details["stacks"]}
    projects, stages = (dict.fromkeys(key[index] for key in cells) for index in (0, 1))
    rows = [(project, *(cells.get((project, stage), "") for stage in stages)) for project in projects]
    return _table([("PROJECT", *stages), *rows])


def format_time(text: str) -> str:
    return datetime.fromisoformat(text).astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def _status(row: dict[str, Any]) -> str:
    if row["deployed"] is False:
        return "not deployed"
    state = "unknown" if row["error"] else {True: "ready", False: "NOT READY", None: None}[row["ready"]]
    # The old pods may be ready while the version that is named here never ran.
    verdict = (
        f"release {row['verdict']}" if row["verdict"] in ("failed", "not-ready") and row["ready"] else None
    )
    parts = (row["version"], state, verdict, row["time"] and _age(row["time"]), row["by"])
    return ", ".join(filter(None, parts)) or "-"


def _age(time: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    return next((f"{seconds // size:.0f}{unit} ago" for unit, size in UNITS if seconds >= size), "just now")


def _commit(release: dict[str, Any]) -> str:
    return _cell(release["commit"])[:8] + (" (dirty)" if release["dirty"] else "")


def _config_value(value: Any) -> str:
    if value in (None, "[secret]"):
        return "(missing)" if value is None else "(secret, set)"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _cell(text: str | None) -> str:
    return text or "-"


def _table(rows: list[tuple[str, ...]]) -> str:
    """Others wrote these values, so none may break a line."""
    return "\n".join(columns([tuple(printable(each).replace("\n", "\\n") for each in row) for row in rows]))
