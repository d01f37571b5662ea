"""A stack's config: its stack file, what lies under that, and what is laid over it for one run."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tasklib import files
from tasklib.errors import AccessError, UsageError
from tasklib.git import Repository
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.backends import Environment
from tasklib.pulumi.process import RunFolder
from tasklib.pulumi.stack_file import KEY_SETTINGS, KUBECONFIG_KEY, KeyPath, StackFile, parse_key, qualify
from tasklib.runtime import Runtime, once
from tasklib.stack.target import Target

#: These say where a stack deploys, and so must not come from another stage.
PLACEMENT_KEYS = (KUBECONFIG_KEY, "kubernetes:context", "kubernetes:cluster", "kubernetes:namespace")


class StackConfig:
    def __init__(
        self,
        target: Target,
        pairs: Sequence[str],
        folder: RunFolder,
        runtime: Runtime,
        rewrite: Callable[[StackFile], StackFile] = lambda file: file,
    ) -> None:
        """`pairs` are the `key=value` of --config."""
        self._target, self._pairs, self._folder, self._rewrite = target, pairs, folder, rewrite
        self.copy = ConfigCopy(target, PLACEMENT_KEYS if target.manages_kubeconfig else (), runtime)
        self._flags = Arguments()
        #: This is the stack file as the run needs it, while that is not saved.
        self._draft: StackFile | None = None
        # Each added key is one more parse of the file, so a file is overlaid only once.
        self.overlaid = cache(self._overlaid)

    def note_arguments(self, arguments: Arguments) -> None:
        """Takes account of the config in the arguments that Pulumi will get."""
        self._flags = arguments
        for key in self._flags.config:
            self._refuse_managed(qualify(key, self._target.project.name))

    def read(self) -> StackFile:
        """Returns the stack's own file or, while it has none, the one that `config_from` would give it."""
        own = self._read_own()
        return own if own.path.exists() else self._read_local()

    def find(self) -> StackFile:
        """Returns what stands for the stack file in this run. The backend may keep it."""
        return self._draft or self.fetch_stored() or self._read_local()

    def resolve(self) -> StackFile:
        """Returns the config that this run deploys: the stack file, with all that is laid over it."""
        return self.overlaid(self.find())

    def digest(self) -> str:
        """Sums up that config, alike on every machine. A secret counts by its ciphertext."""
        file = self.resolve()
        values = {key: value for key, value in file.config.items() if key != KUBECONFIG_KEY}
        return files.hashed_name(
            values, self._flags.config, self._target.project.config, file.settings.get("environment")
        )

    def describe_inputs(self) -> dict[str, Any]:
        """Gives the settings that a deploy starts from, without what it adds: a key and the kubeconfig.

        A copy counts by its source's ciphertexts, since every fresh clone encrypts its own anew.
        """
        own = self._read_own()
        is_copy = not (self._flags.is_on("config-file") or self.fetch_stored()) and self.copy.stands_for(own)
        file = self.overlaid(self.copy.make(own)) if is_copy else self.resolve()
        added = (KUBECONFIG_KEY,) if self._target.manages_kubeconfig else ()
        config = {key: value for key, value in file.config.items() if key not in added}
        settings = {key: value for key, value in file.settings.items() if key not in KEY_SETTINGS}
        return settings | {"config": config}

    @once
    def fetch_stored(self) -> StackFile | None:
        """Fetches the stack's config if the backend keeps it, in which case Pulumi ignores the stack file."""
        if self._flags.is_on("config-file"):
            return None
        own = self._read_own()
        try:
            settings = self._target.backend.fetch_settings(self._target.name)
        except AccessError:
            if not own.path.exists():
                raise
            return None  # A stack that has a file hardly ever has that too, so the run need not fail.
        return replace(own, text=json.dumps(settings)) if settings else None

    def require_source(self) -> None:
        if self.find().is_copy:
            self.copy.require_source()

    def hold(self, file: StackFile) -> None:
        """Has the run use this in place of the stack file, which stays as it is until `save`."""
        self._draft = None if file == self._read_local() else file

    def has_unsaved_changes(self) -> bool:
        file = self.find()
        return not self.fetch_stored() and file.text != StackFile.at(file.path, file.project).text

    def save(self) -> None:
        if (file := self.find()).is_copy:
            self.copy.save(file, self._read_own())
        elif self.has_unsaved_changes():
            file.save()
        # A hook may edit the file from now on, so it is read afresh.
        self._draft = self._draft if self.fetch_stored() else None

    @once
    def open_imports(self) -> Environment:
        """Opens the ESC environments that the stack file names."""
        if definition := self.find().typed_settings.get("environment"):
            return self._target.backend.open_environment(self._target.name, definition)
        return Environment()

    def read_all(self) -> dict[str, Any]:
        """Returns all the config that the program would get, from every source, by qualified key."""
        project = self._target.project
        layers = (project.config, self.open_imports().config, self.resolve().config, self._flags.config)
        return {qualify(key, project.name): value for layer in layers for key, value in layer.items()}

    def read_provider_settings(self) -> dict[str, Any]:
        """Returns the `kubernetes:` config that the default provider would get, without the prefix."""
        config, prefix = self.read_all(), "kubernetes:"
        return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}

    def settable_key(self, text: str) -> KeyPath:
        key = parse_key(text, self._target.project.name)
        self._refuse_managed(str(key[0]))
        return key

    def file_key(self, text: str) -> KeyPath:
        """Works like `settable_key`, for a key that is to be saved in the stack file."""
        key, project = self.settable_key(text), self._target.project.name
        if any(qualify(declared, project) == key[0] for declared in self._target.stack.config):
            raise UsageError(f"{key[0]} is set under `config:` in stacks.yaml.", "Change it there.")
        return key

    def write_overlay(self) -> list[str]:
        """Returns the flag that points Pulumi at a temporary copy of the stack file, if it needs one."""
        own, portable = self._read_own(), self._target.portable_kubeconfig
        file = self.overlaid(self._draft or self._read_local())
        if self._target.manages_kubeconfig and file.config.get(KUBECONFIG_KEY) != portable:
            file = file.with_config((KUBECONFIG_KEY,), portable)
        # Pulumi saves what its own `--config` gives it in the stack file, even in a preview.
        is_needed = self._flags.config or file.text != own.text
        return [f"--config-file={self.write_copy(file)}"] if is_needed else []

    def write_copy(self, file: StackFile) -> Path:
        path = self._folder.new_path(file.path.name)
        file.save(path)
        return path

    def _read_own(self) -> StackFile:
        return StackFile.read(self._target.project, self._target.stack.stage)

    def _read_local(self) -> StackFile:
        project, own = self._target.project, self._read_own()
        if named := self._flags.last("config-file"):
            return StackFile.at(project.directory / named, project.name)
        return self.copy.make(own) if self.copy.replaces(own) else own

    def _overlaid(self, file: StackFile) -> StackFile:
        """Adds the `config:` of stacks.yaml, then what a rollback or promotion changes, and then --config."""
        declared, project = self._target.stack.config, self._target.project.name
        if twice := [key for key in declared if qualify(key, project) in file.config]:
            raise UsageError(
                f"Both stacks.yaml and {file.path.name} set {', '.join(twice)}.",
                "Keep each key in one of the two files.",
            )
        for key, value in declared.items():
            file = file.with_config((qualify(key, project),), value)
        file = self._rewrite(file)
        for key, _, value in (pair.partition("=") for pair in self._pairs):
            file = file.with_config(self.settable_key(key), value)
        return file

    def _refuse_managed(self, key: str) -> None:
        if key == KUBECONFIG_KEY and self._target.manages_kubeconfig:
            raise UsageError(
                f"{KUBECONFIG_KEY} is set for you, to a value that works on every machine.",
                "Choose the cluster in stacks.yaml, or set `manage_kubeconfig: false` there.",
            )


