"""One piece of evidence about a custom resource, and how much it counts."""

from dataclasses import dataclass
from enum import IntEnum

from tasklib.events import Status
from tasklib.readiness.rules.verdict import Verdict, verdict


class Rank(IntEnum):
    """The sign of the lowest rank decides."""

    FAILED = 1  # it says that it has given up
    PAUSED = 2
    NOT_READY = 3  # it says so of itself as a whole
    READY = 4  # likewise
    PART_NOT_READY = 5
    PART_READY = 6
    HINT = 7  # suggests that it is not ready, and counts only when nothing else does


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
