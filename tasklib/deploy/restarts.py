"""Restarts the workloads that read a changed ConfigMap or Secret through variables or `subPath`.

The preview tells most of them beforehand. The cluster before and after the update has the last word, since
a preview shows nothing of a Helm release, nor whether a workload rolls before its Secret has changed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tasklib.deploy.actions import DeployAction
from tasklib.errors import first_few
from tasklib.events import Step, Warn
from tasklib.guards.interface import Facts
from tasklib.guards.preflight.outlook import Address, Declared, Outlook, find_outlooks, is_concealed
from tasklib.kube.client import Json
from tasklib.kube.errors import NotFound
from tasklib.kube.fields import mapping
from tasklib.kube.reader import ClusterReader, Unreadable
from tasklib.kube.references import Reference, is_rolling, keeps_old_pods, references_of, template_of
from tasklib.kube.staleness import (
    RESTARTABLE,
    RESTARTED_AT,
    UNCHANGED_FOR,
    Reading,
    SourceHistory,
    has_opted_out,
    readings_of,
)
from tasklib.runtime import Runtime, once

#: Pulumi drops the fields of a manager whose name starts with `kubectl`, which would roll the pods again.
MANAGER = {"fieldManager": "invoke-pulumi"}
SOURCES = ("ConfigMap", "Secret")
#: A dry run asks no cluster, so it can only say what a run may have to do.
OUTLINE = (
    "restart the workloads whose pods are left with an old ConfigMap or Secret, if needed",
    "note on a ConfigMap or Secret which pods are still up to date, if needed",
)


@dataclass(frozen=True)
class Moment:
    """What the running pods of some namespaces have read, and those objects as they are at that moment."""

    readings: Sequence[Reading] = ()
    #: These are their workloads, ConfigMaps and Secrets. One that does not exist is empty.
    objects: Mapping[Address, Json] = field(default_factory=dict)

    def history(self, reading: Reading) -> SourceHistory:
        return SourceHistory.read(mapping(self.objects.get(source_of(reading)), "metadata"))

    def content(self, reading: Reading) -> dict[str, object]:
        data, keys = mapping(self.objects.get(source_of(reading)), "data"), reading.reference.keys
        return {key: data[key] for key in data if not keys or key in keys}


@dataclass
class Forecast:
    """What the preview and the running pods say of one cluster's restarts."""

    outlook: Outlook
    before: Moment
    #: These workloads restart, each for the ConfigMap or Secret that is named.
    certain: dict[Address, str] = field(default_factory=dict)
    #: These restart if the update turns out to leave them stale.
    possible: list[Address] = field(default_factory=list)
    #: The update may write these ConfigMaps and Secrets, which pods read.
    written: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Aftermath:
    #: These workloads have pods with an old copy of the ConfigMap or Secret that is named.
    stale: Mapping[Address, str]
    #: These only look outdated, since a write has changed nothing that they have read.
    unaffected: Sequence[Reading]


def list_restarts(facts: Facts) -> list[str]:
    """Gives the labels of the workloads that the update is sure to restart. It only reads."""
    return [_label(address) for forecast in _forecasts(facts) for address in forecast.certain]


def plan_restarts(
    facts: Facts, reaches: Callable[[str], bool], has_succeeded: Callable[[], bool], runtime: Runtime
) -> list[DeployAction]:
    """Lists the actions that follow the update. `reaches` says which URNs the run may touch."""
    return [
        action
        for forecast in _forecasts(facts)
        for action in Restarter(forecast, has_succeeded, runtime).plan(reaches)
    ]


