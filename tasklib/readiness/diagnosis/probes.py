"""Says how long a new container must stay up, and what its probes answer, which only events record."""

import re

from tasklib.kube.client import Json
from tasklib.kube.fields import Fields, count, mapping, mappings, text
from tasklib.kube.references import (
    containers_of,
    pod_spec_of,
    statuses_of,
)
from tasklib.readiness.cache import USUAL_SETTLE, View
from tasklib.readiness.diagnosis.related import ClusterEvent, events_of, is_simulated

#: Without a readiness or startup probe, a container counts as ready before it has done anything.
UNPROBED_SETTLE = 10.0
LONGEST_SETTLE = 60.0
#: The kubelet's event reaches the API server within this many seconds.
EVENT_DELAY = 1.0
#: For this long after a container has started, a failure of its liveness probe is looked for.
WATCHED_FOR = 300.0


def settle_time(container: Fields) -> float:
    """Returns how long the container must stay up if `settle` is not set. That covers one liveness try."""
    is_probed = container.get("readinessProbe") or container.get("startupProbe")
    least = USUAL_SETTLE if is_probed else UNPROBED_SETTLE
    liveness = mapping(container, "livenessProbe")
    if not liveness or is_tried_late(container):
        return least
    return max(least, min(count(liveness, "initialDelaySeconds") + _between_tries(liveness), LONGEST_SETTLE))


def is_tried_late(container: Fields) -> bool:
    """Tells whether the first try of the liveness probe is too far off to be waited for."""
    return count(container, "livenessProbe", "initialDelaySeconds") >= LONGEST_SETTLE


def settle_time_of(view: View, workload: Fields) -> float:
    if not view.settles_by_probes:
        return view.settle
    return max(map(settle_time, containers_of(pod_spec_of(workload))), default=view.settle)


def watch_time_of(view: View, workload: Fields) -> float:
    """Returns for how long such pods may be failing while their workload's status looks fine."""
    has_liveness = any(container.get("livenessProbe") for container in containers_of(pod_spec_of(workload)))
    return WATCHED_FOR if has_liveness and view.settles_by_probes else settle_time_of(view, workload)


def is_settling(view: View, pod: Json) -> bool:
    by_probes = view.settles_by_probes and not is_simulated(pod)
    for status in statuses_of(pod):
        container = declared_as(pod, status)
        if view.is_within(settle_time(container) if by_probes else view.settle, start_of(view, status)):
            return True
        # The liveness probe waits for the startup probe, which has passed by the time the pod is ready.
        if by_probes and container.get("startupProbe") and container.get("livenessProbe"):
            pause = _between_tries(mapping(container, "livenessProbe"))
            if view.is_within(pause, view.moment(ready_since(pod))):
                return True
    return False


def ready_since(pod: Json) -> str:
    """Returns the timestamp at which the pod's Ready condition last changed."""
    readiness = (entry for entry in mappings(pod, "status", "conditions") if entry.get("type") == "Ready")
    return text(next(readiness, None), "lastTransitionTime")


def last_failure(view: View, pod: Json, status: Fields, probe: str, since: float) -> ClusterEvent | None:
    """Finds the latest failure after `since` of this container's readiness, liveness or startup probe."""
    for event in events_of(view, pod):
        is_ours = event.reason == "Unhealthy" and event.container == status["name"]
        if is_ours and event.message.lower().startswith(probe) and event.at > since:
            return event
    return None


def answer_in(failure: ClusterEvent | None, pod: Json) -> str:
    """Returns what the probe answered. It lacks the pod's address, or no two replicas would fail alike."""
    answer = failure.message.partition(":")[2].strip() if failure else ""
    address = text(pod, "status", "podIP")
    return answer.replace(address, "POD_IP") if address else answer


def unknown_port_in(answer: str) -> str | None:
    """Gives the name of a port that the kubelet could not find. Such a probe neither passes nor kills."""
    found = re.fullmatch(r'strconv\.Atoi: parsing "(.+)": invalid syntax|port (\S+) not found', answer)
    return found and (found[1] or found[2])


def find_kill(view: View, pod: Json, status: Fields, since: float) -> tuple[str, ClusterEvent] | None:
    """Finds the probe for whose failure the kubelet has stopped the container after `since`."""
    container = declared_as(pod, status)
    for probe in ("liveness", "startup"):
        for event in events_of(view, pod, "reason=Killing") if container.get(f"{probe}Probe") else ():
            is_ours = event.container == status["name"] and f"failed {probe} probe" in event.message
            if is_ours and event.at > since:
                return probe, event
    return None


def open_liveness_failure(view: View, pod: Json, status: Fields) -> ClusterEvent | None:
    """Finds a failure of a new container's liveness probe that no later try can have made up for."""
    liveness, start = mapping(declared_as(pod, status), "livenessProbe"), start_of(view, status)
    if not (liveness and view.settle and view.is_within(WATCHED_FOR, start)):
        return None
    failure = last_failure(view, pod, status, "liveness", start)
    if failure is None or unknown_port_in(answer_in(failure, pod)):
        return failure
    # A try that succeeds leaves no event, and a container that is being stopped is tried no more.
    is_open = view.is_within(_between_tries(liveness), failure.at) or find_kill(view, pod, status, start)
    return failure if is_open else None


def _between_tries(probe: Fields) -> float:
    pause = count(probe, "periodSeconds", default=10) + count(probe, "timeoutSeconds", default=1)
    return min(pause, LONGEST_SETTLE) + EVENT_DELAY


def declared_as(pod: Json, status: Fields) -> Fields:
    return next((found for found in containers_of(pod["spec"]) if found["name"] == status["name"]), {})


def start_of(view: View, status: Fields) -> float:
    return view.moment(text(status, "state", "running", "startedAt"))
