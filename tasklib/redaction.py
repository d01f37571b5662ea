"""The one owner of secrets. What learns a secret adds it here, and all text passes here on its way out."""

import base64
import html
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, unquote_plus

from tasklib.errors import TasklibError
from tasklib.events import Event, Finding, Note, OutputLine, Step, Verdicts, Warn
from tasklib.results import DoctorCheck, Result, StackRow

HIDDEN = "[secret]"
#: The fields of a result's details that are written for people. Names and answers must stay exact.
PROSE = ("message", "actions")
#: These hold commands and paths, which a short secret such as a user's name would only break.
ADVICE = ("hint", "fix", "fields")
#: A pod's ServiceAccount token is in no Secret, so it is known by its shape.
WEB_TOKEN = re.compile(r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}")

#: A secret of this length is found anywhere. A shorter one is found only as a whole word.
LONG = 8
#: A Secret often holds settings too. Hiding these would garble every line, and protect nothing.
COMMON = re.compile(
    r"""
    . | \d{1,3} | true | false | yes | no | on | off | null | none | nil | enabled | disable | default | auto
    | trace | debug | info | warn | warning | error | fatal | http | https | tcp | udp | json | text | utf-?8
    | sh | bash | -c | /bin/sh | a[nst] | and | for | i[fnst] | not | o[fkr] | the | to | up
    """,
    re.IGNORECASE | re.VERBOSE,
)
#: A program that reads a URL or a file of settings may print the password alone.
PASSWORDS = (
    re.compile(r"://[^\s:/@]*:(\S+)@"),
    re.compile(r"""(?i)(?:pass|pwd|secret|token|key|auth)\w{0,20}["']?\s*[:=]\s*["']?([^\s"',;&]+)"""),
)
BASE64 = re.compile(r"[A-Za-z0-9+/_-]{3,}={0,2}")
#: This many encodings may lie on top of each other, as when a JSON log quotes a URL.
LAYERS = 3

Span = tuple[int, int]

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
        """Keeps these names visible. A Secret often holds the project's, which the commands in hints need."""
        with self._lock:
            self._public.update(names)

    def add_later(self, source: SecretSource) -> None:
        """Adds a source that is asked only once a workload's words are shown, since that takes a process."""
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
        return HIDDEN.join(_blank_out(part, search.find(part)) for part in text.split(HIDDEN))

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


def _unescape(escape: str) -> str:
    if escape[0] == "\x1b":  # A colour ends a word, although its last character is a letter.
        return " "
    try:
        return str(json.loads('"' + escape.replace("\\x", "\\u00") + '"'))
    except ValueError:
        return escape[1:]


_PERCENT = r"%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f])+"
_BACKSLASH = r"\\ud[89ab][0-9a-f]{2}\\u[0-9a-f]{4}|\\u[0-9a-f]{4}|\\x[0-9a-f]{2}|\\.|\x1b\[[0-9;]*m"
#: Each pattern matches one escaped character. Encoders disagree on what to escape, so we decode the text.
ESCAPES: tuple[tuple[re.Pattern[str], Callable[[str], str]], ...] = (
    (re.compile(_PERCENT, re.IGNORECASE), unquote),
    (re.compile(rf"{_PERCENT}|\+", re.IGNORECASE), unquote_plus),
    (re.compile(_BACKSLASH, re.IGNORECASE), _unescape),
    (re.compile(r"&#?\w{2,8};"), html.unescape),
)


@dataclass(frozen=True)
class SecretSearch:
    """Finds secrets in a text, however the program that wrote it has escaped or encoded them."""

    #: `parts_of` gives these.
    parts: frozenset[str] = frozenset()

    def find(self, text: str, layers: int = LAYERS) -> Iterator[Span]:
        """Yields where each secret starts and ends. The spans may overlap."""
        for part in self.parts:
            if part in text:
                yield from _occurrences(part, text)
        if not (layers and self.parts):
            return
        for pattern, decode in ESCAPES:
            if pattern.search(text):
                decoded, origins = _decode_escapes(text, pattern, decode)
                yield from ((origins[start], origins[end]) for start, end in self.find(decoded, layers - 1))
        for word in BASE64.finditer(text):  # Basic authentication encodes the password with a user's name.
            if (decoded := _decode_base64(word[0])) and any(self.find(decoded, layers - 1)):
                yield word.span()


def parts_of(secret: str) -> set[str]:
    """Lists the texts that give the secret away: its lines, the passwords in it, and the same of its base64.

    A pod gets a Secret's data decoded, and logs come line by line.
    """
    parts = set()
    for text in (secret, _decode_base64(secret) if len(secret) % 4 == 0 else ""):
        lines = [line.strip() for line in text.strip().splitlines()]
        # The short lines of a file are its syntax, unless they are bare words.
        parts |= {line for line in lines if len(lines) == 1 or len(line) >= LONG or line.isalnum()}
        for password in (password for pattern in PASSWORDS for password in pattern.findall(text)):
            if any(map(str.isalnum, password)):
                parts |= {password, unquote(password)}
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(text), dict | list):
                parts.update(*(parts_of(leaf) for leaf in texts_in(document) if len(leaf) >= LONG))
    return {part for part in parts if part and not part.startswith("-----") and not COMMON.fullmatch(part)}


def texts_in(value: object) -> Iterator[str]:
    """Yields the strings in a JSON value, but not its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, str):
        yield value


def _blank_out(text: str, spans: Iterable[Span]) -> str:
    """Puts HIDDEN in place of each span. Spans that overlap get one between them."""
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join(kept) + text[position:]


def _occurrences(part: str, text: str) -> Iterator[Span]:
    start = text.find(part)
    while start >= 0:
        end = start + len(part)
        if len(part) >= LONG or not (_is_inside_word(text, start) or _is_inside_word(text, end)):
            yield start, end
        start = text.find(part, start + 1)


def _is_inside_word(text: str, position: int) -> bool:
    """Whether the position splits a word. Only ASCII counts, since some scripts put no spaces around one."""
    around = text[max(position - 1, 0) : position + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()


def _decode_escapes(
    text: str, pattern: re.Pattern[str], decode: Callable[[str], str]
) -> tuple[str, list[int]]:
    """Returns the decoded text, and for each position in it the one in the original."""
    decoded, origins, position = [], list[int](), 0
    for escape in pattern.finditer(text):
        character = decode(escape[0])
        decoded += [text[position : escape.start()], character]
        origins += [*range(position, escape.start()), *[escape.start()] * len(character)]
        position = escape.end()
    return "".join(decoded) + text[position:], [*origins, *range(position, len(text) + 1)]


def _decode_base64(word: str) -> str:
    """Decodes the word. The result is empty unless it is the base64 of a text."""
    word = word.rstrip("=")
    try:
        standard = word.replace("-", "+").replace("_", "/")
        return base64.b64decode(standard + "=" * (-len(word) % 4), validate=True).decode()
    except ValueError:
        return ""
