"""Tells the redactor a stack's own secrets, since a crashing program often prints its settings."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tasklib.errors import TasklibError
from tasklib.events import ResourceStep
from tasklib.kube.fields import mapping
from tasklib.kube.pod_logs import secrets_read_by
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.state import State, secret_texts
from tasklib.pulumi.urn import name_of
from tasklib.redaction import HIDDEN, LONG, Redactor, texts_in
from tasklib.runtime import Runtime
from tasklib.stack.config import StackConfig
from tasklib.stack.connection import Connection
from tasklib.stack.credentials import secrets_in
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import StateStore

SECRET_TYPE = "kubernetes:core/v1:Secret"
#: A Pod, a workload and a CronJob have their pod's spec here.
POD_SPECS = (("spec",), ("spec", "template", "spec"), ("spec", "jobTemplate", "spec", "template", "spec"))


class SecretValues:
    def __init__(
        self,
        state: StateStore,
        config: StackConfig,
        encryption: Encryption,
        connect: Callable[[], Connection],
        runtime: Runtime,
    ) -> None:
        self._state, self._config, self._encryption = state, config, encryption
        self._connect, self._runtime = connect, runtime
        self._registered = False
        #: The stack file's ciphertexts, and what they decrypt to.
        self._decrypted: tuple[list[str], list[str]] = [], []

    def register(self) -> None:
        """Tells the redactor where the secrets are. It fetches them only if a workload's words are shown."""
        self._registered, redactor = True, self._runtime.redactor
        redactor.add_later(self._decrypt_config)
        with suppress(TasklibError):  # With no access to the backend, the config cannot be read either.
            state = self._state.read()
            for resource in state.resources:
                self._allow_name(resource["urn"])
            if any(secret_texts(state.deployment)):
                redactor.add_later(
                    self._decrypt_state if needs_decrypting(state) else self._try_to_decrypt_state
                )
            self._read_later(self._state.named_objects())

    def observe(self, step: ResourceStep) -> None:
        """Notes a step's new secrets. A running update writes each step to state, where they can be read."""
        if step.op == "same":
            return
        if not self._registered:
            self.register()
        self._allow_name(step.urn)
        if any(secret_texts([step.inputs, step.outputs])):
            self._runtime.redactor.add_later(self._decrypt_state)
        planned = planned_object(step)
        if planned and planned.kind != "Secret" and self._state.target.stack.cluster:
            self._read_later([replace(planned, recorded=step.inputs)])

    def read_outputs(self) -> dict[str, Any]:
        """Gives the outputs for a run's result, without the secrets that were exported as plain text."""
        state = self._state.read()
        redactor = self.redactor_for(outputs := state.outputs())
        if outputs and self._runtime.environ.get("GITHUB_OUTPUT") and any(secret_texts(state.deployment)):
            redactor.add_later(self._decrypt_state)  # GitHub prints what a step passes to the next.
        redactor.find_obstacle()  # Verifying needs no passphrase.
        hidden: dict[str, Any] = redactor.hide_in_value(outputs)
        return hidden

    def redactor_for(self, outputs: Mapping[str, Any]) -> Redactor:
        """Makes a redactor that knows only what was declared secret: in config, or as another output.

        A Secret object often holds a host or a port too, which scripts must still get from the outputs.
        """
        redactor, wrapped = Redactor(), self._state.read().wrapped_outputs
        if any(value != HIDDEN for value in outputs.values()):
            redactor.allow(self._state.target.name.split("/"))
            redactor.add(secrets_in(self._state.target.environ))
            redactor.add_later(self._decrypt_config)
            if any(secret_texts(wrapped)):
                redactor.add_later(self._try_to_decrypt_outputs)
        return redactor

    def find_in(self, outputs: Mapping[str, Any]) -> list[str]:
        """Lists the secrets of the config that these outputs repeat."""
        text = "\n".join(texts_in(dict(outputs)))
        with suppress(TasklibError):
            return [secret for secret in self._decrypt_config() if secret in text]
        return []

    def _allow_name(self, urn: str) -> None:
        """Keeps a short name like `web` visible. A Secret often holds one, and hiding it garbles output."""
        if len(name := name_of(urn)) < LONG:
            self._runtime.redactor.allow([name])

    def _decrypt_config(self) -> list[str]:
        """Lists the config's secrets. A program may put one into a pod as text, which state does not mark."""
        with self._runtime.cancellation.shielded():
            ciphertexts = self._encryption.read_keyed_file().ciphertexts
            if ciphertexts != self._decrypted[0]:
                self._decrypted = ciphertexts, self._encryption.decrypt_config()
            return [*self._decrypted[1], *self._config.open_imports().secrets]

    def _export(self) -> State:
        with self._runtime.cancellation.shielded():
            return self._encryption.open(may_ask=False).export(show_secrets=True)

    def _decrypt_state(self) -> Iterator[str]:
        return secret_texts(self._export().deployment)

    def _try_to_decrypt_state(self) -> Iterator[str]:
        with suppress(TasklibError):
            yield from self._decrypt_state()

    def _try_to_decrypt_outputs(self) -> Iterator[str]:
        with suppress(TasklibError):
            yield from secret_texts(self._export().wrapped_outputs)

    def _read_later(self, objects: Iterable[DeployedObject]) -> None:
        """Notes every Secret that these objects are or read, since Pulumi quotes a pod's last words too."""
        places = {
            (deployed.provider, deployed.namespace, name)
            for deployed in objects
            for name in _secret_names(deployed)
        }
        if places:
            self._runtime.redactor.add_later(partial(self._read_from_cluster, places))

    def _read_from_cluster(self, places: Iterable[tuple[str, str | None, str]]) -> Iterator[str]:
        """Yields the Secrets' data. This needs no passphrase, and finds what a chart has generated too."""
        for provider, namespace, name in places:
            with suppress(TasklibError):  # If a pod reads it, `PodSecrets` withholds that pod's log.
                connection = self._connect()
                if client := connection.client_in_flight(provider):
                    path = f"/api/v1/namespaces/{namespace or connection.find_namespace()}/secrets/{name}"
                    yield from (client.get(path).get("data") or {}).values()


def needs_decrypting(state: State) -> bool:
    """Tells whether state has secrets besides the data of Secret objects, which the cluster has too."""
    for resource in state.resources:
        # The provider marks this copy of a Helm release's inputs, whether or not they hold a secret.
        outputs = {key: value for key, value in (resource.get("outputs") or {}).items() if key != "__inputs"}
        if resource["type"] != SECRET_TYPE and any(secret_texts([resource.get("inputs"), outputs])):
            return True
    return False


def _secret_names(deployed: DeployedObject) -> list[str]:
    if deployed.kind == "Secret":
        return [deployed.name]
    return [use.name for path in POD_SPECS for use in secrets_read_by(mapping(deployed.recorded, *path))]
