"""Finds the pods and claims that keep a workload broken after its cause is mended, until they are deleted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.readiness.causes import Cause, cause_of, claims_of
from tasklib.readiness.comparison import differences
from tasklib.readiness.health import ALWAYS
from tasklib.readiness.related import Pods, events_of
from tasklib.readiness.rules.fields import at, condition, mappings, text
from tasklib.readiness.view import View


def with_leftovers(
    view: View, workload: Json, unready: Iterable[tuple[Json, Cause]]
) -> Iterator[tuple[Json, Cause]]:
    """Nothing would make a bare pod again, and a Job would count its deleted pod as a failure."""
    for pod, cause in unready:
        if claims := _outdated_claims(view, workload, pod):
            what = "its claim is from an earlier template, and cannot be bound until it is made anew"
            yield pod, replace(cause, what=what, failed_at=ALWAYS, leftovers=(*claims, _label(pod)))
        elif cause.backs_off and workload["kind"] not in ("Pod", "Job"):
            yield pod, replace(cause, leftovers=(_label(pod),))
        else:
            yield pod, cause


def outdated_pods(view: View, workload: Json, pods: Pods) -> Iterator[tuple[Json, Cause]]:
    """A StatefulSet waits for every pod to be ready before it replaces one, even a pod that never will be."""
    in_order = text(workload, "spec", "podManagementPolicy") == "OrderedReady"
    if not (in_order or text(workload, "spec", "updateStrategy", "type") == "OnDelete"):
        return
    for pod in (each for each in pods.outdated if not condition(each, "Ready").holds):
        name, cause = pod["metadata"]["name"], cause_of(view, pod) or Cause("starting")
        what = f"pod {name} of an earlier revision is not ready, and holds up the rollout until it is deleted"
        is_lost = cause.failed_at is not None or _was_never_ready(view, pod)
        leftovers = (*_outdated_claims(view, workload, pod), _label(pod))
        yield workload, Cause(what, ALWAYS if is_lost else None, log=cause.log, leftovers=leftovers)


def is_unused(claim: Json) -> bool:
    """Tell whether the claim has never had a volume, and is not being restored from one."""
    has_source = any(at(claim, "spec", key) for key in ("volumeName", "dataSource", "dataSourceRef"))
    return text(claim, "status", "phase") == "Pending" and not has_source


def is_outdated(claim: Json, template: Json, *, predates_template: bool, is_failing: bool) -> bool:
    """Tell whether a claim that is made anew from the template would fare better than this one."""
    has_provisioner = text(claim, "metadata", "annotations", "volume.kubernetes.io/storage-provisioner")
    if not is_unused(claim) or (has_provisioner and not is_failing):
        return False
    # The server fills in the default class, so only a failure shows that the template once named another.
    had_class = predates_template and is_failing and not text(template, "spec", "storageClassName")
    return had_class or bool(differences(template["spec"], claim["spec"]))


def _outdated_claims(view: View, workload: Json, pod: Json) -> list[str]:
    """A StatefulSet that is made anew takes over the claims of its name, whatever its templates now say."""
    templates = {
        f"{text(each, 'metadata', 'name')}-{pod['metadata']['name']}": dict(each)
        for each in mappings(workload, "spec", "volumeClaimTemplates")
    }
    if not (templates and condition(pod, "PodScheduled").holds is False):
        return []
    return [
        _label(claim)
        for claim in claims_of(view, pod)
        if (template := templates.get(claim["metadata"]["name"]))
        and "deletionTimestamp" not in claim["metadata"]
        and is_outdated(
            claim,
            template,
            predates_template=claim["metadata"]["creationTimestamp"]
            < workload["metadata"]["creationTimestamp"],
            is_failing=any(each.reason == "ProvisioningFailed" for each in events_of(view, claim)),
        )
    ]


def _label(obj: Json) -> str:
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"


def _was_never_ready(view: View, pod: Json) -> bool:
    """The kubelet first reports a pod as not ready in the moment that it starts it."""
    since = next(
        (
            text(each, "lastTransitionTime")
            for each in mappings(pod, "status", "conditions")
            if each.get("type") == "Ready"
        ),
        "",
    )
    started = text(pod, "status", "startTime")
    return not (since and started) or view.moment(since) - view.moment(started) < 2
