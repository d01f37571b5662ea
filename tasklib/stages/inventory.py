"""Answers `stacks.list`, `.graph`, `.check`, `.matrix` and `.status`, which change nothing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry, Workspace
from tasklib.deploy.records import SharedClient, find_last_releases
from tasklib.deploy.session import Session
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Silent, Warn
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden
from tasklib.options import Options
from tasklib.pulumi.objects import DeployedObject
from tasklib.readiness.verify import Subject, snapshot
from tasklib.redaction import Redactor
from tasklib.releases.ledger import Releases
from tasklib.releases.record import Record
from tasklib.results import (
    CheckResult,
    GraphNode,
    GraphResult,
    ListResult,
    ListRow,
    MatrixResult,
    Result,
    StatusResult,
    StatusRow,
    WaveEntry,
    error_text,
)
from tasklib.runtime import Action, Runtime
from tasklib.stack import deployed
from tasklib.stack.state import StateStore, read_state
from tasklib.stack.target import Target, locate
from tasklib.stages.jobs import plan
from tasklib.stages.scope import Scope, choose

#: Pulumi Cloud gives the time of an update in whole seconds.
SLACK = timedelta(seconds=1)
#: GitHub refuses a matrix of more jobs.
WIDEST_WAVE = 256


def list_stacks(workspace: Workspace, stage: str | None = None, runtime: Runtime | None = None) -> ListResult:
    """Lists stacks, including those that exist for a pattern. One that cannot be read draws a warning."""
    runtime = runtime or Runtime()
    listings = deployed.Listings(runtime)
    with runtime.recording(ListResult("stacks.list")) as result:
        stacks = find_stacks(workspace, stage, listings, runtime)
        with ThreadPoolExecutor(deployed.READERS) as pool:
            result.stacks = list(pool.map(lambda stack: _list_row(stack, listings, runtime), stacks))
        pairs = [(stack, row) for stack, row in zip(stacks, result.stacks, strict=True) if row.resources]
        releases = find_last_releases([stack for stack, _ in pairs], runtime)
        for stack, row in pairs:
            if last := releases.get(stack.ref):
                row.verdict = last.verdict
    return result


def _list_row(stack: Stack, listings: deployed.Listings, runtime: Runtime) -> ListRow:
    cluster = stack.cluster.name if stack.cluster else None
    row = ListRow(stack.project, stack.stage, cluster=cluster, protected=stack.protected)

    def fill_in(target: Target) -> None:
        listing = listings.find(target)
        if listing is not None and target.name not in listing:
            row.resources = 0
        elif listing and {"lastUpdate", "resourceCount"} <= listing[target.name].keys():
            entry = listing[target.name]
            row.last_update, row.resources = entry["lastUpdate"], entry["resourceCount"]
        else:  # The stack is new, or is being updated, or its backend could not be listed.
            state = read_state(stack, runtime)
            row.last_update, row.resources = state.written or None, len(state.resources)

    try:
        target = locate(stack, runtime)
        row.stack = target.name
        runtime.carry_out(Action(f"ask the backend about {target.name}", partial(fill_in, target)))
    except TasklibError as error:
        runtime.emit(Warn(f"Cannot read {stack.ref}. {error.message}", error.hint))
        row.error = error_text(error)
    return row


def find_stacks(
    workspace: Workspace, stage: str | None, listings: deployed.Listings, runtime: Runtime
) -> list[Stack]:
    """Lists the stacks of a stage or a pattern. None stands for every stage and pattern."""
    patterns = [pattern for pattern in deployed.patterns(workspace) if stage in (None, pattern.stage)]
    if stage is not None and not patterns:
        return workspace.stacks(stage)
    stacks = list(workspace.all_stacks()) if stage is None else []

    def add_instances(pattern: StackRef) -> None:
        try:
            stacks.extend(deployed.instances(workspace, pattern, runtime, listings))
        except TasklibError as error:
            runtime.emit(Warn(f"Cannot list {pattern}. {error.message}", error.hint))

    for pattern in patterns:
        runtime.carry_out(
            Action(f"ask the backend which stacks {pattern} has", partial(add_instances, pattern))
        )
    return stacks


def graph(workspace: Workspace, stage: str | None = None) -> GraphResult:
    """Lists the stacks of one stage or of all, with whatever they need in other stages."""
    ancestry = Ancestry(workspace)
    own = [stack.ref for stack in (workspace.all_stacks() if stage is None else workspace.stacks(stage))]
    nodes: list[GraphNode] = [
        {"project": ref.project, "stage": ref.stage, "needs": list(map(str, ancestry.stack(ref).needs))}
        for ref in dict.fromkeys([*own, *ancestry.of(*own)])
    ]
    return GraphResult("stacks.graph", stacks=nodes)


def check(workspace: Workspace, runtime: Runtime | None = None, *, strict: bool = False) -> CheckResult:
    """Warns of what is allowed, but probably not meant. Loading the workspace has found its errors."""
    runtime = runtime or Runtime()
    with runtime.recording(CheckResult("stacks.check", file=str(workspace.path))) as result:
        warnings = workspace.warnings()
        for warning in warnings:
            runtime.emit(warning)
            result.warnings.append({"message": warning.text, "hint": warning.hint})
        result.projects, result.stages = list(workspace.projects), list(workspace.stages)
        if strict and warnings:
            raise UsageError(f"{workspace.path.name} is valid, but under --strict a warning fails.")
    return result


def matrix(
    workspace: Workspace,
    stage: str,
    runtime: Runtime | None = None,
    *,
    scope: Scope | None = None,
    max_waves: int | None = None,
) -> MatrixResult:
    """Groups the chosen stacks into waves, so that each needs only stacks of earlier waves."""
    runtime = runtime or Runtime()
    jobs = plan("up", choose(workspace, stage, scope or Scope(), runtime), Ancestry(workspace), runtime)
    depth: dict[StackRef, int] = {}
    for job in jobs:
        depth[job.ref] = 1 + max((depth[need] for need in job.after), default=0)
    levels: list[list[WaveEntry]] = [[] for _ in range(max(depth.values(), default=0))]
    for job in jobs:
        entry = WaveEntry(project=job.ref.project, stage=stage, stack=job.name, chosen=job.chosen)
        levels[depth[job.ref] - 1].append(entry)
    waves = [
        level[start : start + WIDEST_WAVE] for level in levels for start in range(0, len(level), WIDEST_WAVE)
    ]
    if max_waves is not None and len(waves) > max_waves:
        raise UsageError(
            f"Stage {stage} takes {len(waves)} waves, and --max-waves allows {max_waves}.",
            "Add a job for each further wave to the workflow, and raise --max-waves.",
        )
    return MatrixResult("stacks.matrix", stage=stage, waves=waves)


def show_status(
    workspace: Workspace, stage: str | None = None, runtime: Runtime | None = None
) -> StatusResult:
    """Shows what runs where, and whether it is ready now."""
    runtime = runtime or Runtime()
    listings = deployed.Listings(runtime)
    with runtime.recording(StatusResult("stacks.status")) as result:
        stacks = find_stacks(workspace, stage, listings, runtime)
        table = StatusTable(stacks, listings, runtime)
        with ThreadPoolExecutor(deployed.READERS) as pool:
            result.stacks = list(pool.map(table.make_row, stacks))
        for backend, reason in listings.failures.items():
            runtime.emit(Warn(f"What plain Pulumi has deployed from {backend} may not be shown. {reason}"))
        warnings = [Warn(row.error["message"], row.error["hint"]) for row in result.stacks if row.error]
        for warning in dict.fromkeys(warnings):
            runtime.emit(warning)
    return result


class StatusTable:
    """Reads a stack's state only if its record in the cluster is not of the time that the backend lists."""

    def __init__(self, stacks: list[Stack], listings: deployed.Listings, runtime: Runtime) -> None:
        self._listings, self._runtime = listings, runtime
        self._clusters = {stack.cluster.name: SharedClient() for stack in stacks if stack.cluster}

    def make_row(self, stack: Stack) -> StatusRow:
        row = StatusRow(stack.project, stack.stage)
        description = f"read the record of {stack.ref}, and look at its objects"
        self._runtime.carry_out(Action(description, partial(self._fill_in, row, stack)))
        return row

    def _fill_in(self, row: StatusRow, stack: Stack) -> None:
        # Nobody is asked for a passphrase, and nothing that a workload says is shown.
        quiet = replace(self._runtime, observer=Silent(), redactor=Redactor())
        options = Options(spans_clusters=len(self._clusters) > 1)
        try:
            with quiet.recording(Result("status")), Session(stack, options, quiet) as session:
                row.stack = session.target.name
                if stack.cluster is None:
                    _add_from_backend(row, session.state, session.releases, Record())
                    return
                try:
                    self._add_from_cluster(row, session, self._clusters[stack.cluster.name].open(session))
                except Forbidden:  # The user may only be allowed to act as the stack's account.
                    self._add_from_cluster(row, session, session.connect().default_client())
        except TasklibError as error:
            row.error = error_text(error)

    def _add_from_cluster(self, row: StatusRow, session: Session, client: Client) -> None:
        record = session.releases.read_record_as_user(client)
        last, run, objects = record.last, record.last_run, None
        is_intact = last and run and run.checksum == run.find_checksum(last.version)
        if last and run and is_intact and self._is_listed_at(session.target, run.state_time):
            row.deployed, row.time, row.by = True, last.model_dump(mode="json")["time"], last.by
            row.version, row.commit, row.verdict = last.version, last.commit, last.verdict
            objects = run.objects
        else:
            _add_from_backend(row, session.state, session.releases, record)
        if not row.deployed:
            return
        if objects is None:
            connection = session.connect()
            subjects = session.verifier.list_subjects(
                lambda provider: client if connection.is_ours(provider) else connection.client_for(provider)
            )
        else:
            subjects = [Subject(client, DeployedObject("", "", *recorded)) for recorded in objects]
        findings = snapshot(subjects, session.runtime, session.stack.kinds)
        row.not_ready = [finding.resource for finding in findings if not finding.passes()]
        row.ready = not row.not_ready

    def _is_listed_at(self, target: Target, time: str) -> bool:
        """Whether the backend lists this time, or cannot be listed: on call, the record may have to do."""
        listing = self._listings.find(target)
        return listing is None or is_same_time(listing.get(target.name, {}).get("lastUpdate"), time)


def _add_from_backend(row: StatusRow, state: StateStore, releases: Releases, record: Record) -> None:
    row.deployed = bool(state.read().resources)
    if row.deployed and (last := releases.read_latest(record)):
        row.version, row.time, row.by = releases.version_of(last), last.time, last.stamp.by
        row.commit, row.verdict = last.commit, last.verdict


def is_same_time(listed: str | None, recorded: str) -> bool:
    try:
        return abs(datetime.fromisoformat(listed or "") - datetime.fromisoformat(recorded)) <= SLACK
    except (ValueError, TypeError):  # An update is running, or the record's text is no time.
        return False
