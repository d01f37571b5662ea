"""Turns what a failed Pulumi has logged and printed into the error, exit code and advice that fit."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tasklib.config.stack import Stack
from tasklib.errors import AGAIN, AccessError, PulumiError, TasklibError, UsageError, first_lines
from tasklib.events import OutputLine
from tasklib.pulumi import locks
from tasklib.pulumi.state import STACK_TYPE
from tasklib.pulumi.urn import label_of, type_of
from tasklib.redaction import Redactor
from tasklib.terminal import COLOR_CODES

#: Errors that only say that there was another.
SAYS_NOTHING = re.compile(
    r"(update|preview|refresh|destroy) (failed|canceled)$|.*non-zero exit code: -?\d+$"
    r"|.*failed to evaluate template$"
)
#: A program that is still running says this once another error has ended the engine.
ENGINE_GONE = "resource monitor shut down"
#: Go's compiler and its panics, and YAML's and Node's last words, say why only on the standard error.
STATES_A_CAUSE = re.compile(r"\S+\.go:\d+:\d+: |panic: |fatal error: |\w*Error( \[\w+\])?: ")
#: TypeScript and C# write `file(line,column): `. Go and most others write `file:line:column: `.
COMPILE_ERROR = re.compile(r"[\w./\\@-]+\.[A-Za-z]+(\(\d+,\d+\)|:\d+:\d+)(:| -) (?!warning)\S.*")
#: A stack frame of Node, Java or .NET.
FRAME = re.compile(r"\s+at ")
#: Pulumi leaves its own colour directives in some messages.
DIRECTIVES = re.compile(r"<\{%[^%]*%\}>")
MOST_LINES = 4
#: The Kubernetes provider wraps the cause in these.
WRAPPING = re.compile(
    r"Preview failed: |\d+ errors? occurred: \* "
    r'|((\w+ of )?resource "[^"]*" [\w ,]*)?the Kubernetes API server( reported that ("[^"]*")?[^:]*)?: '
    r"|failed to create typed patch object \(.*?\): "
    r"|Server-Side Apply field conflict detected.*?apply conflict: (Apply failed with \d+ conflicts?: )?"
    r'|Helm release "[^"]*" .*?Error: Helm Release \S+: '
    r'|[\w.]+ "[^"]*" is invalid: '
)
#: A step says one of these when it ends because Pulumi was interrupted.
CANCELLED = re.compile(r"(was|context|operation) cancell?ed|has been cancelled|code = Canceled")
#: A step says one of these when Kubernetes took its object, and the wait for that then failed.
WAIT_FAILED = re.compile(
    r"timed out|[Tt]imeout waiting|deadline exceeded|was created but failed to initialize"
    r"|hooks failed|failed (pre|post)-install"
)
#: The closing line stays under 200 characters, with its `error: `.
LONGEST_HEADLINE = 190

#: This many are listed besides the first.
MOST_CAUSES = 4


class WrongPassphrase(AccessError):
    pass


class KnownFailure(NamedTuple):
    #: A line of Pulumi's output matches this.
    pattern: str
    kind: type[TasklibError]
    #: In this, `{task}` becomes the command for that task.
    advice: str
    #: These tasks mend it.
    tasks: tuple[str, ...] = ()

    def as_error(self, stack: Stack, message: str) -> TasklibError:
        advice = re.sub(r"\{([\w.-]+)\}", lambda task: stack.command(task[1]), self.advice)
        commands = [[AGAIN] if task == AGAIN else stack.argv(task) for task in self.tasks]
        return self.kind(message, advice, commands)


KNOWN = (
    KnownFailure(
        r"incorrect passphrase",
        WrongPassphrase,
        "Correct PULUMI_CONFIG_PASSPHRASE, or unset it and store the right one: {pulumi.login}",
    ),
    KnownFailure(
        r"passphrase must be set",
        AccessError,
        "Set PULUMI_CONFIG_PASSPHRASE, or store the passphrase once: {pulumi.login}",
    ),
    KnownFailure(
        r"PULUMI_ACCESS_TOKEN must be set|invalid access token|\[401\]|No credentials provided or are invalid"
        r"|this command requires logging in",
        AccessError,
        "Set a valid PULUMI_ACCESS_TOKEN, or unset it and store a token once: {pulumi.login}",
    ),
    KnownFailure(
        r"^error: .*(\[403\] |Organization '[^']*' not found)",
        AccessError,
        "Check `org:` in stacks.yaml, and that your Pulumi user may use this stack: inv doctor",
    ),
    # Pulumi reaches every key service and every bucket through one library, whose errors look like these.
    # Newer versions take some errors apart, and number the parts.
    KnownFailure(
        r"^(error:|\d+\)) .*(secrets \(code=|open keeper|operation error KMS: (De|En)crypt"
        r"|missing google credentials)",
        AccessError,
        "Log in to the cloud that has the stack's key. The key must be enabled, and yours to use.",
    ),
    KnownFailure(
        r"^(error:|\d+\)) .*(blob (\(key .*\) )?\(code=|unable to (open|check if) bucket)"
        r"|^\d+\) operation error S3: (ListObjectsV2|GetObject)",
        AccessError,
        "Check that the bucket of `backend:` or PULUMI_BACKEND_URL exists, and that your login may use it.",
    ),
    KnownFailure(
        r"failed to parse kubeconfig data",
        AccessError,
        "A provider's kubeconfig is missing on this machine. Mend the stack: {pulumi.set-kubeconfig}",
    ),
    KnownFailure(
        r"context \"[^\"]*\" does not exist",
        AccessError,
        "A provider that names another context must pass its own `kubeconfig` too.",
    ),
    KnownFailure(r"cluster is unreachable", AccessError, "Check this machine's access: inv doctor"),
    KnownFailure(
        r" is forbidden: User ",
        AccessError,
        "Add the right under `rbac:` in stacks.yaml, then have an administrator run: {kube.bootstrap}",
    ),
    KnownFailure(
        r"^[Ee]rror: unknown (shorthand )?flag",
        UsageError,
        "Check `flags:` in stacks.yaml and what follows `--`.",
    ),
    KnownFailure(
        r"Cannot find module '(\.\.?)?/",
        PulumiError,
        "Check the import's path. If a compiler makes that file, add its command to `build:` in stacks.yaml.",
    ),
    KnownFailure(
        r"No module named|Cannot find module|Pulumi SDK has not been installed|dependencies.*not.*installed",
        PulumiError,
        "The program's dependencies are not installed.",
        ("pulumi.install", AGAIN),
    ),
    KnownFailure(
        r"\[(429|50\d)\]|the server (has received too many requests|is currently unable)",
        PulumiError,
        "The server is overloaded or failing. Give it a moment.",
        (AGAIN,),
    ),
    KnownFailure(
        r"violates plan",
        PulumiError,
        "The program or the cluster has changed since the plan was saved. Save and review a new one.",
    ),
)


class Diagnostics:
    """Gathers the errors of an event log."""

    def __init__(self) -> None:
        #: This is the whole text of each resource's errors, by URN.
        self.by_resource: dict[str, str] = defaultdict(str)
        self._errors: list[str] = []
        self._stated: list[str] = []
        self._standard_error: deque[str] = deque(maxlen=MOST_LINES)
        #: Once we have asked Pulumi to stop, the program and the steps in flight fail for that reason.
        self.is_stopping = False

    @property
    def errors(self) -> list[str]:
        """Lists the errors in brief, without those that our own interrupt has caused."""
        return list(dict.fromkeys(self._errors))

    def list_failed_waits(self) -> set[str]:
        """Lists the resources that Kubernetes took, and that Pulumi then waited for in vain."""
        waits = (urn for urn, said in self.by_resource.items() if WAIT_FAILED.search(said))
        return {urn for urn in waits if "failed calling webhook" not in self.by_resource[urn]}

    def add(self, diagnostic: Mapping[str, Any]) -> None:
        message = text_of(diagnostic)
        if diagnostic.get("severity") == "info#err" and message:
            self._standard_error.append(message)
            self._stated += filter(STATES_A_CAUSE.match, message.splitlines())
        elif diagnostic.get("severity") == "error" and message and not SAYS_NOTHING.match(message):
            urn = diagnostic.get("urn")
            is_of_a_step = bool(urn) and type_of(str(urn)) != STACK_TYPE
            if not self.is_stopping or (is_of_a_step and not CANCELLED.search(message)):
                self._errors.append(_of_step(urn, message) if urn and is_of_a_step else _gist(message))
            if urn:
                self.by_resource[urn] += message

    def add_violation(self, violation: Mapping[str, Any]) -> None:
        """Counts a policy's violation as an error, unless the policy is only advisory."""
        if violation.get("enforcementLevel") == "mandatory":
            policy = f"{violation['policyPackName']}/{violation['policyName']}"
            subject = label_of(urn) if (urn := violation.get("resourceUrn")) else "the stack"
            self._errors.append(f"{subject} violates the policy {policy}: {_gist(text_of(violation))}")

    def causes(self) -> list[str]:
        """Lists why the run failed. A program that exits, or does not compile, says so on standard error."""
        if self._stated and all(error.startswith("error in compiling Go") for error in self._errors):
            return list(dict.fromkeys(self._stated))
        if self._errors or not self._standard_error:
            return [error for error in self.errors if ENGINE_GONE not in error] or self.errors
        return [" ".join(self._standard_error)]


