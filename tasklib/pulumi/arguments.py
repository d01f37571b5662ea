"""Reads the arguments that Pulumi will get, as Pulumi does, from every place that they can come from."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from tasklib.errors import UsageError

VARIABLE_PREFIX = "PULUMI_OPTION_"
#: These variables stood for a flag before every flag had one.
OLDER_VARIABLES = {"PULUMI_SKIP_CONFIRMATIONS": "yes", "PULUMI_RUN_PROGRAM": "run-program"}
SHORT_FLAGS = {
    "c": "config",
    "C": "cwd",
    "d": "debug",
    "e": "emoji",
    "f": "skip-preview",
    "j": "json",
    "m": "message",
    "p": "parallel",
    "Q": "fully-qualify-stack-names",
    "r": "refresh",
    "s": "stack",
    "t": "target",
    "v": "verbose",
    "x": "exclude",
    "y": "yes",
}
LISTS = {"config", "exclude", "import-pending-creates", "replace", "target", "target-replace"}
OFF = ("false", "f", "0")
#: The word after one of these flags is its value, even if it starts with a dash.
TAKE_A_VALUE = {
    *LISTS,
    *("client", "coherence-window", "color", "config-file", "cwd", "event-log", "exec-agent", "exec-kind"),
    *("import-file", "memprofilerate", "message", "otel-traces", "output", "override-env", "parallel"),
    *("plan", "policy-pack", "policy-pack-config", "profiling", "save-plan", "secrets-provider", "stack"),
    *("tracing", "tracing-header", "verbose"),
}
#: With one of these, the guards would check one stack while Pulumi ran on another.
OURS_TO_SET = ("stack", "cwd", "event-log")
NARROWING = ("target", "target-replace", "exclude", "exclude-protected")
#: Pulumi acts on these even under --preview-only.
WRITING = ("remove", "clear-pending-creates", "import-pending-creates")
NOT_FOR_A_PREVIEW = (
    *("plan", "secrets-provider", "yes", "skip-preview", "continue-on-error", "show-full-output", "strict"),
    *WRITING,
)
_SHARED = ("cwd", "config", "config-file", "config-path", "target", "target-dependents", "exclude")
_UPDATE = (*_SHARED, "refresh", "replace", "target-replace", "exclude-dependents")
#: These flags of each command decide what it does, so their variables are turned into flags.
DECIDING = {
    "up": (*_UPDATE, "plan"),
    "preview": _UPDATE,
    "refresh": (
        *_SHARED,
        "exclude-dependents",
        "preview-only",
        "clear-pending-creates",
        "import-pending-creates",
    ),
    "destroy": (*_SHARED, "refresh", "exclude-protected", "preview-only", "remove"),
}

#: These commands change neither the stack nor its file.
READING = re.compile(
    r"(about|console|help|preview|pre|version|whoami"
    r"|stack (export|get|graph|history|hist|output|ls|list|tag (get|ls|list))"
    r"|config (get|env (ls|list))|state get|(plugin|policy) (ls|list))( |$)"
    # These have subcommands that write, so they only read if nothing but flags follows.
    r"|(stack|config|logs)( -\S+)*$"
)


class Argument(NamedTuple):
    #: This is the flag's long name, without dashes. It is empty for a word that is no flag that we know.
    name: str
    value: str | None
    #: Pulumi gets the argument as it was written.
    words: tuple[str, ...]

    @classmethod
    def of(cls, name: str, value: str | None = None) -> Self:
        if value is None:
            return cls(name, value, (f"--{name}",))
        return cls(name, value, (f"--{name}", value) if name in LISTS else (f"--{name}={value}",))


@dataclass(frozen=True)
class Arguments:
    """The arguments of one Pulumi command. Of two flags with one name the later wins, unless it is a list."""

    given: tuple[Argument, ...] = ()
    #: These variables stand for flags that we leave to Pulumi. Only the run that was asked for gets them.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Self:
        return cls(tuple(parse(words, "the arguments")))

    @property
    def words(self) -> list[str]:
        return [word for argument in self.given for word in argument.words]

    @property
    def is_whole(self) -> bool:
        """Whether Pulumi is to leave no resource out."""
        return not any(self.is_on(name) for name in NARROWING)

    @property
    def config(self) -> dict[str, str]:
        """The values of `--config`, by key as typed."""
        return dict(pair.partition("=")[::2] for pair in self.values("config"))

    def values(self, name: str) -> list[str]:
        """Lists what each use of the flag says. A switch without a value says `true`."""
        return ["true" if value is None else value for flag, value, _ in self.given if flag == name]

    def last(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def is_on(self, name: str) -> bool:
        value = self.last(name)
        if name in TAKE_A_VALUE:
            return value is not None
        return value is not None and value.lower() not in OFF

    @property
    def runs_program(self) -> bool:
        """Whether a refresh or a destroy is told to run the program."""
        inherited = [value for name, value in self.variables.items() if _flag_of(name) == "run-program"]
        return ["", *inherited, *self.values("run-program")][-1].lower() not in ("", *OFF)

    def with_flag(self, name: str, *values: str | None) -> Self:
        """Adds the flag once for each value. None stands for a switch."""
        return replace(self, given=(*self.given, *(Argument.of(name, value) for value in values)))

    def without(self, *names: str) -> Self:
        """Leaves out these flags, and the variables that stand for them."""
        given = tuple(argument for argument in self.given if argument.name not in names)
        variables = {name: value for name, value in self.variables.items() if _flag_of(name) not in names}
        return replace(self, given=given, variables=variables)

    def for_preview(self) -> Self:
        return self.without(*NOT_FOR_A_PREVIEW)

    def only_reads(self, command: str) -> bool:
        """Whether Pulumi's command, with these arguments, changes neither the stack nor its file."""
        if command in ("refresh", "destroy"):
            return self.is_on("preview-only") and not any(map(self.is_on, WRITING))
        return bool(READING.match(" ".join([command, *self.words])))

    def reaches(self, urn: str) -> bool:
        """Whether Pulumi acts on the resource, not counting what it reaches as a dependent."""
        if any(urn_pattern(pattern).fullmatch(urn) for pattern in self.values("exclude")):
            return False
        targets = self.values("target") + self.values("target-replace")
        return not targets or any(urn_pattern(pattern).fullmatch(urn) for pattern in targets)


