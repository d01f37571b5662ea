"""`pulumi.unlock`: clear the lock of a run that died."""

from tasklib.errors import Refused
from tasklib.events import Note, Result, Warn
from tasklib.pulumi import locks
from tasklib.pulumi.cli import stack_arguments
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
    if folder := target.backend.folder(target.project):
        if not (files := locks.lock_files(folder, target.name)):
            runtime.emit(Note(f"{target.name} is not locked."))
            return
        holders = locks.holders_of(files)
        result.details["holders"] = list(map(str, holders))
        alive = [holder.pid for holder in holders if holder.is_alive_here()]
        warning = f"{target.name} is locked by {', '.join(map(str, holders)) or 'another run'}."
    else:
        alive = locks.local_runs(target.name)
        warning = f"On {target.backend.label} this kills the update that is running, if one is."
        if target.backend.self_managed:
            warning = f"Only Pulumi can read locks in {target.backend.label}. Its refusal names the holder."
    if alive:
        raise Refused(
            f"The lock is held by pid {alive[0]}, which is still running on this machine.",
            f"Wait for it, or stop it cleanly: kill -INT {alive[0]}",
        )
    runtime.emit(Warn(warning))
    if asks:
        protection.ask_yes(runtime, "Is that run dead? Clear its lock?")
    session.pulumi.ask("cancel", "--yes")
    result.details["unlocked"] = True
    runtime.emit(Note(f"Unlocked {target.name}."))
