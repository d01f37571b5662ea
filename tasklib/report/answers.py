"""What a task prints on standard output for a script to take as it is: its JSON, or its answer."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from datetime import UTC, datetime
from typing import Any, TypedDict

import yaml

from tasklib.errors import UsageError, counted, did_you_mean, first_lines
from tasklib.events import Finding, Status
from tasklib.redaction import HIDDEN
from tasklib.report.text import columns, one_line, printable
from tasklib.results import (
    BAD_VERDICTS,
    BootstrapResult,
    CheckResult,
    CompareResult,
    GraphNode,
    GraphResult,
    HistoryResult,
    KubeconfigResult,
    ListResult,
    ListRow,
    MatrixResult,
    MintResult,
    OutputResult,
    ReleaseRow,
    Result,
    StatusResult,
    StatusRow,
    UrnsResult,
)

SHELLS: dict[str, Callable[[str], str]] = {
    "sh": lambda path: f"export KUBECONFIG={shlex.quote(path)}",
    "fish": lambda path: "set -gx KUBECONFIG '{}'".format(path.replace("\\", "\\\\").replace("'", "\\'")),
    # PowerShell takes typographic quotes for quotes too.
    "powershell": lambda path: "$env:KUBECONFIG = '{}'".format(
        "".join(letter * 2 if letter in "'\u2018\u2019\u201a\u201b" else letter for letter in path)
    ),
}
SHELL_ALIASES = {"bash": "sh", "zsh": "sh", "pwsh": "powershell"}

#: A branch of the tree that is indented this far goes on below, from the left margin.
_WIDEST_INDENT = 80

MOST_COMMITS = 20
MOST_RELEASES = 20
#: With more stages than this, `status` gives each stack a row in place of a cell.
MOST_COLUMNS = 5
MOST_ROWS = 40
UNITS = (("d", 86400), ("h", 3600), ("m", 60))


class FindingRow(TypedDict):
    #: The object as `Kind/name`, or the check.
    resource: str
    #: The object's namespace.
    namespace: str | None
    #: The URN of the resource that deployed it.
    urn: str | None
    #: What was found.
    status: Status
    #: Why.
    message: str
    #: Its events, its pods' states and their last lines of log.
    evidence: list[str]
    #: Where it can be reached.
    addresses: list[str]
    #: Whether it is only for information, and cannot fail the task.
    advisory: bool


class ErrorRow(TypedDict):
    #: What went wrong.
    message: str
    #: What to do about it.
    hint: str | None
    #: Commands that mend it and finish the task, each a list of arguments. None of them loses data.
    commands: list[list[str]]


class ResultDocument(TypedDict):
    #: The task's name, without `pulumi.`.
    command: str
    #: The stack's qualified name.
    stack: str | None
    #: Whether the task succeeded.
    ok: bool
    #: The code that the task exits with.
    exit_code: int
    #: How many resources each of Pulumi's operations changed, or would change.
    changes: dict[str, int]
    #: The stack's outputs, with `[secret]` for a secret.
    outputs: dict[str, Any]
    #: The finding on each object and check.
    readiness: list[FindingRow]
    #: Why the task failed.
    error: ErrorRow | None


def document(result: Result) -> dict[str, Any]:
    """Gives the JSON document of --json."""
    error = result.error
    common: ResultDocument = {
        "command": result.command,
        "stack": result.stack,
        "ok": result.ok,
        "exit_code": result.exit_code,
        "changes": result.changes,
        "outputs": result.outputs,
        "readiness": [_finding(finding) for finding in result.readiness],
        "error": {"message": error.message, "hint": error.hint, "commands": error.commands}
        if error
        else None,
    }
    whole = {**common, **{key: _plain(value) for key, value in result.details.items()}}
    whole["error"] = whole.pop("error")  # It comes last, where a person who reads a log looks.
    return whole


def _finding(finding: Finding) -> FindingRow:
    return {
        "resource": finding.resource,
        "namespace": finding.namespace,
        "urn": finding.urn,
        "status": finding.status,
        "message": finding.message,
        "evidence": [*finding.evidence, *finding.logs],
        "addresses": list(finding.addresses),
        "advisory": finding.advisory,
    }


def _plain(value: Any) -> Any:
    """Details may hold the results of other runs."""
    if isinstance(value, Result):
        return document(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value


def name(result: Result) -> str:
    return str(result.stack)


def urns(result: UrnsResult) -> str:
    rows = [(row["selector"], row["id"] or "-", row["urn"]) for row in result.resources]
    return _table(rows)


def outputs(result: OutputResult) -> str:
    if result.key:
        return _as_text(result.outputs[result.key])
    return printable("\n".join(columns([(key, _as_text(value)) for key, value in result.outputs.items()])))


def manifests(result: BootstrapResult) -> str:
    return str(yaml.safe_dump_all(result.manifests or (), sort_keys=False)).removesuffix("\n")


def minted(result: MintResult) -> str:
    return (result.contents or "").removesuffix("\n")


def exporter(shell: str) -> Callable[[KubeconfigResult], str]:
    export = SHELLS.get(SHELL_ALIASES.get(shell.lower(), shell.lower()))
    if export is None:
        hint = did_you_mean(shell, SHELLS) or f"Choose from {', '.join(SHELLS)}."
        raise UsageError(f"{shell!r} is not a shell that we can print for.", hint)
    return lambda result: export(result.kubeconfig or "")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def table(result: ListResult) -> str:
    rows = [
        (row.stack or f"{row.project}/{row.stage}", row.cluster or "none", _last_update(row), _resources(row))
        for row in result.stacks
    ]
    return _table([("STACK", "CLUSTER", "LAST UPDATE", "RESOURCES"), *rows])


def tree(result: GraphResult) -> str:
    """Shows each stack under those that it needs. What depends on a stack is shown only once."""
    stacks, seen = result.stacks, set[str]()
    roots = [_ref(stack) for stack in stacks if not stack["needs"]]
    dependents = defaultdict(list)
    for stack in stacks:
        for need in stack["needs"]:
            dependents[need].append(_ref(stack))

    def lines(name: str, lead: str, indent: str) -> Iterator[str]:
        if name in seen:
            yield f"{lead}{name} (see above)"
        elif len(indent) >= _WIDEST_INDENT and dependents[name]:
            roots.append(name)
            yield f"{lead}{name} (see below)"
        else:
            seen.add(name)
            yield f"{lead}{name}"
            for dependent in dependents[name]:
                branch, rail = ("└── ", "    ") if dependent == dependents[name][-1] else ("├── ", "│   ")
                yield from lines(dependent, indent + branch, indent + rail)

    return "\n".join(line for name in roots if name not in seen for line in lines(name, "", ""))


def mermaid(result: GraphResult) -> str:
    """Writes a flowchart. Nodes are numbered, since Mermaid misreads a name such as `end` or `a--b`."""
    stacks = result.stacks
    ids = {_ref(stack): f"s{number}" for number, stack in enumerate(stacks, 1)}
    nodes = [f'  {node}["{name}"]' for name, node in ids.items()]
    edges = [f"  {ids[need]} --> {ids[_ref(stack)]}" for stack in stacks for need in stack["needs"]]
    return "\n".join(["flowchart LR", *nodes, *edges])


def validity(result: CheckResult) -> str:
    counts: dict[str, Sized] = {
        "project": result.projects,
        "stage": result.stages,
        "warning": result.warnings,
    }
    listed = ", ".join(counted(len(items), noun) for noun, items in counts.items())
    return printable(f"{result.file} is valid: {listed}.")


def waves(result: MatrixResult) -> str:
    return json.dumps(result.waves)


def wave_outputs(result: MatrixResult) -> dict[str, Any]:
    """Gives a step output for each wave that exists, since GitHub refuses an empty matrix."""
    numbered = {f"wave{number}": {"include": wave} for number, wave in enumerate(result.waves, 1)}
    return {"count": len(result.waves), "waves": result.waves, **numbered}


def _ref(entry: GraphNode) -> str:
    return f"{entry['project']}/{entry['stage']}"


def _last_update(row: ListRow) -> str:
    if row.last_update:
        is_bad = row.verdict in BAD_VERDICTS
        return format_time(row.last_update) + (f" ({row.verdict})" if is_bad else "")
    return "unreadable" if row.error else "never" if row.resources == 0 else "-"


def _resources(row: ListRow) -> str:
    return "-" if row.resources is None else str(row.resources)


def history(result: HistoryResult, *, whole: bool = False) -> str:
    """Lists the newest releases, and the last ready one however old it is, since a rollback goes there."""
    releases = result.releases
    shown = releases[: None if whole else MOST_RELEASES]
    last_ready = next((release for release in releases[1:] if release["verdict"] == "ready"), None)
    if last_ready and last_ready not in shown:
        shown.append(last_ready)
    if not shown:
        return ""
    table = _table([("RELEASE", "TIME", "BY", "COMMIT", "VERSION", "VERDICT"), *map(_release_cells, shown)])
    more = len(releases) - len(shown)
    return f"{table}\nand {counted(more, 'more release')}, which --all lists" if more else table


def _release_cells(release: ReleaseRow) -> tuple[str, ...]:
    back = f" (back to {release['rolled_back_to']})" if release.get("rolled_back_to") else ""
    return (
        str(release["number"]),
        format_time(release["time"]),
        release["by"] or "-",
        _commit(release),
        release["version"] or "-",
        (release["verdict"] or "-") + back,
    )


def comparison(result: CompareResult) -> str:
    if not result.stages:
        return ""
    names, commits = [stage["stage"] for stage in result.stages], result.commits
    releases = [stage["release"] for stage in result.stages]
    running = [f"{release['number']}, {_commit(release)}" if release else "none" for release in releases]
    rows = [(row["key"], *map(_config_value, row["values"])) for row in result.config]
    parts = [
        _table([("", *names), ("(release)", *running), *rows]) + ("" if rows else "\nThe config is the same.")
    ]
    for name in dict.fromkeys(names):
        if own := [f"{row['commit']} {row['subject']}" for row in commits or () if row["only_in"] == name]:
            parts.append(printable(f"Only in {name}:{first_lines(own, MOST_COMMITS)}"))
    if not commits:
        parts.append("The commits cannot be compared." if commits is None else "No commits lie between them.")
    return "\n\n".join(parts)


def status(result: StatusResult, *, whole: bool = False) -> str:
    cells = {(row.project, row.stage): _status(row) for row in result.stacks}
    projects, stages = (dict.fromkeys(key[index] for key in cells) for index in (0, 1))
    if len(stages) > MOST_COLUMNS:
        return _status_by_row(result.stacks, len(result.stacks) if whole else MOST_ROWS)
    rows = [(project, *(cells.get((project, stage), "") for stage in stages)) for project in projects]
    return _table([("PROJECT", *stages), *rows])


def _status_by_row(stacks: list[StatusRow], most: int) -> str:
    """Shows the first stacks, which are those of fixed stages, and those in trouble. It counts the rest."""
    first = set(stacks[: most // 4])
    ranked = sorted(stacks, key=lambda row: (row not in first, not _is_in_trouble(row)))
    shown, hidden = set(ranked[:most]), Counter(map(_condition, ranked[most:]))
    rows = [(row.stage, row.project, _status(row)) for row in stacks if row in shown]
    table = _table([("STAGE", "PROJECT", "STATUS"), *rows])
    if not hidden:
        return table
    tally = ", ".join(f"{count} {condition}" for condition, count in hidden.most_common())
    return f"{table}\nand {counted(hidden.total(), 'more stack')}, which --all lists: {tally}"


def _is_in_trouble(row: StatusRow) -> bool:
    return bool(row.error) or row.ready is False or row.verdict in BAD_VERDICTS


def _condition(row: StatusRow) -> str:
    if row.deployed is False:
        return "not deployed"
    if row.error or row.ready is False:
        return "unknown" if row.error else "NOT READY"
    if _is_in_trouble(row):
        return f"with a {row.verdict} release"
    return "ready" if row.ready else "not checked"


def format_time(text: str) -> str:
    return datetime.fromisoformat(text).astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def _status(row: StatusRow) -> str:
    if row.deployed is False:
        return "not deployed"
    state = "unknown" if row.error else {True: "ready", False: "NOT READY", None: None}[row.ready]
    # The old pods may be ready while the version that is named here never ran.
    verdict = f"release {row.verdict}" if row.verdict in BAD_VERDICTS and row.ready else None
    parts = (row.version, state, verdict, row.time and _age(row.time), row.by)
    return ", ".join(filter(None, parts)) or "-"


def _age(time: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()
    return next((f"{seconds // size:.0f}{unit} ago" for unit, size in UNITS if seconds >= size), "just now")


def _commit(release: ReleaseRow) -> str:
    return (release["commit"] or "-")[:8] + (" (dirty)" if release["dirty"] else "")


def _config_value(value: Any) -> str:
    if value in (None, HIDDEN):
        return "(missing)" if value is None else "(secret, set)"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _table(rows: Sequence[tuple[str, ...]]) -> str:
    """Lays out rows in columns. Others wrote these values, so none may break a line."""
    return "\n".join(columns([tuple(map(one_line, row)) for row in rows]))
