"""What a CI system gets besides the log: masks, annotations, step outputs, a summary, and JUnit XML."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tasklib.redaction import Redactor, pieces
from tasklib.report.markdown import markdown
from tasklib.report.plain import write_line
from tasklib.report.summary import changes_outputs, name_of
from tasklib.report.text import in_github, printable, without_workflow_commands
from tasklib.results import DriftResult, Result, StageResult, job_of
from tasklib.stack.credentials import secrets_in

#: GitHub shows no more than this many of a kind for one step.
MOST_ANNOTATIONS = 10

NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def mask(secrets: Iterable[str], environ: Mapping[str, str]) -> None:
    """Tells GitHub's runner to hide these. The command holds the secret, so it is printed nowhere else."""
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
    """Writes the reports of one stack or of a stage, and on GitHub the annotations and step outputs."""
    shareable = result if logs else _without_logs(result)
    text = markdown(shareable, strict=strict)
    if in_github(environ):
        mask((secret for stack in _stacks(result) for secret in stack.secrets), environ)
        for line in _annotations(shareable, strict)[:MOST_ANNOTATIONS]:
            write_line(sys.stderr, line)
        _write(_named(environ, "GITHUB_STEP_SUMMARY"), f"{text}\n", "a")
        set_outputs(_outputs(result, environ), environ)
    _write(report, text)
    if junit:
        _write(junit, as_junit(shareable, strict=strict))


def set_outputs(outputs: Mapping[str, Any], environ: Mapping[str, str]) -> None:
    """Sets the step's outputs. As JSON each value is one line, so none can set another output."""
    if in_github(environ):
        lines = [f"{name}={json.dumps(value)}\n" for name, value in outputs.items()]
        _write(_named(environ, "GITHUB_OUTPUT"), "".join(lines), "a")


def _without_logs(result: Result) -> Result:
    """Takes out the logs of pods, since more people can read a report."""
    if isinstance(result, StageResult):
        return replace(result, stacks=list(map(_without_logs, result.stacks)))
    return replace(result, readiness=[replace(finding, logs=()) for finding in result.readiness])


def _annotations(result: Result, strict: bool) -> list[str]:
    """Puts each stack's error before any finding, so that one stack cannot use up the allowance."""
    troubled = [run for run in _stacks(result) if run.error and job_of(run).state != "skipped"]
    errors, findings = [], []
    for run in sorted(troubled, key=lambda run: run.found_changes) or [result]:
        if run.error:
            errors.append(
                _annotation(run, run.stack or run.command, [run.error.message, run.error.hint or ""])
            )
            findings += [
                _annotation(run, f"{run.stack}: {finding.resource}", [finding.description, *finding.evidence])
                for finding in run.readiness
                if not finding.passes(strict)
            ]
    return errors + findings


def _annotation(result: Result, title: str, lines: Sequence[str]) -> str:
    level = "warning" if result.found_changes else "error"
    title, message = (
        without_workflow_commands(printable(text)) for text in (title, "\n".join(lines).strip())
    )
    title = _escaped(title).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _stacks(result: Result) -> list[Result]:
    return result.stacks if isinstance(result, StageResult) else []


def _runs(result: Result) -> list[Result]:
    return _stacks(result) or [result]


def _outputs(result: Result, environ: Mapping[str, str]) -> dict[str, Any]:
    # Pulumi hides only the outputs that a program has marked as secret.
    redactor = Redactor()
    redactor.add([*secrets_in(environ), *(secret for run in _runs(result) for secret in run.secrets)])
    outputs = {
        "ok": result.ok,
        "exit-code": result.exit_code,
        "changed": any(run.changes or changes_outputs(run) for run in _runs(result)),
        "changes": result.changes,
        "outputs": redactor.hide_in_value(result.outputs),
    }
    if isinstance(result, StageResult):
        own = {job_of(stack).project: stack for stack in result.stacks if job_of(stack).stage == result.stage}
        outputs["outputs"] = {
            project: redactor.hide_in_value(stack.outputs) for project, stack in own.items()
        }
        outputs["states"] = {project: job_of(stack).state for project, stack in own.items()}
    return outputs


def _named(environ: Mapping[str, str], variable: str) -> Path | None:
    return Path(environ[variable]) if environ.get(variable) else None


def _write(path: Path | None, text: str, mode: str = "w") -> None:
    if path:
        with path.open(mode, encoding="utf-8", errors="replace") as file:
            file.write(text)


def as_junit(result: Result, *, strict: bool = False) -> str:
    """Writes JUnit XML. Each stack is a suite, with a case for the run and one for each finding."""
    root = Element("testsuites", name=result.command)
    root.extend(_suite(run, strict) for run in _runs(result))
    _count(root)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(result: Result, strict: bool) -> Element:
    suite = Element("testsuite", name=_xml_text(result.stack or result.command))
    # Without a case for the run, a Pulumi that failed before any check would look like success.
    run = _case(suite, result.command)
    if result.job and result.job.seconds:
        run.set("time", str(result.job.seconds))
    if result.job and result.job.reason:
        _add(run, "skipped", result.job.reason)
    elif result.error:
        _add(run, "failure", result.error.message, [result.error.hint or ""])
    for finding in result.readiness:
        case = _case(suite, name_of(finding, with_namespace=True))
        if finding.status != "ready":
            tag = "skipped" if finding.passes(strict) else "failure"
            _add(case, tag, f"{finding.status}: {finding.description}", finding.explanation)
    if isinstance(result, DriftResult):
        for row in result.drift:
            _add(
                _case(suite, row["resource"]), "failure", f"drifted: {', '.join(row['fields']) or 'deleted'}"
            )
    _count(suite)
    return suite


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=_xml_text(name))


def _add(case: Element, tag: str, message: str, lines: Sequence[str] = ()) -> None:
    """GitLab shows only the text, so that repeats the message."""
    SubElement(case, tag, message=_xml_text(message)).text = _xml_text("\n".join([message, *lines]).strip())


def _count(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        element.set(name, str(len(list(element.iter(tag)))))


def _xml_text(text: str) -> str:
    return without_workflow_commands(NOT_IN_XML.sub("\ufffd", printable(text)))
