"""A stack's config: its stack file, what lies under that, and what is laid over it for one run."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tasklib.errors import AccessError, UsageError
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.backends.esc import Environment
from tasklib.pulumi.config_keys import KeyPath, parse_key, qualify
from tasklib.pulumi.run_folder import RunFolder
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.runtime import Runtime, once
from tasklib.session.config_copy import ConfigCopy
from tasklib.target import Target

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

    @once
    def fetch_stored(self) -> StackFile | None:
        """Is None unless the backend keeps the stack's config, in which case Pulumi ignores its file."""
        own = self._read_own()
        try:
            settings = (
                None
                if self._flags.is_on("config-file")
                else self._target.backend.fetch_settings(self._target.name)
            )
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
        definition = self.find().typed_settings.get("environment")
        return (
            self._target.backend.open_environment(self._target.name, definition)
            if definition
            else Environment()
        )

    def read_provider_settings(self) -> dict[str, Any]:
        """Returns the `kubernetes:` config that the default provider would get, without the prefix."""
        project, prefix = self._target.project, "kubernetes:"
        layers = (
            project.config,
            self.open_imports().config,
            self.overlaid(self.find()).config,
            self._flags.config,
        )
        config = {qualify(key, project.name): value for layer in layers for key, value in layer.items()}
        return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}

    def settable_key(self, text: str) -> KeyPath:
        key = parse_key(text, self._target.project.name)
        self._refuse_managed(str(key[0]))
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
