"""Reads what a custom resource's plain status fields say: replica counters, phases, flags and errors."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.fields import Fields, at, count, flag, mapping, mappings, number, text
from tasklib.readiness.rules.words import CHORE, ERRORS, Rank, Sense, Sign, Vocabulary, as_part, sense, words

#: Only these are wanted in full. A pool of addresses or bytes is meant to be used up.
UNIT = Vocabulary("replicas? instances? members? nodes? pods? machines? shards? workers? brokers? servers?")
FILLER = Vocabulary("number num count of scheduled")
WANTED = ("desired", "expected")
EXISTING = ("", "total", "size", "matched")
UP = ("ready", "available", "healthy")
UPDATED = ("updated", "uptodate", "updatedready", "updatedavailable")
DOWN = ("unavailable", "unready", "notready", "unhealthy")
#: The first field of each pair names what runs now, and the second what is being rolled out.
VERSIONS = (
    ("currentRevision", "updateRevision"),
    ("currentVersion", "desiredVersion"),
    ("currentVersion", "targetVersion"),
    ("observedVersion", "targetVersion"),
    ("version", "targetVersion"),
    ("lastAppliedRevision", "lastAttemptedRevision"),
    ("stableRS", "currentPodHash"),
)

Counts = dict[str, int]

PHASE = Vocabulary("phase state status health result outcome condition ready compliant")
#: With only these words beside it, a phase is that of the whole object, as in currentState.
WHOLE = Vocabulary("current overall printable display lifecycle")
#: These name one side of the object's health. They count only if they hold a word that we know.
ASPECT = Vocabulary("progress robustness readiness availability")
#: A field with one of these words describes the past or a wish, and not the present.
NOT_NOW = Vocabulary("last previous prev old history histories events desired target requested spec")
#: The last of these is the present all the same, as in lastOperation.
ATTEMPT = Vocabulary("operation reconcil* sync")
ERROR = Vocabulary("""
    err errs *error *errors *errormessages? errormsg error(reason|description|details?|text)
    *fail(ure|ed)(message|reason|cause) failures problems
