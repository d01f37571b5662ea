"""What we need to know about the flags that a team or a user hands to Pulumi."""

import re
from collections.abc import Sequence
from typing import NamedTuple

#: The flags of `pulumi up` and `destroy` that a preview does not take, and whether a value follows each.
UP_ONLY = {
    **dict.fromkeys(("--plan", "--secrets-provider"), True),
    **dict.fromkeys(("--yes", "--skip-preview", "--continue-on-error", "--show-full-output"), False),
    **dict.fromkeys(("--strict", "--remove"), False),
}
#: Short flags that take no value may be run together, as in `-yf`.
SWITCHES = re.compile(r"-[yfdjeQr]+")
CONFIG_FLAG = re.compile(r"--config(?P<file>-file)?(=(?P<long>.*))?|-[yfdjeQr]*c=?(?P<short>.*)", re.DOTALL)
#: These commands change neither the stack nor its file, unless a flag of `WRITING` follows.
READING = re.compile(
    r"(about|console|help|preview|pre|version|whoami|(refresh|destroy) --preview-only"
    r"|stack (export|get|graph|history|hist|output|ls|list|tag (get|ls|list))"
    r"|config (get|env (ls|list))|state get|(plugin|policy) (ls|list))( |$)"
    # These have subcommands that write, so they only read if nothing but flags follows.
    r"|(stack|config|logs)( -\S+)*$"
)
#: Pulumi acts on these even under --preview-only.
WRITING = re.compile(r"--preview-only=|--remove|--(clear|import)-pending-creates")


def only_reads(words: Sequence[str]) -> bool:
    """`words` start with Pulumi's command."""
    line = " ".join(words)
    return bool(READING.match(line)) and not WRITING.search(line)


def for_preview(arguments: Sequence[str]) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if UP_ONLY.get(word):
            next(words, None)
        elif SWITCHES.fullmatch(word):
            kept += [f"-{letter}" for letter in word[1:] if letter not in "yf"]
        elif word.partition("=")[0] not in UP_ONLY:
            kept.append(word)
    return kept


class ConfigFlags(NamedTuple):
    #: These are the values of `--config`, by key as typed.
    values: dict[str, str]
    file: str | None


def read_config_flags(arguments: Sequence[str]) -> ConfigFlags:
    values, file, words = {}, None, iter(arguments)
    for found in filter(None, map(CONFIG_FLAG.fullmatch, words)):
        given = found["long"] or found["short"] or next(words, "")
        if found["file"]:
            file = given
        else:
            key, _, value = given.partition("=")
            values[key] = value
    return ConfigFlags(values, file)


def without_config_file(arguments: Sequence[str]) -> list[str]:
    """Pulumi takes one such file, and gets ours, which is a copy of the one that was named."""
    kept, words = [], iter(arguments)
    for word in words:
        if word == "--config-file":
            next(words, None)
        elif not word.startswith("--config-file="):
            kept.append(word)
    return kept


def values_of(arguments: Sequence[str], flag: str, letter: str = "") -> list[str]:
    """Lists the values of a flag that may be repeated. `letter` is its short form."""
    short = f"|-[yfdjeQr]*{letter}=?" if letter else ""
    pattern, words = re.compile(f"(?:{flag}(?:=|$){short})(.*)", re.DOTALL), iter(arguments)
    return [found[1] or next(words, "") for found in map(pattern.fullmatch, words) if found]


def narrows(arguments: Sequence[str]) -> bool:
    """Whether Pulumi is told to leave some resources out."""
    flag = r"--(target|target-replace|exclude|exclude-protected)(=|$)|-[yfdjeQr]*t"
    return any(re.match(flag, word) for word in arguments)


def refreshes(arguments: Sequence[str], by_default: bool) -> bool:
    """Whether Pulumi reads the cluster first. As in Pulumi, the last flag wins over the project's setting."""
    found = (re.fullmatch(r"(?:--refresh|-[yfdjeQ]*r[yfdjeQ]*)(=.*)?", word) for word in reversed(arguments))
    return next((each[1] != "=false" for each in found if each), by_default)
