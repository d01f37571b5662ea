"""Showing a plan, asking, and writing the stack file and state together. For a move and its undoing alike."""

import json
from collections.abc import Sequence

from tasklib.errors import Interrupted, Refused, TasklibError
from tasklib.events import Note, Result, Step
from tasklib.files import write_atomically
from tasklib.pulumi import locks
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.locks import Holder
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of
from tasklib.workflows import dry
from tasklib.workflows.adoption.edits import Edit, describe, edited_state
from tasklib.workflows.guards import protection
from tasklib.workflows.session import Session


def read_state(session: Session) -> State:
    with dry.leaving_no_trace(session):
        session.start_reading_state(to_import=True)
        return session.state


def show_plan(session: Session, result: Result, title: str, edits: Sequence[Edit]) -> None:
    lines = result.details["plan"] = describe(edits, session.stack_file)
    if session.runtime.dry:
        dry.plan(session, *(f"change {line}" for line in lines))
        return
    session.runtime.emit(Step(title))
    for line in lines:
        session.runtime.emit(Note(f"  {line}"))


def confirm(session: Session) -> None:
    target = session.target
    if protection.needs_asking(target, session.options, session.runtime, always=True):
        protected = f"{target.name} is protected. " if target.stack.protected else ""
        protection.ask_yes(session.runtime, f"{protected}Make these changes?")


def refuse_pending_operations(session: Session) -> None:
    if pending := session.state.pending_operations:
        what = ", ".join(f"{operation} {label_of(urn)}" for operation, urn in pending)
        raise Refused(
            f"An update of {session.target.name} is running, or was cut short, while {what}. "
            "Rewriting state would drop the record of that.",
            "Wait for it. If it is dead, look at these in the cluster, delete any that were created, and "
            f"clear the record: {session.stack.command('pulumi.run')} -- refresh --clear-pending-creates",
        )


def refuse_if_overtaken(session: Session, edits: Sequence[Edit]) -> None:
    """The lock comes first: an update that has let go of it has also written all that it will."""
    if any(edit.provider for edit in edits):
        # Elsewhere it cannot be seen, but the import refuses a locked stack too.
        folder = session.target.backend.folder(session.target.project)
        if folder and (files := locks.lock_files(folder, session.target.name)):
            raise _locked(session, locks.holders_of(files))
        if session.pulumi.export() != session.state:
            raise Refused(
                f"The state of {session.target.name} changed after the plan was made; nothing was written.",
                "Run this again.",
            )
    on_disk = StackFile.read(session.target.project, session.stack.stage)
    if on_disk.path.exists() and on_disk.text != session.stack_file.text:
        raise Refused(
            f"{on_disk.path.name} changed after the plan was made; nothing was written.", "Run this again."
        )


def write(session: Session, file: StackFile, edits: Sequence[Edit]) -> None:
    """The file goes first, because it is the one that can surely be put back."""
    pulumi = session.unlocked if any(edit.provider for edit in edits) else None
    document = session.folder.new_path("state.json")
    write_atomically(document, json.dumps(edited_state(session.state, edits).document))
    if file.text != session.stack_file.text:
        file.save()
    try:
        if pulumi:
            pulumi.ask("stack", "import", f"--file={document}")
    except (TasklibError, Interrupted) as error:
        session.stack_file.save()
        if isinstance(error, Locked):
            raise _locked(session, error.holders) from None
        again = f"{file.path.name} is as it was. Run this again: it does whatever is left to do."
        error.hint = f"{error.hint}. {again}" if error.hint else again
        raise


def _locked(session: Session, holders: Sequence[Holder]) -> Refused:
    return Refused(
        f"{session.target.name} is locked by {', '.join(map(str, holders)) or 'an update'}; "
        "nothing was written.",
        f"Wait for it to end. If that run is dead: {session.stack.command('pulumi.unlock')}",
    )