def text_of(event: Mapping[str, Any]) -> str:
    return DIRECTIVES.sub("", COLOR_CODES.sub("", event.get("message") or "")).strip()


def _gist(message: str) -> str:
    """Gives the lines of an error that say what went wrong, on one line and without a traceback."""
    lines = [line for line in message.splitlines() if line.strip() and not FRAME.match(line)]
    frames = [number for number, line in enumerate(lines) if line.startswith('  File "')]
    if frames:  # Python names the exception after the frames, and the source that each quotes.
        after = lines[frames[-1] :]
        lines = after[next((n for n, line in enumerate(after) if not line.startswith(" ")), 0) :]
    elif "unhandled" in message.partition("\n")[0]:  # Node may quote the source before it names the error.
        lines = lines[next((n for n, line in enumerate(lines) if STATES_A_CAUSE.match(line)), 0) :]
    return " ".join(line.strip() for line in lines[:MOST_LINES])


def _of_step(urn: str, message: str) -> str:
    said = WRAPPING.sub("", _gist(message)).replace(f'resource "{urn}"', "it")
    return f"{label_of(urn)}: {said}"


def shortened(line: str, redactor: Redactor, most: int = LONGEST_HEADLINE) -> str:
    """Cuts a line to the length of a headline. Secrets go first, since half of one would not be found."""
    if len(line) > most:
        redactor.event(OutputLine(line))  # This makes it fetch the secrets that it has put off.
    line = redactor.hide(line)
    return line if len(line) <= most else line[: most - 1] + "…"


