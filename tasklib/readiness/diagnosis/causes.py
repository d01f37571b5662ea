"""Finds out why a pod is not ready, and which pods and claims would keep its workload broken."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tasklib.config.values import parse_duration
from tasklib.helm.manifests import differences
from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import at, condition, mappings, text
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import View, named
from tasklib.readiness.diagnosis.related import Event, Pods, events_of, warnings_of
from tasklib.readiness.health import ALWAYS, RETRYING, LogSource

CLAIMS = ApiResource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed")
SETUP_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "ErrImageNeverPull")
#: A restarted container has to outlive its previous run by this much, if that run was a short one.
OUTLIVE = 2.0
SHORT_RUN = 60.0
#: After this many restarts, or seconds of failing to pull, the kubelet waits 40 s or more for its next try.
MANY_RESTARTS, LONG_PULL = 3, 60.0


@dataclass(frozen=True)
class Cause:
    #: This text names no pod, so that identical replicas can be reported together.
    what: str
    #: The time at which the failed attempt began. It is None unless the failure is definite.
    failed_at: float | None = None
    restarts: int = 0
    log: LogSource | None = None
    evidence: tuple[str, ...] = ()
    #: The kubelet will be slow to notice a fix.
    backs_off: bool = False
    retry_at: float = RETRYING
    leftovers: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        tally = f", {self.restarts} restart{'s' if self.restarts > 1 else ''}" if self.restarts else ""
        return self.what + tally


def cause_of(view: View, pod: Json) -> Cause | None:
    """Return None if the pod is ready and has not just come back from a crash."""
    phase = text(pod, "status", "phase")
    if phase == "Succeeded":
        return None
    for title, container in _containers(pod):
        if cause := _cannot_start(view, pod, title, container) or _crash(view, pod, title, container):
            return cause
    if phase == "Failed":
        return Cause(text(pod, "status", "message") or "the pod failed", ALWAYS)
    if condition(pod, "Ready").holds:
        return None
    if (scheduling := condition(pod, "PodScheduled")).holds is False:
        # This is never a definite failure, since an autoscaler may yet add a node.
        return Cause(f"cannot be scheduled: {scheduling.why}", evidence=tuple(_unbound_claims(view, pod)))
    return _running_unready(view, pod) or _missing_volume(view, pod) or Cause("starting")


def is_settling(view: View, pod: Json) -> bool:
    starts = (text(container, "state", "running", "startedAt") for _, container in _containers(pod))
    return any(view.is_within(view.settle, view.moment(start)) for start in starts)


def _containers(pod: Json) -> Iterator[tuple[str, Json]]:
    for key, sort in (("initContainerStatuses", "init container"), ("containerStatuses", "container")):
        for container in (pod.get("status") or {}).get(key) or ():
            yield f"{sort} {container['name']}", container


def _log(pod: Json, container: Json, *, previous: bool = False, crashed: bool = False) -> LogSource:
    return LogSource(
        pod["metadata"]["namespace"], pod["metadata"]["name"], container["name"], previous, crashed
    )


def _crash(view: View, pod: Json, title: str, container: Json) -> Cause | None:
    state = container.get("state") or {}
    ended = state.get("terminated") or (container.get("lastState") or {}).get("terminated")
    must_stay_up = text(pod, "spec", "restartPolicy") == "Always" and not title.startswith("init")
    if not ended or not (ended.get("exitCode") or must_stay_up):
        return None
    never_ran = ended.get("reason") in ("StartError", "ContainerCannotRun")
    began = view.moment(ended.get("finishedAt" if never_ran else "startedAt"))
    if never_ran:
        what = f"{title} cannot start: {ended.get('message')}"
    elif ended.get("reason") == "OOMKilled":
        limit = text(container, "resources", "limits", "memory")
        what = f"{title} ran out of memory" + (f" (limit {limit})" if limit else "")
    else:
        what = f"{title} exited with {ended.get('exitCode')}"
    log = None if never_ran else _log(pod, container, previous="terminated" not in state, crashed=True)
    cause = Cause(what, began, container.get("restartCount", 0), log)
    if "running" not in state:
        pause = re.match(r"back-off ((?:\d+[ms]){1,2}) ", text(state, "waiting", "message"))
        retry_at = view.moment(ended.get("finishedAt")) + parse_duration(pause[1]) if pause else RETRYING
        return replace(cause, backs_off=cause.restarts >= MANY_RESTARTS, retry_at=retry_at)
    if container.get("ready") and not view.settle:
        return None
    lasted = view.moment(ended.get("finishedAt")) - began
    proof = max(view.settle, lasted + OUTLIVE if lasted < SHORT_RUN else 0)
    unproven = view.is_within(proof, view.moment(state["running"].get("startedAt")))
    return replace(cause, failed_at=RETRYING) if unproven else None


def _cannot_start(view: View, pod: Json, title: str, container: Json) -> Cause | None:
    reason, detail = (text(container, "state", "waiting", key) for key in ("reason", "message"))
    if reason == "InvalidImageName":
        return Cause(f"{title} cannot start: {detail}", ALWAYS)
    if reason in SETUP_ERRORS:
        failures = [each for each in events_of(view, pod) if each.reason in ("Failed", reason)]
        # Without events, the only attempt that we can date is the first.
        at = failures[0].at if failures else view.changed(pod)
        return Cause(f"{title} cannot start: {detail}", at)
    if reason not in PULL_ERRORS:
        return None
    failures = [each for each in events_of(view, pod) if each.message.startswith("Failed to pull")]
    what = f"{title} cannot pull image {container.get('image')}"
    if failures and "QPS exceeded" in failures[0].message:
        return Cause(what)  # The node has hit its own rate limit, which is temporary.
    evidence = () if failures else (detail,)
    at = _unless_pulling(view, pod, failures[0]) if failures else view.changed(pod)
    backs_off = at - view.moment(text(pod, "status", "startTime")) > LONG_PULL
    return Cause(what, at, evidence=evidence, backs_off=backs_off)


def _missing_volume(view: View, pod: Json) -> Cause | None:
    """The pod's status says only ContainerCreating; the missing Secret or ConfigMap is in an event."""
    if condition(pod, "PodReadyToStartContainers").holds:
        return None
    for each in events_of(view, pod):
        missing = each.message.partition(" : ")[2]
        if each.reason == "FailedMount" and missing.startswith(("secret ", "configmap ", "references non-")):
            return Cause(f"cannot mount a volume: {missing}", _unless_pulling(view, pod, each))
    return None


