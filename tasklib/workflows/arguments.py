"""The arguments that follow the standard flags, in the order in which later ones win."""

from tasklib.workflows.selection import Selection
from tasklib.workflows.session import Session


def pulumi_arguments(session: Session, task: str, selection: Selection, *own: str) -> list[str]:
    """Raises if the installed Pulumi lacks one of them."""
    options = session.options
    arguments = [
        *session.stack.flags.get(task, ()),
        *selection.arguments(),
        *(["--refresh"] if options.refresh else []),
        *own,
        *options.arguments,
    ]
    if not session.runtime.dry:
        session.require_flags(arguments, refreshing=task in ("refresh", "drift"))
    return arguments
