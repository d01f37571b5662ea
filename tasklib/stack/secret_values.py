"""Tells the redactor a stack's own secrets, since a crashing program often prints its settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tasklib.errors import TasklibError
from tasklib.events import ResourceStep, Warn
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import secret_texts
from tasklib.runtime import Runtime
from tasklib.stack.connection import Connection
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import StateStore


class SecretValues:
    def __init__(
        self, state: StateStore, encryption: Encryption, connect: Callable[[], Connection], runtime: Runtime
    ) -> None:
        self._state, self._encryption, self._connect, self._runtime = state, encryption, connect, runtime
        self._registered = False

    def register(self) -> None:
        """Call this before a workload's words are shown. It costs nothing unless some are."""
        self._registered = True
        with suppress(TasklibError):  # An administrator may have no access to the backend.
            if any(secret_texts(self._state.read().deployment)):
                self._runtime.redactor.add_later(self._decrypt)
            if secret_objects := [
                deployed for deployed in self._state.named_objects() if deployed.kind == "Secret"
            ]:
                self._runtime.redactor.add_later(lambda: self._read_from_cluster(secret_objects))

    def register_with_config(self) -> None:
        """A program may put a secret of its config into a pod as plain text, which state does not mark."""
        self.register()
        try:
            secrets = self._encryption.decrypt_config()
            if not secrets and any(secret_texts(self._state.read().deployment)):
                self._encryption.open(may_ask=False).export(show_secrets=True)  # This tries the passphrase.
            self._runtime.redactor.add(secrets)
        except TasklibError as error:
            text = f"Only the values of Kubernetes Secrets are hidden, and not Pulumi's own. {error.message}"
            self._runtime.emit(Warn(text, error.hint))

    def observe(self, step: ResourceStep) -> None:
        """A running update writes each step to state as it goes, so its new secrets can be read there."""
        if step.op == "same":
            return
        if not self._registered:
            self.register()
        if any(secret_texts([step.inputs, step.outputs])):
            self._runtime.redactor.add_later(self._decrypt)

    def find_in(self, outputs: Mapping[str, Any]) -> list[str]:
        """Lists the secrets that the program has exported as plain text, if they are to go to GitHub."""
        redactor = self._runtime.redactor
        if not (outputs and self._runtime.environ.get("GITHUB_OUTPUT")):
            return []
        if any(secret_texts(self._state.read().deployment)):
            redactor.add_later(self._decrypt)
        with suppress(TasklibError):  # Verifying needs no passphrase.
            redactor.add(self._encryption.decrypt_config())
        return redactor.find_in("\n".join(secret_texts(outputs, inside=True)))

    def _decrypt(self) -> Iterator[str]:
        with self._runtime.cancellation.shielded(), suppress(TasklibError):
            yield from secret_texts(self._encryption.open(may_ask=False).export(show_secrets=True).deployment)

    def _read_from_cluster(self, objects: list[DeployedObject]) -> Iterator[str]:
        """This needs no passphrase, and also finds what a Helm chart has generated."""
        for secret_object in objects:
            with suppress(TasklibError):
                if client := self._connect().client_in_flight(secret_object.provider):
                    secret = client.get(
                        f"/api/v1/namespaces/{secret_object.namespace}/secrets/{secret_object.name}"
                    )
                    yield from (secret.get("data") or {}).values()
