"""Who acts on the stage's cluster: the user, or the stack's ServiceAccount, for which the user mints."""

from dataclasses import replace
from datetime import datetime
from os import pathsep

from tasklib.access import rbac, sources
from tasklib.access.authentication import account_user, whoami
from tasklib.access.identity import SHORTEST_TTL, Identity
from tasklib.config.stack import Stack
from tasklib.events import Note
from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential
from tasklib.kube.errors import NotFound
from tasklib.readiness.needs import rights_for
from tasklib.runtime import Runtime
from tasklib.session.cluster_source import open_source
from tasklib.target import Target


class UncachedIdentity(Identity):
    """Serves a run that must leave no trace. Its token is as short-lived as can be, and stays in memory."""

    def credential(self, refused: Credential | None = None) -> Credential:
        account = account_user(self.namespace, self.service_account)
        if not self.service_account or whoami(self.context.client()) == account:
            return self.context.credential(refused)
        return self.mint(SHORTEST_TTL)


class Account:
    def __init__(self, target: Target, runtime: Runtime, *, spans_clusters: bool) -> None:
        self._target, self._runtime, stack = target, runtime, target.stack
        #: The context leads to the stage's cluster, as the user.
        self._source, self.context = open_source(target, runtime, spans_clusters=spans_clusters)
        #: Its namespace is never the source's own, which differs between laptops.
        self.declared = (UncachedIdentity if runtime.dry else Identity)(
            self._source,
            self.context,
            stack.namespace or "default",
            stack.service_account if stack.manage_kubeconfig else None,
            stack.token_ttl,
            stack.project,
            stack.stage,
        )
        #: This is the declared identity, except that the user stands in for an account that is missing.
        self.identity = self.declared

    def log_in(self, *, or_as_user: bool = False) -> datetime | None:
        """Leaves a good credential for the callback to find, and returns its expiry if that is known."""
        self.identity = self.declared
        try:
            return self.identity.login()
        except NotFound:
            if not or_as_user:
                raise
        self.identity = replace(self.declared, service_account=None)
        return self.identity.login()

    def log_in_or_bootstrap(self) -> datetime | None:
        """In a sandbox, any task makes the account if it is missing."""
        try:
            return self.log_in()
        except NotFound:
            if not (self._target.sandbox and self._target.stack.auto_bootstrap):
                raise
        self.bootstrap()
        return self.log_in()

    def bootstrap(self) -> list[str]:
        """Sets up the namespace, account and rights, as the user. Returns what it created or changed."""
        client, stack = self.context.client(), self._target.stack
        if not stack.namespace:
            return []
        changed = rbac.apply(
            client,
            with_check_rights(stack, client),
            stack.namespace,
            lambda text: self._runtime.emit(Note(text)),
        )
        if changed:
            self._runtime.emit(Note(f"Bootstrapped {', '.join(changed)}."))
        return changed

    def kubectl(self) -> list[str]:
        """Gives the start of a kubectl command that reaches this cluster as the user."""
        paths = self._source.paths if isinstance(self._source, sources.KubeconfigFiles) else ()
        if not paths:
            return ["kubectl", "--kubeconfig", str(self._target.kubeconfig_file)]
        return [
            "env",
            f"KUBECONFIG={pathsep.join(map(str, paths))}",
            "kubectl",
            "--context",
            self.context.name,
        ]

    def child_environ(self) -> dict[str, str]:
        return {"KUBECONFIG": self._target.portable_kubeconfig, **sources.handoff(self._source, self.context)}


def with_check_rights(stack: Stack, client: Client | None) -> Stack:
    """Adds what the stack's `ready:` checks need to its rules."""
    if not stack.service_account:
        return stack
    return replace(stack, rbac=(*stack.rbac, *rights_for(stack.ready, client, stack.namespace)))