""")
#: A list with such a name holds the members that are not working.
CASUALTIES = Vocabulary("(failed|unhealthy|unavailable|unready|notready)(replicas|members|nodes|pods|)")
NO_ERROR = re.compile(r"(?i)\W*(none|nil|null|n/a|ok|false|no ?errors?|\d*)\W*")
ERROR_TEXT = re.compile(
    r"(?i)^(error|failed|invalid)\b|\b(failed to|unable to|could not|error:) |\bnot found\b"
)
FRACTION = re.compile(r"(\d{1,9}) ?/ ?(\d{1,9})( [A-Za-z ]+)?")

PHASE_RANKS = {
    Sense.FAILED: Rank.FAILED,
    Sense.PAUSED: Rank.PAUSED,
    Sense.TROUBLE: Rank.BROKEN,
    Sense.BUSY: Rank.NOT_READY,
    Sense.LACKING: Rank.PART_NOT_READY,
    Sense.ONGOING: Rank.PART_NOT_READY,
    Sense.DONE: Rank.PART_READY,
    Sense.GOOD: Rank.PART_READY,
}
#: Each row gives the names of some flags, their rank when true, and their rank when false.
FLAGS = (
    (Vocabulary("abort aborted failed"), Rank.FAILED, None),
    (Vocabulary("error errored degraded unhealthy invalid stalled"), Rank.NOT_READY, None),
    (Vocabulary("paused suspended controllerpause"), Rank.PAUSED, None),
    (
        Vocabulary("*inprogress progressing reconciling updating upgrading rollingupdate pending"),
        Rank.PART_NOT_READY,
        None,
    ),
    (
        Vocabulary("""
            ready readytouse healthy available applied synced succeeded success successful provisioned
            reconciled valid accepted
        """),
        Rank.PART_READY,
        Rank.PART_NOT_READY,
    ),
    (Vocabulary("*notready *unready *unhealthy"), Rank.HINT, None),
    (Vocabulary("*ready *healthy completed? done deployed installed connected"), Rank.PART_READY, Rank.HINT),
    (Vocabulary("created initiali[sz]ed"), None, Rank.HINT),
)


def counter_signs(holder: Fields, spec: Fields) -> Iterator[Sign]:
    asked = counters(spec)
    for unit, counts in counters(holder).items():
        in_spec = asked.get(unit, {}).get("", pooled(spec, unit))
        if in_spec is None and unit in ("", "replica"):
            in_spec = asked.get("replica", {}).get("", number(spec, "size"))
        candidates = (*map(counts.get, WANTED), in_spec, *map(counts.get, EXISTING))
        wanted = next((found for found in candidates if found is not None), None)
        yield from unit_signs(f"{unit or 'replica'}s", counts, wanted, spec)
    if spared(spec):
        return
    for now, target in VERSIONS:
        if text(holder, now) and text(holder, target) not in ("", text(holder, now)):
            message = f"{now} is {holder[now]}, but {target} is {holder[target]}"
            yield Sign(Rank.PART_NOT_READY, message, names_field=True)


def counters(holder: Fields) -> dict[str, Counts]:
    """Groups the numbers by unit and state, so that readyNodes and nodeReadyCount are the same counter."""
    found: dict[str, Counts] = {}
    for key in holder:
        # A bare `available` is as likely to count free addresses as working pods.
        if (value := number(holder, key)) is not None and key not in ("available", "count", "number"):
            name = [word for word in words(key) if not FILLER.has(word)]
            unit = "".join(word.removesuffix("s") for word in name if UNIT.has(word))
            state = "".join(word for word in name if not UNIT.has(word))
            if unit or state:
                found.setdefault(unit, {})[state.removeprefix("current") or state] = value
    if len(found) == 2 and "" in found:
        # Counters with no unit count the same thing as the rest, as in `ready: 2` beside `replicas: 3`.
        bare = found.pop("")
        return {unit: bare | counts for unit, counts in found.items()}
    return found


def pooled(spec: Fields, unit: str) -> int | None:
    """Adds up the pools in which the spec asks for a unit, such as nodeSets for nodes."""
    pools = mappings(spec, f"{unit}Sets") or mappings(spec, f"{unit}Pools")
    return sum(count(pool, "count") or count(pool, "replicas") for pool in pools) or None


def spared(spec: Fields) -> float:
    """Counts the replicas that may stay on the old version, given a partition or the OnDelete strategy."""
    strategy = mapping(spec, "updateStrategy") or mapping(spec, "rolloutStrategy")
    partitions = (at(place, "partition") for place in (strategy, *strategy.values()))
    partition = next((found for found in partitions if found), None)
    uncounted = text(strategy, "type") == "OnDelete" or text(partition) not in ("", "0%")
    return math.inf if uncounted else count(partition)


def keeps_old(spec: Fields) -> bool:
    """Tells whether old replicas are meant to stay, as they do after a blue-green or weighted release."""
    strategy = mapping(spec, "strategy")
    return bool(spared(spec) or "blueGreen" in strategy or at(strategy, "canary", "trafficRouting"))


def unit_signs(units: str, counts: Counts, wanted: int | None, spec: Fields) -> Iterator[Sign]:
    up = [state for state in UP if state in counts]
    updated = [state for state in UPDATED if state in counts]
    if wanted is None or not up:
        down = (state for state in DOWN if counts.get(state))
        yield from (Sign(Rank.PART_NOT_READY, f"{units} {state}: {counts[state]}") for state in down)
    if wanted is None:
        return
    for state in (*updated, *up):
        message = f"{counts[state]} of {wanted} {units} {state}" if wanted else "scaled to zero"
        if counts[state] < (wanted if state in up else wanted - spared(spec)):
            yield Sign(Rank.NOT_READY, message)
        elif state in up:
            yield Sign(Rank.PART_READY, message)
    existing = counts.get("", counts.get("current", 0))
    old = existing - counts[updated[0]] if updated else 0
    if old > 0 and not keeps_old(spec):
        yield Sign(Rank.NOT_READY, f"{old} of {existing} {units} still to stop")
    if up or (not updated and "maxReplicas" in spec):
        return  # The count was judged above, or it is an autoscaler's wish for another object.
    # Go leaves a zero out of JSON, so the ready count may be missing just when it matters.
    if wanted and (updated or (not existing and counts.keys() & {*WANTED})):
        yield Sign(Rank.PART_NOT_READY, f"0 of {wanted} {units} ready")
    elif existing < wanted and counts.keys() & {"", "current", *WANTED}:
        yield Sign(Rank.HINT, f"{existing} of {wanted} {units} exist")


def is_not_now(name: list[str]) -> bool:
    return NOT_NOW.has(*name) and not (name[0] == "last" and ATTEMPT.has(*name[1:2]))


def field_signs(holder: Fields) -> Iterator[Sign]:
    for key, value in holder.items():
        name = words(key)
        joined = "".join(name)
        if (holds := flag(value)) is not None:
            yield from flag_signs(key, holds)
        elif ERROR.has(joined) or (CASUALTIES.has(joined) and isinstance(value, list)):
            yield from error_signs(key, value)
        elif not name or is_not_now(name):
            continue
        elif fraction := FRACTION.fullmatch(text(value)):
            # 0/0 is what a controller writes before it has made any pod.
            if int(fraction[2]) and (UNIT.has(*name) or PHASE.has(*name) or set(name) & set(UP)):
                short = int(fraction[1]) < int(fraction[2])
                rank = Rank.NOT_READY if short else Rank.PART_READY
                yield Sign(rank, f"{key} is {value}", names_field=True)
        elif PHASE.has(name[-1]) or ASPECT.has(name[-1]):
            yield from phase_signs(holder, key, text(value))
        elif joined in ("level", "severity") and text(value).lower() == "error":
            # With no message beside it, this is more likely the level of a log.
            named = text(holder, "type", "name") or text(holder, "type", "code")
            if problem := text(holder, "message") or named:
                yield Sign(Rank.PART_NOT_READY, problem)
        elif joined == "pauseconditions" and mappings(value):
            yield Sign(Rank.PAUSED, f"paused: {text(mappings(value)[0], 'reason')}")


def phases(holder: Fields) -> dict[str, str]:
    """Returns the fields that are named like a phase and hold a word other than True or False."""
    named = {key: text(holder, key) for key in holder if PHASE.has(*words(key)[-1:])}
    return {key: phase for key, phase in named.items() if words(phase) and flag(phase) is None}


def is_of_whole(key: str) -> bool:
    return all(PHASE.has(word) or WHOLE.has(word) for word in words(key))


def phase_signs(holder: Fields, key: str, phase: str) -> Iterator[Sign]:
    meaning = sense(phase)
    if meaning not in PHASE_RANKS:
        return
    detail = text(holder, "message") or text(holder, "reason")
    message = f"{key} is {phase}: {detail}" if detail else f"{key} is {phase}"
    sign = Sign(PHASE_RANKS[meaning], message, names_field=True)
    if phase.lower() == "unknown" or (meaning is Sense.ONGOING and not is_of_whole(key)):
        yield replace(sign, rank=Rank.HINT)
    elif not is_of_whole(key):
        yield from as_part([sign], vital=not CHORE.has(*words(key)))
    elif phase.lower() in ("succeeded", "successful", "completed"):
        # The outcome of a run outweighs a step of it that failed and was retried.
        yield replace(sign, rank=Rank.READY)
    else:
        yield sign


def flag_signs(key: str, holds: bool) -> Iterator[Sign]:
    if is_not_now(words(key)):
        return
    name = "".join(words(key))
    for names, when_true, when_false in FLAGS:
        if names.has(name, name.removeprefix("is"), name.removeprefix("has")):
            rank = when_true if holds else when_false
            if rank:
                yield Sign(rank, f"{key} is {str(holds).lower()}", names_field=True)
            return


def error_signs(key: str, error: object) -> Iterator[Sign]:
    """Yields a sign if the field holds an error. A number is none: it tallies the object's whole life."""
    first = error[0] if isinstance(error, list) and error else error
    detail = text(first) or text(first, "message") or text(first, "description")
    if mappings(error) or not NO_ERROR.fullmatch(detail):
        # A field such as lastError may be left over from an attempt that has since succeeded.
        rank = Rank.HINT if NOT_NOW.has(*words(key)) else Rank.PART_NOT_READY
        yield Sign(rank, f"{key}: {detail or 'not empty'}", names_field=True)


def top_signs(status: Fields) -> Iterator[Sign]:
    """Yields what counts only at the top of the status. A part may well be Unknown for good."""
    for key, phase in phases(status).items():
        if is_of_whole(key) and phase.lower() == "unknown":
            yield Sign(Rank.PART_NOT_READY, f"{key} is {phase}")
    # Some controllers report an error only as free text, beside a phase that stays as it was.
    for key in ("reason", "message", "description", "statusMessage"):
        said = text(status, key)
        if ERROR_TEXT.search(said) or (said.isalpha() and sense(said) in ERRORS):
            yield Sign(Rank.PART_NOT_READY, f"{key}: {said}")
