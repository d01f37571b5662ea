"""What the names that controllers choose say about health: condition types, reasons and phases."""

import re
from enum import Enum, auto


class Sense(Enum):
    FAILED = auto()  # Failed, Stalled: the controller has given up
    TROUBLE = auto()  # Degraded, ReconcileError: wrong, but it may be retried
    LACKING = auto()  # NotReady, Unknown, Warning: short of good, without an error
    PAUSED = auto()
    BUSY = auto()  # Pending, Upgrading
    ONGOING = auto()  # any other -ing word: usually a transition, sometimes the object's purpose
    DONE = auto()  # Ready, Succeeded
    GOOD = auto()  # Running, Synced: as it should be, though it may not be all there is to say


ERRORS = (Sense.FAILED, Sense.TROUBLE)
FINE = (Sense.DONE, Sense.GOOD)
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Vocabulary:
    """Whole words, where * stands for any letters."""

    def __init__(self, entries: str) -> None:
        self._pattern = re.compile("|".join(entries.replace("*", "[a-z]*").split()))

    def has(self, *candidates: str) -> bool:
        return any(map(self._pattern.fullmatch, candidates))


NEGATION = Vocabulary("not no non out without")
FAILED = Vocabulary("failed fatal stalled aborted denied rejected cancel*ed terminal unrecoverable")
TROUBLE = Vocabulary("""
    fail faili* failure* fails err error* exception degrad* invalid unhealthy unavailable unreachable
    unschedulable unsuccessful unable cannot missing lost broken crash* conflict* timeout timed exceeded
    expired refused forbidden unauthorized unsupported incompatible insufficient blocked stuck offline
    down disconnected red critical problem* backoff mismatch* corrupt* fault* bad misconfig* impaired dead
    evicted revoked terminated killed orphan* pressure violat* exhausted recoverable abnormal unstable
""")
LACKING = Vocabulary("""
    unknown warn warning* yellow partial* notready unready incomplete inconclusive inconsistent unbound
    unsynced unresolved uninitialized outdated stale
""")
PAUSED = Vocabulary("paused suspended hibernated hibernation stopped halted")
WAITING = Vocabulary("pending wait waiting awaiting queued")
BUSY = Vocabulary("""
    progress progressing inprogress reconciling creating provisioning initializing initialising init
    installing deploying starting restarting updating upgrading scaling resizing rolling migrating
    restoring recovering preparing configuring applying building issuing syncing retry* bootstrapping
    deleting terminating stopping pausing draining modifying submitted requested
""")
DONE = Vocabulary("ready available healthy succe* complete completed done finished")
GOOD = Vocabulary("""
    ok okay green active running online up bound established deployed installed provisioned created
    applied sync synced synchronized reconciled accepted admitted approved programmed resolved valid
    validated verified issued connected configured attached published stable serving listening watching
    operational working passed passing normal live exported processed allocated current
""")


def words(name: str) -> list[str]:
    """NotReady, not_ready and NOT READY are the same two words."""
    return [word.lower() for word in WORD.findall(name)]


def sense(name: str) -> Sense | None:
    parts = words(name)
    if not parts:
        return None
    if FAILED.has(*parts) or TROUBLE.has(*parts):
        if NEGATION.has(*parts[-2:-1]):  # NoErrors, ClusterNotDegraded
            return Sense.GOOD
        return Sense.FAILED if FAILED.has(*parts) else Sense.TROUBLE
    if NEGATION.has(*parts):
        return None if PAUSED.has(parts[-1]) or BUSY.has(parts[-1]) else Sense.LACKING
    return plain_sense(parts)


def plain_sense(parts: list[str]) -> Sense | None:
    """The order settles mixed names: WaitingForReady is busy, and ProvisioningComplete is done."""
    order = (
        (PAUSED.has(*parts), Sense.PAUSED),
        (WAITING.has(*parts), Sense.BUSY),
        (LACKING.has(*parts), Sense.LACKING),
        (DONE.has(parts[-1]), Sense.DONE),
        (BUSY.has(parts[0], parts[-1]) or parts == ["new"], Sense.BUSY),
        (any(word.endswith("ing") and not GOOD.has(word) for word in (parts[0], parts[-1])), Sense.ONGOING),
        (DONE.has(*parts) or GOOD.has(*parts), Sense.GOOD),
    )
    return next((meaning for matches, meaning in order if matches), None)
