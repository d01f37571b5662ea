"""Shows a plan, asks, and writes the stack file and state together, for a move and its undoing alike."""

from collections.abc import Sequence

from tasklib.deploy.questions import question_for
from tasklib.deploy.session import Session
from tasklib.errors import Interrupted, Refused, TasklibError
from tasklib.events import Note, Step
from tasklib.results import Result
from tasklib.migration.edits import Edit, describe, edited_state
from tasklib.pulumi import locks
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of
from tasklib.runtime import Runtime
from tasklib.stack.target import Target


def show_plan(runtime: Runtime, result: Result, title: str, file: StackFile, edits: Sequence[Edit]) -> None:
    lines = result.details["plan"] = describe(edits, file)
    if not runtime.would(*(f"change {line}" for line in lines)):
        runtime.emit(Step(title))
        for line in lines:
            runtime.emit(Note(f"  {line}"))


def confirm(session: Session) -> None:
    text = "Make these changes?"
    if question := question_for(session.target, session.options, session.runtime, text, always=True):
        question.ask(session.runtime)


def refuse_pending_operations(target: Target, state: State) -> None:
    if pending := state.pending_operations:
        what = ", ".join(f"{operation} {label_of(urn)}" for operation, urn in pending)
        raise Refused(
            f"An update of {target.name} is running, or was cut short, while {what}. "
            "Rewriting state would drop the record of that.",
            "Wait for it. If it is dead, look at these in the cluster, delete any that were created, and "
            f"clear the record: {target.stack.command('pulumi.run')} -- refresh --clear-pending-creates",
        )


def refuse_if_overtaken(session: Session, file: StackFile, edits: Sequence[Edit]) -> None:
    """The lock comes first, because an update that has let go of it has also written all that it will."""
    target = session.target
    if any(edit.provider for edit in edits):
        # Where locks cannot be read, the import still refuses a locked stack.
        if holders := target.backend.lock_holders(target.name):
            raise _locked(target, holders)
        if session.cli.open().export() != session.state.read():
            raise Refused(
                f"The state of {target.name} changed after the plan was made; nothing was written.",
                "Run this again.",
            )
    if session.config.read().text != file.text:
        raise Refused(
            f"{file.path.name} changed after the plan was made; nothing was written.", "Run this again."
        )


def write(session: Session, before: StackFile, after: StackFile, edits: Sequence[Edit]) -> None:
    """The file goes first, because it is the one that can surely be put back."""
    pulumi = session.encryption.open() if any(edit.provider for edit in edits) else None
    state = edited_state(session.state.read(), edits)
    if after.text != before.text:
        after.save()
    try:
        if pulumi:
            session.state.forget()
            pulumi.import_state(state, session.folder.new_path("state.json"))
    except (TasklibError, Interrupted, OSError) as error:
        before.save()
        if isinstance(error, Locked):
            raise _locked(session.target, error.holders) from None
        if not isinstance(error, OSError):
            again = f"{after.path.name} is as it was. Run this again: it does whatever is left to do."
            error.hint = f"{error.hint}. {again}" if error.hint else again
        raise


def _locked(target: Target, holders: Sequence[locks.Holder | None]) -> Refused:
    return Refused(
        f"{target.name} is locked by {locks.describe(holders)}; nothing was written.",
        target.backend.lock_advice(target.stack.command("pulumi.unlock")),
    )