def _unless_pulling(view: View, pod: Json, failure: Event) -> float:
    """A pod's status keeps showing the last failure all through a slow pull that will succeed."""
    pulls = events_of(view, pod, "reason=Pulling")
    return RETRYING if pulls and pulls[0].at > failure.at else failure.at


def _running_unready(view: View, pod: Json) -> Cause | None:
    for title, container in _containers(pod):
        if "running" in (container.get("state") or {}) and not container.get("ready"):
            what = f"{title} {_failing_probe(view, pod, container) or 'is running, but not ready'}"
            return Cause(what, restarts=container.get("restartCount", 0), log=_log(pod, container))
    return None


def _failing_probe(view: View, pod: Json, container: Json) -> str | None:
    """Say which probe fails, and what it last answered. Only the kubelet's events record that."""
    probe = "Startup" if container.get("started") is False else "Readiness"
    for event in events_of(view, pod):
        is_ours = event.reason == "Unhealthy" and event.field_path.endswith(f"{{{container['name']}}}")
        if is_ours and event.message.startswith(probe):
            answer = event.message.partition(":")[2].strip()
            if address := text(pod, "status", "podIP"):
                answer = answer.replace(address, "POD_IP")  # Otherwise no two replicas would fail alike.
            return f"fails its {probe.lower()} probe" + (f": {answer}" if answer else "")
    return None


def claims_of(view: View, pod: Json) -> Iterator[Json]:
    claims = Collection(CLAIMS, pod["metadata"]["namespace"])
    for volume in pod["spec"].get("volumes") or ():
        if name := text(volume, "persistentVolumeClaim", "claimName"):
            yield from view.find_if_allowed(claims, named(name)) or ()


def _unbound_claims(view: View, pod: Json) -> Iterator[str]:
    for claim in claims_of(view, pod):
        if text(claim, "status", "phase") != "Bound":
            yield f"claim {claim['metadata']['name']} is not bound"
            yield from warnings_of(view, claim)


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
