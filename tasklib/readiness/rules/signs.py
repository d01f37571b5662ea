"""One piece of evidence about a custom resource, and how much it counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from tasklib.events import Status
from tasklib.readiness.rules.verdict import Verdict, verdict


class Rank(IntEnum):
    """The sign of the lowest rank decides."""

    STALE = auto()  # its summary is of an earlier spec, so a failure may be too
    FAILED = auto()  # it says that it has given up
    PAUSED = auto()
    NOT_READY = auto()  # it says so of itself as a whole
    READY = auto()  # likewise
    PART_NOT_READY = auto()
    PART_READY = auto()
    HINT = auto()  # suggests that it is not ready, and counts only when nothing else does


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

    @property
    def verdict(self) -> Verdict:
        return verdict(STATUS.get(self.rank, "progressing"), self.message)


def as_part(sign: Sign) -> Iterator[Sign]:
    """What a part says of itself is weaker evidence about the whole, and a paused part is none."""
    if sign.rank in (Rank.STALE, Rank.FAILED, Rank.NOT_READY):
        yield Sign(Rank.PART_NOT_READY, sign.message)
    elif sign.rank is Rank.READY:
        yield Sign(Rank.PART_READY, sign.message)
    elif sign.rank is not Rank.PAUSED:
        yield sign
