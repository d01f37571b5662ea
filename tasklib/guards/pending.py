"""Looks for other runs: one that was killed, one that may still be at work, and one that was too recent."""

from collections.abc import Iterator

from tasklib.errors import AGAIN, Refused
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi import locks
from tasklib.pulumi.urn import label_of


class InUse(Refused):
    """A stack that was to be pruned has been updated meanwhile."""


def check(facts: Facts) -> Iterator[Objection]:
    """Warns of operations that another update has begun and not finished."""
    pending = ", ".join(f"{operation} {label_of(urn)}" for operation, urn in facts.state.pending_operations)
    if not pending:
        return
    holders = facts.target.backend.lock_holders(facts.target.name)
    if running := [holder for holder in holders or () if holder and not holder.is_dead_here()]:
        message = f"An update by {locks.describe(running)} holds the stack, and is {pending}."
        yield Objection(message, "Wait for it to end.", stops="no run")
        return
    fate = "is running, or was cut short" if holders is None else "was cut short"
    yield Objection(
        f"An update {fate} while {pending}.",
        "Look at these in the cluster. Delete any that were created, then run: "
        f"{facts.target.stack.command('pulumi.refresh')} -- --clear-pending-creates",
        stops="no run",
    )


def check_helm(facts: Facts) -> Iterator[Objection]:
    """Refuses to repair a pending release while `helm` may still be at work on it.

    The stack's lock shows that no Pulumi is at work on a pending release, but says nothing of `helm`.
    """
    cut_short = {urn for _, urn in facts.state.pending_operations}
    for release in facts.broken_releases:
        if release.deployed.urn not in cut_short and (other := release.find_other_writer()):
            (program, seconds_left), newest = other, release.bad[-1]
            yield Objection(
                f"{release.deployed.label} is {newest.status}: {program} began revision {newest.number}, and "
                "may still be at work.",
                "Once the release's timeout has passed, `up` takes that run for dead.",
                commands=[["sleep", str(seconds_left + 1)], [AGAIN]],
            )


def check_idle(facts: Facts) -> Iterator[Objection]:
    """Refuses to prune a stack that has been updated since it was chosen."""
    if not facts.idle_since:
        return
    # An `up` that has nothing to change writes only the record.
    run = facts.revisions.find_record().last_run
    has_run = run and run.state_time == facts.state.written and run.started >= facts.idle_since
    if has_run or not facts.state.is_older_than(facts.idle_since):
        message = f"{facts.target.name} has just been updated."
        yield Objection(message, "It is no longer due for removal.", InUse)


GUARD = Guard("pending", check, overridable=False, needs_cluster=False)
HELM = Guard("pending", check_helm, "changes", overridable=False)
IDLE = Guard("pending", check_idle, overridable=False, needs_cluster=False)
