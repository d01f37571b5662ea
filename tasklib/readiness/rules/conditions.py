"""Reads what a custom resource's conditions say, whether True is their good value or their bad one."""

from collections.abc import Iterator
from dataclasses import replace

from tasklib.kube.fields import Condition, Fields, is_behind, mapping, mappings, number, text
from tasklib.readiness.rules.verdict import Rank, Sign, as_part
from tasklib.readiness.rules.words import (
    CHORE,
    DONE,
    ERRORS,
    FINE,
    VENDOR_PREFIX,
    Sense,
    Vocabulary,
    is_positive,
    sense,
    words,
)

#: These types tell whether the latest spec took effect. Ready=True may still be about the previous one.
CONVERGENCE = Vocabulary(
    "synced *resourcesynced reconciled reconcilesucce* installed accepted programmed valid"
)
#: These types only inform, whatever their status: of an idle scaler, a feature, or a newer version.
NOTICE = Vocabulary("""
    *enabled *disabled *deprecat* *advisory *limited *throttled *drifted *required *needed *deleted *overrid*
    *migratable update*available upgrade*available new*available *upgrad*able
""")
#: With one of these reasons, a condition is False because nobody asked for what it describes.
NOT_ASKED_FOR = Vocabulary("""
    *disabled *notenabled *notconfigured *notrequired *notneeded *notrequested *notapplicable *notused
    *skipped *idle asexpected
""")
#: A Progressing condition may stay True after the rollout, as a Deployment's does. Its reason tells.
BUSY_BY_REASON: dict[Sense | None, Rank | None] = {Sense.DONE: None, Sense.GOOD: Rank.HINT}


def condition_signs(obj: Fields, listed: object) -> list[Sign]:
    """Read one list of conditions, which some controllers write as a map by type."""
    entries = mappings(listed) or [
        {"type": name, **mapping(entry)} for name, entry in mapping(listed).items() if mapping(entry)
    ]
    types = [text(entry, "type") for entry in entries]
    states = [name for name in types if sense(name) not in (None, Sense.LACKING)]
    if len(set(states)) < len(states):
        # A state that repeats makes the list a log, in which only the latest entry still holds.
        return [sign for entry in sorted(entries, key=changed_at) for sign in entry_signs(obj, entry)][-1:]
    current = [entry for entry in entries if not is_left_over(obj, entry, entries)]
    return [sign for entry in current for sign in entry_signs(obj, entry)]


def changed_at(entry: Fields) -> str:
    return text(entry, "lastTransitionTime") or text(entry, "lastUpdateTime")


def is_stale(obj: Fields, entry: Fields) -> bool:
    """Tell whether the condition is about an earlier spec. A generation of 0 was just not filled in."""
    return bool(number(entry, "observedGeneration")) and is_behind(obj, entry)


def is_left_over(obj: Fields, entry: Fields, entries: list[Fields]) -> bool:
    """Tell whether the controller has moved on from a condition without removing it."""
    condition = Condition.read(entry)
    if is_summary(condition) or CONVERGENCE.has(plain(condition.type)):
        return False
    if is_stale(obj, entry):
        return any(number(other, "observedGeneration") and not is_stale(obj, other) for other in entries)
    # A controller that sets one passing condition back to False would have reset this one too.
    if not is_passing(entry) or any(is_passing(other) and not read(other).holds for other in entries):
        return False
    written = max(changed_at(entry), text(entry, "lastUpdateTime"))
    ready = [other for other in entries if plain(text(other, "type")) == "ready" and read(other).holds]
    return any("" < written < changed_at(other) for other in ready)


def is_passing(entry: Fields) -> bool:
    """Tell whether the condition ends once the object is ready, as Error does and Degraded need not."""
    name = text(entry, "type")
    return sense(name) in (Sense.BUSY, *ERRORS) and "degraded" not in plain(name)


def read(entry: Fields) -> Condition:
    """Read a condition whose status may be a word such as Healthy, or left out to mean True."""
    condition, word = Condition.read(entry), text(entry, "status")
    if "status" not in entry or sense(word) in FINE:
        return replace(condition, holds=sense(condition.type) not in ERRORS or not word)
    return replace(condition, reason=word) if sense(word) in ERRORS else condition


