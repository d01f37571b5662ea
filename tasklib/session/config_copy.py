"""The stack file that `config_from` gives a stack.

CI makes a preview's copy anew in each checkout. So that a laptop sees the same, a copy follows its source
until it is committed, except for the keys that were changed in it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tasklib import files
from tasklib.errors import UsageError
from tasklib.pulumi.config_keys import qualify
from tasklib.pulumi.stack_file import StackFile
from tasklib.releases.git import Repository
from tasklib.runtime import Runtime, once
from tasklib.target import Target


class ConfigCopy:
    def __init__(self, target: Target, left_out: Sequence[str], runtime: Runtime) -> None:
        self._target, self._left_out, self._runtime = target, left_out, runtime
        self._path = target.project.stack_file(target.stack.stage)
        self._is_saved = False

    def replaces(self, own: StackFile) -> bool:
        """Whether the stack takes a fresh copy in place of its own file."""
        if not self._target.stack.config_from or self._is_saved:
            return False
        if not own.path.exists():
            return True
        record = self._read_record()
        is_ours = bool(record) and record["environment"] == own.settings.get("environment")
        return is_ours and not self._is_committed()

    def read_source(self) -> StackFile:
        return StackFile.read(self._target.project, str(self._target.stack.config_from))

    def require_source(self) -> None:
        stack, source = self._target.stack, self.read_source()
        if not source.path.exists():
            raise UsageError(
                f"{self._target.name} takes its config from stage {stack.config_from}, but there is no "
                f"{source.path}.",
                f"Commit that file, or create it by deploying {stack.project} {stack.config_from}.",
            )

    def make(self, own: StackFile) -> StackFile:
        """The source's secrets stay as they are, which may not suit the key that the copy is given."""
        stack, source = self._target.stack, self.read_source()
        file = replace(source, path=own.path, is_copy=True)
        for key, value in stack.config_source.config.items() if stack.config_source else ():
            file = file.with_config((qualify(key, own.project),), value)
        for key in self._left_out:
            file = file.without_config(key)
        for key in self._list_edited(own):
            file = (
                file.with_config((key,), own.typed_config[key])
                if key in own.config
                else file.without_config(key)
            )
        if own.path.exists():
            file = file.with_key(own.key)
        elif stack.secrets_provider not in (None, "default", source.secrets_provider):
            file = file.with_key({})
        file = self.without_declared(file)
        return replace(own, is_copy=True) if own.path.exists() and file.settings == own.settings else file

    def without_declared(self, file: StackFile) -> StackFile:
        """The stage's own `config:` wins over whatever it copies."""
        for key in self._target.stack.config:
            file = file.without_config(qualify(key, file.project))
        return file

    def save(self, file: StackFile, own: StackFile) -> None:
        """Replaces `own`, and records what was copied, so that a later run can tell what was changed."""
        edited = self._list_edited(own)
        # No value equals None, so a key that was changed once stays the user's.
        record = {
            "config": file.config | dict.fromkeys(edited),
            "environment": file.settings.get("environment"),
        }
        if file.text != own.text:
            file.save()
        self._is_saved = True
        with suppress(OSError):  # The copy then stays as it is.
            files.private_dir(self._record_path.parent)
            files.write_atomically(self._record_path, json.dumps(record))

    def _list_edited(self, own: StackFile) -> list[str]:
        if not own.path.exists():
            return []
        copied = self._read_record()["config"]
        return [key for key in copied | own.config if copied.get(key) != own.config.get(key, ...)]

    @property
    def _record_path(self) -> Path:
        return files.state_dir() / "copies" / f"{files.hashed_name(str(self._path.resolve()))}.json"

    def _read_record(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._record_path.read_bytes()))
        except (OSError, ValueError):
            return {}

    @once
    def _is_committed(self) -> bool:
        return bool(Repository(self._path.parent, self._runtime).ask("ls-files", "--", self._path.name))
