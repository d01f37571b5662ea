"""Plans a run of many stacks: which task each one gets, and what it waits for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter

from tasklib.config.stack import Stack, StackRef
from tasklib.errors import TasklibError
from tasklib.events import Observer, Result, Silent
from tasklib.runtime import Runtime
from tasklib.stages.scope import Ancestry
from tasklib.target import locate


@dataclass(frozen=True)
class Job:
    stack: Stack
    #: This is the stack's qualified name.
    name: str
    #: This is up, diff, destroy, verify or drift.
    command: str
    #: Says why the stack is part of the run.
    chosen: str
    #: These jobs must end well first. The jobs that they in turn wait for are not repeated here.
    after: tuple[StackRef, ...] = ()

    @property
    def ref(self) -> StackRef:
        return self.stack.ref

    @property
    def writes(self) -> bool:
        return self.command in ("up", "destroy")

    def label(self, result: Result) -> Result:
        """Adds the fields that a result has in a run of many. Changes and drift do not count as failure."""
        failed = result.exit_code not in (0, 6)
        own = {"project": self.ref.project, "stage": self.ref.stage, "chosen": self.chosen}
        result.details = own | {"state": "failed" if failed else "done", "reason": None} | result.details
        return result

    def skipped(self, reason: str, exit_code: int = 0) -> Result:
        """Makes the result of a job that did not run. An `exit_code` marks it as not `ok`."""
        result = Result(self.command, self.name, details={"state": "skipped", "reason": reason})
        if exit_code:
            result.error = TasklibError(f"Skipped: {reason}.")
            result.error.exit_code = exit_code
        return self.label(result)


class Watcher:
    """Subclass this to follow a run. Its methods are all called from the caller's thread."""

    @contextmanager
    def watching(self, jobs: Sequence[Job]) -> Iterator[None]:
        yield

    def started(self, job: Job) -> Observer:
        """Returns an observer for this job alone, which gets its events from other threads."""
        return Silent()

    def ended(self, job: Job, result: Result) -> None:
        """This is called for a skipped job too, which may never have started."""


def plan(
    command: str, chosen: Mapping[StackRef, str], ancestry: Ancestry, runtime: Runtime, *, gated: bool = False
) -> list[Job]:
    """Lists each job after those that it waits for. With `gated`, needs that were not chosen are verified."""
    reasons: dict[StackRef, str] = {}
    for ref in chosen if gated else ():
        for need in ancestry.stack(ref).needs:
            reasons.setdefault(need, f"needed by {ref.project}, so only verified")
    reasons |= chosen
    after = needs = ancestry.nearest(reasons, among=reasons)
    if command == "destroy":
        after = {ref: [] for ref in reversed(needs)}
        for ref in needs:
            for need in needs[ref]:
                after[need].append(ref)
    return [
        Job(
            stack=ancestry.stack(ref),
            name=locate(ancestry.stack(ref), runtime).name,
            command=command if ref in chosen else "verify",
            chosen=reasons[ref],
            after=tuple(after[ref]),
        )
        for ref in TopologicalSorter(after).static_order()
    ]
