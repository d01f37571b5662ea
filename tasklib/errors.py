"""Every failure that a user is meant to read: what happened, what to do next, and the exit code."""

import difflib
import signal
from collections.abc import Callable, Iterable, Sequence

TYPE_CHECKING = False  # importing `typing` for this would slow every credential callback
if TYPE_CHECKING:
    from typing import TypeVar

    from tasklib.events import Result

    T = TypeVar("T")


class TasklibError(Exception):
    exit_code = 1
    #: What the workflow that raised this had found and done by then.
    result: "Result | None" = None

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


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


class Interrupted(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP. Not an Exception, so that no retry loop swallows it."""

    result: "Result | None" = None

    def __init__(self, signum: int = signal.SIGINT) -> None:
        self.exit_code = 128 + signum
        self.message = f"Interrupted by {signal.Signals(signum).name}."
        self.hint: str | None = None
        super().__init__(self.message)


def explained(error: Exception, show_traceback: Callable[[str], None]) -> TasklibError:
    """For an error that nothing expected, so that a script still gets its result and CI its report."""
    if isinstance(error, OSError):
        return UsageError(f"{error.filename or 'The system'}: {error.strerror or error}")
    import traceback

    show_traceback("".join(traceback.format_exception(error)))
    return TasklibError(f"A fault in invoke-pulumi: {error!r}", "Please report it, with the traceback.")


def did_you_mean(typed: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), by_lower_case, n=3, cutoff=0.55)
    return f"Did you mean {' or '.join(by_lower_case[name] for name in close)}?" if close else None


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def first_lines(items: "Sequence[T]", most: int, show: "Callable[[T], str]" = str) -> str:
    """As `first_few`, but each on an indented line of its own. Only those that are listed are shown."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "".join(f"\n  {line}" for line in (*map(show, items[:most]), *more))
