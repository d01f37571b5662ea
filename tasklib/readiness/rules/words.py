"""Tells what the words in a custom resource's status say about health, and how much such a sign weighs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from itertools import pairwise

from tasklib.events import Status
from tasklib.readiness.health import Verdict, verdict


class Sense(Enum):
    FAILED = auto()  # The controller has given up: Failed, Stalled.
    TROUBLE = auto()  # Something is wrong, but may be retried: Degraded, ReconcileError.
    LACKING = auto()  # It is short of good, without an error: NotReady, Unknown, Warning.
    PAUSED = auto()
    BUSY = auto()  # It is on its way: Pending, Upgrading.
    ONGOING = auto()  # Any other word in -ing is usually a transition, but may be the object's purpose.
    STEP = auto()  # It has passed a step, which does not show that it works: Created, Scheduled.
    DONE = auto()  # It works, or has finished well: Ready, Succeeded.
    GOOD = auto()  # It is as it should be, though there may be more to say: Running, Synced.


ERRORS = (Sense.FAILED, Sense.TROUBLE)
FINE = (Sense.DONE, Sense.GOOD)
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
VENDOR_PREFIX = re.compile(r"^\S*[./](?=[A-Za-z])")
#: These phrases mean something other than their words do, so each is read as one word.
PHRASE = re.compile(
    r"\b(up to date|out of|not found|no matching|back off|rolled (back|out)|shut down|dead letter)\b"
)


class Vocabulary:
    """Holds a set of whole words, in which * stands for any letters."""

    def __init__(self, entries: str) -> None:
        self._pattern = re.compile("|".join(entries.replace("*", "[a-z]*").split()))

    def has(self, *candidates: str) -> bool:
        return any(map(self._pattern.fullmatch, candidates))


NEGATION = Vocabulary("not no non outof without")
FAILED = Vocabulary("*failed fatal stalled aborted denied rejected cancel*ed unrecoverable")
TROUBLE = Vocabulary("""
    fail failing fails err error* *error exception degrad* invalid unhealthy unavailable unreachable
    unschedulable unsuccessful unable cannot missing notfound lost broken crash* conflicted conflicting timed
    timedout exceeded expired refused forbidden unauthorized unsupported incompatible insufficient blocked
    stuck offline disconnected mismatch* corrupt* faulted faulty bad misconfig* malformed impaired evicted
    revoked terminated killed oomkilled orphan* violat* exhausted recoverable abnormal unstable rolledback
    inaccessible unresponsive inoperable
""")
#: These are trouble too, unless they only name something that is fine, as in FailureDomainsReady.
TROUBLE_NOUNS = Vocabulary(
    "failure* fault conflict conflicts timeout backoff dead problem* pressure critical fallback"
)
LACKING = Vocabulary("""
    unknown warn warning* yellow partial* notready incomplete inconclusive inconsistent noncompliant
    outofsync outdated stale submitted requested approval nomatching
""")
PAUSED = Vocabulary("paused suspended hibernated hibernation stopped halted shutdown")
WAITING = Vocabulary("pending wait waiting awaiting queued enqueued")
BUSY = Vocabulary("""
    progress progressing inprogress reconciling creating provisioning initializing initialising init
    installing deploying starting restarting updating upgrading scaling resizing rolling migrating
    restoring recovering preparing configuring applying building issuing syncing retry* bootstrapping
    deleting terminating stopping pausing draining modifying promoting finali[sz]ing replacing resuming
""")
STEP = Vocabulary("""
    created initiali[sz]ed scheduled started launched registered allocated approved validated configured
""")
DONE = Vocabulary("ready available healthy success* succeed succeeded complete completed done finished")
GOOD = Vocabulary("""
    ok okay green active running online up uptodate bound established deployed installed provisioned
    applied sync synced insync synchroni[sz]ed reconciled accepted admitted programmed resolved valid
    verified issued connected attached published stable serving listening watching streaming operational
    working passed passing normal live exported processed current promoted rolledout compliant enforced
    reachable discoverable latest replicating mirroring
