"""What one run of Pulumi's engine did or planned, gathered from its event log."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tasklib.events import ResourceStep
from tasklib.pulumi.failures import Diagnostics
from tasklib.pulumi.state import STACK_TYPE, State, metadata_of, provider_urn
from tasklib.pulumi.urn import label_of

PHASES: dict[str, Literal["started", "done", "failed"]] = {
    "resourcePreEvent": "started",
    "resOutputsEvent": "done",
    "resOpFailedEvent": "failed",
}
UNCHANGING = ("same", "read", "refresh")
REPLACING = ("replace", "create-replacement", "delete-replaced")


@dataclass(frozen=True)
class Change:
    urn: str
    op: str
    #: The resource as state holds it, before and after; empty where there is none.
    old: Mapping[str, Any]
    new: Mapping[str, Any]
    fields: tuple[str, ...]
    #: These are the steps of a replacement, in their order.
    steps: tuple[str, ...] = ()
    #: Pulumi was told to replace it, whether or not it has changed.
    forced: bool = False

    @property
    def deletes_first(self) -> bool:
        return self.steps[:1] == ("delete-replaced",)

    @property
    def deletes_last(self) -> bool:
        return "delete-replaced" in self.steps[1:]


@dataclass
class EventLog:
    #: Pulumi stops cleanly on an interrupt only while its engine runs, but holds the lock for longer.
    running: bool = False
    #: Without Pulumi's summary the log may have been cut short, and then it proves nothing.
    complete: bool = False
    counts: dict[str, int] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)
    #: The first step of each resource that was to be created.
    creations: list[ResourceStep] = field(default_factory=list)
    #: The URNs of the steps that failed.
    failed: set[str] = field(default_factory=set)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @classmethod
    def destroying(cls, state: State) -> Self:
        """Gives what the preview of a whole destroy would show."""
        changes = {each["urn"]: Change(each["urn"], "delete", each, {}, ()) for each in state.resources}
        return cls(complete=True, changes=changes)

    def read(self, line: str) -> ResourceStep | None:
        try:
            event = json.loads(line)
        except ValueError:
            return None  # A kill or a full disk has cut this line short.
        self.running = not {"summaryEvent", "cancelEvent"} & event.keys()
        if "summaryEvent" in event:
            self.complete = True
            counts = event["summaryEvent"].get("resourceChanges") or {}
            self.counts = {op: count for op, count in counts.items() if op not in UNCHANGING and count}
        if "diagnosticEvent" in event:
            self.diagnostics.add(event["diagnosticEvent"])
        if "policyEvent" in event:
            self.diagnostics.add_violation(event["policyEvent"])
        kind = next((kind for kind in PHASES if kind in event), None)
        if kind is None:
            return None
        step = event[kind]["metadata"]
        self._record(step)
        resource = step.get("new") or step.get("old") or {}
        announced = ResourceStep(
            urn=step["urn"],
            op=step["op"],
            phase=PHASES[kind],
            provider=provider_urn(step.get("provider") or ""),
            inputs=resource.get("inputs") or {},
            outputs=resource.get("outputs") or {},
            planning=bool(event[kind].get("planning")),
        )
        if (announced.op, announced.phase) == ("create", "started"):
            self.creations.append(announced)
        elif announced.phase == "failed":
            self.failed.add(announced.urn)
        return announced

    @property
    def planned(self) -> list[Mapping[str, Any]]:
        """The resources that the program has, in the shape that state gives them."""
        return [change.new for change in self.changes.values() if change.new]

    @property
    def outputs_changed(self) -> bool:
        root = next((each for each in self.changes.values() if each.new.get("type") == STACK_TYPE), None)
        return root is not None and (root.old.get("outputs") or {}) != (root.new.get("outputs") or {})

    def with_successors(self) -> list[Change]:
        """The changes, where a deleted object's `new` is the one of its name that is created elsewhere.

        A chart's or YAML file's child has its namespace in its URN, so a move shows as a delete and a create.
        """

        def key(resource: Mapping[str, Any]) -> tuple[object, ...]:
            return resource["type"], resource.get("parent"), metadata_of(resource).get("name")

        created = {
            key(each.new): each.new
            for each in self.changes.values()
            if each.op == "create" and each.new["type"].startswith("kubernetes:")
        }
        return [
            replace(each, new=created.get(key(each.old), {})) if each.op == "delete" else each
            for each in self.changes.values()
        ]

    def changed_resources(self) -> list[dict[str, Any]]:
        return [
            {
                "resource": label_of(urn),
                "urn": urn,
                "op": change.op,
                "fields": sorted(change.fields),
                "failed": urn in self.failed,
            }
            for urn, change in self.changes.items()
            if change.op not in UNCHANGING
        ]

    def count_as_update(self, urn: str) -> None:
        if urn in self.changes and self.changes[urn].op == "same":
            self.changes[urn] = replace(self.changes[urn], op="update")
            self.counts["update"] = self.counts.get("update", 0) + 1

    def _record(self, step: Mapping[str, Any]) -> None:
        # A replacement is three steps, and the one that deletes knows nothing of the new resource.
        replacing = step["op"] in REPLACING
        earlier = (replacing and self.changes.get(step["urn"])) or Change(step["urn"], "", {}, {}, ())
        self.changes[step["urn"]] = Change(
            urn=step["urn"],
            op="replace" if replacing else step["op"],
            old=step.get("old") or {},
            new=step.get("new") or earlier.new,
            fields=tuple(
                step.get("detailedDiff") or step.get("diffs") or (earlier.fields if earlier.steps else ())
            ),
            steps=tuple(dict.fromkeys((*earlier.steps, step["op"]))) if replacing else (),
            forced=earlier.forced or step.get("keys") == ["id"],
        )
