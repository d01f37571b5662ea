"""What one run of Pulumi's engine changed or would change, gathered from its event log."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tasklib.events import ResourceStep
from tasklib.files import hashed_name
from tasklib.pulumi.failures import Diagnostics
from tasklib.pulumi.state import STACK_TYPE, has_fixed_name, metadata_of, provider_urn, secret_texts
from tasklib.pulumi.urn import label_of
from tasklib.results import ChangedResource

PHASES: dict[str, Literal["started", "done", "failed"]] = {
    "resourcePreEvent": "started",
    "resOutputsEvent": "done",
    "resOpFailedEvent": "failed",
}
UNCHANGING = ("same", "read", "refresh")
REPLACING = ("replace", "create-replacement", "delete-replaced")
#: An update writes these to state even for a resource whose step is `same`.
BOOKKEEPING = ("urn", "parent", "provider", "protect", "retainOnDelete")


@dataclass(frozen=True)
class Change:
    urn: str
    op: str
    #: The resource as state holds it, before and after. It is empty where there is none.
    old: Mapping[str, Any]
    new: Mapping[str, Any]
    fields: tuple[str, ...] = ()
    #: These are the steps of a replacement, in their order.
    steps: tuple[str, ...] = ()
    #: Pulumi was told to replace it, whether or not it has changed.
    forced: bool = False
    #: If the change is one that we add to Pulumi's own, this says why.
    reason: str | None = None
    #: These are those of `fields` that are new, and those that are taken out.
    added_fields: tuple[str, ...] = ()
    deleted_fields: tuple[str, ...] = ()

    @property
    def deletes_first(self) -> bool:
        return self.steps[:1] == ("delete-replaced",)

    @property
    def deletes_last(self) -> bool:
        return "delete-replaced" in self.steps[1:]


@dataclass
class ChangeSet:
    by_urn: dict[str, Change] = field(default_factory=dict)
    #: How many resources each operation changes.
    counts: dict[str, int] = field(default_factory=dict)
    #: The first step of each resource that is created.
    creations: list[ResourceStep] = field(default_factory=list)
    #: The URNs of the steps that failed.
    failed: set[str] = field(default_factory=set)
    #: This is False if there was no preview, or it did not reach the end of the program.
    is_complete: bool = False

    @property
    def planned(self) -> list[Mapping[str, Any]]:
        """The resources that the program has, in the shape that state gives them."""
        return [change.new for change in self.by_urn.values() if change.new]

    @property
    def changing(self) -> list[Change]:
        return [change for change in self.by_urn.values() if change.op not in UNCHANGING]

    @property
    def outputs_changed(self) -> bool:
        return self.outputs("old") != self.outputs("new")

    @property
    def is_empty(self) -> bool:
        """Whether a preview has shown that no resource and no plain output changes."""
        return self.is_complete and not self.changing and not self.outputs_changed

    @property
    def is_surely_empty(self) -> bool:
        """Whether an update would leave state as it is. The log hides secrets, so one may have changed."""
        if not self.is_empty:
            return False
        kept = [change for change in self.by_urn.values() if change.op == "same"]
        if any(change.old.get(key) != change.new.get(key) for change in kept for key in BOOKKEEPING):
            return False
        return not any(secret_texts(self.outputs("new")))

    def digest(self) -> str:
        """Sums up the changes. It leaves out generated names, which differ in each preview."""
        text = json.dumps(
            {change.urn: [change.op, change.new.get("inputs")] for change in self.changing}, sort_keys=True
        )
        for change in self.changing:
            name = metadata_of(change.new).get("name")
            if isinstance(name, str) and not has_fixed_name(change.new):
                text = text.replace(name, "")
        return hashed_name(text)

    def with_successors(self) -> list[Change]:
        """Lists the changes, where a deleted object's `new` is the one of its name that is created elsewhere.

        A chart's or YAML file's child has its namespace in its URN, so a move shows as a delete and a create.
        """

        def key(resource: Mapping[str, Any]) -> tuple[object, ...]:
            return resource["type"], resource.get("parent"), metadata_of(resource).get("name")

        created = {
            key(change.new): change.new
            for change in self.by_urn.values()
            if change.op == "create" and change.new["type"].startswith("kubernetes:")
        }
        return [
            replace(change, new=created.get(key(change.old), {})) if change.op == "delete" else change
            for change in self.by_urn.values()
        ]

    def as_rows(self) -> list[ChangedResource]:
        return [
            {
                "resource": label_of(change.urn),
                "urn": change.urn,
                "op": change.op,
                "fields": sorted(change.fields),
                "failed": change.urn in self.failed,
            }
            for change in self.changing
        ]

    def with_repair(self, urn: str, op: Literal["update", "replace"], reason: str) -> "ChangeSet":
        """Adds a change that Pulumi's preview cannot see, unless that shows as much already."""
        change = self.by_urn.get(urn)
        if change is None or change.op == op or change.op not in ("same", "update"):
            return self
        counts = Counter(self.counts) + Counter([op]) - Counter([change.op])
        steps = ("delete-replaced", "create-replacement") if op == "replace" else ()
        repaired = replace(change, op=op, steps=steps, reason=reason)
        return replace(self, by_urn=self.by_urn | {urn: repaired}, counts=dict(counts))

    def outputs(self, side: Literal["old", "new"]) -> Mapping[str, Any]:
        for change in self.by_urn.values():
            if change.new.get("type") == STACK_TYPE:
                return getattr(change, side).get("outputs") or {}
        return {}


