"""Finds out why a pod is not ready, or a claim not bound."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

from tasklib.config.values import parse_duration
from tasklib.helm.manifests import differences
from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import Fields, at, condition, mapping, mappings, text
from tasklib.kube.references import (
    claims_in,
)
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import ROUNDING, View, named
from tasklib.readiness.diagnosis.probes import (
    answer_in,
    declared_as,
    find_kill,
    last_failure,
    open_liveness_failure,
    start_of,
    unknown_port_in,
)
from tasklib.readiness.diagnosis.related import ClusterEvent, events_of, warnings_of
from tasklib.readiness.health import ALWAYS, RETRYING, Health, LogSource

CLAIMS = ApiResource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed")
SETUP_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "ErrImageNeverPull")
POD_SETUP_ERRORS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox")
NEVER_RAN = ("StartError", "ContainerCannotRun")
#: A process that SIGKILL or SIGTERM ends has one of these exit codes.
SIGNALLED = (137, 143)
#: A restarted container has to outlive its previous run by this much, if that run was a short one.
OUTLIVE = 2.0
SHORT_RUN = 60.0
#: After this many restarts, or seconds of failing to pull, the kubelet waits 40 s or more for its next try.
MANY_RESTARTS = 3
LONG_PULL = 60.0
#: These are the ways in which Kubernetes says that a pod lacks something, each with our own.
LACKS = {
    r'\bsecret "(.+?)" not found': "Secret {0} does not exist",
    r'\bconfigmap "(.+?)" not found': "ConfigMap {0} does not exist",
    r'\bserviceaccount "(.+?)" not found': "ServiceAccount {0} does not exist",
    r'\bpersistentvolumeclaim "(.+?)" not found': "PersistentVolumeClaim {0} does not exist",
    r"no PriorityClass with name (\S+) was found": "PriorityClass {0} does not exist",
    r'RuntimeClass "(.+?)" not found': "RuntimeClass {0} does not exist",
    r"couldn't find key (\S+) in (\w+) [^/]+/(\S+)": "{1} {2} has no key {0}",
    r'volume "(.+?)" : .*references non-existent \w+ key: (\S+)': "the volume {0} has no key {1}",
}
#: The container runtime lists each of its layers before it says why a command did not start.
RUNTIME_LAYERS = re.compile(r"^.*(unable to start container process|error during container init): ")
#: The kubelet ends some messages with the pod that they are about.
ABOUT_POD = re.compile(r' \(pod: "[^"]*", container: \S+\)$')
#: These are the ways in which registries and runtimes say why a pull has failed, each with our own.
WHY_NOT_PULLED = {
    r"no match for platform|no matching manifest": "it is not built for the node's platform",
    r"access denied|401 Unauthorized|403 Forbidden|failed to authorize|no basic auth": (
        "access is denied, or it does not exist"
    ),
    r": not found|manifest unknown": "it does not exist",
    r"toomanyrequests|Too Many Requests": "the registry's rate limit is reached",
    r"no such host|connection refused|i/o timeout|x509: ": "its registry cannot be reached",
}
#: The scheduler adds this to every refusal.
PREEMPTION = re.compile(r"\.? (no new claims to deallocate, )?preemption: .*")

STORAGE_CLASSES = ApiResource("storage.k8s.io/v1", "StorageClass", "storageclasses", False)
LATE_BINDING = "WaitForFirstConsumer"


@dataclass(frozen=True)
class PodCause:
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
    #: Kubernetes's own words, if `what` ends with some. An event that ends with them adds nothing.
    quote: str | None = None
    #: Nothing is known to be wrong with the pod.
    is_starting: bool = False
    #: `what` names something that the pod needs, and that does not exist.
    is_lack: bool = False

    @property
    def message(self) -> str:
        if not self.restarts:
            return self.what
        return f"{self.what}, {self.restarts} restart{'s' if self.restarts > 1 else ''}"


STARTING = PodCause("starting", is_starting=True)


def cause_of(view: View, pod: Json) -> PodCause | None:
    """Says why the pod is not ready. Returns None if it is, and has not just come back from a crash."""
    phase = text(pod, "status", "phase")
    if phase == "Succeeded":
        return None
    for title, container in _containers(pod):
        for find in (_cannot_start, _crash, _not_alive):
            if cause := find(view, pod, title, container):
                return cause
    if phase == "Failed":
        message = text(pod, "status", "message")
        _, colon, detail = message.partition(": ")
        return PodCause(message or "the pod failed", ALWAYS, quote=detail if colon else None)
    if condition(pod, "Ready").holds:
        return None
    if (scheduling := condition(pod, "PodScheduled")).holds is False:
        return _unscheduled(view, pod, scheduling.why)
    return _running_unready(view, pod) or _not_set_up(view, pod) or _held_back(pod) or STARTING


def lack_in(said: str, failed_at: float | None) -> PodCause | None:
    """Puts into our own words what Kubernetes has said of a missing object or key, if it has."""
    for pattern, words in LACKS.items():
        if found := re.search(pattern, said):
            return PodCause(words.format(*found.groups()), failed_at, quote=found[0], is_lack=True)
    return None


def why_not_pulled(said: str) -> str | None:
    return next((why for pattern, why in WHY_NOT_PULLED.items() if re.search(pattern, said)), None)


def claims_of(view: View, pod: Json) -> Iterator[Json]:
    claims = Collection(CLAIMS, pod["metadata"]["namespace"])
    for name in claims_in(pod["spec"]):
        yield from view.find_if_allowed(claims, named(name)) or ()


def is_unused(claim: Json) -> bool:
    """Tells whether the claim has never had a volume, and is not being restored from one."""
    has_source = any(at(claim, "spec", key) for key in ("volumeName", "dataSource", "dataSourceRef"))
    return text(claim, "status", "phase") == "Pending" and not has_source


def is_outdated(claim: Json, template: Json, *, predates_template: bool, is_failing: bool) -> bool:
    """Tells whether a claim that is made anew from the template would fare better than this one."""
    has_provisioner = text(claim, "metadata", "annotations", "volume.kubernetes.io/storage-provisioner")
    if not is_unused(claim) or (has_provisioner and not is_failing):
        return False
    # The server fills in the default class, so only a failure shows that the template once named another.
    had_class = predates_template and is_failing and not text(template, "spec", "storageClassName")
    return had_class or bool(differences(template["spec"], claim["spec"]))


def _containers(pod: Json) -> Iterator[tuple[str, Json]]:
    """Yields each container's title and status. Sidecars come last, as they are killed when the rest end."""
    initial = mappings(pod, "status", "initContainerStatuses")
    sidecars = [status for status in initial if _is_sidecar(pod, status)]
    for sort, statuses in (
        ("init container", [status for status in initial if status not in sidecars]),
        ("container", mappings(pod, "status", "containerStatuses")),
        ("sidecar", sidecars),
    ):
        for status in statuses:
            yield f"{sort} {status['name']}", dict(status)


