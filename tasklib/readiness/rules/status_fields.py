"""What a custom resource's other status fields say: phases, booleans, errors and counts."""

import re
from collections.abc import Iterator

from tasklib.readiness.rules.fields import Fields, flag, mappings, number, text
from tasklib.readiness.rules.signs import Rank, Sign, as_part
from tasklib.readiness.rules.words import Sense, Vocabulary, sense, words

PHASE = Vocabulary("phase state status health")
WHOLE = Vocabulary("current overall printable display")
#: Fields about the past or the wished-for, not the present.
ELSEWHEN = Vocabulary("last previous prev history histories events desired target requested spec")
BOOLEAN = Vocabulary("ready healthy available applied synced succeeded provisioned")
ERROR = Vocabulary("*error *errors *errormessage errormsg errorreason failuremessage failurereason")
#: Only these are wanted in full: a pool of addresses or bytes is meant to be used up.
UNITS = ("replicas", "instances", "members", "nodes", "pods", "machines", "shards", "workers")
FRACTION = re.compile(r"(\d{1,9}) ?/ ?(\d{1,9})")

PHASE_RANKS = {
    Sense.FAILED: Rank.FAILED,
    Sense.PAUSED: Rank.PAUSED,
    Sense.TROUBLE: Rank.NOT_READY,
    Sense.BUSY: Rank.NOT_READY,
    Sense.LACKING: Rank.PART_NOT_READY,
    Sense.ONGOING: Rank.PART_NOT_READY,
    Sense.DONE: Rank.PART_READY,
    Sense.GOOD: Rank.PART_READY,
}


def field_signs(holder: Fields) -> Iterator[Sign]:
    for key, value in holder.items():
        name = words(key)
        if ERROR.has("".join(name)):
            yield from error_signs(key, value)
        elif not name or ELSEWHEN.has(*name):
            continue
        elif PHASE.has(name[-1]) and isinstance(value, str):
            yield from phase_signs(holder, key, value)
        elif (holds := flag(value)) is not None:
            yield from boolean_signs(key, holds)
        elif "ready" in name and (fraction := FRACTION.fullmatch(text(value))):
            short = int(fraction[1]) < int(fraction[2])
            yield Sign(Rank.NOT_READY if short else Rank.PART_READY, f"{key} is {value}")


def phase_signs(holder: Fields, key: str, phase: str) -> Iterator[Sign]:
    meaning = sense(phase)
    if meaning is None:
        return
    detail = text(holder, "message") or text(holder, "reason")
    sign = Sign(PHASE_RANKS[meaning], f"{key} is {phase}: {detail}" if detail else f"{key} is {phase}")
    if phase.lower() == "unknown":
        yield Sign(Rank.HINT, sign.message)
    elif not all(PHASE.has(word) or WHOLE.has(word) for word in words(key)):
        yield from as_part(sign)
    elif phase.lower() in ("succeeded", "completed"):
        # The outcome of a run outweighs a step of it that failed and was retried.
        yield Sign(Rank.READY, sign.message)
    else:
        yield sign


def boolean_signs(key: str, holds: bool) -> Iterator[Sign]:
    message = f"{key} is {str(holds).lower()}"
    if BOOLEAN.has(key.lower()):
        yield Sign(Rank.PART_READY if holds else Rank.PART_NOT_READY, message)
    elif key.endswith(("Ready", "Healthy")) and sense(key) is Sense.DONE:
        yield Sign(Rank.PART_READY if holds else Rank.HINT, message)


def error_signs(key: str, error: object) -> Iterator[Sign]:
    """A number is left out: it is a tally over the object's life."""
    first = error[0] if isinstance(error, list) and error else error
    detail = text(first) or text(first, "message") or text(first, "description")
    if (detail or mappings(error)) and detail.lower() != "none":
        # lastError may be left over from an attempt that has since succeeded.
        rank = Rank.HINT if ELSEWHEN.has(*words(key)) else Rank.PART_NOT_READY
        yield Sign(rank, f"{key}: {detail or 'not empty'}")


def count_signs(holder: Fields, spec: Fields) -> Iterator[Sign]:
    """Compare readyReplicas, availableNodes and the like with the number wanted."""
    for unit in UNITS:
        places = [(holder, prefix + unit.title()) for prefix in ("desired", "expected")]
        places += [(spec, unit), (holder, unit), (holder, "total" + unit.title())]
        wanted = next((found for place in places if (found := number(*place)) is not None), None)
        for state in ("updated", "ready", "available", "healthy"):
            have = number(holder, state + unit.title())
            if have is None or wanted is None or (state == "updated" and have >= wanted):
                continue
            rank = Rank.NOT_READY if have < wanted else Rank.PART_READY
            yield Sign(rank, f"{have} of {wanted} {unit} {state}")