class Restarter:
    def __init__(self, forecast: Forecast, has_succeeded: Callable[[], bool], runtime: Runtime) -> None:
        self._forecast, self._has_succeeded, self._runtime = forecast, has_succeeded, runtime
        self._reader = forecast.outlook.reader

    def plan(self, reaches: Callable[[str], bool]) -> Iterator[DeployAction]:
        forecast, declared = self._forecast, self._forecast.outlook.declared
        for address, source in forecast.certain.items():
            if not reaches(declared[address].change.urn):
                message = f"{_label(address)} keeps its old {source}, since this run does not target it."
                self._runtime.emit(Warn(message, "The next whole deploy restarts it."))
                continue
            description = f"restart {_label(address)}, so that its pods get the new {source}"
            yield self._restarting([address], description)
        if possible := [address for address in forecast.possible if reaches(declared[address].change.urn)]:
            labels = first_few([declared[address].label for address in possible], 10)
            condition = "only if the update leaves pods with an old ConfigMap or Secret"
            yield self._restarting(possible, f"restart {labels}, {condition}")
        if forecast.written:
            yield DeployAction(
                f"note on {first_few(forecast.written)} which pods are still up to date, if needed",
                self._note_unchanged,
                is_due=lambda: self._has_succeeded() and bool(self._compare().unaffected),
            )

    def _restarting(self, workloads: Sequence[Address], description: str) -> DeployAction:
        def list_due() -> list[Address]:
            stale = self._compare().stale if self._has_succeeded() else {}
            return [address for address in workloads if address in stale]

        def restart() -> None:
            annotations = {RESTARTED_AT: datetime.now(UTC).isoformat(timespec="seconds")}
            for address in list_due():
                source = self._compare().stale[address]
                self._runtime.emit(Step(f"Restarting {_label(address)}, for the new {source}"))
                self._patch(address, {"spec": {"template": {"metadata": {"annotations": annotations}}}})

        return DeployAction(description, restart, is_due=lambda: bool(list_due()))

    @once
    def _look_again(self) -> Moment:
        return observe(self._reader.anew(), self._forecast.outlook)

    @once
    def _compare(self) -> Aftermath:
        return compare(self._forecast.before, self._look_again())

    def _note_unchanged(self) -> None:
        """Notes whom a write has not affected. Its time would otherwise make their pods look stale."""
        after, readers = self._look_again(), defaultdict(list)
        for reading in self._compare().unaffected:
            readers[source_of(reading)].append(reading)
        for source, readings in readers.items():
            note = after.history(readings[0]).note_for({reading.workload for reading in readings})
            self._patch(source, {"metadata": {"annotations": {UNCHANGED_FOR: note}}})

    def _patch(self, address: Address, patch: Json) -> None:
        resource = self._reader.resource(_api_version(address), address.kind)
        with suppress(NotFound):
            self._reader.client.patch(resource.path(address.namespace, address.name), patch, query=MANAGER)


def observe(reader: ClusterReader, outlook: Outlook) -> Moment:
    """Looks at the pods and what they read. If that is forbidden, readiness says so later."""
    readings, found = [], {}
    for namespace in _namespaces_of(outlook):
        with suppress(Unreadable):
            pods = reader.list_all("v1", "Pod", namespace)
            readings += [reading for pod in pods for reading in readings_of(pod)]
    planned = [source for declared in outlook.changing for source in _sources_of(declared).values()]
    readers = [address for address in map(reader_of, readings) if address.kind in RESTARTABLE]
    for address in {*planned, *map(source_of, readings), *readers}:
        with suppress(Unreadable):
            found[address] = reader.find(_api_version(address), *address[1:]) or {}
    return Moment([reading for reading in readings if source_of(reading) in found], found)


def compare(before: Moment, after: Moment) -> Aftermath:
    """Finds out, from the values before and after the update, which pods it has left with an old one."""
    earlier = set(before.readings)
    stale, unaffected = {}, []
    for reading in after.readings:
        source, address, history = source_of(reading), reader_of(reading), after.history(reading)
        was_there, workload = reading in earlier, after.objects.get(address, {})
        is_going = was_there and _drops_its_pods(before.objects.get(address), workload)
        if is_going or not after.objects[source]:
            continue
        looks_stale = bool(history.list_writes_since(reading))
        # A pod cannot have started before something that it needs was there.
        is_first = before.objects.get(source) == {} and not (was_there or reading.reference.optional)
        may_differ = source not in before.objects or before.content(reading) != after.content(reading)
        if may_differ and not is_first:
            is_stale = was_there or looks_stale
        else:
            is_stale = was_there and before.history(reading).calls_for_restart(reading)
            looked_stale = was_there and before.history(reading).list_writes_since(reading)
            if looks_stale and history.is_deployed and not looked_stale:
                unaffected.append(reading)
        if is_stale and _may_restart(workload):
            stale[address] = reading.reference.label
    return Aftermath(stale, unaffected)


