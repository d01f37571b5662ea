"""Reads durations and the expressions of `for`, as they are typed in stacks.yaml and in flags."""

import re

_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = rf"({_NUMBER}) ?(ms|s|m|h|d)"
DURATION_PATTERN = rf"^(?:{_NUMBER}|(?:{_PART} ?){{1,4}})$"
CONDITION = re.compile(r"condition=(?P<type>[^=\s]+)(=(?P<value>\S+))?")
JSONPATH = re.compile(
    r"""jsonpath=(['"]?)(\{(?P<braced>(?:[^{}'"]|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")+)\}|(?P<bare>[^={}]+))\1"""
    r"(==?(?P<value>.+))?"
)


def parse_duration(text: str) -> float:
    """Returns the seconds in `90s`, `5m`, `1h30m`, `7d`, `500ms` or a bare number of seconds."""
    text = text.strip()
    if not re.match(DURATION_PATTERN, text):
        raise ValueError(
            "not a duration. Write a number and a unit (ms, s, m, h or d), like 90s, 5m or 1h30m."
        )
    parts = re.findall(_PART, text) or [(text, "s")]
    return round(sum(float(number) * _SECONDS[unit] for number, unit in parts), 9)


def format_duration(seconds: float) -> str:
    """Rounds to milliseconds under a second, to tenths under ten, and to whole seconds above that."""
    milliseconds = round(seconds * 1000)
    if milliseconds <= 0:
        return "0s"
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(
        f"{amount}{unit}" for amount, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if amount
    )