def read_arguments(
    command: str,
    declared: Sequence[str],
    typed: Sequence[str],
    environ: Mapping[str, str],
    *,
    always_refreshes: bool = False,
) -> Arguments:
    """Joins Pulumi.yaml's option, the variables, `flags:` and the command line, where the last wins."""
    flags = (*parse(declared, "`flags:` in stacks.yaml"), *parse(typed, "the command line"))
    deciding = {_variable_of(name): name for name in DECIDING.get(command, ("cwd",))}
    found = [Argument.of("refresh")] if always_refreshes and _variable_of("refresh") in deciding else []
    for variable, name in deciding.items():
        if environ.get(variable) and all(flag.name != name for flag in flags):
            values = next(csv.reader([environ[variable]])) if name in LISTS else [environ[variable]]
            found += [_checked(Argument.of(name, value), variable) for value in values]
    others = {name: value for name, value in environ.items() if _flag_of(name) and name not in deciding}
    return Arguments((*found, *flags), others)


def parse(words: Sequence[str], origin: str) -> list[Argument]:
    """Gives each flag its long name, and refuses one that would lead Pulumi to another stack."""
    found, rest = [], iter(words)
    for word in rest:
        if word == "--":
            found.append(Argument("", None, (word, *rest)))
        elif word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            found.append(Argument(name, value, (word,)) if equals else _with_next_word(name, word, rest))
        elif word.startswith("-") and word != "-":
            found += _split_short_flags(word[1:], rest)
        else:
            found.append(Argument("", None, (word,)))
    return [_checked(argument, origin) for argument in found]


def for_preview(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(Arguments.from_words(words).for_preview().words)


def without_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Leaves out what stands for a flag, which would also change the commands of our own."""
    return {name: value for name, value in environ.items() if not _flag_of(name)}


def urn_pattern(urn: str) -> re.Pattern[str]:
    """Gives what Pulumi's own flags make of a URN with wildcards."""
    return re.compile(re.escape(urn).replace(r"\*\*", ".*").replace(r"\*", "[^:]*"), re.DOTALL)


def _split_short_flags(letters: str, rest: Iterator[str]) -> Iterator[Argument]:
    """Splits short flags such as `-yf`. One that takes a value takes the remaining letters for it."""
    while letters:
        letter, letters = letters[0], letters[1:]
        name = SHORT_FLAGS.get(letter, "")
        if letters.startswith("=") or (letters and name in TAKE_A_VALUE):
            yield Argument(name, letters.removeprefix("="), (f"-{letter}{letters}",))
            return
        yield _with_next_word(name, f"-{letter}", rest)


def _with_next_word(name: str, spelling: str, rest: Iterator[str]) -> Argument:
    """Gives the flag the next word as its value, if it takes one."""
    if name not in TAKE_A_VALUE or name in OURS_TO_SET:
        return Argument(name, None, (spelling,))
    value = next(rest, None)
    if value is None:
        raise UsageError(f"Pulumi's --{name} needs a value.", "Check `flags:` and what follows `--`.")
    return Argument(name, value, (spelling, value))


def _checked(argument: Argument, origin: str) -> Argument:
    if argument.name in OURS_TO_SET:
        raise UsageError(
            f"--{argument.name} cannot be passed to Pulumi: the guards would check one stack while it ran "
            "on another.",
            f"Take it out of {origin}, and name the project and stage as the task's arguments.",
        )
    return argument


def _variable_of(flag: str) -> str:
    return VARIABLE_PREFIX + flag.upper().replace("-", "_")


def _flag_of(variable: str) -> str | None:
    if variable.startswith(VARIABLE_PREFIX):
        return variable.removeprefix(VARIABLE_PREFIX).lower().replace("_", "-")
    return OLDER_VARIABLES.get(variable)
