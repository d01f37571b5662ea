"""Judges a workload together with its pods, and finds the pods and claims that would keep it broken."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tasklib.kube.client import Json
from tasklib.kube.errors import Forbidden
from tasklib.kube.fields import condition, count, is_unseen, mappings, text
from tasklib.kube.references import containers_of, pod_spec_of
from tasklib.kube.watch import CHANGED_AT
from tasklib.readiness.cache import View
from tasklib.readiness.diagnosis.causes import STARTING, PodCause, cause_of, claims_of, is_outdated, lack_in
from tasklib.readiness.diagnosis.probes import (
    is_settling,
    is_tried_late,
    ready_since,
    settle_time_of,
    watch_time_of,
)
from tasklib.readiness.diagnosis.related import (
    Pods,
    events_of,
    pods_in,
    pods_of,
    unreadable,
    warnings_of,
)
from tasklib.readiness.health import ALWAYS, RETRYING, Flaw, Health, pending, with_problems

WORKLOADS = {
    ("v1", "Pod"),
    ("v1", "ReplicationController"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
}
SHOWN_CAUSES = 3

UnreadyPods = Sequence[tuple[Json, PodCause]]


def judge_workload(view: View, obj: Json, own: Health) -> Health:
    """Adds what the workload's pods show to `own`, the health that its own status gives."""
    kind = obj["kind"]
    if own.status == "suspended" or (kind not in ("Pod", "Job") and is_unseen(obj)):
        return own
    if own.passes and (kind == "Job" or (kind != "Pod" and not should_check_pods(view, obj))):
        return own
    try:
        pods = pods_of(view, obj)
    except Forbidden as error:
        return _without_pods(view, obj, own, unreadable("pods", error))
    unready = unready_pods(view, pods.current)
    if own.passes and not unready:
        own = _with_untried_probes(view, obj, own)
        return _settling(own) if any(is_settling(view, pod) for pod in pods.current) else own
    unready = [*with_leftovers(view, obj, unready), *outdated_pods(view, obj, pods)]
    if refusal := _refusal(view, obj, pods):
        unready = [*unready, (pods.creator, refusal)]
    health = with_causes(view, own, unready)
    if kind == "Job" or (kind == "Pod" and text(obj, "spec", "restartPolicy") != "Always"):
        return _as_task(obj, own, health, unready)
    return health


def should_check_pods(view: View, obj: Json) -> bool:
    """Tells whether to look at the pods of an object that is ready.

    A pod that starts or restarts changes the status above it, so an old status vouches for its pods.
    """
    if not view.settle:
        return False
    if view.has(pods_in(obj["metadata"]["namespace"])) or not obj[CHANGED_AT]:
        return True
    return view.is_within(watch_time_of(view, obj), view.changed(obj))


def unready_pods(view: View, pods: Sequence[Json]) -> UnreadyPods:
    return [(pod, cause) for pod in pods if (cause := cause_of(view, pod))]


def with_causes(view: View, own: Health, unready: UnreadyPods) -> Health:
    """Names the worst cause, once for identical replicas. The result fails only if every unready pod does."""
    if not unready:
        return own
    alike: dict[str, list[tuple[Json, PodCause]]] = {}
    for pod, cause in sorted(unready, key=_worst_first):
        alike.setdefault(cause.what, []).append((pod, cause))
    groups = list(alike.values())[:SHOWN_CAUSES]
    worst = groups[0][0][1]
    evidence = [] if own.passes or worst.is_starting or own.message == worst.message else [own.message]
    logs = []
    for group in groups:
        pod, cause = group[0]
        others = f" and {len(group) - 1} more" if len(group) > 1 else ""
        if pod["kind"] == "Pod":
            detail = "" if cause is worst else f": {cause.message}"
            evidence += [f"pod {pod['metadata']['name']}{others}{detail}", *cause.evidence]
            evidence += (line for line in warnings_of(view, pod) if not _repeats(line, cause))
        if cause.log:
            logs.append(cause.log)
    message = own.message if worst.is_starting else worst.message
    health = replace(own, message=message, evidence=tuple(dict.fromkeys(evidence)), logs=tuple(logs))
    leftovers = tuple(leftover for _, cause in unready for leftover in cause.leftovers)
    if worst.is_lack:
        health = replace(health, cause="unstartable")
    health = replace(health, may_be_crashing=any(log.crashed for log in logs))
    health = replace(health, leftovers=leftovers, retry_at=max(cause.retry_at for _, cause in unready))
    attempts = [cause.failed_at for _, cause in unready if cause.failed_at is not None]
    if len(attempts) == len(unready):
        at = max(attempts)  # Replicas are alike, so the latest failure stands for all of them.
        return replace(health, status="progressing" if at == RETRYING else "failed", trend="failing", at=at)
    return health if own.status == "failed" else replace(health, status="progressing", trend="moving")


def _settling(own: Health) -> Health:
    waiting = pending(f"{own.message}; watching that it stays up")
    return replace(waiting, at_deadline=(own.status, own.message), may_be_crashing=own.may_be_crashing)


def _without_pods(view: View, obj: Json, own: Health, why: str) -> Health:
    """Judges by the workload's status alone. A crash changes that, so it must stand for the settle time."""
    seen = view.ups_and_downs.setdefault((obj["metadata"]["uid"], count(obj, "metadata", "generation")), [])
    if seen[-1:] != [own.passes]:
        seen.append(own.passes)
    if own.passes and not view.is_within(settle_time_of(view, obj), view.changed(obj)):
        return with_problems(own, [Flaw(why)])
    own = replace(own, may_be_crashing=True)
    if True in seen[:-1]:
        message = f"its pods were ready and then no longer, as after a crash; {why}"
        return replace(own, status="progressing", trend="moving", message=message, evidence=(own.message,))
    if own.passes:
        return _settling(with_problems(own, [Flaw(why)]))
    return replace(own, message=f"{own.message}; {why}")