class Locked(PulumiError):
    def __init__(self, holders: Sequence[locks.Holder | None]) -> None:
        self.holders = holders
        super().__init__(f"The stack is locked by {locks.describe(holders)}.")


def explain(
    stack: Stack, command: str, exit_code: int, output: str, causes: Sequence[str] = ()
) -> TasklibError:
    """Gives the error for a command that failed. `causes` are from the event log, if there is one."""
    if locks.HELD.search(output):
        return Locked(locks.holders(output))
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for known in KNOWN:
        for line in reversed(lines):
            if re.search(known.pattern, line):
                return known.as_error(stack, _headline(command, WRAPPING.sub("", line)))
    errors = [
        (f"{line} {following}" if line.endswith(":") else line).removeprefix("error: ")
        for line, following in pairwise([*lines, ""])
        if line.startswith("error:")
    ]
    telling = [error for error in errors if not SAYS_NOTHING.match(error)]
    first, *others = causes or telling[-1:] or errors[-1:] or [f"exit code {exit_code}"]
    return PulumiError(_headline(command, first) + first_lines(others, MOST_CAUSES))


def _headline(command: str, line: str) -> str:
    return f"pulumi {command} failed: {re.sub('^[Ee]rror:|^[*]', '', line).strip()}"


def find_compile_error(lines: Iterable[str]) -> str | None:
    """Returns the first message that names a file and a line, since the later ones often follow from it."""
    plain = (COLOR_CODES.sub("", line).strip() for line in lines)
    return next(filter(COMPILE_ERROR.fullmatch, plain), None)
