"""Every failure that a user is meant to read: what happened, what to do next, and the exit code."""

import difflib
import shlex
import signal
from collections.abc import Callable, Iterable, Sequence

TYPE_CHECKING = False  # Importing `typing` for this would slow every credential callback.
if TYPE_CHECKING:
    from typing import Any, TypeVar

    T = TypeVar("T")


#: In a command, this word stands for the task that is running, with its own arguments and flags.
AGAIN = "<this task again>"
#: This word stands for `pulumi.up` on the same stack, with those of the flags that it takes too.
UP = "<pulumi.up>"
#: A command that starts with this word and a URN is a kubectl command for the cluster of that resource.
KUBECTL = "<kubectl>"


class Failure(BaseException):
    """Says why a run has ended badly, and what to do next."""

    exit_code = 1
    #: The `Result` of the workflow that raised this, with what it had found and done by then.
    result: "Any" = None

    def __init__(
        self, message: str, advice: str | None = None, commands: Iterable[Sequence[str]] = ()
    ) -> None:
        """Run in order, the commands get the stack out of this state and finish the task.

        They hold no --allow, no --confirm and no step that loses data.
        """
        super().__init__(message)
        self.message = message
        self.advice = advice
        self.commands = [list(command) for command in commands]

    @property
    def hint(self) -> str | None:
        """The advice and then the commands, unless one of those has yet to be spelled out."""
        if not self.commands or any(
            word in (AGAIN, UP, KUBECTL) for command in self.commands for word in command
        ):
            return self.advice
        gap = "\n" if "\n" in (self.advice or "") else " "
        return f"{self.advice or ''}{gap}To go on: {' && '.join(map(shlex.join, self.commands))}".lstrip()

    def add_advice(self, text: str) -> None:
        self.advice = f"{self.advice} {text}" if self.advice else text


class TasklibError(Failure, Exception):
    pass


class PulumiError(TasklibError):
    """Pulumi, or a hook around it, failed."""

    exit_code = 1


class UsageError(TasklibError):
    """Bad arguments, a bad stacks.yaml, or a missing tool."""

    exit_code = 2


class AccessError(TasklibError):
    """Credentials, permissions, or a cluster that cannot be reached."""

    exit_code = 3


class Refused(TasklibError):
    """A guard, or the person asked, said no. Nothing was changed."""

    exit_code = 4


class NotReady(TasklibError):
    """Applied, but not working."""

    exit_code = 5


class ChangesFound(TasklibError):
    """Pending changes or drift, where the caller asked for an exit code."""

    exit_code = 6


class Overtaken(TasklibError):
    """Another run has written to the stack, or taken its lease, since this one looked."""

    exit_code = 1


class Interrupted(Failure, KeyboardInterrupt):
    """Raised on SIGINT, SIGTERM or SIGHUP. It is not an Exception, so that no retry loop swallows it."""

    def __init__(self, signum: int = signal.SIGINT) -> None:
        super().__init__(f"Interrupted by {signal.Signals(signum).name}.")
        self.exit_code = 128 + signum


def did_you_mean(typed: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), by_lower_case, n=3, cutoff=0.55)
    return f"Did you mean {' or '.join(by_lower_case[name] for name in close)}?" if close else None


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def first_lines(items: "Sequence[T]", most: int, show: "Callable[[T], str]" = str) -> str:
    """Works like `first_few`, but puts each item on an indented line of its own."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "".join(f"\n  {line}" for line in (*map(show, items[:most]), *more))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
