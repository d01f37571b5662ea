"""Turns a result into the JSON document of --json. Fields are added, never renamed or removed."""

from typing import Any

from tasklib.events import Finding
from tasklib.results import Result


def document(result: Result) -> dict[str, Any]:
    error = result.error
    return {
        "command": result.command,
        "stack": result.stack,
        "ok": result.ok,
        "exit_code": result.exit_code,
        "changes": result.changes,
        "outputs": result.outputs,
        "readiness": [_finding(each) for each in result.readiness],
        **{key: _plain(value) for key, value in result.details.items()},
        "error": error and {"message": error.message, "hint": error.hint, "commands": error.commands},
    }


def _finding(finding: Finding) -> dict[str, Any]:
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
    return [_plain(each) for each in value] if isinstance(value, list) else value
