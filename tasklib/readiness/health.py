"""What is known of an object or a check: a rule's verdict, and its health with all that explains it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from tasklib.events import FindingCause, Status

#: steady:    it passes.
#: moving:    it may yet become ready, which may fix other objects too.
#: following: it is not ready, but only mirrors others, as an autoscaler does its target.
#: failing:   it definitely fails, though a retry could succeed.
#: final:     waiting cannot help.
Trend = Literal["steady", "moving", "following", "failing", "final"]

#: `Health.at` has this value while a failed attempt is being retried, so the failure is never recent.
RETRYING = -math.inf
#: It has this value for a failure whose attempts cannot be dated, so the failure is always recent.
ALWAYS = math.inf
LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Verdict:
    """What a rule says of one object, from that object alone."""

    status: Status
    message: str
    cause: FindingCause | None = None


EXISTS = Verdict("ready", "exists")
UNSEEN = Verdict("progressing", "waiting for its controller to see it")
BEHIND = Verdict("progressing", "waiting for its controller to see the latest change")


@dataclass(frozen=True)
class LogSource:
    namespace: str
    pod: str
    container: str
    previous: bool = False
    #: If not, the container is only slow to become ready.
    crashed: bool = False


@dataclass(frozen=True)
class Health:
    status: Status
    message: str
    trend: Trend
    #: The time at which it became steady, or at which the last failed attempt began.
    at: float = -math.inf
    evidence: tuple[str, ...] = ()
    logs: tuple[LogSource, ...] = ()
    addresses: tuple[str, ...] = ()
    advisory: bool = False
    namespaced: bool = True
    #: If the time runs out, this status and message are reported instead.
    at_deadline: tuple[Status, str] | None = None
    #: These lines say how to get an `unverified` kind verified. The last one differs between its objects.
    advice: tuple[str, ...] = ()
    leftovers: tuple[str, ...] = ()
    #: The time at which the kubelet tries again, if it has said so.
    retry_at: float = -math.inf
    cause: FindingCause | None = None
    #: These arguments of kubectl would remove the cause.
    kubectl: tuple[str, ...] = ()
    #: The message says no more than that the object exists, so any other message replaces it.
    only_exists: bool = False
    #: A container has crashed, or the pods that would show it may not be read.
    may_be_crashing: bool = False

    @property
    def passes(self) -> bool:
        return self.status not in ("progressing", "failed")


@dataclass(frozen=True)
class Flaw:
    """Something wrong that an object's own status does not show. Unless it is definite, it is a doubt."""

    message: str
    definite: bool = False
    cause: FindingCause | None = None


def with_problems(health: Health, problems: Iterable[Flaw]) -> Health:
    """Adds the problems to the health. A definite one fails it for now, and a doubt leaves it unverified."""
    ordered = sorted(dict.fromkeys(problems), key=lambda problem: not problem.definite)
    if not ordered:
        return health
    first, *rest = (problem.message for problem in ordered)
    evidence = (*health.evidence, *rest)
    if ordered[0].definite:
        return Health(
            "failed", first, "failing", ALWAYS, evidence, addresses=health.addresses, cause=ordered[0].cause
        )
    if health.at_deadline and health.at_deadline[0] in ("ready", "unverified"):
        doubted = f"{health.at_deadline[1]}; {first}"
        return replace(health, at_deadline=("unverified", doubted), evidence=evidence)
    if not health.passes:
        return replace(health, evidence=(*health.evidence, first, *rest))
    message = first if health.only_exists else f"{health.message}; {first}"
    return replace(health, status="unverified", message=message, evidence=evidence, only_exists=False)


def ready(message: str) -> Health:
    return Health("ready", message, "steady")


def pending(message: str, at_deadline: str | None = None) -> Health:
    return Health(
        "progressing", message, "moving", at_deadline=("progressing", at_deadline) if at_deadline else None
    )


def failed(message: str, cause: FindingCause | None = None) -> Health:
    return Health("failed", message, "final", cause=cause)


def verdict(status: Status, *parts: str) -> Verdict:
    """Joins the parts into one short line: controllers put whole stack traces in their messages."""
    line = " ".join(": ".join(part for part in parts if part).split())
    return Verdict(status, line if len(line) <= LONGEST_MESSAGE else line[: LONGEST_MESSAGE - 1] + "…")