""")
#: These have their sense only as a whole name, and not inside ScaledDown or NewReplicaSetAvailable.
ALONE = {
    "down": Sense.TROUBLE,
    "red": Sense.TROUBLE,
    **dict.fromkeys(("new", "initial", "bootstrap", "upgrade", "scale"), Sense.BUSY),
    "terminal": Sense.FAILED,
    **dict.fromkeys(("enabled", "exists", "updated"), Sense.GOOD),
}
#: These name work on the side. A database whose last backup failed still serves.
CHORE = Vocabulary("backup* snapshot* checkpoint* savepoint* archiv* maintenance telemetry")


def words(name: str) -> list[str]:
    """Splits a name in any letter case, so that NotReady, not_ready and NOT READY give the same words."""
    spaced = " ".join(WORD.findall(name)).lower()
    return PHRASE.sub(lambda phrase: phrase[0].replace(" ", ""), spaced).split()


def sense(name: str) -> Sense | None:
    """Returns what a name says about health, or None if the vocabulary does not know."""
    parts = words(VENDOR_PREFIX.sub("", name))
    if not parts:
        return None
    if len(parts) == 1 and parts[0] in ALONE:
        return ALONE[parts[0]]
    return error_sense(parts) or (negated_sense(parts) if NEGATION.has(*parts) else plain_sense(parts))


def is_positive(*parts: str) -> bool:
    return DONE.has(*parts) or GOOD.has(*parts) or STEP.has(*parts)


def error_sense(parts: list[str]) -> Sense | None:
    """Returns the sense of the first word of error, if any. A negated one, as in NoErrors, is good."""
    for before, word in pairwise(["", *parts]):
        if FAILED.has(word) or TROUBLE.has(word) or (TROUBLE_NOUNS.has(word) and not is_positive(parts[-1])):
            if NEGATION.has(before):
                return Sense.GOOD
            return Sense.FAILED if FAILED.has(*parts) else Sense.TROUBLE
    return None


def negated_sense(parts: list[str]) -> Sense | None:
    """Returns the sense of a negated name: NotReady lacks something, but NotPaused and NoWarnings do not."""
    last = parts[-1]
    if PAUSED.has(last) or BUSY.has(last) or LACKING.has(last) or last in ("required", "needed"):
        return None
    return Sense.LACKING if "not" in parts or "outof" in parts or is_positive(*parts) else None


def plain_sense(parts: list[str]) -> Sense | None:
    """Returns the sense of the first row that fits: WaitingForReady is busy, ProvisioningComplete done."""
    first, last = parts[0], parts[-1]
    undone = [word.removeprefix("un") for word in parts if word.startswith("un")]
    order = (
        (PAUSED.has(*parts), Sense.PAUSED),
        (WAITING.has(*parts), Sense.BUSY),
        (LACKING.has(*parts) or is_positive(*undone), Sense.LACKING),
        (DONE.has(last), Sense.DONE),
        (GOOD.has(last) and last != "up", Sense.GOOD),
        (BUSY.has(first, last), Sense.BUSY),
        (STEP.has(last) and not DONE.has(*parts), Sense.STEP),
        (any(word.endswith("ing") and not GOOD.has(word) for word in (first, last)), Sense.ONGOING),
        (DONE.has(*parts) or GOOD.has(*parts), Sense.GOOD),
    )
    return next((meaning for matches, meaning in order if matches), None)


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
    """One piece of evidence about a custom resource."""

    rank: Rank
    message: str
    #: The message starts with the name of the field that it is about.
    names_field: bool = False

    @property
    def verdict(self) -> Verdict:
        return verdict(STATUS.get(self.rank, "progressing"), self.message)


def as_part(signs: Iterable[Sign], *, vital: bool = False) -> Iterator[Sign]:
    """Weakens what a part says of itself into evidence about the whole object.

    A part never fails or pauses the whole. Only the error of a `vital` part outweighs Ready=True.
    """
    for sign in signs:
        if vital and sign.rank in (Rank.FAILED, Rank.BROKEN):
            yield replace(sign, rank=Rank.BROKEN)
        elif sign.rank is Rank.READY:
            yield replace(sign, rank=Rank.PART_READY)
        elif sign.rank is not Rank.PAUSED:
            yield replace(sign, rank=max(sign.rank, Rank.PART_NOT_READY))
