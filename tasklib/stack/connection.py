"""Finds the cluster that each of a stack's providers leads to, and gives clients for them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from os import pathsep
from shlex import quote
from typing import Any

from tasklib.access import contexts, documents
from tasklib.access.contexts import Context
from tasklib.errors import AccessError
from tasklib.events import Warn
from tasklib.helm.records import list_release_objects
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError, Forbidden
from tasklib.kube.objects import read_landmarks
from tasklib.pulumi.objects import DeployedObject, deployed_releases
from tasklib.pulumi.stack_file import is_inline, provider_path
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.redaction import HIDDEN
from tasklib.runtime import Runtime, once
from tasklib.stack.account import Account
from tasklib.stack.config import StackConfig
from tasklib.stack.config_map import StackConfigMap
from tasklib.stack.encryption import Encryption
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

#: These settings of a provider choose its cluster.
ACCESS = ("kubeconfig", "context", "cluster")
LIST_KEY = re.compile(r"\w*List[./]")


class Connection:
    def __init__(
        self,
        target: Target,
        open_account: Callable[[], Account],
        state: StateStore,
        config: StackConfig,
        encryption: Encryption,
        runtime: Runtime,
    ) -> None:
        self._open_account = open_account
        self._target, self._state, self._config, self._encryption = target, state, config, encryption
        self._runtime, self._managed = runtime, target.manages_kubeconfig
        self._announced: dict[str, Mapping[str, Any]] = {}
        self._contexts: dict[tuple[Any, ...], Context] = {}

    @cached_property
    def account(self) -> Account:
        """Reads the user's access to the stage's cluster. It raises for a stack with `cluster: none`."""
        return self._open_account()

    def log_in(self, *, is_needed: bool = True) -> None:
        """Leaves a good credential. The user stands in for an account that bootstrap has yet to make."""
        if self._managed and not is_needed:
            with suppress(Forbidden):  # The account, and the right to mint for it, go with the namespace.
                self.account.log_in(or_as_user=True)
        elif self._managed:
            self.account.log_in(or_as_user=self._target.stack.auto_bootstrap)
        else:
            self.default_client().get("/api")

    @property
    def is_standing_in(self) -> bool:
        return self._managed and self.account.identity is not self.account.declared

    def list_objects(self) -> list[DeployedObject]:
        """Lists the stack's objects. Only Helm's record knows those inside a chart's `kind: List`."""
        objects = list(self._state.named_objects())
        for release in deployed_releases(self._state.read()):
            if any(LIST_KEY.match(key) for key in release.recorded.get("resourceNames") or ()):
                named = {deployed.key for deployed in objects if deployed.urn == release.urn}
                with suppress(AccessError):  # The release's own finding then says what is wrong.
                    in_manifest = list_release_objects(self.client_for(release.provider), release)
                    objects += [deployed for deployed in in_manifest if deployed.key not in named]
        return objects

    def own_clients(self) -> Iterator[Client]:
        """Yields the stack's own identity, if that exists, and then the user, who may have other rights."""
        account = self.account
        if account.declared.service_account:
            with suppress(ApiError):  # On the wrong cluster, or before bootstrap, the account is missing.
                account.declared.credential()
                yield account.declared.client()
        yield account.context.client() if self._managed else self.default_client()

    def read_landmarks(self) -> list[str]:
        return read_landmarks(self.own_clients(), self._target.stack.namespace or self.find_namespace())

    def config_map(self, purpose: str, client: Client) -> StackConfigMap:
        """Names one of our own ConfigMaps. It is in the stack's namespace, or else the provider's."""
        target = self._target
        namespace = target.stack.namespace or self.find_namespace()
        return StackConfigMap(client, namespace, purpose, target.project.name, target.stack.stage)

    def default_client(self) -> Client:
        """Connects as the default provider would."""
        return self.account.identity.client() if self._managed else self.find_configured_context().client()

    @once
    def find_configured_context(self) -> Context:
        """Finds where the stack's own config leads, when the kubeconfig is not ours to manage."""
        if explicit := self._explicit_contexts():
            server = self.account.context.endpoint.server
            return next((context for context in explicit if context.endpoint.server == server), explicit[0])
        settings = self._config.read_provider_settings()
        for key in ACCESS:
            if isinstance(settings.get(key), dict):
                settings[key] = self._reveal(settings[key])
        return self._context_from(settings, "The stack's config")

    @once
    def find_namespace(self) -> str:
        """Finds where the default provider puts objects that name no namespace."""
        configured = self._config.read_provider_settings().get("namespace")
        in_context = (self.account.identity if self._managed else self.find_configured_context()).namespace
        return configured if isinstance(configured, str) and configured else in_context or "default"

    def announce(self, provider: str, inputs: Mapping[str, Any]) -> None:
        """Notes the settings of a provider that state does not have yet."""
        self._announced[provider] = inputs

    def is_ours(self, provider: str) -> bool:
        """Whether the provider connects through the generated kubeconfig, or will once the stack is moved."""
        if not self._managed or is_default_provider(provider):
            return self._managed
        inputs = self._inputs(provider) or {}
        kubeconfig, context = inputs.get("kubeconfig"), inputs.get("context")
        inherits = kubeconfig is None and context in (None, self.account.context.name)
        return inherits or kubeconfig == self._target.portable_kubeconfig

    def client_for(self, provider: str) -> Client:
        return (self.account.identity if self.is_ours(provider) else self.find_context(provider)).client()

    def answering_client(self, provider: str) -> Client | None:
        """Works like `client_for`, but only warns of another provider's cluster that does not answer."""
        try:
            client = self.client_for(provider)
            if not self.is_ours(provider):
                client.get("/api")
        except AccessError as error:
            message = f"Cannot look at the cluster of the provider {name_of(provider)}. {error.message}"
            self._runtime.emit(Warn(message))
            return None
        return client

    def client_in_flight(self, provider: str) -> Client | None:
        """Works like `client_for`, but never decrypts or fails. Is None if the cluster is not known yet."""
        try:
            if self.is_ours(provider) or is_default_provider(provider):
                return self.default_client()
            inputs = self._inputs(provider)
            if inputs is None or inputs.get("renderYamlToDirectory") or inputs.get("kubeconfig") == HIDDEN:
                return None
            return self._context_from(inputs, provider).client()
        except AccessError:
            return None

    def find_context(self, provider: str) -> Context:
        """Finds where a provider in state leads by its own settings."""
        inputs = self._state.read().providers[provider]
        if HIDDEN in map(inputs.get, ACCESS):
            inputs = self._encryption.decrypt_state().providers.get(provider) or inputs
        if inputs.get("kubeconfig") == HIDDEN:
            raise AccessError(f"The kubeconfig of the provider {name_of(provider)} is no longer in state.")
        return self._context_from(inputs, f"The provider {name_of(provider)}")

    def _reveal(self, value: dict[str, Any]) -> str:
        """Gives the text of a mapping in config: a secret, or a kubeconfig that is written out in place."""
        if "secure" not in value:
            return json.dumps(value)
        return self._encryption.decrypt([value["secure"]], self._encryption.read_keyed_file())[0]

    def _inputs(self, provider: str) -> Mapping[str, Any] | None:
        return self._announced.get(provider) or self._state.read().providers.get(provider)

    def _context_from(self, settings: Mapping[str, Any], owner: str) -> Context:
        key = tuple(settings.get(name) or None for name in ACCESS)
        if key not in self._contexts:
            try:
                self._contexts[key] = self._open(owner, *key)
            except contexts.NoSuchContext as error:
                if self._target.stack.cluster:
                    error.advice = _context_advice(owner, key[1], self.account.context.name)
                raise
        return self._contexts[key]

    def _explicit_contexts(self) -> list[Context]:
        """Lists where the stack's providers lead, unless a default provider has any of its objects."""
        in_use = sorted({deployed.provider for deployed in self._state.named_objects()})
        if any(map(is_default_provider, in_use)):
            return []
        found = []
        for provider in in_use:
            with suppress(AccessError):  # An `up` may be what mends this provider.
                found.append(self.find_context(provider))
        return found

    def _open(self, owner: str, kubeconfig: str | None, context: str | None, cluster: str | None) -> Context:
        imports, base = self._config.open_imports(), self._target.project.program_dir
        environ = {**self._target.environ, **imports.variables}
        kubeconfig = kubeconfig or imports.files.get("KUBECONFIG")
        if kubeconfig is None:
            listed = [base / path for path in environ.get("KUBECONFIG", "").split(pathsep) if path]
            document = documents.read(listed or [documents.default_path(environ)])
        elif is_inline(kubeconfig):
            document = documents.parse(kubeconfig, "The inline text", base)
        elif (path := provider_path(kubeconfig, base)).is_file():
            document = documents.read([path], base)
        else:
            raise AccessError(
                f"{owner} has the kubeconfig {kubeconfig}, which is missing on this machine.",
                "Put the file there or, if it was recorded from somebody's KUBECONFIG, move the stack to a "
                f"value that works everywhere: {self._target.stack.command('pulumi.set-kubeconfig')}",
            )
        return contexts.select(document, environ, context, cluster)


def _context_advice(owner: str, wanted: str | None, ours: str) -> str:
    """Says how to provide a context that Pulumi looks up itself, where stacks.local.yaml cannot help."""
    if wanted is None:
        return f"{owner} names none. Make one current: kubectl config use-context {quote(ours)}"
    rename = f"kubectl config rename-context {quote(ours)} {quote(wanted)}"
    return f"{owner} asks for it by that name. If {ours} is the same cluster: {rename}"
