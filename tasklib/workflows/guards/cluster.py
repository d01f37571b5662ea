"""The `cluster` guard. Pulumi cannot see a different cluster behind an unchanged path, so we look."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError, NotFound
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.session import Session

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
PAGE = 500


def check_server(session: Session, *, writes: bool) -> None:
    """Needs no request, so no credential is sent to a server that is refused."""
    cluster, connection = session.stack.cluster, session.connection
    assert cluster is not None
    server = connection.context.endpoint.server
    if cluster.server and not same_server(cluster.server, server):
        raise_objection(
            session,
            "cluster",
            f"The context {connection.context.name} leads to {server}, but the cluster {cluster.name} is "
            f"pinned to {cluster.server}.",
            "Correct your kubeconfig, or name the right context in stacks.local.yaml.",
            writes=writes,
        )


def check_unmanaged(session: Session, *, writes: bool) -> None:
    """With `manage_kubeconfig: false`: the stack's config and state must lead to the stage's cluster."""
    connection = session.connection
    wanted = connection.context
    recorded = {each.provider for each in session.objects if is_default_provider(each.provider)}
    for context in (connection.configured_context, *map(connection.context_of, sorted(recorded))):
        if not same_server(context.endpoint.server, wanted.endpoint.server):
            raise_objection(
                session,
                "cluster",
                f"Pulumi would use the context {context.name} ({context.endpoint.server}), but this stage is "
                f"on {wanted.name} ({wanted.endpoint.server}).",
                f"Set KUBECONFIG, or the stack's kubernetes:context, so that it leads to {wanted.name}.",
                writes=writes,
            )
            return


def check_objects(session: Session, *, writes: bool) -> None:
    by_provider: dict[str, list[DeployedObject]] = defaultdict(list)
    for each in session.objects:
        if each.uid and not _may_be_cleaned_up(each):
            by_provider[each.provider].append(each)
    for provider, objects in by_provider.items():
        if server := _server_without(objects, _clients(session, provider)):
            whose = "" if is_default_provider(provider) else f" for the provider {name_of(provider)}"
            raise_objection(
                session,
                "cluster",
                f"{server} has none of the objects that state records{whose}, such as {objects[0].label}. "
                "It looks like another cluster.",
                "Check where the context leads. To go on regardless, add --allow cluster. If the cluster was "
                "rebuilt or the objects were deleted, this creates them again: "
                f"{session.stack.command('pulumi.up')} --refresh --allow cluster",
                writes=writes,
            )


def same_server(one: str, other: str) -> bool:
    def parts(server: str) -> tuple[object, ...]:
        url = urlsplit(server)
        return url.scheme, url.netloc.lower().removesuffix(":443"), url.path.rstrip("/")

    return parts(one) == parts(other)


def _clients(session: Session, provider: str) -> Iterator[Client]:
    connection = session.connection
    if not connection.is_ours(provider):
        # Its credential in state may have expired, and `up` is what would renew it.
        yield from filter(None, [connection.answering_client(provider)])
        return
    try:
        connection.identity.credential()
    except ApiError:
        pass  # on the wrong cluster the ServiceAccount is usually missing, so only the user can look
    else:
        yield connection.identity.client()
    yield connection.context.client()


def _server_without(objects: Sequence[DeployedObject], clients: Iterator[Client]) -> str | None:
    """The first client that can tell decides."""
    for client in clients:
        if (found := _has_any(client, objects)) is not None:
            return None if found else client.endpoint.server
    return None


def _has_any(client: Client, objects: Sequence[DeployedObject]) -> bool | None:
    """None if none was found but we may not see them all."""
    groups: dict[tuple[str, str, str | None], list[DeployedObject]] = defaultdict(list)
    for each in objects:
        groups[each.api_version, each.kind, each.namespace].append(each)
    answer: bool | None = False
    for group in groups.values():
        try:
            if not {each.uid for each in group}.isdisjoint(_live_uids(client, group)):
                return True
        except ApiError:
            answer = None
    return answer


def _live_uids(client: Client, group: Sequence[DeployedObject]) -> Iterator[str]:
    first = group[0]
    resource = client.discovery.by_kind(first.api_version, first.kind)
    if resource is None:
        return
    with suppress(NotFound):
        path = resource.path(first.namespace, first.name)
        yield client.request("GET", path, headers={"Accept": METADATA.format("")})["metadata"]["uid"]
    query: dict[str, str | int | None] = {"limit": PAGE}
    while len(group) > 1 and query.get("continue") != "":
        headers = {"Accept": METADATA.format("List")}
        page = client.request("GET", resource.path(first.namespace), query=query, headers=headers)
        yield from (item["metadata"]["uid"] for item in page.get("items") or ())
        query["continue"] = page["metadata"].get("continue", "")


def _may_be_cleaned_up(deployed: DeployedObject) -> bool:
    return deployed.kind == "Job" and "ttlSecondsAfterFinished" in str(deployed.recorded.get("spec"))
