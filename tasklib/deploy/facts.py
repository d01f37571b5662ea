"""Gathers the facts that the guards judge, and answers their questions about the cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tasklib.access import rights
from tasklib.access.contexts import Context
from tasklib.config.stack import Stack
from tasklib.deploy.contents import Inspector
from tasklib.deploy.live_objects import by_collection, has_any
from tasklib.deploy.revisions import LiveRevisions
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError
from tasklib.guards.interface import Facts, Intent, Place, Rights
from tasklib.guards.live import LiveObject
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import State
from tasklib.stack.connection import Connection


def gather(session: Session, intent: Intent, *, with_state: bool = True) -> Facts:
    config, cluster = session.config, LiveCluster(session.stack, session.connect)
    config.overlaid(config.read())  # Bad config is found before a backend or cluster is bothered.
    revisions = LiveRevisions(session)
    if not with_state:
        return Facts(session.target, intent, State({}), [], config.read(), {}, cluster, revisions)
    state, objects = session.state.read(), session.state.list_objects()
    file, settings, imports = config.find(), config.read_provider_settings(), config.open_imports()
    facts = Facts(session.target, intent, state, objects, file, settings, cluster, revisions, imports=imports)
    return replace(facts, destroyed_too=session.options.destroyed_too)


class LiveCluster:
    def __init__(self, stack: Stack, connect: Callable[[], Connection]) -> None:
        self._stack, self._connect = stack, connect
        self._inspectors: dict[str, Inspector] = {}

    def stage_place(self) -> Place:
        return _place(self._connect().account.context)

    def configured_place(self) -> Place:
        return _place(self._connect().find_configured_context())

    def recorded_place(self, provider: str) -> Place:
        return _place(self._connect().find_context(provider))

    def default_namespace(self) -> str:
        return self._connect().find_namespace()

    def is_ours(self, provider: str) -> bool:
        return self._connect().is_ours(provider)

    def server_without(self, provider: str, objects: Sequence[DeployedObject]) -> str | None:
        for client in self._clients(provider):
            if (found := has_any(client, objects)) is not None:
                return None if found else client.endpoint.server
        return None

    def missing_rights(self, objects: Sequence[DeployedObject], needed: Rights) -> TasklibError | None:
        client = self._connect().default_client()
        missing = rights.missing(client, objects, needed)
        return rights.refusal(missing, self._stack, rights.whoami(client)) if missing else None

    def find(self, objects: Sequence[DeployedObject]) -> dict[DeployedObject, LiveObject | None]:
        found: dict[DeployedObject, LiveObject | None] = {}
        for group in by_collection(objects):
            found |= self._inspector(group[0].provider).find(group)
        return found

    def list_contents(self, holder: DeployedObject) -> tuple[list[LiveObject], bool]:
        return self._inspector(holder.provider).list_contents(holder)

    def _inspector(self, provider: str) -> Inspector:
        if provider not in self._inspectors:
            clients: list[Client] = []
            # A provider that is new in the program has no settings to connect with yet.
            with suppress(AccessError, KeyError):
                clients.extend(self._clients(provider))
            self._inspectors[provider] = Inspector(clients)
        return self._inspectors[provider]

    def _clients(self, provider: str) -> Iterator[Client]:
        """The first of these that can tell decides."""
        connection = self._connect()
        if not connection.is_ours(provider):
            # Its credential in state may have expired, and `up` is what would renew it.
            yield from filter(None, [connection.answering_client(provider)])
            return
        try:
            connection.account.identity.credential()
        except ApiError:
            pass  # On the wrong cluster the ServiceAccount is usually missing, so only the user can look.
        else:
            yield connection.account.identity.client()
        yield connection.account.context.client()


def _place(context: Context) -> Place:
    return Place(context.name, context.endpoint.server)
