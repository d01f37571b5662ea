"""`--undo` puts back the values that the last move changed, and so keeps all that has happened since."""

from dataclasses import replace
from typing import Any

from tasklib.errors import Refused
from tasklib.migration.edits import (
    Backup,
    Edit,
    is_encrypted,
)
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State, unwrap
from tasklib.pulumi.urn import name_of
from tasklib.stack.target import Target


def list_undoing_edits(target: Target, file: StackFile, state: State, saved: Backup) -> list[Edit]:
    """Lists the edits that take the move back. Raises if they would lose what has happened since."""
    edits = [edit for edit in map(Edit.reversed, saved.edits) if _is_left_to_do(file, state, edit)]
    _refuse_new_providers(target, state, saved)
    _refuse_new_encryption(file, state, saved, edits)
    return edits


def _is_left_to_do(file: StackFile, state: State, edit: Edit) -> bool:
    held: dict[str, Any] = file.config
    if edit.provider:
        record = next((resource for resource in state.resources if resource["urn"] == edit.provider), None)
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
    earlier = {(resource["urn"], resource.get("id")) for resource in State(saved.state).resources}
    for resource in state.resources:
        value = state.providers.get(resource["urn"], {}).get("kubeconfig")
        if value == target.portable_kubeconfig and (resource["urn"], resource.get("id")) not in earlier:
            raise Refused(
                f"An update has added the provider {name_of(resource['urn'])} since the move. "
                "It has no earlier kubeconfig to go back to.",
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
