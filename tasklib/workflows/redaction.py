"""A crashing program often prints its settings, and more people can read a CI log than the pod's own."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tasklib.errors import TasklibError
from tasklib.events import Finding, Silent
from tasklib.pulumi.hiding import hide_in_finding, pieces
from tasklib.pulumi.state import State, secret_texts
from tasklib.workflows.session import Session


def without_stack_secrets(session: Session, findings: list[Finding]) -> list[Finding]:
    """Decrypts only if there is a diagnosis to show, and never asks for a passphrase or fails without one."""
    diagnosed = any(each.logs or each.evidence for each in findings)
    if not (diagnosed and any(secret_texts(session.state.resources))):
        return findings
    try:
        with Session(session.stack, session.options, replace(session.runtime, observer=Silent())) as unasked:
            secrets = pieces(_in_any_form(unasked.revealed_state))
    except TasklibError:
        return findings
    return [hide_in_finding(each, secrets) if each.status != "ready" else each for each in findings]


def _in_any_form(state: State) -> Iterator[str]:
    for text in secret_texts(state.resources):
        yield text
        with suppress(ValueError):  # a pod gets a Secret's data decoded
            yield base64.b64decode(text, validate=True).decode()
