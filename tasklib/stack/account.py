"""Who acts on the stage's cluster: the user, or the stack's ServiceAccount, for which the user mints."""

import shlex
from dataclasses import replace
from datetime import datetime
from os import pathsep

from tasklib import sandbox
from tasklib.access import rbac, roles, sources
from tasklib.access.authentication import account_user, whoami
from tasklib.access.contexts import Context
from tasklib.access.identity import SHORTEST_TTL, Identity
from tasklib.access.sources import KubeconfigFiles, Source, StackOutput
from tasklib.config.stack import Cluster, Stack
from tasklib.errors import AccessError, UsageError, first_few
from tasklib.events import Note, Warn
from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.stack_file import StackFile
from tasklib.readiness.waiting.checks import rights_for
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack import credentials
from tasklib.stack.target import Target, locate

#: The source has fields of its own for these.
NOT_KEPT = ("PATH", "PULUMI_BACKEND_URL")

#: These outlive a removed stack, and give its rights to any later account of its name.
GRANTS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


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
        """Works like `log_in`, but in a sandbox it makes the account if that is missing."""
        try:
            return self.log_in()
        except NotFound:
            if not (self._target.sandbox and self._target.stack.auto_bootstrap):
                raise
        self.bootstrap()
        return self.log_in()

    def needs_bootstrap(self) -> bool:
        """Whether `bootstrap` would change anything. It cannot for a user who may not even look."""
        client, stack = self.context.client(), self._target.stack
        try:
            return not rbac.is_in_place(client, with_check_rights(stack, client), str(stack.namespace))
        except Forbidden:
            return False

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
        if not (isinstance(self._source, KubeconfigFiles) and self._source.paths):
            return ["kubectl", "--kubeconfig", str(self._target.kubeconfig_file)]
        paths = pathsep.join(map(str, self._source.paths))
        return ["env", f"KUBECONFIG={paths}", "kubectl", "--context", self.context.name]

    def child_environ(self) -> dict[str, str]:
        handed_over = sources.handoff(self._source, self.context) | self.identity.handoff()
        return {"KUBECONFIG": self._target.portable_kubeconfig, **handed_over}


def with_check_rights(stack: Stack, client: Client | None) -> Stack:
    """Adds what the stack's `ready:` checks need to its rules."""
    if not stack.service_account:
        return stack
    return replace(stack, rbac=(*stack.rbac, *rights_for(stack.ready, client, stack.namespace)))


def open_source(target: Target, runtime: Runtime, *, spans_clusters: bool) -> tuple[Source, Context]:
    cluster, box, environ = target.stack.cluster, target.sandbox, target.environ
    if cluster is None:
        raise UsageError(
            f"{target.stack.project} has `cluster: none` at this stage.", "Give it a cluster in stacks.yaml."
        )
    source: Source
    if cluster.from_stack:
        upstream = locate(cluster.from_stack.stack, runtime)
        if upstream.sandbox:
            sandbox.start(upstream.sandbox.name, runtime)
        source = _stack_output(cluster, upstream, cluster.from_stack.output)
        # The output is read with its own stack's `env:`, and then used with this one's.
        read = sources.open_source(source, upstream.environ)
        return source, Context(read.name, read.namespace, read.cluster_entry, read.user_entry, environ)
    if box:
        source = KubeconfigFiles((box.kubeconfig,), box.context)
    else:
        source = sources.choose(cluster, environ, spans_clusters=spans_clusters)
    try:
        return source, sources.open_source(source, environ)
    except AccessError as error:
        if cluster.login:
            error.add_advice(f"To log in: inv onboard {target.stack.stage}")
        raise


def _stack_output(cluster: Cluster, upstream: Target, output: str) -> StackOutput:
    variables = {name: value for name, value in upstream.variables.items() if name not in NOT_KEPT}
    if PASSPHRASE_FILE not in upstream.stack.env:
        variables.pop(PASSPHRASE_FILE, None)  # An inherited file is not that stack's own.
    keys = {ACCESS_TOKEN: [key]} if (key := upstream.backend.token_key) else {}
    encryption = StackFile.read(upstream.project, upstream.stack.stage).settings
    if encryption.get("encryptionsalt") == credentials.OPEN_SALT:
        variables[PASSPHRASE] = ""
    elif credentials.uses_passphrase(upstream, encryption):
        keys[PASSPHRASE] = credentials.passphrase_keys(upstream)
    return StackOutput(
        stack=upstream.name,
        directory=upstream.project.directory,
        backend=upstream.backend.url,
        output=output,
        context=cluster.context,
        pulumi=find_pulumi(upstream.environ),
        env=variables,
        secret_keys=keys,
    )


def report_roles_left(stack: Stack, account: Account, runtime: Runtime) -> None:
    """Says which of the stack's roles and bindings are still there, or that this user cannot tell."""
    if not stack.namespace:
        return
    client, mark = account.context.client(), roles.label(stack, stack.namespace)
    plurals = ",".join(rbac.KINDS[kind].plural for kind in GRANTS)
    command = shlex.join([*account.kubectl(), "delete", plurals, "--all-namespaces", "--selector", mark])
    hint = f"An administrator removes them with: {command}"
    try:
        left = [
            f"{kind}/{found['metadata']['name']}"
            for kind in GRANTS
            for found in client.get(rbac.KINDS[kind].path(None), {"labelSelector": mark})["items"]
        ]
    except AccessError:
        if stack.service_account:
            runtime.emit(Note(f"Cannot see whether cluster-wide roles of {stack.ref} remain. {hint}"))
        return
    if left:
        runtime.emit(Warn(f"What bootstrap granted stays in the cluster: {first_few(left, 4)}.", hint))
