"""Keeps the upgrade of a Helm release from deleting data.

A preview does not render the chart, so nothing tells beforehand which objects an upgrade drops. But Helm
spares one that is annotated in the cluster. So what holds data is annotated for as long as the update runs.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from tasklib.deploy.facts import LiveCluster
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError, first_lines
from tasklib.events import Warn
from tasklib.guards import data
from tasklib.guards.live import POLICY, LiveObject, ObjectKey, keys_of
from tasklib.helm.records import list_history, read_revision
from tasklib.kube.client import Client
from tasklib.kube.errors import NotFound
from tasklib.pulumi.objects import DeployedObject, deployed_releases
from tasklib.pulumi.selectors import matching_objects
from tasklib.pulumi.urn import label_of

#: This field manager tells our annotation from anybody else's, even after a run was killed.
MANAGER = "invoke-pulumi-upgrade"

Marked = dict[DeployedObject, tuple[Client, LiveObject]]


@contextmanager
def sparing_data(session: Session, unchanged: Collection[str]) -> Iterator[None]:
    """`unchanged` has the URNs that the update is known to leave alone."""
    marked: Marked = {}
    is_allowed = data.GUARD.name in session.options.allow
    for each, found in ({} if is_allowed else _find_unmarked(session, unchanged)).items():
        try:
            _mark(client := session.connect().client_for(each.provider), each, "keep")
            marked[each] = client, found
        except AccessError as error:
            session.runtime.emit(Warn(f"An upgrade that drops {each.label} will delete it. {error.message}"))
    try:
        yield
    finally:
        # A mark that stays does no harm, and the release's next upgrade removes it.
        with session.runtime.cancellation.shielded(), suppress(TasklibError):
            if marked:
                _settle(session, marked)


def _find_unmarked(session: Session, unchanged: Collection[str]) -> dict[DeployedObject, LiveObject]:
    cluster = LiveCluster(session.stack, session.connect)
    in_releases = (each for each in session.state.list_objects() if each.in_release and not each.external)
    objects = [each for each in in_releases if each.urn not in unchanged]
    kept = matching_objects(session.stack.keep, objects)
    live = cluster.find([each for each in objects if each in kept or data.holds_data(cluster, each)])
    return {
        each: found
        for each, found in live.items()
        if found and (found.annotations.get(POLICY) != "keep" or MANAGER in found.writers_of(POLICY))
    }


def _settle(session: Session, marked: Marked) -> None:
    """What a release has dropped stays marked, as the retry of a failed upgrade would delete it again."""
    objects, releases = session.state.list_objects(), set(keys_of(deployed_releases(session.state.read())))
    in_releases, in_stack = set(keys_of(each for each in objects if each.in_release)), set(keys_of(objects))
    marked_by_chart, dropped = cache(_read_charts_marks), []
    for each, (client, found) in marked.items():
        if found.key in in_releases or found.release not in releases:
            _mark(client, each, marked_by_chart(client, found.release).get(each.label))
        elif found.key not in in_stack:
            dropped.append(f"{each.label}, of {label_of(each.urn)}")
    if dropped:
        session.runtime.emit(
            Warn(
                "The upgrade has dropped these, and Helm would have deleted them. They are left in the "
                f"cluster, outside the stack:{first_lines(dropped, data.LISTED)}",
                "If one is still needed, give it its place in the chart or its values again, and the release "
                "takes it back. If not, delete it with kubectl.",
            )
        )


def _read_charts_marks(client: Client, release: ObjectKey) -> dict[str, str | None]:
    """Gives the policy that the chart itself sets on each object, which takes the place of our mark."""
    history = list_history(client, *release[1:])
    objects = read_revision(client, history[-1]).objects if history else []
    return {
        f"{obj['kind']}/{obj['metadata']['name']}": (obj["metadata"].get("annotations") or {}).get(POLICY)
        for obj in objects
    }


def _mark(client: Client, deployed: DeployedObject, policy: str | None) -> None:
    if path := client.discovery.path_of(*deployed.address):
        with suppress(NotFound):
            client.patch(
                path, {"metadata": {"annotations": {POLICY: policy}}}, query={"fieldManager": MANAGER}
            )
