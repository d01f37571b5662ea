"""The values that a move changes in the stack file and in state, their private backup, and their undoing."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tasklib import files
from tasklib.errors import Refused, UsageError
from tasklib.pulumi.stack_file import StackFile, holds_contents, is_junk
from tasklib.pulumi.state import State, is_secret, unwrap
from tasklib.pulumi.urn import name_of
from tasklib.stack.connection import ACCESS
from tasklib.stack.target import Target

PREFIX = "kubernetes:"

FORMAT = 1


@dataclass(frozen=True)
class Edit:
    """One value that a move changes. None stands for an absent value. Secrets stay encrypted."""

    #: The provider's URN; None for the stack file.
    provider: str | None
    #: `config` in the stack file. In state `inputs`, which configure a provider, or `outputs`, which the
    #: next update compares with.
    section: str
    key: str
    before: Any
    after: Any

    def reversed(self) -> "Edit":
        return replace(self, before=self.after, after=self.before)

    def place(self, file: StackFile) -> str:
        return f"state, provider {name_of(self.provider)}" if self.provider else file.path.name

    def describe(self, file: StackFile) -> str:
        if self.after is None:
            return f"{self.place(file)}: remove {self.key} ({_shown(self.before)})"
        return f"{self.place(file)}: set {self.key} to {_shown(self.after)} (was {_shown(self.before)})"


def file_edits(file: StackFile, kubeconfig: str) -> list[Edit]:
    return list(_edits(None, "config", file.config, {"kubeconfig": kubeconfig}, PREFIX))


def state_edits(state: State, wanted: Mapping[str, Mapping[str, str]]) -> list[Edit]:
    """Lists the edits that give each provider in `wanted` those settings of ACCESS."""
    return [
        edit
        for resource in state.resources
        if resource["urn"] in wanted
        for section in ("inputs", "outputs")
        for edit in _edits(resource["urn"], section, resource.get(section) or {}, wanted[resource["urn"]], "")
    ]


def edited_file(file: StackFile, edits: Iterable[Edit]) -> StackFile:
    for edit in edits:
        if edit.provider is None and edit.after is None:
            file = file.without_config(edit.key)
        elif edit.provider is None:
            file = file.with_config((edit.key,), edit.after)
    return file


def edited_state(state: State, edits: Iterable[Edit]) -> State:
    """Gives an edited copy. A provider that awaits deletion is left alone: it may be of another cluster."""
    edited = State(deepcopy(state.document))
    resources = {resource["urn"]: resource for resource in edited.resources}
    for edit in edits:
        if edit.provider and edit.after is None:
            del resources[edit.provider][edit.section][edit.key]
        elif edit.provider:
            resources[edit.provider].setdefault(edit.section, {})[edit.key] = edit.after
    return edited


def describe(edits: Iterable[Edit], file: StackFile) -> list[str]:
    return list(dict.fromkeys(edit.describe(file) for edit in edits))


def is_encrypted(value: Any) -> bool:
    return is_secret(value) or (isinstance(value, dict) and list(value) == ["secure"])


def is_plain_contents(value: Any) -> bool:
    return not is_encrypted(value) and (isinstance(value, dict) or holds_contents(str(value)))


def _edits(
    provider: str | None, section: str, held: Mapping[str, Any], wanted: Mapping[str, str], prefix: str
) -> Iterator[Edit]:
    for name in ACCESS:
        if held.get(prefix + name) != wanted.get(name):
            yield Edit(provider, section, prefix + name, held.get(prefix + name), wanted.get(name))
    for key, value in held.items():
        if is_junk(PREFIX + key if provider else key):
            yield Edit(provider, section, key, value, None)


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if is_encrypted(value):
        return "a secret"
    return "inline contents" if is_plain_contents(value) else str(value) or "empty"


@dataclass(frozen=True)
class Backup:
    stack: str
    edits: list[Edit]
    stack_file_before: str
    stack_file_after: str
    #: This is what `pulumi stack export` printed, so its secrets are encrypted.
    state: dict[str, Any]


def save_backup(target: Target, backup: Backup) -> Path:
    path = files.private_dir(_folder(target)) / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.json"
    files.write_atomically(path, json.dumps({"format": FORMAT, **asdict(backup)}, indent=2))
    return path


def latest_backup(target: Target) -> Path | None:
    """Finds the backup of the last move that has not been undone."""
    return max(_folder(target).glob("*Z.json"), default=None)


def load_backup(path: Path) -> Backup:
    try:
        fields = json.loads(path.read_bytes())
        if (found := fields.pop("format")) != FORMAT:
            raise UsageError(
                f"The backup {path} has format {found}, and this version reads format {FORMAT}.",
                "Undo with the version of invoke-pulumi that made the move.",
            )
        return Backup(**fields | {"edits": [Edit(**edit) for edit in fields["edits"]]})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"The backup {path} is damaged.", "Restore that file, or remove it.") from None


def mark_undone(path: Path) -> Path:
    return path.rename(path.with_suffix(".undone.json"))


def _folder(target: Target) -> Path:
    # Released versions stored backups under this name, so it cannot be `files.hashed_name`.
    digest = hashlib.sha256(f"{target.backend.identity}\n{target.name}".encode()).hexdigest()[:16]
    return files.state_dir() / "backups" / f"{target.project.name}-{target.stack.stage}-{digest}"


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
    """Raises if a provider is newer than the move. IDs count, since a stack made anew has the same URNs."""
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
