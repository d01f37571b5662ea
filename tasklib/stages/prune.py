"""`stacks.prune` removes the stages of a pattern that nobody has deployed for a while."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tasklib.config import names
from tasklib.config.values import format_duration
from tasklib.config.workspace import Workspace
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Note, Warn
from tasklib.guards.pending import InUse
from tasklib.options import Options
from tasklib.pulumi.state import State
from tasklib.results import PruneResult
from tasklib.runtime import Runtime
from tasklib.stack import deployed
from tasklib.stages.jobs import Watcher
from tasklib.stages.stage import DEFAULT_JOBS, count_changes, run_stage


def prune(
    workspace: Workspace,
    pattern: str,
    options: Options,
    runtime: Runtime,
    *,
    older_than: float,
    keep: Collection[str] = (),
    jobs: int = DEFAULT_JOBS,
    confirm: Collection[str] = (),
    watcher: Watcher | None = None,
) -> PruneResult:
    """Each stage goes by `stacks.destroy --remove`. One that fails does not save the others."""

    def remove_if_idle(stage: str) -> str | None:
        """Returns the reason why the stage stays, if it does."""
        now = datetime.now(UTC)
        if reason := _reason_to_spare(workspace, stage, keep):
            return reason
        if reason := reason_to_wait(deployed.read_states(workspace.stacks(stage), runtime), older_than, now):
            return reason
        runtime.emit(Note(f"{stage} is due for removal."))
        removing = replace(options, remove=True, idle_since=now - timedelta(seconds=older_than))
        confirmed = (
            [stage] if pattern in confirm else [name for name in confirm if name.split("/")[-1] == stage]
        )
        try:
            ran = run_stage(
                "stacks.destroy",
                workspace,
                stage,
                removing,
                runtime,
                jobs=jobs,
                confirm=confirmed,
                watcher=watcher,
            )
        except InUse as error:
            result.stacks += error.result.stacks
            return "it was updated after it was found idle"
        result.stacks += ran.stacks
        return None

    with runtime.recording(PruneResult("stacks.prune", stage=pattern)) as result:
        _check_names(workspace, pattern, keep)
        failures: dict[str, TasklibError] = {}
        for stage in _find_stages(workspace, pattern, runtime):
            try:
                if reason := remove_if_idle(stage):
                    runtime.emit(Note(f"Keeping {stage}: {reason}."))
                    result.kept[stage] = reason
                else:
                    result.pruned.append(stage)
            except TasklibError as error:
                runtime.emit(Warn(f"{stage} stays. {error.message}", error.hint))
                failures[stage] = error
                result.stacks += error.result.stacks if error.result else []
            result.changes = count_changes(result.stacks)
        if first := next(iter(failures.values()), None):
            first.message = f"Not removed: {', '.join(failures)}. {first.message}"
            raise first
    return result


def reason_to_wait(states: Sequence[State], older_than: float, now: datetime) -> str | None:
    """A stage is as young as its youngest stack."""
    updates = [datetime.fromisoformat(state.written) for state in states if state.written]
    if not updates:  # It may be in its first update at this moment.
        return "it has never been updated, so its age is not known"
    age = (now - max(updates)).total_seconds()
    return f"it was updated {format_duration(age)} ago" if age < older_than else None


def _reason_to_spare(workspace: Workspace, stage: str, keep: Collection[str]) -> str | None:
    """One project's pattern may match a stage that another project, or the top level, declares."""
    if stage in workspace.stages:
        return f"{workspace.path.name} declares it by name"
    return "--keep names it" if stage in keep else None


def _check_names(workspace: Workspace, pattern: str, keep: Collection[str]) -> None:
    known = sorted({ref.stage for ref in deployed.patterns(workspace)})
    if pattern not in known:
        hint = f"Give one of these, in quotes: {', '.join(known)}." if known else "No project has one."
        raise UsageError(f"{pattern!r} is not a pattern of stages in {workspace.path.name}.", hint)
    for name in keep:
        if not (names.is_name(name) and names.matching(name, [pattern, *workspace.stages])):
            raise UsageError(
                f"--keep names {name!r}, which is no stage of {pattern}, so it would keep nothing.",
                f"Give whole names, like {names.example_of(pattern)}.",
            )


def _find_stages(workspace: Workspace, pattern: str, runtime: Runtime) -> list[str]:
    refs = [ref for ref in deployed.patterns(workspace) if ref.stage == pattern]
    return sorted({stack.stage for ref in refs for stack in deployed.instances(workspace, ref, runtime)})
