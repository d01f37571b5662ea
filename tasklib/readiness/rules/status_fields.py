"""What a custom resource's other status fields say: phases, booleans, errors and counts."""

from collections.abc import Iterator

from tasklib.readiness.rules.fields import Fields, flag, mappings, number, text
from tasklib.readiness.rules.signs import Rank, Sign
from tasklib.readiness.rules.words import Sense, Vocabulary, sense, words

PHASE = Vocabulary("phase state status health")
WHOLE = Vocabulary("current overall")
#: Fields about the past or the wished-for, not the present.
ELSEWHEN = Vocabulary("last previous prev history histories events desired target requested spec")
BOOLEAN = Vocabulary("ready healthy available synced succeeded provisioned")
ERROR = Vocabulary("*error *errors *errormessage errormsg errorreason failuremessage failurereason")
UP = Vocabulary("ready available healthy updated")
WANTED = Vocabulary("desired expected total")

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
        elif BOOLEAN.has(name[-1]) and (holds := flag(value)) is not None:
            yield from boolean_signs(key, holds)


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
    elif meaning is Sense.DONE and words(phase) in (["succeeded"], ["completed"]):
        # The outcome of a run outweighs a step of it that failed and was retried.
        yield Sign(Rank.READY, sign.message)
    else:
        yield sign


def boolean_signs(key: str, holds: bool) -> Iterator[Sign]:
    message = f"{key} is {str(holds).lower()}"
    if holds:
        yield Sign(Rank.PART_READY, message)
    else:
        yield Sign(Rank.PART_NOT_READY if len(words(key)) == 1 else Rank.HINT, message)


def error_signs(key: str, error: object) -> Iterator[Sign]:
    """A number is left out: it is a tally over the object's life."""
    first = error[0] if isinstance(error, list) and error else error
    detail = text(first) or text(first, "message") or text(first, "description")
    if (detail or mappings(error)) and detail.lower() != "none":
        # lastError may be left over from an attempt that has since succeeded.
        rank = Rank.HINT if ELSEWHEN.has(*words(key)) else Rank.PART_NOT_READY
        yield Sign(rank, f"{key}: {detail or 'not empty'}")


def count_signs(holder: Fields, spec: Fields) -> Iterator[Sign]:
    """Compare readyReplicas, availableNodes and the like with the number wanted of the same thing."""
    counts = {
        tuple(words(key)): found for key, value in holder.items() if (found := number(value)) is not None
    }
    wanted = {name: found for name, found in counts.items() if len(name) == 1}
    wanted |= {
        tuple(words(key)): found for key, value in spec.items() if (found := number(value)) is not None
    }
    wanted |= {name[1:]: found for name, found in counts.items() if name and WANTED.has(name[0])}
    for name, have in counts.items():
        if len(name) > 1 and UP.has(name[0]) and name[1:] in wanted:
            need = wanted[name[1:]]
            message = f"{have} of {need} {' '.join(name[1:])} {name[0]}"
            if have < need:
                yield Sign(Rank.NOT_READY, message)
            elif name[0] != "updated":
                yield Sign(Rank.PART_READY, message)
        elif len(name) > 1 and name[0] in ("desired", "expected") and counts.get(name[1:], 0) < have:
            # Go leaves out a count of zero.
            yield Sign(Rank.HINT, f"waiting for {have} {' '.join(name[1:])}")


def as_part(sign: Sign) -> Iterator[Sign]:
    """What a part says of itself is weaker evidence about the whole, and a paused part is none."""
    if sign.rank in (Rank.FAILED, Rank.NOT_READY):
        yield Sign(Rank.PART_NOT_READY, sign.message)
    elif sign.rank is Rank.READY:
        yield Sign(Rank.PART_READY, sign.message)
    elif sign.rank is not Rank.PAUSED:
        yield sign
