"""Turns the objects in a stack's state into items to wait for."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import BUILT_IN_GROUPS, at, condition, is_unseen
from tasklib.kube.objects import DEFINITION
from tasklib.kube.staleness import RESTARTABLE
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.cache import View, named
from tasklib.readiness.diagnosis.declared import Declaration, with_declaration
from tasklib.readiness.diagnosis.deletions import why_not_gone
from tasklib.readiness.diagnosis.judge import (
    OPERATOR_START,
    WAIT_FOR,
    annotation,
    collection_of,
    judge,
    needs_whole,
)
from tasklib.readiness.diagnosis.probes import settle_time_of
from tasklib.readiness.diagnosis.releases import ReleaseStatus, is_outdated, newest_record
from tasklib.readiness.diagnosis.wiring import has_wiring, with_wiring
from tasklib.readiness.diagnosis.workloads import WORKLOADS
from tasklib.readiness.health import Health, failed, pending, ready
from tasklib.readiness.waiting.monitor import Item

SKIP_AWAIT = "pulumi.com/skipAwait"
#: Waiting has nothing to do with these causes, so they fail an object with skipAwait too.
NOT_AS_DEPLOYED = ("missing", "overridden", "halted", "pruned", "stale")


@dataclass(frozen=True)
class Subject:
    client: Client
    object: DeployedObject
    #: If set, the object is reported once and cannot fail the run. The text says why, such as "ignored".
    advisory: str | None = None
    #: If set, the live object is compared with it.
    declaration: Declaration | None = None

    @property
    def collection(self) -> Hashable:
        return self.client, self.object.api_version, self.object.kind, self.object.namespace


def find_crowded(subjects: Iterable[Subject]) -> set[Hashable]:
    """Returns the collections that hold several of the subjects. A single one is fetched by name instead."""
    sizes = Counter(subject.collection for subject in subjects)
    return {collection for collection, size in sizes.items() if size > 1}


class Presence:
    """Judges an object that should be there."""

    def __init__(self, subject: Subject, crowded: set[Hashable]) -> None:
        self._deployed, self._declaration = subject.object, subject.declaration
        self._alone = subject.collection not in crowded
        self.last_seen = dict(subject.object.recorded)

    def __call__(self, view: View) -> Health:
        deployed = self._deployed
        resource = view.resource(deployed.api_version, deployed.kind)
        if resource is None:
            return _missing(f"the cluster does not serve {deployed.kind} in {deployed.api_version}")
        whole = needs_whole(view, resource) or has_wiring(resource)
        obj = _find(view, resource, deployed, by_name=self._alone, whole=whole)
        if obj and not whole and annotation(obj, WAIT_FOR):
            obj = _find(view, resource, deployed, by_name=True, whole=True)
        self.last_seen = obj or self.last_seen
        leaving = obj is None or "deletionTimestamp" in obj["metadata"]
        if leaving and (outcome := self._cleaned_up()):
            health = outcome
        else:
            health = judge(view, resource, obj) if obj else _missing("in state, but not in the cluster")
        # The annotation says when a workload is ready, and not that its pods may be stale or unable to start.
        if obj and (resource.group == "apps" or not annotation(obj, WAIT_FOR)):
            health = with_wiring(view, resource, obj, health, is_restartable=self._declaration is not None)
        # Of the other kinds we fetch only a part.
        is_comparable = whole and not leaving and resource.kind != DEFINITION
        if obj and is_comparable and self._declaration:
            health = with_declaration(view, resource, obj, self._declaration, health)
        if annotation(self.last_seen, SKIP_AWAIT) == "true" and health.cause not in NOT_AS_DEPLOYED:
            health = _as_skipped(view, resource, self.last_seen, health)
        return health if resource.namespaced else replace(health, namespaced=False)

    def _cleaned_up(self) -> Health | None:
        """Judges a Job that was meant to vanish, by what was last seen of it."""
        job = self.last_seen
        if (self._deployed.api_version, self._deployed.kind) != ("batch/v1", "Job"):
            return None
        if not job and self._deployed.in_release:
            return Health("unverified", "gone, perhaps cleaned up after it finished", "steady")
        if at(job, "spec", "ttlSecondsAfterFinished") is None:
            return None
        if condition(job, "Complete").holds:
            return ready("completed, and cleaned up by its TTL")
        if (failure := condition(job, "Failed")).holds:
            return failed(f"failed, and was cleaned up by its TTL: {failure.why}")
        return Health("unverified", "cleaned up by its TTL before its outcome was seen", "steady")


def present(subject: Subject, crowded: set[Hashable]) -> Item:
    if subject.object.is_release:
        return item_of(subject, ReleaseStatus(subject.object))
    return item_of(subject, Presence(subject, crowded))


def expected(subject: Subject, crowded: set[Hashable]) -> Item:
    """Works like `present`, for an object that Pulumi or Helm may have yet to create or update."""
    presence = Presence(subject, crowded)

    def judgement(view: View) -> Health:
        health = presence(view)
        if health.cause == "missing":
            return pending("not created yet")
        if health.passes or not subject.object.in_release:
            return health
        is_old = is_outdated(subject.object.recorded, presence.last_seen)
        return pending("not updated yet") if is_old else health

    return item_of(subject, judgement)


def absent(subject: Subject, crowded: set[Hashable]) -> Item:
    deployed = subject.object

    def gone(view: View) -> Health:
        if deployed.is_release:
            return (
                pending("Helm still has a record of it") if newest_record(view, deployed) else ready("gone")
            )
        resource = view.resource(deployed.api_version, deployed.kind)
        if resource is None:
            return ready("gone")
        whole = (deployed.api_version, deployed.kind) == ("v1", "Namespace")
        obj = _find(view, resource, deployed, by_name=subject.collection not in crowded, whole=whole)
        is_ours = obj is not None and deployed.uid in (None, obj["metadata"].get("uid"))
        return replace(
            why_not_gone(view, obj) if obj and is_ours else ready("gone"), namespaced=resource.namespaced
        )

    return item_of(subject, gone)


def _as_skipped(view: View, resource: ApiResource, obj: Json, health: Health) -> Health:
    """Turns the health into a note, since the object need not be ready.

    That excuses no crash of a workload that should stay up, so a new one is watched while it settles.
    """
    if resource.group == "apps" and resource.kind in RESTARTABLE:
        if health.may_be_crashing:
            return health
        is_new = is_unseen(obj) or view.is_within(settle_time_of(view, obj), view.changed(obj))
        if is_new and health.trend == "moving":
            return replace(health, at_deadline=health.at_deadline or ("unverified", health.message))
    # Only a program that has just been started may still fix the others.
    runs_a_program = (
        resource.api_version,
        resource.kind,
    ) in WORKLOADS or resource.group not in BUILT_IN_GROUPS
    if health.trend == "moving" and not (
        runs_a_program and view.is_within(OPERATOR_START, view.changed(obj))
    ):
        health = replace(health, trend="following")
    note = "" if health.status == "ready" else " (skipAwait)"
    return replace(health, message=health.message + note, advisory=True)


def _find(
    view: View, resource: ApiResource, deployed: DeployedObject, *, by_name: bool, whole: bool
) -> Json | None:
    collection = collection_of(resource, deployed.namespace, deployed.name if by_name else None, whole=whole)
    return next(iter(view.find(collection, named(deployed.name))), None)


def item_of(subject: Subject, judgement: Callable[[View], Health]) -> Item:
    deployed, advisory = subject.object, subject.advisory
    return Item(
        deployed.label,
        subject.client,
        judgement,
        deployed.namespace,
        deployed.urn,
        advisory,
        once=bool(advisory),
    )


def _missing(how: str) -> Health:
    return failed(f"missing: {how}", cause="missing")
