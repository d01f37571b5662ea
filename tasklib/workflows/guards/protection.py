"""Asking before a task writes. With no terminal nothing waits: the answer must be on the command line."""

from tasklib.errors import Refused
from tasklib.runtime import Runtime
from tasklib.workflows.options import Options
from tasklib.workflows.target import Target


def needs_asking(target: Target, options: Options, runtime: Runtime, *, always: bool = False) -> bool:
    """Refuses at once where an answer will be needed and cannot be had. `always`: if unprotected too."""
    if options.confirm is not None:
        if options.confirm != target.name:
            raise Refused(
                f"--confirm names {options.confirm!r}, but this stack is {target.name}.",
                "Check the project and the stage.",
            )
        return False
    if not target.stack.protected and (options.yes or not always):
        return False
    if runtime.observer.can_ask or runtime.dry:
        return True
    if target.stack.protected:
        raise Refused(
            f"{target.name} is protected, and there is no terminal to ask on.",
            f"If you mean it, add: --confirm {target.name}",
        )
    raise Refused(
        "This needs a confirmation, and there is no terminal to ask on.", "If you mean it, add: --yes"
    )


def ask_yes(runtime: Runtime, question: str) -> None:
    if (runtime.observer.ask(f"{question} [y/N] ") or "").strip().lower() not in ("y", "yes"):
        raise Refused("Not confirmed; nothing was changed.")


def ask_name(runtime: Runtime, target: Target, action: str) -> None:
    typed = runtime.observer.ask(f"{target.name} is protected. Type its name to {action}: ")
    if (typed or "").strip() != target.name:
        raise Refused("That is not the stack's name; nothing was changed.")
