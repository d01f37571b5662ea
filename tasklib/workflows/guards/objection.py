"""What happens when a guard objects."""

from tasklib.errors import Refused, TasklibError
from tasklib.events import Warn
from tasklib.workflows.session import Session


def raise_objection(
    session: Session,
    guard: str,
    message: str,
    advice: str,
    *,
    writes: bool,
    kind: type[TasklibError] = Refused,
) -> None:
    """Returns only if the task just reads, or the guard is overridden."""
    allowed = guard in session.options.allow
    if writes and not allowed:
        override = f"--allow {guard}"
        raise kind(message, advice if override in advice else f"{advice} To go on regardless: {override}")
    session.overridden.add(guard)
    session.runtime.emit(Warn(message, f"Going on, because of --allow {guard}." if allowed else advice))