def _is_sidecar(pod: Json, status: Fields) -> bool:
    return declared_as(pod, status).get("restartPolicy") == "Always"


def _must_end(pod: Json, status: Fields) -> bool:
    """Tells whether the other containers wait for this one to end."""
    return status in mappings(pod, "status", "initContainerStatuses") and not _is_sidecar(pod, status)


def _log(pod: Json, container: Json, *, previous: bool = False, crashed: bool = False) -> LogSource:
    return LogSource(
        pod["metadata"]["namespace"], pod["metadata"]["name"], container["name"], previous, crashed
    )


def _crash(view: View, pod: Json, title: str, container: Json) -> PodCause | None:
    state = container.get("state") or {}
    ended = state.get("terminated") or (container.get("lastState") or {}).get("terminated")
    must_stay_up = text(pod, "spec", "restartPolicy") == "Always" and not _must_end(pod, container)
    if not ended or not (ended.get("exitCode") or must_stay_up):
        return None
    never_ran = ended.get("reason") in NEVER_RAN
    began = view.moment(ended.get("finishedAt" if never_ran else "startedAt"))
    kill = _why_killed(view, pod, container, ended)
    what, quote = (kill, None) if kill else _how_it_ended(container, ended)
    log = None if never_ran else _log(pod, container, previous="terminated" not in state, crashed=True)
    cause = PodCause(f"{title} {what}", began, container.get("restartCount", 0), log, quote=quote)
    if "running" not in state:
        pause = re.match(r"back-off ((?:\d+[ms]){1,2}) ", text(state, "waiting", "message"))
        retry_at = view.moment(ended.get("finishedAt")) + parse_duration(pause[1]) if pause else RETRYING
        return replace(cause, backs_off=cause.restarts >= MANY_RESTARTS, retry_at=retry_at)
    if container.get("ready") and not view.settle:
        return None
    lasted = view.moment(ended.get("finishedAt")) - began
    proof = max(view.settle, lasted + OUTLIVE if lasted < SHORT_RUN else 0)
    if not view.is_within(proof, start_of(view, container)):
        return None
    # What a probe has killed is restarted at once, so a second kill is the only failure that will show.
    return cause if kill and cause.restarts > 1 else replace(cause, failed_at=RETRYING)


