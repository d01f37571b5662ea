"""`--undo` puts back the values that the last move changed, and so keeps all that has happened since."""

from dataclasses import replace
from typing import Any

from tasklib.deploy.session import Session
from tasklib.errors import Refused, UsageError
from tasklib.events import Note
from tasklib.results import Result
from tasklib.migration import writing
from tasklib.migration.edits import (
    Backup,
    Edit,
    edited_file,
    is_encrypted,
    latest_backup,
    load_backup,
    mark_undone,
)
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State, unwrap
from tasklib.pulumi.urn import name_of
from tasklib.stack.target import Target


def undo_move(session: Session, result: Result) -> None:
    target, file = session.target, session.config.read()
    path = latest_backup(target)
    if path is None:
        raise UsageError(
            f"There is no move of {target.name} to undo on this machine.",
            "The backup stays with the user and the machine that made the move.",
        )
    saved = load_backup(path)
    state = session.state.read()
    edits = [edit for edit in map(Edit.reversed, saved.edits) if _is_left_to_do(file, state, edit)]
    _refuse_new_providers(target, state, saved)
    _refuse_new_encryption(file, state, saved, edits)
    writing.refuse_pending_operations(target, state)
    untouched = file.text == saved.stack_file_after
    restored = replace(file, text=saved.stack_file_before) if untouched else edited_file(file, edits)
    writing.show_plan(session.runtime, result, f"Undoing the move of {target.name}", file, edits)
    if session.runtime.dry:
        return
    if edits:
        writing.confirm(session)
        writing.refuse_if_overtaken(session, file, edits)
        writing.write(session, file, restored, edits)
    result.details |= {"changed": bool(edits), "backup": str(mark_undone(path))}
    session.runtime.emit(Note(f"{target.name} has the kubeconfig settings that it had before the move."))
    if latest_backup(target):
        session.runtime.emit(Note("There was an earlier move, which another --undo would take back."))


def _is_left_to_do(file: StackFile, state: State, edit: Edit) -> bool:
    held: dict[str, Any] = file.config
    if edit.provider:
        record = next((each for each in state.resources if each["urn"] == edit.provider), None)
        if record is None:
            return False
        held = record.get(edit.section) or {}
    # Pulumi encrypts state's secrets anew at each write, so only their being secret can be compared.
    if unwrap(held.get(edit.key)) == unwrap(edit.after):
        return False
    if held.get(edit.key) != edit.before:
        raise Refused(
            f"{edit.key} in {edit.place(file)} has been changed since the move, and undoing would lose that.",
            "Take that change back first.",
        )
    return True


def _refuse_new_providers(target: Target, state: State, saved: Backup) -> None:
    """Compares IDs too, since a stack that was destroyed and deployed again has the same URNs."""
    earlier = {(each["urn"], each.get("id")) for each in State(saved.state).resources}
    for each in state.resources:
        value = state.providers.get(each["urn"], {}).get("kubeconfig")
        if value == target.portable_kubeconfig and (each["urn"], each.get("id")) not in earlier:
            raise Refused(
                f"An update has added the provider {name_of(each['urn'])} since the move. It has no earlier "
                "kubeconfig to go back to.",
                "Set the kubeconfig that you want with plain Pulumi, and read its preview for replacements.",
            )


def _refuse_new_encryption(file: StackFile, state: State, saved: Backup, edits: list[Edit]) -> None:
    earlier = replace(file, text=saved.stack_file_before)
    same = State(saved.state).encryption == state.encryption and earlier.key == file.key
    if not same and any(is_encrypted(edit.after) for edit in edits):
        raise Refused(
            "The stack's passphrase or secrets provider has changed since the move, so its old kubeconfig "
            "could not be decrypted.",
            "Set the kubeconfig that you want with plain Pulumi, and read its preview for replacements.",
        )
