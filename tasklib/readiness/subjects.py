"""The objects in a stack's state, as items to wait for."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.board import Item
from tasklib.readiness.index import named
from tasklib.readiness.judge import WAIT_FOR, annotation, collection_of, has_health, judge
from tasklib.readiness.outlook import Outlook, lost, pending, ready
from tasklib.readiness.rules import assess
from tasklib.readiness.rules.fields import at, condition, mappings, text
from tasklib.readiness.view import View

SKIP_AWAIT = "pulumi.com/skipAwait"


@dataclass(frozen=True)
class Subject:
    client: Client
    object: DeployedObject
    #: Why it cannot fail the run, such as "ignored". It is reported once and never waited for.
    advisory: str | None = None


class Crowd:
    """Knows which objects are the only one of their kind in their namespace, and so are fetched by name."""

    def __init__(self, subjects: Iterable[Subject]) -> None:
        self._sizes = Counter(map(self._place, subjects))

    def is_alone(self, subject: Subject) -> bool:
        return self._sizes[self._place(subject)] == 1

    @staticmethod
    def _place(subject: Subject) -> tuple[object, ...]:
        return subject.client, subject.object.api_version, subject.object.kind, subject.object.namespace


class Presence:
    """Judges an object that should be there."""

    def __init__(self, deployed: DeployedObject, alone: bool) -> None:
        self._deployed, self._alone = deployed, alone
        self._last_seen: object = deployed.recorded

    def __call__(self, view: View) -> Outlook:
        deployed = self._deployed
        resource = view.resource(deployed.api_version, deployed.kind)
        if resource is None:
            return lost(f"missing: the cluster does not serve {deployed.kind} in {deployed.api_version}")
        whole = has_health(deployed.api_version, deployed.kind)
        obj = _find(view, resource, deployed, by_name=self._alone, whole=whole)
        if obj and not whole and annotation(obj, WAIT_FOR):
            obj = _find(view, resource, deployed, by_name=True, whole=True)
        self._last_seen = obj or self._last_seen
        leaving = obj is None or "deletionTimestamp" in obj["metadata"]
        outlook = self._cleaned_up() if leaving else None
        outlook = outlook or (
            judge(view, resource, obj) if obj else lost("missing: in state, but not in the cluster")
        )
        if annotation(self._last_seen, SKIP_AWAIT) == "true":
            note = "" if outlook.status == "ready" else " (skipAwait)"
            outlook = replace(outlook, message=outlook.message + note, advisory=True)
        return outlook if resource.namespaced else replace(outlook, namespaced=False)

    def _cleaned_up(self) -> Outlook | None:
        """A Job with a TTL is meant to vanish."""
        job = self._last_seen
        if (self._deployed.api_version, self._deployed.kind) != ("batch/v1", "Job"):
            return None
        if not job and self._deployed.in_release:
            return Outlook("unverified", "gone, perhaps cleaned up after it finished", "steady")
        if at(job, "spec", "ttlSecondsAfterFinished") is None:
            return None
        if condition(job, "Complete").holds:
            return ready("completed, and cleaned up by its TTL")
        if (failure := condition(job, "Failed")).holds:
            return lost(f"failed, and was cleaned up by its TTL: {failure.why}")
        return Outlook("unverified", "cleaned up by its TTL before its outcome was seen", "steady")


def present(subject: Subject, crowd: Crowd) -> Item:
    return _item(subject, Presence(subject.object, crowd.is_alone(subject)))


def absent(subject: Subject, crowd: Crowd) -> Item:
    deployed = subject.object

    def gone(view: View) -> Outlook:
        resource = view.resource(deployed.api_version, deployed.kind)
        if resource is None:
            return ready("gone")
        whole = (deployed.api_version, deployed.kind) == ("v1", "Namespace")
        obj = _find(view, resource, deployed, by_name=crowd.is_alone(subject), whole=whole)
        is_ours = obj is not None and deployed.uid in (None, obj["metadata"].get("uid"))
        return replace(lingering(obj) if obj and is_ours else ready("gone"), namespaced=resource.namespaced)

    return _item(subject, gone)


def lingering(obj: Json) -> Outlook:
    """Why an object that should be gone is not."""
    if "deletionTimestamp" not in obj["metadata"]:
        return pending("still there, and not being deleted")
    # A namespace lists in its conditions what is left in it, and which finalizers hold that.
    conditions = mappings(obj, "status", "conditions") if obj["kind"] == "Namespace" else []
    left = tuple(text(each, "message") for each in conditions if each.get("status") == "True")
    return replace(pending(assess(obj).message), evidence=left)


def _find(
    view: View, resource: ApiResource, deployed: DeployedObject, *, by_name: bool, whole: bool
) -> Json | None:
    collection = collection_of(resource, deployed.namespace, deployed.name if by_name else None, whole=whole)
    return next(iter(view.find(collection, named(deployed.name))), None)


def _item(subject: Subject, judgement: Callable[[View], Outlook]) -> Item:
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