def _how_it_ended(container: Json, ended: Json) -> tuple[str, str | None]:
    """Returns what has become of the container's last run, and Kubernetes's own words in that."""
    if ended.get("reason") in NEVER_RAN:
        why = RUNTIME_LAYERS.sub("", str(ended.get("message")))
        return f"cannot start: {why}", why
    if ended.get("reason") == "OOMKilled":
        limit = text(container, "resources", "limits", "memory")
        return "ran out of memory" + (f" (limit {limit})" if limit else ""), None
    return f"exited with {ended.get('exitCode')}", None


def _why_killed(view: View, pod: Json, container: Json, ended: Json) -> str | None:
    """Says so if the kubelet has ended the last run. It drops an event that repeats too often."""
    if ended.get("reason") in (*NEVER_RAN, "OOMKilled"):
        return None
    since = -math.inf if ended.get("exitCode") in SIGNALLED else view.moment(ended.get("startedAt"))
    if kill := find_kill(view, pod, container, since):
        return _killed(view, pod, container, kill[0])
    for event in events_of(view, pod):
        if (event.reason, event.container) == ("FailedPostStartHook", container["name"]) and event.at > since:
            return "was killed because its postStart hook failed"
    return None


def _killed(view: View, pod: Json, container: Json, probe: str) -> str:
    answer = answer_in(last_failure(view, pod, container, probe, -math.inf), pod)
    return f"was killed for failing its {probe} probe" + (f": {answer}" if answer else "")


def _not_alive(view: View, pod: Json, title: str, container: Json) -> PodCause | None:
    """Finds a liveness probe that fails. The container stays ready until the kubelet has stopped it."""
    failure = open_liveness_failure(view, pod, container)
    if failure is None:
        return None
    began = start_of(view, container)
    if kill := find_kill(view, pod, container, began):
        cause = PodCause(f"{title} {_killed(view, pod, container, kill[0])}", kill[1].at)
    else:
        cause = _failing(title, "liveness", answer_in(failure, pod))
    return replace(cause, restarts=container.get("restartCount", 0), log=_log(pod, container))


def _cannot_start(view: View, pod: Json, title: str, container: Json) -> PodCause | None:
    reason, detail = (text(container, "state", "waiting", key) for key in ("reason", "message"))
    if reason == "InvalidImageName":
        return PodCause(f"{title} cannot start: {detail}", ALWAYS, quote=detail)
    if reason in SETUP_ERRORS:
        failures = [event for event in events_of(view, pod) if event.reason in ("Failed", reason)]
        # Without events, the only attempt that we can date is the first.
        at = failures[0].at if failures else view.changed(pod)
        what = f"{title} cannot start: {ABOUT_POD.sub('', detail)}"
        return lack_in(detail, at) or PodCause(what, at, quote=detail)
    if reason not in PULL_ERRORS:
        return None
    failures = [event for event in events_of(view, pod) if event.message.startswith("Failed to pull")]
    what = f"{title} cannot pull image {container.get('image')}"
    if failures and "QPS exceeded" in failures[0].message:
        return PodCause(what)  # The node has hit its own rate limit, which is temporary.
    if why := why_not_pulled(f"{detail} {failures[0].message if failures else ''}"):
        what += f": {why}"
    evidence = () if failures else (detail,)
    at = _unless_pulling(view, pod, failures[0]) if failures else view.changed(pod)
    backs_off = at - view.moment(text(pod, "status", "startTime")) > LONG_PULL
    return PodCause(what, at, evidence=evidence, backs_off=backs_off)


def _not_set_up(view: View, pod: Json) -> PodCause | None:
    """Finds out why the pod has no volume or no network. Its status says only ContainerCreating."""
    if condition(pod, "PodReadyToStartContainers").holds:
        return None
    failures = [event for event in events_of(view, pod) if event.reason in POD_SETUP_ERRORS]
    for event in failures:
        if lack := lack_in(event.message, None):
            return replace(lack, failed_at=_unless_pulling(view, pod, event))
    # Any other failure may pass, as when a volume has yet to leave another node.
    if failures and _unless_pulling(view, pod, failures[0]) != RETRYING:
        return PodCause(f"its pod is not set up: {failures[0].message}", quote=failures[0].message)
    return None


def _held_back(pod: Json) -> PodCause | None:
    """Names the scheduler or the readiness gate that has yet to answer. Neither leaves an event."""
    scheduler = text(pod, "spec", "schedulerName")
    if scheduler not in ("", "default-scheduler") and not condition(pod, "PodScheduled").holds:
        return PodCause(f"waiting for the scheduler {scheduler}")
    if condition(pod, "ContainersReady").holds:
        for gate in mappings(pod, "spec", "readinessGates"):
            if not condition(pod, text(gate, "conditionType")).holds:
                return PodCause(f"waiting for the readiness gate {gate['conditionType']}")
    return None


