"""`pulumi.unlock` clears the lock of a run that died."""

from tasklib.deploy.questions import question_for
from tasklib.deploy.session import Session
from tasklib.errors import Refused
from tasklib.events import Note, Planned, Warn
from tasklib.results import Result
from tasklib.pulumi import locks
from tasklib.pulumi.cli import stack_arguments

CANCEL = ("cancel", "--yes")


def unlock(session: Session, result: Result) -> None:
    target, runtime = session.target, session.runtime
    question = question_for(
        target, session.options, runtime, "Is that run dead? Clear its lock?", always=True
    )
    if runtime.would("find who holds the lock, and refuse if that run is alive on this machine"):
        argv = ("pulumi", *CANCEL, *stack_arguments(target.name))
        runtime.emit(Planned("run", argv, str(target.project.directory)))
        return
    session.state.require()
    result.details["unlocked"] = False
    holders = target.backend.lock_holders(target.name)
    if holders == []:
        runtime.emit(Note(f"{target.name} is not locked."))
        return
    if holders and all(each is None or each.host for each in holders):
        alive = [each.pid for each in holders if each and each.is_alive_here()]
    else:
        alive = locks.local_runs(target.name)
    if holders:
        result.details["holders"] = [str(each) for each in holders if each]
    if alive:
        raise Refused(
            f"The lock is held by pid {alive[0]}, which is still running on this machine.",
            f"Wait for it, or stop it cleanly: kill -INT {alive[0]}",
        )
    held = f"{target.name} is locked by {locks.describe(holders)}. " if holders else ""
    runtime.emit(Warn(held + target.backend.unlock_warning()))
    if question:
        question.ask(runtime)
    session.cli.open().ask(*CANCEL)
    result.details["unlocked"] = True
    runtime.emit(Note(f"Unlocked {target.name}."))