def _with_untried_probes(view: View, obj: Json, own: Health) -> Health:
    """Says so if a liveness probe has had no try, and is not waited for."""
    for container in containers_of(pod_spec_of(obj)):
        delay = count(container, "livenessProbe", "initialDelaySeconds")
        if view.settles_by_probes and is_tried_late(container) and view.is_within(delay, view.changed(obj)):
            note = f"the liveness probe of container {container['name']} is first tried after {delay}s"
            return replace(own, message=f"{own.message}; {note}")
    return own


def _worst_first(pair: tuple[Json, PodCause]) -> tuple[bool, bool, int, str]:
    pod, cause = pair
    return cause.failed_at is None, cause.is_starting, -cause.restarts, pod["metadata"]["name"]


def _repeats(line: str, cause: PodCause) -> bool:
    return cause.quote is not None and line.endswith(cause.quote)


def _as_task(obj: Json, own: Health, health: Health, unready: UnreadyPods) -> Health:
    """Judges a Job or a one-off pod, which may exit and retry until it gives up. That failure is final."""
    if own.status == "failed" and (obj["kind"] == "Job" or text(obj, "status", "phase") == "Failed"):
        return replace(health, status="failed", trend="final")
    if any(cause.log for _, cause in unready):
        return replace(health, status="progressing", trend="moving")
    return health


def _refusal(view: View, obj: Json, pods: Pods) -> PodCause | None:
    """Finds out whether the API server refuses to create pods, as for a quota or a missing ServiceAccount."""
    if obj["kind"] == "Pod":
        return None
    refusals = [event for event in events_of(view, pods.creator) if event.reason == "FailedCreate"]
    # An old pod that stops gives its quota back, and a rollout goes on once new pods count as available.
    may_pass = pods.stopping or count(obj, "spec", "minReadySeconds")
    births = (view.moment(pod["metadata"]["creationTimestamp"]) for pod in pods.current)
    if (failure := condition(obj, "ReplicaFailure")).holds:
        why = failure.why
        at = refusals[0].at if refusals else view.changed(obj)
    elif refusals and refusals[0].at > max(births, default=RETRYING) and obj["kind"] != "Deployment":
        why, at = refusals[0].message, refusals[0].at
    else:
        return None
    failed_at, refusal = None if may_pass else at, why.rpartition(" is forbidden: ")[2]
    return lack_in(refusal, failed_at) or PodCause(f"cannot create pods: {refusal}", failed_at)


def with_leftovers(
    view: View, workload: Json, unready: Iterable[tuple[Json, PodCause]]
) -> Iterator[tuple[Json, PodCause]]:
    """Adds to each cause the pod and the claims that must be deleted before a fix takes effect."""
    for pod, cause in unready:
        if claims := _outdated_claims(view, workload, pod):
            what = "its claim is from an earlier template, and cannot be bound until it is made anew"
            leftovers = (*claims, _label(pod))
            yield pod, PodCause(what, ALWAYS, evidence=(cause.what, *cause.evidence), leftovers=leftovers)
        # Nothing would make a bare pod again, and a Job would count its deleted pod as a failure.
        elif cause.backs_off and workload["kind"] not in ("Pod", "Job"):
            yield pod, replace(cause, leftovers=(_label(pod),))
        else:
            yield pod, cause


def outdated_pods(view: View, workload: Json, pods: Pods) -> Iterator[tuple[Json, PodCause]]:
    """Yields the old pods that hold up a rollout: a StatefulSet replaces none until all are ready."""
    in_order = text(workload, "spec", "podManagementPolicy") == "OrderedReady"
    if not (in_order or text(workload, "spec", "updateStrategy", "type") == "OnDelete"):
        return
    for pod in pods.outdated:
        if condition(pod, "Ready").holds:
            continue
        name = pod["metadata"]["name"]
        cause = cause_of(view, pod) or STARTING
        what = f"pod {name} of an earlier revision is not ready, and holds up the rollout until it is deleted"
        is_lost = cause.failed_at is not None or _was_never_ready(view, pod)
        leftovers = (*_outdated_claims(view, workload, pod), _label(pod))
        yield workload, PodCause(what, ALWAYS if is_lost else None, log=cause.log, leftovers=leftovers)


def _outdated_claims(view: View, workload: Json, pod: Json) -> list[str]:
    """Lists the pod's claims from an earlier template, which a StatefulSet that is made anew takes over."""
    templates = {
        f"{text(template, 'metadata', 'name')}-{pod['metadata']['name']}": dict(template)
        for template in mappings(workload, "spec", "volumeClaimTemplates")
    }
    if not (templates and condition(pod, "PodScheduled").holds is False):
        return []
    outdated = []
    for claim in claims_of(view, pod):
        template = templates.get(claim["metadata"]["name"])
        if not template or "deletionTimestamp" in claim["metadata"]:
            continue
        is_older = claim["metadata"]["creationTimestamp"] < workload["metadata"]["creationTimestamp"]
        is_failing = any(event.reason == "ProvisioningFailed" for event in events_of(view, claim))
        if is_outdated(claim, template, predates_template=is_older, is_failing=is_failing):
            outdated.append(_label(claim))
    return outdated


def _label(obj: Json) -> str:
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"


def _was_never_ready(view: View, pod: Json) -> bool:
    """Tells whether the pod's Ready condition has not changed since the kubelet started it."""
    since, started = ready_since(pod), text(pod, "status", "startTime")
    return not (since and started) or view.moment(since) - view.moment(started) < 2
