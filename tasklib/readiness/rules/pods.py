"""One pod."""

from tasklib.readiness.rules.fields import Fields, condition, count, mappings, number, text
from tasklib.readiness.rules.verdict import Verdict, verdict


def pod(obj: Fields) -> Verdict:
    phase = text(obj, "status", "phase")
    containers = mappings(obj, "status", "initContainerStatuses") + mappings(
        obj, "status", "containerStatuses"
    )
    if phase == "Succeeded":
        return Verdict("ready", "completed")
    if phase == "Failed":
        exits = (exit_of(container, "state") for container in containers)
        cause = text(obj, "status", "message") or next(filter(None, exits), text(obj, "status", "reason"))
        return verdict("failed", cause or "the pod failed")
    for container in containers:
        if failure := cannot_start(container):
            return failure
    readiness, scheduling = condition(obj, "Ready"), condition(obj, "PodScheduled")
    if phase == "Running" and readiness.holds:
        return Verdict("ready", "running and ready")
    if scheduling.holds is False:
        # Not a failure: an autoscaler may yet add a node.
        return verdict("progressing", "not scheduled", scheduling.why)
    return verdict(
        "progressing", "running, but not ready" if phase == "Running" else "not running yet", readiness.why
    )


def cannot_start(container: Fields) -> Verdict | None:
    """The kubelet has tried this container and reports an error, such as ErrImagePull or CrashLoopBackOff."""
    reason = text(container, "state", "waiting", "reason")
    if not (reason.startswith(("Err", "Invalid")) or reason.endswith(("Error", "BackOff"))):
        return None
    if reason == "CrashLoopBackOff" and (last_exit := exit_of(container, "lastState")):
        restarts = count(container, "restartCount")
        return verdict("failed", f"{last_exit}, {restarts} restart{'' if restarts == 1 else 's'}")
    detail = text(container, "state", "waiting", "message")
    return verdict("failed", f"container {text(container, 'name')}", reason, detail)


def exit_of(container: Fields, state: str) -> str:
    code = number(container, state, "terminated", "exitCode")
    if text(container, state, "terminated", "reason") == "OOMKilled":
        return f"container {text(container, 'name')} ran out of memory"
    return f"container {text(container, 'name')} exited with {code}" if code else ""
