"""A verdict is what a rule answers. A sign is one piece of evidence about a custom resource."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from tasklib.events import Cause, Status

LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Verdict:
    status: Status
    message: str
    cause: Cause | None = None


EXISTS = Verdict("ready", "exists")
UNSEEN = Verdict("progressing", "waiting for its controller to see it")
BEHIND = Verdict("progressing", "waiting for its controller to see the latest change")


class Rank(IntEnum):
    """How much a sign weighs. The ranks are listed strongest first, and the strongest sign decides."""

    STALE = auto()  # The status describes an earlier spec, so even a failure may be out of date.
    FAILED = auto()  # The controller has given up.
    PAUSED = auto()
    BROKEN = auto()  # A phase names an error, which the controller may retry.
    NOT_READY = auto()  # The object as a whole is not ready.
    READY = auto()  # The object as a whole is ready, whatever its parts say.
    PART_NOT_READY = auto()
    PART_READY = auto()
    HINT = auto()  # Something suggests that it is not ready. This counts only if nothing else does.


STATUS: dict[Rank, Status] = {
    Rank.FAILED: "failed",
    Rank.PAUSED: "suspended",
    Rank.READY: "ready",
    Rank.PART_READY: "ready",
}


@dataclass(frozen=True)
class Sign:
    rank: Rank
    message: str
    #: The message starts with the name of the field that it is about.
    names_field: bool = False

    @property
    def verdict(self) -> Verdict:
        return verdict(STATUS.get(self.rank, "progressing"), self.message)


def verdict(status: Status, *parts: str) -> Verdict:
    """Join the parts into one short line: controllers put whole stack traces in their messages."""
    line = " ".join(": ".join(part for part in parts if part).split())
    return Verdict(status, line if len(line) <= LONGEST_MESSAGE else line[: LONGEST_MESSAGE - 1] + "…")


def as_part(signs: Iterable[Sign], *, vital: bool = False) -> Iterator[Sign]:
    """Weaken what a part says of itself into evidence about the whole object.

    A part never fails or pauses the whole. Only the error of a `vital` part outweighs Ready=True.
    """
    for sign in signs:
        if vital and sign.rank in (Rank.FAILED, Rank.BROKEN):
            yield replace(sign, rank=Rank.BROKEN)
        elif sign.rank is Rank.READY:
            yield replace(sign, rank=Rank.PART_READY)
        elif sign.rank is not Rank.PAUSED:
            yield replace(sign, rank=max(sign.rank, Rank.PART_NOT_READY))
