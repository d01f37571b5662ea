"""The one owner of secrets. What learns a secret adds it here, and all text passes here on its way out."""

import base64
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tasklib.events import Event, Finding, Note, OutputLine, Step, Verdicts, Warn
from tasklib.results import DoctorCheck, Result, StackRow

HIDDEN = "[secret]"
#: Hiding anything shorter would garble ordinary words, and so give the secret away.
SHORTEST_HIDDEN = 8
#: The fields of a result's details that are written for people. Names and answers must stay exact.
PROSE = ("message", "hint", "fix", "actions")

SecretSource = Callable[[], Iterable[str]]


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._public: set[str] = set()
        self._sources: set[SecretSource] = set()
        self._lock = threading.RLock()

    def add(self, secrets: Iterable[str]) -> None:
        with self._lock:
            forms = [form for secret in secrets for form in _forms(secret)]
            self._secrets = pieces(text for text in (*self._secrets, *forms) if text not in self._public)

    def allow(self, names: Iterable[str]) -> None:
        """A Secret often holds the project's name, and hiding that would break the commands in hints."""
        with self._lock:
            self._public.update(names)

    def add_later(self, source: SecretSource) -> None:
        """Decrypting takes a process, so the source is asked only once a workload's words are to be shown."""
        with self._lock:
            self._sources.add(source)

    def hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def find_in(self, text: str) -> list[str]:
        self._ask_sources()
        return [secret for secret in self._secrets if secret in text]

    def event(self, event: Event) -> Event:
        match event:
            case OutputLine(text):
                self._ask_sources()
                return OutputLine(self.hide(text))
            case Verdicts(findings):
                return Verdicts(tuple(map(self._finding, findings)))
            case Warn(text, hint):
                return Warn(self.hide(text), hint and self.hide(hint))
            case Step(text) | Note(text):
                return replace(event, text=self.hide(text))
        return event

    def clean(self, result: Result) -> None:
        """Changes the result of a run that has ended, and its error, in place."""
        result.readiness = [self._finding(finding) for finding in result.readiness]
        for name in result.details.keys() & vars(result).keys():
            setattr(result, name, self._without_secrets(getattr(result, name), name))
        if error := result.error:
            error.message, error.advice = self.hide(error.message), error.advice and self.hide(error.advice)
            if any(self.hide(word) != word for command in error.commands for word in command):
                error.commands = []  # With a part of it hidden, a command would do something else.
            error.args = (error.message,)
        with self._lock:
            self._sources.clear()

    def _ask_sources(self) -> None:
        with self._lock:
            while self._sources:
                self.add(self._sources.pop()())

    def _finding(self, finding: Finding) -> Finding:
        if finding.status != "ready":
            self._ask_sources()
        evidence, logs = (tuple(map(self.hide, lines)) for lines in (finding.evidence, finding.logs))
        return replace(finding, message=self.hide(finding.message), evidence=evidence, logs=logs)

    def _without_secrets(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: self._without_secrets(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._without_secrets(item, key) for item in value]
        if isinstance(value, StackRow | DoctorCheck):
            return replace(value, **self._without_secrets(vars(value), key))
        return self.hide(value) if isinstance(value, str) and key in PROSE else value


def pieces(secrets: Iterable[str]) -> list[str]:
    """Logs come line by line, so secrets are split likewise. The longest is first, as it may hold another."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()} - {HIDDEN}
    kept = (line for line in lines if len(line) >= SHORTEST_HIDDEN and not line.startswith("-----"))
    return sorted(kept, key=lambda line: (-len(line), line))


def _forms(secret: str) -> Iterator[str]:
    """A pod gets a Secret's data decoded, and Kubernetes quotes what a pod has said."""
    texts = [secret]
    with suppress(ValueError):
        texts.append(base64.b64decode(secret, validate=True).decode())
    for line in (line for text in texts for line in text.splitlines()):
        yield from (line, json.dumps(line, ensure_ascii=False)[1:-1])
