"""`pulumi.unlock`: clear the lock of a run that died."""

from tasklib.errors import Refused
from tasklib.events import Note, Result, Warn
from tasklib.pulumi.cli import stack_arguments
from tasklib.pulumi.engine import run_engine
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.locks import Holder
from tasklib.workflows import dry
from tasklib.workflows.guards import protection
from tasklib.workflows.session import Session


def unlock(session: Session, result: Result) -> None:
    target, runtime = session.target, session.runtime
    asks = protection.needs_asking(target, session.options, runtime, always=True)
    if runtime.dry:
        dry.plan(session, "find who holds the lock, and refuse if that run is alive on this machine")
        dry.plan_command(session, ["cancel", "--yes", *stack_arguments(target.name)])
        return
    session.require_stack()
    result.details["unlocked"] = False
    if target.backend.self_managed:
        holders = lock_holders(session)
        result.details["holders"] = list(map(str, holders or ()))
        if holders is None:
            runtime.emit(Note(f"{target.name} is not locked."))
            return
        _refuse_if_alive(holders)
        runtime.emit(Warn(f"{target.name} is locked by {', '.join(map(str, holders)) or 'another run'}."))
    else:
        runtime.emit(Warn(f"On {target.backend.label} this kills the update that is running, if one is."))
    if asks:
        protection.ask_yes(runtime, "Is that run dead? Clear its lock?")
    session.pulumi.ask("cancel", "--yes")
    result.details["unlocked"] = True
    runtime.emit(Note(f"Unlocked {target.name}."))


def lock_holders(session: Session) -> list[Holder] | None:
    """Only Pulumi can read a bucket's locks, and it names them when it refuses to take one.

    A refresh preview takes the lock before anything else, and with this target does nothing more.
    """
    scratch = session.folder.new_path(session.stack_file.path.name)
    session.stack_file.save(scratch)
    arguments = ["--preview-only", "--target=nothing*", f"--config-file={scratch}"]
    error = run_engine(session.unlocked, session.folder, "refresh", arguments, quiet=True).error
    return error.holders if isinstance(error, Locked) else None


def _refuse_if_alive(holders: list[Holder]) -> None:
    for holder in holders:
        if holder.is_alive_here():
            raise Refused(
                f"The lock is held by {holder}, which is still running on this machine.",
                f"Wait for it, or stop it cleanly: kill -INT {holder.pid}",
            )
