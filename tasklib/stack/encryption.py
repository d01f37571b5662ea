"""Encrypts and decrypts a stack's secrets, with whatever its secrets provider needs for that."""

import json
from collections.abc import Sequence
from dataclasses import replace

from tasklib.errors import UsageError
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.failures import WrongPassphrase
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime
from tasklib.secrets import PASSPHRASE
from tasklib.stack.config import StackConfig
from tasklib.stack.credentials import OPEN_SALT, find_passphrase
from tasklib.stack.state import Cli, StateStore
from tasklib.stack.target import Target

SCRATCH_KEY = "invoke-pulumi:scratch"


class Encryption:
    def __init__(
        self, target: Target, cli: Cli, state: StateStore, config: StackConfig, runtime: Runtime
    ) -> None:
        self._target, self._cli, self._state, self._config = target, cli, state, config
        self._runtime = runtime
        self._pulumi: Pulumi | None = None
        #: State as it was read, and the same state decrypted.
        self._decrypted: tuple[State, State] | None = None

    def open(self, *, may_ask: bool = True) -> Pulumi:
        """Returns a CLI that can decrypt. This is where a passphrase is looked up or asked for."""
        if self._pulumi is None:
            asker = self._runtime if may_ask else None
            added = find_passphrase(self._target, self.read_keyed_file().settings, asker)
            self._runtime.redactor.add(added.values())
            self._pulumi = self._cli.open().with_environ(added)
        return self._pulumi

    def read_keyed_file(self) -> StackFile:
        """Returns the stack file, with the salt or key that state records if it has none of its own."""
        file, state = self._config.find(), self._state.read()
        takes_states_key = (file.is_copy or not file.key_id) and state.deployment.get("secrets_providers")
        return file.with_key(state.encryption) if takes_states_key else file

    def decrypt_state(self) -> State:
        state = self._state.read()
        if self._decrypted is None or self._decrypted[0] is not state:
            self._decrypted = state, self.open().export(show_secrets=True)
        return self._decrypted[1]

    def decrypt_config(self) -> list[str]:
        """Lists the texts of the stack file's secrets. It runs Pulumi only if there are some."""
        file = self.read_keyed_file()
        return self.decrypt(file.ciphertexts, file, self.open(may_ask=False)) if file.ciphertexts else []

    def encrypt(self, plaintext: str, pulumi: Pulumi | None = None) -> dict[str, str]:
        """Returns the value as a stack file holds it."""
        return dict(self._set_in_copy(self.read_keyed_file(), plaintext, pulumi).config[SCRATCH_KEY])

    def encrypt_to_keep(self, plaintext: str) -> dict[str, str]:
        """Works like `encrypt`, but refuses a key that anybody could use."""
        target = self._target
        if self._config.read().settings.get("encryptionsalt") == OPEN_SALT:
            run = target.stack.command("pulumi.run")
            raise UsageError(
                f"{target.name} was made in the sandbox with no passphrase, so it keeps no secret.",
                f"Give it one: {run} -- stack change-secrets-provider passphrase",
            )
        return self.encrypt(plaintext)

    def decrypt(self, ciphertexts: Sequence[str], file: StackFile, pulumi: Pulumi | None = None) -> list[str]:
        """Decrypts with the key of `file`. `pulumi` is for a file that is another stack's."""
        config = {
            f"{SCRATCH_KEY}{number}": {"secure": ciphertext} for number, ciphertext in enumerate(ciphertexts)
        }
        copy = self._config.write_copy(replace(file, text=json.dumps({**file.key, "config": config})))
        listed = json.loads(
            (pulumi or self.open()).ask("config", "--json", "--show-secrets", f"--config-file={copy}")
        )
        return [listed[key]["value"] for key in config]

    def make_key(self, file: StackFile) -> dict[str, str]:
        """Returns the settings of a new key, from the provider that `file` names, or else the backend's."""
        return self._set_in_copy(file, "probe").key

    def has_salt(self) -> bool:
        """Whether there is a stack that a passphrase can be tried on."""
        return self._state.read().exists and self.read_keyed_file().secrets_provider == "passphrase"

    def try_passphrase(self, passphrase: str | None = None) -> bool:
        """Returns whether Pulumi accepts this passphrase, or else the one that `open` finds."""
        given = None if passphrase is None else self._cli.open().with_environ({PASSPHRASE: passphrase})
        try:
            self.encrypt("probe", given)
        except WrongPassphrase:
            return False
        return True

    def _set_in_copy(self, file: StackFile, plaintext: str, pulumi: Pulumi | None = None) -> StackFile:
        """Has Pulumi encrypt the text into a copy of the stack file that holds nothing but the key."""
        copy = self._config.write_copy(replace(file, text=json.dumps(file.key)))
        # Pulumi takes one line end off what it reads.
        arguments = ("config", "set", "--secret", f"--config-file={copy}", SCRATCH_KEY)
        (pulumi or self.open()).ask(*arguments, stdin=f"{plaintext}\n")
        return StackFile.at(copy, file.project)