def source_of(reading: Reading) -> Address:
    return Address("", reading.reference.kind, reading.namespace, reading.reference.name)


def reader_of(reading: Reading) -> Address:
    kind, _, name = reading.workload.partition("/")
    return Address("apps", kind, reading.namespace, name)


def _forecasts(facts: Facts) -> list[Forecast]:
    return [_forecast(outlook, observe(outlook.reader, outlook)) for outlook in find_outlooks(facts)[0]]


def _forecast(outlook: Outlook, before: Moment) -> Forecast:
    written = {_label(source) for source in before.objects if _may_be_written(outlook, source)}
    forecast, running = Forecast(outlook, before, written=sorted(written)), defaultdict(list)
    for reading in before.readings:
        running[reader_of(reading)].append(reading)
    for address, workload in outlook.declared.items():
        body = workload.inputs if workload.changes else before.objects.get(address, {})
        if address.group != "apps" or address.kind not in RESTARTABLE or not _may_restart(body):
            continue
        outdated = [
            reading.reference.label
            for reading in running[address]
            if before.history(reading).calls_for_restart(reading)
            or _changes(outlook, reading.reference, source_of(reading))
        ]
        sources = _sources_of(workload) | {
            reading.reference: source_of(reading) for reading in running[address]
        }
        if outdated and not (workload.rolls or workload.may_change_unseen):
            forecast.certain[address] = outdated[0]
        elif outdated or any(_changes(outlook, *pair) is not False for pair in sources.items()):
            forecast.possible.append(address)
    return forecast


def _sources_of(workload: Declared) -> dict[Reference, Address]:
    """Gives what the program has a workload read only at its start."""
    return {
        reference: Address("", reference.kind, workload.address.namespace, reference.name)
        for reference in (references_of(workload.inputs) if workload.kind in RESTARTABLE else ())
        if reference.read_once_by and not is_concealed(reference.name)
    }


def _drops_its_pods(before: Json | None, after: Json) -> bool:
    """Tells whether a new template replaces all pods. After a stuck rollout it may return to old ones."""
    if not before or is_rolling(before) or keeps_old_pods(after):
        return False
    return template_of(before) != template_of(after)


def _may_be_written(outlook: Outlook, source: Address) -> bool:
    """Tells whether the update may write it. A Helm hook or a patch may write one that is not listed."""
    if source.kind not in SOURCES:
        return False
    if (declared := outlook.declared.get(source)) is None:
        return bool(outlook.opaque) and source not in outlook.removed
    return (declared.changes or declared.may_change_unseen) and not declared.gets_generated_name


def _changes(outlook: Outlook, reference: Reference, source: Address) -> bool | None:
    """Tells whether the update changes what is read. It is None if only the update can show that."""
    declared = outlook.declared.get(source)
    if not (declared and _may_be_written(outlook, source)):
        return None if _may_be_written(outlook, source) else False
    if declared.change.op == "create":
        with suppress(Unreadable):
            if not (reference.optional or outlook.live(declared)):
                return False  # No pod can have started without it.
    keys = declared.list_changed_keys()
    return None if keys is None else bool(keys & set(reference.keys) if reference.keys else keys)


def _may_restart(workload: Json) -> bool:
    return bool(workload) and not (has_opted_out(workload) or keeps_old_pods(workload))


def _namespaces_of(outlook: Outlook) -> list[str]:
    wanted = [address for address in outlook.declared if address.kind in (*RESTARTABLE, *SOURCES)]
    return sorted({address.namespace for address in wanted if address.namespace})


def _label(address: Address) -> str:
    return f"{address.kind}/{address.name}"


def _api_version(address: Address) -> str:
    return f"{address.group}/v1".removeprefix("/")