class ConfigCopy:
    """The stack file that `config_from` makes from another stage's."""

    def __init__(self, target: Target, left_out: Sequence[str], runtime: Runtime) -> None:
        self._target, self._left_out, self._runtime = target, left_out, runtime
        self._path = target.project.stack_file(target.stack.stage)
        self._is_saved = False

    def replaces(self, own: StackFile) -> bool:
        """Whether the stack takes a fresh copy in place of its own file."""
        return not self._is_saved and self.stands_for(own)

    def stands_for(self, own: StackFile) -> bool:
        """Whether the stack's own file is missing, or is only a copy that we made."""
        if not self._target.stack.config_from:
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
        """Copies the source, and keeps what was edited in `own`. No secret is encrypted anew."""
        stack, source = self._target.stack, self.read_source()
        file = replace(source, path=own.path, is_copy=True)
        for key, value in stack.config_source.config.items() if stack.config_source else ():
            file = file.with_config((qualify(key, own.project),), value)
        for key in self._left_out:
            file = file.without_config(key)
        for key in self._list_edited(own):
            if key in own.config:
                file = file.with_config((key,), own.typed_config[key])
            else:
                file = file.without_config(key)
        if own.path.exists():
            file = file.with_key(own.key)
        elif stack.secrets_provider not in (None, "default", source.secrets_provider):
            file = file.with_key({})
        file = self.without_declared(file)
        return replace(own, is_copy=True) if own.path.exists() and file.settings == own.settings else file

    def without_declared(self, file: StackFile) -> StackFile:
        """Takes out the keys of the stage's own `config:`, which wins over whatever it copies."""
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