@dataclass
class EventLog:
    """Reads the log line by line. It may read those of several runs, whose changes then add up."""

    changes: ChangeSet = field(default_factory=ChangeSet)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    #: These are the diagnostics and the policy violations, as the log has them.
    messages: list[Mapping[str, Any]] = field(default_factory=list)
    #: Pulumi stops cleanly on an interrupt only while its engine runs, but holds the lock for longer.
    is_running: bool = False
    #: Without Pulumi's summary the log may have been cut short, and then it proves nothing.
    has_summary: bool = False

    def read(self, line: str) -> ResourceStep | None:
        """Returns the step that the line announces, if it is about one."""
        try:
            event = json.loads(line)
        except ValueError:
            return None  # A kill or a full disk has cut this line short.
        self.is_running = not {"summaryEvent", "cancelEvent"} & event.keys()
        if "summaryEvent" in event:
            self.has_summary = True
            counts = event["summaryEvent"].get("resourceChanges") or {}
            changing = Counter({op: count for op, count in counts.items() if op not in UNCHANGING})
            self.changes.counts = dict(Counter(self.changes.counts) + changing)
        if (diagnostic := event.get("diagnosticEvent")) and diagnostic.get("severity") != "debug":
            self.messages.append(diagnostic)
            self.diagnostics.add(diagnostic)
        if violation := event.get("policyEvent"):
            self.messages.append(violation)
            self.diagnostics.add_violation(violation)
        for kind, phase in PHASES.items():
            if kind in event:
                return self._read_step(event[kind], phase)
        return None

    def _read_step(
        self, event: Mapping[str, Any], phase: Literal["started", "done", "failed"]
    ) -> ResourceStep:
        step = event["metadata"]
        self._record(step)
        resource = step.get("new") or step.get("old") or {}
        announced = ResourceStep(
            urn=step["urn"],
            op=step["op"],
            phase=phase,
            provider=provider_urn(step.get("provider") or ""),
            inputs=resource.get("inputs") or {},
            outputs=resource.get("outputs") or {},
            planning=bool(event.get("planning")),
        )
        if (announced.op, phase) == ("create", "started"):
            self.changes.creations.append(announced)
        elif phase == "failed":
            self.changes.failed.add(announced.urn)
        return announced

    def _record(self, step: Mapping[str, Any]) -> None:
        urn, fields = step["urn"], tuple(step.get("detailedDiff") or step.get("diffs") or ())
        kinds = {path: diff.get("diffKind", "") for path, diff in (step.get("detailedDiff") or {}).items()}
        added = tuple(path for path, kind in kinds.items() if kind.startswith("add"))
        deleted = tuple(path for path, kind in kinds.items() if kind.startswith("delete"))
        old, new = step.get("old") or {}, step.get("new") or {}
        change = Change(urn, step["op"], old, new, fields, added_fields=added, deleted_fields=deleted)
        if step["op"] in REPLACING:
            # A replacement is three steps, and the one that deletes knows nothing of the new resource.
            earlier = self.changes.by_urn.get(urn, Change(urn, "", {}, {}))
            change = replace(
                earlier if earlier.steps and not fields else change,
                op="replace",
                old=old,
                new=new or earlier.new,
                steps=tuple(dict.fromkeys((*earlier.steps, step["op"]))),
                forced=earlier.forced or step.get("keys") == ["id"],
            )
        self.changes.by_urn[urn] = change
