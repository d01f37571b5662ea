"""Creates a stack that is declared but missing, with the stack file that goes with it, and removes one."""

import json
from contextlib import suppress
from dataclasses import replace

from tasklib.errors import PulumiError, TasklibError
from tasklib.events import Note, Step
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.process import RunFolder
from tasklib.pulumi.project import read_text
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, StackFile
from tasklib.runtime import Runtime
from tasklib.secrets import PASSPHRASE
from tasklib.stack.config import StackConfig
from tasklib.stack.credentials import OPEN_SALT, find_passphrase
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import Cli, StateStore
from tasklib.stack.target import Target, locate


class CreatedMeanwhile(Locked):
    """A first deploy has no place for a lease yet, so two may try to create the stack."""

    def __init__(self) -> None:
        super().__init__([])
        self.message = "Another run has just created the stack."


class StackSetup:
    def __init__(
        self,
        target: Target,
        state: StateStore,
        config: StackConfig,
        encryption: Encryption,
        folder: RunFolder,
        runtime: Runtime,
    ) -> None:
        self._target, self._state, self._config, self._encryption = target, state, config, encryption
        self._folder, self._runtime = folder, runtime

    def create(self) -> None:
        """Makes sure that the stack exists, with a stack file that can decrypt its secrets."""
        self._config.require_source()
        self.draft()
        self._config.save()

    def draft(self, *, runs_program: bool = True, offered_key: dict[str, str] | None = None) -> None:
        """Works like `create`, but the stack file is only held for this run. Pulumi never gets to edit it."""
        self._encryption.open()  # A missing passphrase is found before anything is made.
        file = self._encryption.read_keyed_file()
        if file.is_copy and not runs_program and not self._is_usable(file):
            file = self._with_deployed_config(file)
        foreign = self._list_foreign(file)
        plaintexts = self._decrypt_in_source(foreign) if foreign else []
        self._runtime.redactor.add(plaintexts)
        file = file.with_key(self._provide_key(file, offered_key))
        self._config.hold(file)  # `encrypt` takes its key from this.
        for ciphertext, plaintext in zip(foreign, plaintexts, strict=True):
            encrypted = self._encryption.encrypt(plaintext)["secure"]
            file = replace(file, text=file.text.replace(ciphertext, encrypted))
        self._config.hold(file)

    def remove(self) -> None:
        """Takes the stack out of the backend, which refuses while it has resources. The stack file stays."""
        with self._state.changing():
            self._open_stand_in({}).ask("stack", "rm", "--yes")

    def lacks_kubeconfig_value(self) -> bool:
        """Whether the stack file can be given the portable value: state has that, or has no objects."""
        portable = self._target.portable_kubeconfig
        if self._config.read().config.get(KUBECONFIG_KEY) == portable or self._config.fetch_stored():
            return False
        recorded = [inputs.get("kubeconfig") for inputs in self._state.read().providers.values()]
        return portable in recorded or not self._state.named_objects()

    def set_kubeconfig_value(self) -> None:
        portable, file = self._target.portable_kubeconfig, self._config.read()
        file.with_config((KUBECONFIG_KEY,), portable).save()
        done = f"Set {KUBECONFIG_KEY} to {portable} in {file.path.name}."
        self._runtime.emit(Note(f"{done} {plain_pulumi_needs(self._target)}"))

    def _provide_key(self, file: StackFile, offered: dict[str, str] | None) -> dict[str, str]:
        """Creates the stack if it is missing, and a key if it needs one and none is `offered`."""
        target, state, key = self._target, self._state.read(), file.key
        is_bound = state.deployment.get("secrets_providers") or (file.ciphertexts and not file.is_copy)
        is_undecided = not (key or is_bound)
        if offered and not (file.key_id or is_bound):
            key = offered
        elif is_undecided and (declared := target.stack.secrets_provider):
            key = {} if declared == "default" else {"secretsprovider": declared}
        elif is_undecided and target.sandbox and self._encryption.open().environ.get(PASSPHRASE) == "":
            key = {"encryptionsalt": OPEN_SALT}
        file = file.with_key(key)
        if not state.exists:
            return self._create_stack(file)
        lacks_key = not file.key_id and (file.secrets_provider or not target.backend.is_service)
        return self._encryption.make_key(file) if lacks_key else key

    def _create_stack(self, file: StackFile) -> dict[str, str]:
        """Creates the stack, and returns the settings of its key."""
        target, pulumi = self._target, self._open_stand_in(file.key)
        self._runtime.emit(Step(f"Creating the stack {target.name} in {target.backend.label}"))
        target.backend.prepare()
        try:
            with self._state.changing():
                pulumi.create_stack(file.secrets_provider)
        except PulumiError as error:
            if self._state.read().exists:
                raise CreatedMeanwhile from error
            raise
        return StackFile.read(pulumi.project, target.stack.stage).key

    def _open_stand_in(self, key: dict[str, str]) -> Pulumi:
        """Returns a CLI in an empty project of the same name, whose stack file holds only `key`."""
        folder, url = self._folder.new_path("project"), self._target.backend.absolute_url
        pulumi = self._encryption.open().in_empty_project(folder, url)
        pulumi.project.stack_file(self._target.stack.stage).write_text(json.dumps(key))
        return pulumi

    def _list_foreign(self, file: StackFile) -> list[str]:
        """Lists the secrets that were copied from a stack with another key. Pulumi Cloud has one for each."""
        if not file.is_copy:
            return []
        source = self._config.copy.read_source()
        if source.key_id and source.key_id == file.key_id:
            return []
        return [ciphertext for ciphertext in source.ciphertexts if ciphertext in file.ciphertexts]

    def _decrypt_in_source(self, ciphertexts: list[str]) -> list[str]:
        stack, file = self._target.stack, self._config.copy.read_source()
        source = locate(stack.config_source or replace(stack, stage=str(stack.config_from)), self._runtime)
        try:
            passphrase = find_passphrase(source, file.settings, self._runtime)
            self._runtime.redactor.add(passphrase.values())
            pulumi = Cli(source, self._folder, self._runtime).open().with_environ(passphrase)
            return self._encryption.decrypt(ciphertexts, file, pulumi)
        except TasklibError as error:
            error.message = (
                f"Cannot copy the secrets of {source.name} to {self._target.name}. {error.message}"
            )
            raise

    def _is_usable(self, copy: StackFile) -> bool:
        return self._config.copy.read_source().path.exists() and not self._list_foreign(copy)

    def _with_deployed_config(self, file: StackFile) -> StackFile:
        """Gives the file the last update's config. A destroy needs some, and must not need the source."""
        path = self._config.write_copy(file.without_setting("config"))
        with suppress(PulumiError):  # It was never deployed.
            self._encryption.open().ask("config", "refresh", "--force", f"--config-file={path}")
        return self._config.copy.without_declared(replace(file, text=read_text(path), is_copy=False))


def plain_pulumi_needs(target: Target) -> str:
    return f"Whoever runs plain Pulumi on this stack needs, once: {target.stack.command('kube.login')}"
