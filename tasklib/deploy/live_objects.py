"""Looks up the objects of a stack's state in the cluster. Only their metadata is fetched."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError, NotFound
from tasklib.pulumi.objects import DeployedObject

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
PAGE = 500


def has_any(client: Client, objects: Sequence[DeployedObject]) -> bool | None:
    """Compares UIDs. The answer is None if no object was found, but we may not see them all."""
    answer: bool | None = False
    for group in by_collection(objects):
        try:
            if not {each.uid for each in group}.isdisjoint(
                live["uid"] for live in read_metadata(client, group)
            ):
                return True
        except ApiError:
            answer = None
    return answer


def by_collection(objects: Iterable[DeployedObject]) -> Iterable[list[DeployedObject]]:
    groups = defaultdict(list)
    for each in objects:
        groups[each.provider, each.api_version, each.kind, each.namespace].append(each)
    return groups.values()


def read_metadata(client: Client, group: Sequence[DeployedObject]) -> Iterator[Json]:
    """Gets the first object by name, which often settles a question, and only then lists its collection."""
    first = group[0]
    resource = client.discovery.by_kind(first.api_version, first.kind)
    if resource is None:
        return
    with suppress(NotFound):
        path = resource.path(first.namespace, first.name)
        yield client.request("GET", path, headers={"Accept": METADATA.format("")})["metadata"]
    if len(group) > 1:
        yield from list_metadata(client, resource.path(first.namespace))


def list_metadata(client: Client, path: str) -> Iterator[Json]:
    query: dict[str, str | int | None] = {"limit": PAGE}
    while query.get("continue") != "":
        page = client.request("GET", path, query=query, headers={"Accept": METADATA.format("List")})
        yield from (item["metadata"] for item in page.get("items") or ())
        query["continue"] = page["metadata"].get("continue", "")
