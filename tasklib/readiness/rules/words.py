"""What the names that controllers choose say about health: condition types, reasons and phases."""

import re
from enum import Enum, auto
from itertools import pairwise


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
VENDOR_PREFIX = re.compile(r"^\S*[./](?=[A-Za-z])")


class Vocabulary:
    """Whole words, where * stands for any letters."""

    def __init__(self, entries: str) -> None:
        self._pattern = re.compile("|".join(entries.replace("*", "[a-z]*").split()))

    def has(self, *candidates: str) -> bool:
        return any(map(self._pattern.fullmatch, candidates))


NEGATION = Vocabulary("not no non out without")
FAILED = Vocabulary("failed fatal stalled aborted denied rejected cancel*ed unrecoverable")
TROUBLE = Vocabulary("""
    fail failing fails err error* exception degrad* invalid unhealthy unavailable unreachable unschedulable
    unsuccessful unable cannot missing lost broken crash* conflicted conflicting timed exceeded expired
    refused forbidden unauthorized unsupported incompatible insufficient blocked stuck offline
    disconnected mismatch* corrupt* faulted faulty bad misconfig* impaired evicted revoked terminated
    killed orphan* violat* exhausted recoverable abnormal unstable
""")
#: Trouble, unless they only name a thing that is fine: FailureDomainsReady, DeadLetterSinkResolved.
TROUBLE_NOUNS = Vocabulary(
    "failure* fault conflict conflicts timeout backoff dead problem* pressure critical fallback"
)
LACKING = Vocabulary("""
    unknown warn warning* yellow partial* notready unready incomplete inconclusive inconsistent unbound
    unsynced unresolved uninitialized outdated stale submitted requested
""")
PAUSED = Vocabulary("paused suspended hibernated hibernation stopped halted")
WAITING = Vocabulary("pending wait waiting awaiting queued")
BUSY = Vocabulary("""
    progress progressing inprogress reconciling creating provisioning initializing initialising init
    installing deploying starting restarting updating upgrading scaling resizing rolling migrating
    restoring recovering preparing configuring applying building issuing syncing retry* bootstrapping
    deleting terminating stopping pausing draining modifying
""")
DONE = Vocabulary("ready available healthy succe* complete completed done finished")
GOOD = Vocabulary("""
    ok okay green active running online up bound established deployed installed provisioned created
    applied sync synced synchronized reconciled accepted admitted approved programmed resolved valid
    validated verified issued connected configured attached published stable serving listening watching
    operational working passed passing normal live exported processed allocated current
""")


#: These mean nothing inside a longer name: ScaledDown, RedHatCatalog, NewReplicaSetAvailable.
ALONE = {"down": Sense.TROUBLE, "red": Sense.TROUBLE, "new": Sense.BUSY, "terminal": Sense.FAILED}


def words(name: str) -> list[str]:
    """NotReady, not_ready and NOT READY are the same two words."""
    return [word.lower() for word in WORD.findall(name)]


def sense(name: str) -> Sense | None:
    parts = words(VENDOR_PREFIX.sub("", name))
    if not parts:
        return None
    if len(parts) == 1 and parts[0] in ALONE:
        return ALONE[parts[0]]
    return error_sense(parts) or (negated_sense(parts) if NEGATION.has(*parts) else plain_sense(parts))


def error_sense(parts: list[str]) -> Sense | None:
    ends_well = DONE.has(parts[-1]) or GOOD.has(parts[-1])
    for before, word in pairwise(["", *parts]):
        if FAILED.has(word) or TROUBLE.has(word) or (TROUBLE_NOUNS.has(word) and not ends_well):
            if NEGATION.has(before):  # NoErrors, ClusterNotDegraded
                return Sense.GOOD
            return Sense.FAILED if FAILED.has(*parts) else Sense.TROUBLE
    return None


def negated_sense(parts: list[str]) -> Sense | None:
    """NotReady and NoPodsAvailable lack something. NotPaused and NoWarnings do not."""
    last = parts[-1]
    if PAUSED.has(last) or BUSY.has(last) or LACKING.has(last) or last in ("required", "needed"):
        return None
    return Sense.LACKING if "not" in parts or DONE.has(*parts) or GOOD.has(*parts) else None


def plain_sense(parts: list[str]) -> Sense | None:
    """The order settles mixed names: WaitingForReady is busy, and ProvisioningComplete is done."""
    first, last = parts[0], parts[-1]
    order = (
        (PAUSED.has(*parts), Sense.PAUSED),
        (WAITING.has(*parts), Sense.BUSY),
        (LACKING.has(*parts), Sense.LACKING),
        (DONE.has(last), Sense.DONE),
        (GOOD.has(last) and last != "up", Sense.GOOD),
        (BUSY.has(last), Sense.BUSY),
        (any(word.endswith("ing") and not GOOD.has(word) for word in (first, last)), Sense.ONGOING),
        (DONE.has(*parts) or GOOD.has(*parts), Sense.GOOD),
    )
    return next((meaning for matches, meaning in order if matches), None)
