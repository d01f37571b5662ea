"""What a custom resource's conditions say, whichever their polarity."""

from tasklib.readiness.rules.fields import Condition, Fields, is_behind, mappings, text
from tasklib.readiness.rules.signs import Rank, Sign
from tasklib.readiness.rules.verdict import BEHIND
from tasklib.readiness.rules.words import DONE, ERRORS, FINE, Sense, Vocabulary, sense, words

#: These tell whether the latest spec took effect, which Ready=True for the previous one does not.
CONVERGENCE = Vocabulary("synced reconciled installed accepted programmed")
#: False is a normal state for these: an idle scaler, a feature left off, no newer version.
OPTIONAL = Vocabulary("active *enabled update*available upgrade*available new*available upgrad*able")


def condition_signs(obj: Fields, holder: Fields) -> list[Sign]:
    entries = [entry for entry in mappings(holder, "conditions") if text(entry, "type")]
    if len({text(entry, "type") for entry in entries}) < len(entries):
        # A type that repeats makes the list a log, in which only the latest entry still holds.
        entries.sort(key=lambda entry: text(entry, "lastTransitionTime"))
        return [sign for entry in entries if (sign := condition_sign(obj, entry))][-1:]
    return [sign for entry in entries if (sign := condition_sign(obj, entry))]


def condition_sign(obj: Fields, entry: Fields) -> Sign | None:
    if is_behind(obj, entry):
        return Sign(Rank.NOT_READY, BEHIND.message)
    condition = Condition.read(entry)
    if "status" not in entry and sense(condition.type) in ERRORS:
        return Sign(Rank.PART_NOT_READY, f"{condition.type}: {condition.why}")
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
        return Rank.FAILED if len(words(condition.type.rpartition(".")[2])) == 1 else Rank.NOT_READY
    if subject is Sense.TROUBLE:
        return Rank.NOT_READY
    if subject is Sense.PAUSED:
        return Rank.PAUSED
    if subject is Sense.BUSY:
        # As on a Deployment, Progressing may stay true once the rollout is over.
        return None if reason is Sense.DONE else Rank.PART_NOT_READY if reason in FINE else Rank.NOT_READY
    if subject is Sense.LACKING:
        return Rank.HINT if "warning" in words(condition.type) else Rank.PART_NOT_READY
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
    if name == "succeeded" and condition.holds is False and reason is Sense.FAILED:
        return Rank.FAILED
    if is_summary(condition) or CONVERGENCE.has(name) or reason in ERRORS:
        return Rank.NOT_READY
    # Running=False, because it succeeded.
    return None if subject is Sense.GOOD and reason is Sense.DONE else Rank.PART_NOT_READY
