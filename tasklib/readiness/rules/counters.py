"""Reads what a custom resource's replica counters say, however they are spelt."""

import math
from collections.abc import Iterator

from tasklib.readiness.rules.fields import Fields, at, count, mapping, mappings, number, text
from tasklib.readiness.rules.signs import Rank, Sign
from tasklib.readiness.rules.words import Vocabulary, words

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


def counter_signs(holder: Fields, spec: Fields) -> Iterator[Sign]:
    asked = counters(spec)
    for unit, counts in counters(holder).items():
        in_spec = asked.get(unit, {}).get("", pooled(spec, unit))
        if in_spec is None and unit in ("", "replica"):
            in_spec = asked.get("replica", {}).get("", number(spec, "size"))
        candidates = (*map(counts.get, WANTED), in_spec, *map(counts.get, EXISTING))
        wanted = next((found for found in candidates if found is not None), None)
        yield from unit_signs(f"{unit or 'replica'}s", counts, wanted, spec)
    for now, target in () if spared(spec) else VERSIONS:
        if text(holder, now) and text(holder, target) not in ("", text(holder, now)):
            yield Sign(Rank.PART_NOT_READY, f"{now} is {holder[now]}, but {target} is {holder[target]}")


def counters(holder: Fields) -> dict[str, Counts]:
    """Group the numbers by unit and state, so that readyNodes and nodeReadyCount are the same counter."""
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
    """Add up the pools in which the spec asks for a unit, such as nodeSets for nodes."""
    pools = mappings(spec, f"{unit}Sets") or mappings(spec, f"{unit}Pools")
    return sum(count(pool, "count") or count(pool, "replicas") for pool in pools) or None


def spared(spec: Fields) -> float:
    """Count the replicas that may stay on the old version, given a partition or the OnDelete strategy."""
    strategy = mapping(spec, "updateStrategy") or mapping(spec, "rolloutStrategy")
    partition = next(filter(None, (at(place, "partition") for place in (strategy, *strategy.values()))), None)
    uncounted = text(strategy, "type") == "OnDelete" or text(partition) not in ("", "0%")
    return math.inf if uncounted else count(partition)


def keeps_old(spec: Fields) -> bool:
    """After a blue-green or weighted release too, old replicas stand by for a quick return."""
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
    if updated and not keeps_old(spec) and (old := existing - counts[updated[0]]) > 0:
        yield Sign(Rank.NOT_READY, f"{old} of {existing} {units} still to stop")
    if up or (not updated and "maxReplicas" in spec):
        return  # The count was judged above, or it is an autoscaler's wish for another object.
    # Go leaves a zero out of JSON, so the ready count may be missing just when it matters.
    if wanted and (updated or (not existing and counts.keys() & {*WANTED})):
        yield Sign(Rank.PART_NOT_READY, f"0 of {wanted} {units} ready")
    elif existing < wanted and counts.keys() & {"", "current", *WANTED}:
        yield Sign(Rank.HINT, f"{existing} of {wanted} {units} exist")
