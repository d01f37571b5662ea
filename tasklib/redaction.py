"""The one owner of secrets. What learns a secret adds it here, and all text passes here on its way out."""

import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tasklib.errors import TasklibError
from tasklib.events import Event, Finding, Note, OutputLine, Step, Verdicts, Warn
from tasklib.results import DoctorCheck, Result, StackRow
from tasklib.secret_search import LONG, SecretSearch, blank_out, parts_of

HIDDEN = "[secret]"
#: The fields of a result's details that are written for people. Names and answers must stay exact.
PROSE = ("message", "actions")
#: These hold commands, which a short secret such as a user's name would only break.
ADVICE = ("hint", "fix")
#: A pod's ServiceAccount token is in no Secret, so it is known by its shape.
WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}")

#: A source raises if it cannot read its secrets.
SecretSource = Callable[[], Iterable[str]]


class Redactor:
    def __init__(self) -> None:
        #: With --show-secrets, the logs of pods are shown as they are.
        self.shows_logs = False
        self._added: set[str] = set()
        self._all = self._long = SecretSearch()
        self._public = {HIDDEN}
        self._sources: set[SecretSource] = set()
        self._failures: dict[SecretSource, TasklibError] = {}
        self._lock = threading.RLock()

    def add(self, secrets: Iterable[str]) -> None:
        with self._lock:
            if new := set(secrets) - self._added:
                self._added |= new
                parts = self._all.parts.union(*map(parts_of, new)) - self._public
                self._all = SecretSearch(parts)
                self._long = SecretSearch(frozenset(part for part in parts if len(part) >= LONG))

    def allow(self, names: Iterable[str]) -> None:
        """A Secret often holds the project's name, and hiding that would break the commands in hints."""
        with self._lock:
            self._public.update(names)

    def add_later(self, source: SecretSource) -> None:
        """Decrypting takes a process, so the source is asked only once a workload's words are to be shown."""
        with self._lock:
            self._sources.add(source)

    def find_obstacle(self) -> TasklibError | None:
        """Returns the error that keeps some secrets unknown, if logs must be withheld because of it."""
        if self.shows_logs:
            return None
        with self._lock:
            self._sources.update(self._failures)  # The stack or its key may have been made since.
            self._ask_sources()
            return next(iter(self._failures.values()), None)

    def hide(self, text: str, *, short_too: bool = True) -> str:
        search = self._all if short_too else self._long
        return HIDDEN.join(blank_out(part, search.find(part), HIDDEN) for part in text.split(HIDDEN))

    def hide_in_log(self, line: str) -> str:
        return line if self.shows_logs else self.hide(WEB_TOKEN.sub(HIDDEN, line))

    def hide_in_value(self, value: Any) -> Any:
        """Hides secrets at any depth of a JSON value. A number that holds one becomes a string."""
        if isinstance(value, dict):
            return {self.hide(key, short_too=False): self.hide_in_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_in_value, value))
        text = self.hide(str(value))
        return value if text == str(value) else text

    def event(self, event: Event) -> Event:
        match event:
            case OutputLine(text):
                self._ask_sources()
                return replace(event, text=self.hide(text))
            case Verdicts(findings):
                return Verdicts(tuple(map(self._finding, findings)))
            case Warn(text, hint):
                return Warn(self.hide(text), hint and self.hide(hint, short_too=False))
            case Step(text) | Note(text):
                return replace(event, text=self.hide(text))
        return event

    def clean(self, result: Result) -> None:
        """Changes the result of a run that has ended, and its error, in place."""
        result.readiness = [self._finding(finding) for finding in result.readiness]
        for name in result.details.keys() & vars(result).keys():
            setattr(result, name, self._without_secrets(getattr(result, name), name))
        if error := result.error:
            error.message = self.hide(error.message)
            error.advice = error.advice and self.hide(error.advice, short_too=False)
            if any(any(self._long.find(word)) for command in error.commands for word in command):
                error.commands = []  # With a part of it hidden, a command would do something else.
            error.args = (error.message,)
        with self._lock:
            self._sources.clear()
            self._failures.clear()

    def _ask_sources(self) -> None:
        with self._lock:
            while self._sources:
                source = self._sources.pop()
                self._failures.pop(source, None)
                try:
                    self.add(source())
                except TasklibError as error:
                    self._failures[source] = error

    def _finding(self, finding: Finding) -> Finding:
        if finding.status != "ready":
            self._ask_sources()
        evidence, logs = tuple(map(self.hide, finding.evidence)), tuple(map(self.hide_in_log, finding.logs))
        return replace(finding, message=self.hide(finding.message), evidence=evidence, logs=logs)

    def _without_secrets(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: self._without_secrets(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._without_secrets(item, key) for item in value]
        if isinstance(value, StackRow | DoctorCheck):
            return replace(value, **self._without_secrets(vars(value), key))
        is_for_people = isinstance(value, str) and key in (*PROSE, *ADVICE)
        return self.hide(value, short_too=key in PROSE) if is_for_people else value


def pieces(secrets: Iterable[str]) -> list[str]:
    """Lists the lines of secrets that a CI runner can mask. It knows no words, so short ones are left out."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()} - {HIDDEN}
    kept = (line for line in lines if len(line) >= LONG and not line.startswith("-----"))
    return sorted(kept, key=lambda line: (-len(line), line))
