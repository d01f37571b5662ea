"""Writes a result as JUnit XML. Each stack is a suite, with a case for the run and one for each finding."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tasklib.results import Result
from tasklib.report.summary import describe, name_of
from tasklib.report.text import printable, without_workflow_commands

NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def junit(result: Result, *, strict: bool = False) -> str:
    root = Element("testsuites", name=result.command)
    root.extend(_suite(each, strict) for each in result.details.get("stacks") or [result])
    _count(root)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(result: Result, strict: bool) -> Element:
    suite = Element("testsuite", name=_text(result.stack or result.command))
    # Without a case for the run, a Pulumi that failed before any check would look like success.
    run = _case(suite, result.command)
    if seconds := result.details.get("seconds"):
        run.set("time", str(seconds))
    if reason := result.details.get("reason"):
        _add(run, "skipped", reason)
    elif result.error:
        _add(run, "failure", result.error.message, [result.error.hint or ""])
    for finding in result.readiness:
        case = _case(suite, name_of(finding, with_namespace=True))
        if finding.status != "ready":
            evidence = [*finding.evidence, *(f"| {line}" for line in finding.logs)]
            tag = "skipped" if finding.passes(strict) else "failure"
            _add(case, tag, f"{finding.status}: {describe(finding)}", evidence)
    for each in result.details.get("drift", ()):
        _add(_case(suite, each["resource"]), "failure", f"drifted: {', '.join(each['fields']) or 'deleted'}")
    _count(suite)
    return suite


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=_text(name))


def _add(case: Element, tag: str, message: str, lines: Sequence[str] = ()) -> None:
    """GitLab shows only the text, so that repeats the message."""
    SubElement(case, tag, message=_text(message)).text = _text("\n".join([message, *lines]).strip())


def _count(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        element.set(name, str(len(list(element.iter(tag)))))


def _text(text: str) -> str:
    return without_workflow_commands(NOT_IN_XML.sub("\ufffd", printable(text)))
