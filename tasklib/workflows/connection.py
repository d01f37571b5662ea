"""How a run reaches its cluster: the user's own access, the deploying identity, and each provider's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import pathsep
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

from tasklib.access import contexts, documents, sources
from tasklib.access.contexts import Context
from tasklib.access.identity import Identity
from tasklib.errors import AccessError
from tasklib.events import ResourceStep, Warn
from tasklib.files import as_pulumi_expands
from tasklib.kube.client import Client
from tasklib.pulumi.state import HIDDEN, PROVIDER_TYPE, unwrap
from tasklib.pulumi.urn import is_default_provider, name_of, type_of
from tasklib.runtime import lazy
from tasklib.workflows.cluster_source import open_for, source_for
from tasklib.workflows.overlay import provider_settings

if TYPE_CHECKING:
    from tasklib.workflows.session import Session


class Connection:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._target, stack = session.target, session.stack
        self.managed = stack.manage_kubeconfig
        self.source = source_for(session)
        #: The stage's cluster, as the user.
        self.context = open_for(session, self.source)
        #: Never the source's own namespace, which differs between laptops.
        self.identity = Identity(
            self.source,
            self.context,
            stack.namespace or "default",
            stack.service_account if self.managed else None,
            stack.token_ttl,
            stack.project,
            stack.stage,
        )
        #: With `--allow unreachable`: the cluster does not answer, and the run goes on without it.
        self.offline = False
        self._announced: dict[str, Mapping[str, Any]] = {}
        self._contexts: dict[tuple[Any, ...], Context] = {}

    @property
    def as_source(self) -> Identity:
        return replace(self.identity, service_account=None)

    @property
    def client(self) -> Client:
        """As the default provider would connect."""
        return self.identity.client() if self.managed else self.configured_context.client()

    @lazy
    def configured_context(self) -> Context:
        """Where the stack's own config leads, when the kubeconfig is not ours to manage."""
        if explicit := self._explicit_contexts():
            server = self.context.endpoint.server
            return next((each for each in explicit if each.endpoint.server == server), explicit[0])
        settings = provider_settings(self._session)
        for key in ("kubeconfig", "context", "cluster"):
            if isinstance(settings.get(key), dict):
                settings[key] = self._session.unlocked.ask("config", "get", f"kubernetes:{key}").rstrip("\n")
        return self.context_from(settings, "The stack's config")

    @lazy
    def namespace(self) -> str:
        """Where the default provider puts objects that name no namespace."""
        configured = provider_settings(self._session).get("namespace")
        in_context = self.identity.namespace if self.managed else self.configured_context.namespace
        return configured if isinstance(configured, str) and configured else in_context or "default"

    def child_environ(self) -> dict[str, str]:
        if not self.managed:
            return {}
        return {"KUBECONFIG": self._target.portable_kubeconfig, **sources.handoff(self.source, self.context)}

    def learn(self, step: ResourceStep) -> None:
        """Notes a provider that a running update has announced."""
        if type_of(step.urn) == PROVIDER_TYPE and step.inputs:
            self._announced[step.urn] = unwrap(step.inputs)

    def is_ours(self, provider: str) -> bool:
        """Whether the provider connects through the generated kubeconfig, or will once the stack is moved."""
        inputs = self._announced.get(provider) or self._session.state.providers.get(provider, {})
        kubeconfig, context = inputs.get("kubeconfig"), inputs.get("context")
        inherits = kubeconfig is None and context in (None, self.context.name)
        return self.managed and (
            is_default_provider(provider) or kubeconfig == self._target.portable_kubeconfig or inherits
        )

    def client_for(self, provider: str) -> Client:
        return self.identity.client() if self.is_ours(provider) else self.context_of(provider).client()

    def answering_client(self, provider: str) -> Client | None:
        """As `client_for`, but another provider's cluster that does not answer only draws a warning."""
        try:
            client = self.client_for(provider)
            if not self.is_ours(provider):
                client.get("/api")
        except AccessError as error:
            message = f"Cannot look at the cluster of the provider {name_of(provider)}. {error.message}"
            self._session.runtime.emit(Warn(message))
            return None
        return client

    def client_in_flight(self, provider: str) -> Client | None:
        """As `client_for`, but without delay or failure: None if the provider's cluster is not known yet."""
        try:
            if self.is_ours(provider) or is_default_provider(provider):
                return self.client
            inputs = self._announced.get(provider) or self._session.state.providers.get(provider)
            if inputs is None or inputs.get("renderYamlToDirectory") or inputs.get("kubeconfig") == HIDDEN:
                return None
            return self.context_from(inputs, provider).client()
        except AccessError:
            return None

    def context_of(self, provider: str) -> Context:
        """Where a provider in state leads by its own settings."""
        inputs = self._session.state.providers[provider]
        if HIDDEN in (inputs.get("kubeconfig"), inputs.get("context"), inputs.get("cluster")):
            inputs = self._session.revealed_state.providers.get(provider) or inputs
        if inputs.get("kubeconfig") == HIDDEN:
            raise AccessError(f"The kubeconfig of the provider {name_of(provider)} is no longer in state.")
        return self.context_from(inputs, f"The provider {name_of(provider)}")

    def context_from(self, settings: Mapping[str, Any], owner: str) -> Context:
        key = tuple(settings.get(name) or None for name in ("kubeconfig", "context", "cluster"))
        if key not in self._contexts:
            try:
                self._contexts[key] = self._open(owner, *key)
            except contexts.NoSuchContext as error:
                error.hint = _context_advice(owner, key[1], self.context.name)
                raise
        return self._contexts[key]

    def _explicit_contexts(self) -> list[Context]:
        """Those of a stack with no object under a default provider, to which the ambient one is nothing."""
        in_use, found = sorted({each.provider for each in self._session.objects}), []
        for provider in () if any(map(is_default_provider, in_use)) else in_use:
            with suppress(AccessError):  # `up` is what would mend it
                found.append(self.context_of(provider))
        return found

    def _open(self, owner: str, kubeconfig: str | None, context: str | None, cluster: str | None) -> Context:
        environ, base = self._session.environ, self._target.project.program_dir
        if kubeconfig is None:
            listed = [base / each for each in environ.get("KUBECONFIG", "").split(pathsep) if each]
            paths = listed or [documents.default_path(environ)]
            return contexts.from_files(paths, environ, context=context, cluster=cluster)
        if is_inline(kubeconfig):
            return contexts.from_text(kubeconfig, environ, context=context, cluster=cluster, base=base)
        path = provider_path(kubeconfig, base)
        if not path.is_file():
            raise AccessError(
                f"{owner} has the kubeconfig {kubeconfig}, which is missing on this machine.",
                "Put the file there or, if it was recorded from somebody's KUBECONFIG, move the stack to a "
                f"value that works everywhere: {self._target.stack.command('pulumi.set-kubeconfig')}",
            )
        return contexts.from_files([path], environ, context=context, cluster=cluster, base=base)


def _context_advice(owner: str, wanted: str | None, ours: str) -> str:
    """Pulumi looks this context up itself, so stacks.local.yaml cannot give it another name."""
    if wanted is None:
        return f"{owner} names none. Make one current: kubectl config use-context {quote(ours)}"
    rename = f"kubectl config rename-context {quote(ours)} {quote(wanted)}"
    return f"{owner} asks for it by that name. If {ours} is the same cluster: {rename}"


def is_inline(kubeconfig: str) -> bool:
    return "\n" in kubeconfig.strip() or kubeconfig.lstrip().startswith("{")


def provider_path(kubeconfig: str, program_dir: Path) -> Path:
    return program_dir / as_pulumi_expands(kubeconfig)
