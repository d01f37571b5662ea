"""Answers `stacks.list`, `.graph`, `.check` and `.matrix`, which change nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.records import find_last_releases
from tasklib.errors import TasklibError, UsageError
from tasklib.events import Warn
from tasklib.results import Result
from tasklib.runtime import Runtime
from tasklib.stack.target import locate
from tasklib.stages import deployed
from tasklib.stages.jobs import plan
from tasklib.stages.scope import Ancestry, Scope, choose


def list_stacks(workspace: Workspace, stage: str | None = None, runtime: Runtime | None = None) -> Result:
    """Lists stacks, including those that exist for a pattern. One that cannot be read draws a warning."""
    runtime = runtime or Runtime()
    stacks = find_stacks(workspace, stage, runtime)
    with ThreadPoolExecutor(deployed.READERS) as pool:
        rows = list(pool.map(lambda stack: _row(workspace, stack, runtime), stacks))
    pairs = [(stack, row) for stack, row in zip(stacks, rows, strict=True) if row["resources"]]
    releases = find_last_releases([stack for stack, _ in pairs], runtime)
    for stack, row in pairs:
        row["verdict"] = (last := releases.get(stack.ref)) and last.verdict
    return Result("stacks.list", details={"stacks": rows})


def find_stacks(workspace: Workspace, stage: str | None, runtime: Runtime) -> list[Stack]:
    patterns = deployed.patterns(workspace)
    if stage is None:
        stacks = [*workspace.all_stacks(), *_instances(workspace, patterns, runtime)]
    elif named := [each for each in patterns if each.stage == stage]:
        stacks = list(_instances(workspace, named, runtime))
    else:
        stacks = workspace.stacks(stage)
    return stacks


def graph(workspace: Workspace, stage: str | None = None) -> Result:
    """Lists the stacks of one stage or of all, with whatever they need in other stages."""
    ancestry = Ancestry(workspace)
    own = [stack.ref for stack in (workspace.all_stacks() if stage is None else workspace.stacks(stage))]
    nodes = [
        {"project": ref.project, "stage": ref.stage, "needs": list(map(str, ancestry.stack(ref).needs))}
        for ref in dict.fromkeys([*own, *ancestry.of(*own)])
    ]
    return Result("stacks.graph", details={"stacks": nodes})


def check(workspace: Workspace, runtime: Runtime | None = None, *, strict: bool = False) -> Result:
    """Loading the workspace has found its errors. This adds what is allowed, but probably not meant."""
    runtime = runtime or Runtime()
    with runtime.recording("stacks.check") as result:
        warnings = workspace.warnings()
        for warning in warnings:
            runtime.emit(warning)
        result.details = {
            "file": str(workspace.path),
            "projects": list(workspace.projects),
            "stages": list(workspace.stages),
            "warnings": [{"message": each.text, "hint": each.hint} for each in warnings],
        }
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
) -> Result:
    """Groups the chosen stacks into waves, so that each needs only stacks of earlier waves."""
    runtime = runtime or Runtime()
    jobs = plan("up", choose(workspace, stage, scope or Scope(), runtime), Ancestry(workspace), runtime)
    depth: dict[StackRef, int] = {}
    for job in jobs:
        depth[job.ref] = 1 + max((depth[each] for each in job.after), default=0)
    count = max(depth.values(), default=0)
    if max_waves is not None and count > max_waves:
        raise UsageError(
            f"Stage {stage} takes {count} waves, and --max-waves allows {max_waves}.",
            "Add a job for each further wave to the workflow, and raise --max-waves.",
        )
    waves: list[list[dict[str, str]]] = [[] for _ in range(count)]
    for job in jobs:
        entry = {"project": job.ref.project, "stage": stage, "stack": job.name, "chosen": job.chosen}
        waves[depth[job.ref] - 1].append(entry)
    return Result("stacks.matrix", details={"stage": stage, "waves": waves})


def _instances(workspace: Workspace, patterns: list[StackRef], runtime: Runtime) -> Iterator[Stack]:
    for pattern in patterns:
        if runtime.would(f"ask the backend which stacks {pattern} has"):
            continue
        try:
            yield from deployed.instances(workspace, pattern, runtime)
        except TasklibError as error:
            runtime.emit(Warn(f"Cannot list {pattern}. {error.message}", error.hint))


def _row(workspace: Workspace, stack: Stack, runtime: Runtime) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(("stack", "last_update", "resources", "verdict", "error"))
    row |= {"project": stack.project, "stage": stack.stage, "protected": stack.protected}
    row["cluster"] = stack.cluster and stack.cluster.name
    try:
        row["stack"] = locate(stack, runtime).name
        if runtime.would(f"read the state of {row['stack']}"):
            return row
        state = deployed.read_state(stack, runtime)
    except TasklibError as error:
        runtime.emit(Warn(f"Cannot read {stack.ref}. {error.message}", error.hint))
        return row | {"error": {"message": error.message, "hint": error.hint}}
    for warning in deployed.undeclared_references(workspace, stack, state, runtime):
        runtime.emit(warning)
    return row | {"resources": len(state.resources), "last_update": state.written or None}
