"""A verdict, with what to expect of waiting longer."""

import math
from dataclasses import dataclass
from typing import Literal

from tasklib.events import Status

#: steady:    it passes.
#: moving:    it may yet become ready, and so cure others.
#: following: it is not ready, but only mirrors others, as an autoscaler does its target.
#: failing:   it definitely fails, though a retry could succeed.
#: final:     waiting cannot help.
Trend = Literal["steady", "moving", "following", "failing", "final"]

#: Values of `Outlook.at` for a failure whose retry is under way, and for one that shows no retries.
RETRYING = -math.inf
ALWAYS = math.inf


@dataclass(frozen=True)
class LogSource:
    namespace: str
    pod: str
    container: str
    previous: bool = False


@dataclass(frozen=True)
class Outlook:
    status: Status
    message: str
    trend: Trend
    #: When it became steady, or when the attempt that failed last began.
    at: float = -math.inf
    evidence: tuple[str, ...] = ()
    logs: tuple[LogSource, ...] = ()
    addresses: tuple[str, ...] = ()
    advisory: bool = False
    namespaced: bool = True
    #: What to report instead, should the time run out.
    at_deadline: tuple[Status, str] | None = None

    @property
    def passes(self) -> bool:
        return self.status not in ("progressing", "failed")


def ready(message: str) -> Outlook:
    return Outlook("ready", message, "steady")


def pending(message: str, at_deadline: str | None = None) -> Outlook:
    return Outlook(
        "progressing", message, "moving", at_deadline=("progressing", at_deadline) if at_deadline else None
    )


def lost(message: str) -> Outlook:
    return Outlook("failed", message, "final")
