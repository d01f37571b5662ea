"""Finds secrets in a text, however the program that wrote it has escaped or encoded them."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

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


def blank_out(text: str, spans: Iterable[Span], blank: str) -> str:
    """Puts `blank` in place of each span. Spans that overlap get one between them."""
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], blank]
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
    """Only ASCII counts, since some scripts put no spaces around a word."""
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
    """The result is empty unless the word is the base64 of a text."""
    word = word.rstrip("=")
    try:
        standard = word.replace("-", "+").replace("_", "/")
        return base64.b64decode(standard + "=" * (-len(word) % 4), validate=True).decode()
    except ValueError:
        return ""
