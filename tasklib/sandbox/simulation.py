"""Works out the status that a kubelet or a load balancer would report for an object."""

import math
from datetime import UTC, datetime
from ipaddress import IPv4Network

from tasklib.kube.client import Json

NODE_NAME = "sandbox"
READY_AFTER = "invoke-pulumi/ready-after"
LONGEST_DELAY = 86400.0
DELAYED = f"Held back by the annotation {READY_AFTER}."

# These ranges are reserved for benchmarks and documentation, so the internet does not route them.
SERVICE_NETWORK = IPv4Network("198.19.0.0/17")
POD_NETWORK = IPv4Network("198.19.128.0/17")
LOAD_BALANCER_NETWORK = IPv4Network("192.0.2.0/24")
HOST_IP = "198.51.100.1"


def node(version: str, now: datetime) -> Json:
    room = {"pods": "10000", "cpu": "10000", "memory": "100Ti", "ephemeral-storage": "100Ti"}
    labels = {
        "kubernetes.io/hostname": NODE_NAME,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    ready = {**_condition("Ready", True, now), "reason": "Simulated", "message": "It runs no containers."}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": NODE_NAME, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": "amd64"},
        },
    }


def ready_after(pod: Json) -> float:
    """Returns the seconds that the annotation asks for. Raises ValueError if it is not such a number."""
    text = pod["metadata"].get("annotations", {}).get(READY_AFTER, "0")
    try:
        seconds = float(text.strip().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= LONGEST_DELAY:
        raise ValueError(f"{READY_AFTER} must be a number of seconds up to {LONGEST_DELAY:.0f}, not {text!r}")
    return seconds


def is_delayed(pod: Json) -> bool:
    return any(condition.get("message") == DELAYED for condition in pod["status"].get("conditions", ()))


def started(pod: Json, now: datetime) -> Json:
    """Returns the status of a pod that the node sees for the first time."""
    address = _address(POD_NETWORK, pod)
    placed = {"startTime": _stamp(now), "hostIP": HOST_IP, "podIP": address, "podIPs": [{"ip": address}]}
    try:
        delay = ready_after(pod)
    except ValueError as error:
        waiting = {"waiting": {"reason": "CreateContainerConfigError", "message": str(error)}}
        containers = [_container(container, waiting, False) for container in pod["spec"]["containers"]]
        return {**placed, "containerStatuses": containers}
    status = _running(pod, now, now, ready=False) if delay else settled(pod, now, now)
    return placed | status


def settled(pod: Json, start: datetime, now: datetime) -> Json:
    """Returns a pod's final status, which is complete for a Job's pod and ready for any other."""
    if not any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ())):
        return _running(pod, start, now, ready=True)
    done = _completed(start, now)
    spec = pod["spec"]
    return {
        "phase": "Succeeded",
        "conditions": _conditions(False, start, now, reason="PodCompleted"),
        "initContainerStatuses": [_container(init, done, True) for init in spec.get("initContainers", ())],
        "containerStatuses": [_container(container, done, False) for container in spec["containers"]],
    }


def load_balancer(obj: Json) -> Json | None:
    """Returns the status for a Service or Ingress that is waiting for an address."""
    spec = obj.get("spec", {})
    # A Service that names a class is for that controller alone, as in a cloud.
    wants = obj["kind"] == "Ingress" or (
        spec.get("type") == "LoadBalancer" and "loadBalancerClass" not in spec
    )
    if not wants or obj["status"].get("loadBalancer", {}).get("ingress"):
        return None
    return {"loadBalancer": {"ingress": [{"ip": _address(LOAD_BALANCER_NETWORK, obj)}]}}


def _running(pod: Json, start: datetime, now: datetime, *, ready: bool) -> Json:
    running = {"running": {"startedAt": _stamp(start)}}
    done = _completed(start, start)
    why = (None, None) if ready else ("ContainersNotReady", DELAYED)
    return {
        "phase": "Running",
        "conditions": _conditions(ready, start, now, *why),
        "initContainerStatuses": [
            _container(container, running if container.get("restartPolicy") == "Always" else done, True)
            for container in pod["spec"].get("initContainers", ())
        ],
        "containerStatuses": [
            _container(container, running, ready) for container in pod["spec"]["containers"]
        ],
    }


def _conditions(
    ready: bool, start: datetime, now: datetime, reason: str | None, message: str | None = None
) -> list[Json]:
    # In a patch, None removes an earlier reason and message.
    why = {"reason": reason, "message": message}
    readiness = [{**_condition(kind, ready, now), **why} for kind in ("ContainersReady", "Ready")]
    return [_condition("Initialized", True, start), *readiness]


def _condition(kind: str, holds: bool, since: datetime) -> Json:
    return {"type": kind, "status": str(holds), "lastTransitionTime": _stamp(since)}


def _container(container: Json, state: Json, ready: bool) -> Json:
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state,
        "ready": ready,
        "started": "running" in state,
        "restartCount": 0,
    }


def _completed(start: datetime, end: datetime) -> Json:
    times = {"startedAt": _stamp(start), "finishedAt": _stamp(end)}
    return {"terminated": {"exitCode": 0, "reason": "Completed", **times}}


def _address(network: IPv4Network, obj: Json) -> str:
    """Picks an address by the object's revision, which counts up, so the node has nothing to remember."""
    return str(network[1 + int(obj["metadata"]["resourceVersion"]) % (network.num_addresses - 2)])


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
