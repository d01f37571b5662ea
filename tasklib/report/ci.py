"""What a CI system gets besides the log: masks, annotations, step outputs, a summary and report files."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tasklib.results import Result
from tasklib.redaction import Redactor, pieces
from tasklib.report import junit as junit_view
from tasklib.report.markdown import markdown
from tasklib.report.plain import write_line
from tasklib.report.summary import describe
from tasklib.report.text import in_github, printable, without_workflow_commands
from tasklib.stack.credentials import secrets_in

#: GitHub shows no more than this many of a kind for one step.
MOST_ANNOTATIONS = 10


def mask(secrets: Iterable[str], environ: Mapping[str, str]) -> None:
    """The command holds the secret, so it is printed only where a runner will take it out of the log."""
    for secret in pieces(secrets) if in_github(environ) else ():
        write_line(sys.stderr, f"::add-mask::{_escaped(secret)}")


def publish(
    result: Result,
    environ: Mapping[str, str],
    *,
    report: Path | None = None,
    junit: Path | None = None,
    logs: bool = False,
    strict: bool = False,
) -> None:
    """Takes the result of one stack or of a stage."""
    shareable = result if logs else _without_logs(result)
    text = markdown(shareable, strict=strict)
    if in_github(environ):
        mask((secret for each in result.details.get("stacks", ()) for secret in each.secrets), environ)
        for line in _annotations(shareable, strict)[:MOST_ANNOTATIONS]:
            write_line(sys.stderr, line)
        _write(_named(environ, "GITHUB_STEP_SUMMARY"), f"{text}\n", "a")
        set_outputs(_outputs(result, _redactor(result, environ)), environ)
    _write(report, text)
    if junit:
        _write(junit, junit_view.junit(shareable, strict=strict))


def set_outputs(outputs: Mapping[str, Any], environ: Mapping[str, str]) -> None:
    """As JSON each value is one line, so none can end early and set another output."""
    if in_github(environ):
        lines = [f"{name}={json.dumps(value)}\n" for name, value in outputs.items()]
        _write(_named(environ, "GITHUB_OUTPUT"), "".join(lines), "a")


def _without_logs(result: Result) -> Result:
    """More people can read a report than a pod's own log."""
    details = dict(result.details)
    if "stacks" in details:
        details["stacks"] = list(map(_without_logs, details["stacks"]))
    return replace(result, readiness=[replace(each, logs=()) for each in result.readiness], details=details)


def _annotations(result: Result, strict: bool) -> list[str]:
    """Each stack's error before any finding, so that one stack cannot use up the allowance."""
    ran = [each for each in result.details.get("stacks", ()) if each.details["state"] != "skipped"]
    troubled = sorted((each for each in ran if each.error), key=lambda each: each.exit_code == 6) or [result]
    errors = [
        _annotation(each, each.stack or each.command, [each.error.message, each.error.hint or ""])
        for each in troubled
        if each.error
    ]
    return errors + [line for each in troubled if each.error for line in _finding_annotations(each, strict)]


def _finding_annotations(result: Result, strict: bool) -> Iterator[str]:
    for each in result.readiness:
        if not each.passes(strict):
            yield _annotation(result, f"{result.stack}: {each.resource}", [describe(each), *each.evidence])


def _annotation(result: Result, title: str, lines: Sequence[str]) -> str:
    level = "warning" if result.exit_code == 6 else "error"
    title, message = (
        without_workflow_commands(printable(each)) for each in (title, "\n".join(lines).strip())
    )
    title = _escaped(title).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _redactor(result: Result, environ: Mapping[str, str]) -> Redactor:
    redactor = Redactor()
    redactor.add([*secrets_in(environ), *(secret for each in _runs(result) for secret in each.secrets)])
    return redactor


def _runs(result: Result) -> list[Result]:
    return result.details.get("stacks") or [result]


def _hidden(value: Any, redactor: Redactor) -> Any:
    """Pulumi hides only the outputs that a program has marked as secret."""
    if isinstance(value, dict):
        return {redactor.hide(key): _hidden(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item, redactor) for item in value]
    text = redactor.hide(str(value))
    return value if text == str(value) else text


def _outputs(result: Result, redactor: Redactor) -> dict[str, Any]:
    stacks = result.details.get("stacks")
    outputs = {
        "ok": result.ok,
        "exit-code": result.exit_code,
        "changed": any(each.changes or each.details.get("outputs_changed") for each in _runs(result)),
        "changes": result.changes,
        "outputs": _hidden(result.outputs, redactor),
    }
    if stacks is not None:
        own = [each for each in stacks if each.details["stage"] == result.details["stage"]]
        outputs["outputs"] = {each.details["project"]: _hidden(each.outputs, redactor) for each in own}
        outputs["states"] = {each.details["project"]: each.details["state"] for each in own}
    return outputs


def _named(environ: Mapping[str, str], variable: str) -> Path | None:
    return Path(environ[variable]) if environ.get(variable) else None


def _write(path: Path | None, text: str, mode: str = "w") -> None:
    if path:
        with path.open(mode, encoding="utf-8", errors="replace") as file:
            file.write(text)
