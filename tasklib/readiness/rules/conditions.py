"""What a custom resource's conditions say, whichever their polarity."""

from tasklib.readiness.rules.fields import Condition, Fields, is_behind, mappings, number, text
from tasklib.readiness.rules.signs import Rank, Sign
from tasklib.readiness.rules.words import DONE, ERRORS, FINE, VENDOR_PREFIX, Sense, Vocabulary, sense, words

#: These tell whether the latest spec took effect, which Ready=True for the previous one does not.
CONVERGENCE = Vocabulary("synced reconciled installed accepted programmed")
#: False is a normal state for these: an idle scaler, a feature left off, no newer version.
OPTIONAL = Vocabulary("active *enabled update*available upgrade*available new*available upgrad*able")
#: As on a Deployment, Progressing may stay true once the rollout is over. Its reason tells.
BUSY_BY_REASON: dict[Sense | None, Rank | None] = {Sense.DONE: None, Sense.GOOD: Rank.PART_NOT_READY}


def condition_signs(obj: Fields, holder: Fields) -> list[Sign]:
    entries = mappings(holder, "conditions")
    states = [name for entry in entries if sense(name := text(entry, "type")) not in (None, Sense.LACKING)]
    if len(set(states)) == len(states):
        return [sign for entry in entries if (sign := condition_sign(obj, entry))]
    # A state that repeats makes the list a log, in which only the latest entry still holds.
    entries.sort(key=lambda entry: text(entry, "lastTransitionTime"))
    return [sign for entry in entries if (sign := condition_sign(obj, entry))][-1:]


def condition_sign(obj: Fields, entry: Fields) -> Sign | None:
    condition = Condition.read(entry)
    if is_behind(obj, entry):
        age = Rank.STALE if is_summary(condition) else Rank.NOT_READY
        return Sign(age, f"{condition.type or 'a condition'} is from before the latest change")
    if not condition.type:
        return None
    if "status" not in entry and sense(condition.type) in ERRORS:
        return Sign(Rank.PART_NOT_READY, f"{condition.type}: {condition.why}")
    if condition.type == "Available" and not condition.holds and number(obj, "spec", "replicas") == 0:
        return Sign(Rank.PART_READY, "scaled to zero")
    rank = rank_when_true(condition) if condition.holds else rank_otherwise(condition)
    if rank is Rank.NOT_READY and text(entry, "severity") == "Info" and not is_summary(condition):
        rank = Rank.PART_NOT_READY
    return Sign(rank, condition.summary) if rank else None


def is_summary(condition: Condition) -> bool:
    return DONE.has(condition.type.lower())


def rank_when_true(condition: Condition) -> Rank | None:
    subject, reason = sense(condition.type), sense(condition.reason)
    if subject is Sense.FAILED:
        # Failed is the object's outcome; BackupFailed is one task's, and may be retried.
        return Rank.FAILED if len(words(VENDOR_PREFIX.sub("", condition.type))) == 1 else Rank.NOT_READY
    if subject is Sense.TROUBLE:
        return Rank.NOT_READY
    if subject is Sense.PAUSED:
        return Rank.PAUSED
    if subject is Sense.BUSY:
        return BUSY_BY_REASON.get(reason, Rank.NOT_READY)
    if subject is Sense.LACKING:
        return Rank.HINT if "warn" in condition.type.lower() else Rank.PART_NOT_READY
    if reason in ERRORS:
        return Rank.NOT_READY if is_summary(condition) else Rank.PART_NOT_READY
    if is_summary(condition):
        return Rank.READY
    if subject in FINE:
        return Rank.PART_NOT_READY if is_at_work(condition) else Rank.PART_READY
    return Rank.HINT if subject is Sense.ONGOING and reason not in FINE else None


def is_at_work(condition: Condition) -> bool:
    """Operators built on Ansible say Running=True throughout, and change only the reason and message."""
    reconciling = condition.type == condition.reason == "Running" and "reconcil" in condition.message.lower()
    return reconciling or sense(condition.reason) is Sense.BUSY


def rank_otherwise(condition: Condition) -> Rank | None:
    """The condition is False or Unknown."""
    subject, reason = sense(condition.type), sense(condition.reason)
    name = condition.type.lower()
    if subject in (*ERRORS, Sense.LACKING, Sense.PAUSED) or OPTIONAL.has(name):
        return None
    if condition.reason == "ProgressDeadlineExceeded":
        return Rank.FAILED
    if subject not in FINE:
        if reason in ERRORS:
            return Rank.PART_NOT_READY
        return Rank.HINT if subject is None and name.endswith(("ed", "able")) and reason not in FINE else None
    if reason is Sense.PAUSED:
        return Rank.PAUSED
    if is_summary(condition) or CONVERGENCE.has(name) or reason in ERRORS:
        return Rank.NOT_READY
    # Running=False, because it succeeded.
    return None if subject is Sense.GOOD and reason is Sense.DONE else Rank.PART_NOT_READY
