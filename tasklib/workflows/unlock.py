"""`pulumi.unlock` clears the lock of a run that died, and takes the lease from one that may be alive."""

from collections.abc import Sequence

from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.session import Session
from tasklib.errors import Refused
from tasklib.events import Note, Warn
from tasklib.pulumi import locks
from tasklib.pulumi.cli import stack_arguments
from tasklib.results import UnlockResult
from tasklib.runtime import Action

CANCEL = ("cancel", "--yes")


def unlock(session: Session, result: UnlockResult) -> None:
    target, runtime = session.target, session.runtime
    question = question_for(
        target, session.options, runtime, "Is that run dead? Clear its lock?", always=True
    )
    argv = ("pulumi", *CANCEL, *stack_arguments(target.name))
    cancelling = Action(
        "run", lambda: session.cli.open().ask(*CANCEL), argv=argv, cwd=str(target.project.directory)
    )

    def clear() -> None:
        lease = session.find_lease()
        lessee = lease.find_holder() if lease else None
        # A first deploy holds its lease before the stack exists.
        state = session.state.read() if lessee else session.state.require()
        holders = target.backend.lock_holders(target.name) if state.exists else []
        result.holders = [str(holder) for holder in (*(holders or ()), lessee) if holder]
        actions = []
        if lease and lessee:
            runtime.emit(
                Warn(f"{target.name} is held by {lessee}. If that run is alive, it will write nothing more.")
            )
            actions.append(Action("remove the lease", lease.take_away))
        # Where locks cannot be read, a run that has the lease stops Pulumi by itself once it has lost that.
        if holders or (holders is None and not lessee):
            _refuse_if_alive(target.name, holders)
            held = f"{target.name} is locked by {locks.describe(holders)}. " if holders else ""
            runtime.emit(Warn(held + target.backend.unlock_warning()))
            actions.append(cancelling)
        if actions:
            runtime.carry_out(*asking(question, runtime), *actions)
        result.unlocked = bool(actions)
        runtime.emit(Note(f"Unlocked {target.name}." if actions else f"{target.name} is not locked."))

    description = "find who holds the lock, and refuse if that run is alive on this machine"
    outline = [Action("remove the lease, if a run has it"), cancelling]
    runtime.carry_out(Action(description, clear, outline=lambda: outline))


def _refuse_if_alive(name: str, holders: Sequence[locks.Holder | None] | None) -> None:
    if holders and all(holder is None or holder.host for holder in holders):
        alive = [holder.pid for holder in holders if holder and holder.is_alive_here()]
    else:
        alive = locks.local_runs(name)
    if alive:
        raise Refused(
            f"The lock is held by pid {alive[0]}, which is still running on this machine.",
            f"Wait for it, or stop it cleanly: kill -INT {alive[0]}",
        )