def _unless_pulling(view: View, pod: Json, failure: ClusterEvent) -> float:
    """Returns when it failed, or RETRYING if a pull has begun since, which the pod's status does not show."""
    pulls = events_of(view, pod, "reason=Pulling")
    return RETRYING if pulls and pulls[0].at > failure.at else failure.at


def _running_unready(view: View, pod: Json) -> PodCause | None:
    """Names a container whose probe fails, or else one that is only not ready yet."""
    causes = []
    for title, container in _containers(pod):
        if "running" in (container.get("state") or {}) and not container.get("ready"):
            probe = "startup" if container.get("started") is False else "readiness"
            began = start_of(view, container)
            failure = last_failure(view, pod, container, probe, began - ROUNDING / 2)
            state = "has not finished" if _must_end(pod, container) else "is running, but not ready"
            cause = PodCause(f"{title} {state}")
            if failure:
                cause = _failing(title, probe, answer_in(failure, pod))
            cause = replace(cause, restarts=container.get("restartCount", 0), log=_log(pod, container))
            causes.append((failure is None, cause))
    return min(causes, key=itemgetter(0))[1] if causes else None


def _failing(title: str, probe: str, answer: str) -> PodCause:
    if port := unknown_port_in(answer):
        return PodCause(
            f"{title} has no port named {port}, which its {probe} probe asks for", ALWAYS, quote=answer
        )
    what = f"{title} fails its {probe} probe"
    return PodCause(f"{what}: {RUNTIME_LAYERS.sub('', answer)}", quote=answer) if answer else PodCause(what)


def _unscheduled(view: View, pod: Json, why: str) -> PodCause:
    """Says why no node takes the pod. Only missing storage is definite, as an autoscaler may add a node."""
    if lack := lack_in(why, ALWAYS):
        return lack
    evidence = tuple(_unbound_claims(view, pod))
    for claim in claims_of(view, pod):
        if missing := missing_class(view, claim):
            return PodCause(missing, ALWAYS, evidence=evidence, is_lack=True)
    wanted = _wanted_labels(pod) if "node affinity/selector" in why else ""
    asked = f" on a node with {wanted}" if wanted else ""
    return PodCause(f"cannot be scheduled{asked}: {PREEMPTION.sub('', why)}", evidence=evidence, quote=why)


def _wanted_labels(pod: Json) -> str:
    """Spells the pod's node selector and its required node affinity."""

    def spelled(term: Fields) -> str:
        rules = [*mappings(term, "matchExpressions"), *mappings(term, "matchFields")]
        return ", ".join(
            f"{rule['key']} {text(rule, 'operator').lower()} {rule.get('values') or ''}".strip()
            for rule in rules
        )

    required = at(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    labels = [f"{label}={value}" for label, value in mapping(pod, "spec", "nodeSelector").items()]
    terms = " or ".join(map(spelled, mappings(required, "nodeSelectorTerms")))
    return ", ".join(filter(None, [*labels, terms]))


def _unbound_claims(view: View, pod: Json) -> Iterator[str]:
    for claim in claims_of(view, pod):
        if text(claim, "status", "phase") != "Bound":
            yield f"claim {claim['metadata']['name']} is not bound"
            yield from warnings_of(view, claim)


def judge_claim(view: View, claim: Json, own: Health) -> Health:
    selected_node = text(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    if own.status != "progressing" or selected_node:
        return own
    if lack := missing_class(view, claim):
        return Health("failed", f"not bound: {lack}", "failing", ALWAYS)
    classes = _find_class(view, claim)
    if classes is None:
        waits = bool(events_of(view, claim, f"reason={LATE_BINDING}"))
    else:
        waits = any(storage_class.get("volumeBindingMode") == LATE_BINDING for storage_class in classes)
    if waits:
        return Health("ready", "not bound until a pod uses it", "steady")
    unseen = ("no permission to read its storage class",) if classes is None else ()
    return replace(own, evidence=(*warnings_of(view, claim), *unseen))


def missing_class(view: View, claim: Json) -> str | None:
    """Says so if the claim waits for a class that does not exist.

    A volume that was made by hand needs no class, so only the controller's event shows that none fits.
    """
    name = text(claim, "spec", "storageClassName")
    if text(claim, "status", "phase") != "Pending" or not name or _find_class(view, claim):
        return None
    is_missed = any(event.message.endswith(f'"{name}" not found') for event in events_of(view, claim))
    return f"StorageClass {name} does not exist" if is_missed else None


def _find_class(view: View, claim: Json) -> list[Json] | None:
    """Asks for the class by name, which is all that a stack's Role allows. None means forbidden."""
    name = text(claim, "spec", "storageClassName")
    return view.find_if_allowed(Collection(STORAGE_CLASSES, name=name), named(name)) if name else []