def entry_signs(obj: Fields, entry: Fields) -> Iterator[Sign]:
    condition = read(entry)
    if is_stale(obj, entry):
        age = Rank.STALE if is_summary(condition) else Rank.NOT_READY
        yield Sign(age, f"{condition.type or 'a condition'} is from before the latest change")
    elif condition.type == "Available" and not condition.holds and number(obj, "spec", "replicas") == 0:
        yield Sign(Rank.PART_READY, "scaled to zero")
    elif condition.type and not NOTICE.has(plain(condition.type)):
        rank = rank_when_true(condition) if condition.holds else rank_when_not_true(condition)
        if rank and is_minor(condition, entry):
            yield from as_part([Sign(rank, condition.summary)])
        elif rank:
            yield Sign(rank, condition.summary)


def plain(name: str) -> str:
    return "".join(words(VENDOR_PREFIX.sub("", name)))


def is_summary(condition: Condition) -> bool:
    """Tell whether the condition speaks for the whole object, as a one-word type such as Ready does."""
    return DONE.has(condition.type.lower()) and len(words(condition.type)) == 1


def is_minor(condition: Condition, entry: Fields) -> bool:
    """Tell whether the object can work despite the condition, as Knative's `severity: Info` says."""
    mild = text(entry, "severity") in ("Info", "Warning") and not is_summary(condition)
    return mild or "status" not in entry or CHORE.has(*words(condition.type))


def rank_when_true(condition: Condition) -> Rank | None:
    subject, reason = sense(condition.type), sense(condition.reason)
    if subject is Sense.FAILED:
        # Failed is the object's own outcome. SyncFailed is that of one attempt, which may be retried.
        return Rank.FAILED if len(words(VENDOR_PREFIX.sub("", condition.type))) == 1 else Rank.NOT_READY
    if subject is Sense.TROUBLE:
        return Rank.NOT_READY
    if subject is Sense.PAUSED:
        return Rank.PAUSED
    if subject is Sense.BUSY and "approval" in words(condition.reason):
        return Rank.PAUSED  # Only a person can move it on, so waiting is of no use.
    if subject is Sense.BUSY:
        return BUSY_BY_REASON.get(reason, Rank.NOT_READY)
    if subject is Sense.LACKING:
        return Rank.HINT if "warn" in condition.type.lower() else Rank.PART_NOT_READY
    if reason in ERRORS:
        return Rank.NOT_READY if is_summary(condition) else Rank.PART_NOT_READY
    if is_summary(condition):
        # Available promises only a minimum of service, so a part that is not ready still counts.
        return Rank.PART_READY if condition.type == "Available" else Rank.READY
    if subject in FINE:
        return Rank.PART_NOT_READY if is_qualified(condition) else Rank.PART_READY
    return Rank.HINT if reason is Sense.BUSY or (subject is Sense.ONGOING and not reason) else None


def is_qualified(condition: Condition) -> bool:
    """Tell whether the reason takes back what True says, as Updating and ListenersNotValid do."""
    reason = words(condition.reason)
    if {"not", "partially"} & {*reason} and is_positive(*reason):
        return not NOT_ASKED_FOR.has("".join(reason))
    # Operators built on Ansible say Running=True throughout, and change only the reason and message.
    reconciling = condition.type == condition.reason == "Running" and "reconcil" in condition.message.lower()
    return reconciling or sense(condition.reason) is Sense.BUSY


def rank_when_not_true(condition: Condition) -> Rank | None:
    subject, reason = sense(condition.type), sense(condition.reason)
    name = plain(condition.type)
    if subject in (*ERRORS, Sense.LACKING, Sense.PAUSED) or (name == "active" and reason not in ERRORS):
        return None
    if condition.holds is None and condition.message.isdecimal():
        return None  # The condition only carries a figure, such as the number of free addresses.
    if condition.reason == "ProgressDeadlineExceeded":
        return Rank.FAILED
    if reason is Sense.PAUSED and (subject in FINE or name == "progressing"):
        return Rank.PAUSED
    if is_summary(condition) or CONVERGENCE.has(name):
        return Rank.NOT_READY
    if NOT_ASKED_FOR.has(plain(condition.reason)):
        return None
    if reason in ERRORS:
        return Rank.NOT_READY if subject in (*FINE, Sense.STEP, Sense.BUSY) else Rank.PART_NOT_READY
    if name == "progressing" and condition.holds is None and condition.why:
        return Rank.PART_NOT_READY
    if subject in (*FINE, Sense.STEP):
        # Running=False is no fault if the reason is that it has succeeded.
        return None if subject is not Sense.DONE and reason is Sense.DONE else Rank.PART_NOT_READY
    # An unknown type may have either polarity. Its reason or its grammar may still suggest a goal not met.
    unmet = reason is Sense.BUSY or (name.endswith(("ed", "able")) and reason not in FINE)
    return Rank.HINT if subject is None and unmet else None
