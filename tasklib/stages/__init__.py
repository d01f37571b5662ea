"""Workflows on many stacks: a whole stage in dependency order, and questions about the workspace."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from tasklib.config.workspace import Workspace
from tasklib.errors import UsageError, did_you_mean
from tasklib.options import Options
from tasklib.results import StageResult, new_result
from tasklib.runtime import Runtime
from tasklib.stages import adopt, destroy, promote
from tasklib.stages.jobs import Watcher
from tasklib.stages.scope import Scope
from tasklib.stages.stage import StageRun, run_on_each

#: A stack spends its time waiting for the cluster, so the number of cores is no guide.
DEFAULT_JOBS = 8
#: These act on a stage. Each takes the run, the result, and its task's own arguments.
STAGE_WORKFLOWS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("stacks.up", "stacks.diff", "stacks.verify", "stacks.drift"), run_on_each),
    "stacks.promote": promote.promote,
    "stacks.adopt": adopt.adopt,
    "stacks.destroy": destroy.destroy,
    "stacks.prune": destroy.prune,
}


def run_stage(
    task: str,
    workspace: Workspace,
    stage: str,
    options: Options | None = None,
    runtime: Runtime | None = None,
    *,
    scope: Scope | None = None,
    jobs: int = DEFAULT_JOBS,
    confirm: Collection[str] = (),
    watcher: Watcher | None = None,
    **arguments: Any,
) -> StageResult:
    """Does what the task of that name does. A failure is raised, with each stack's result in its `result`."""
    if task not in STAGE_WORKFLOWS:
        raise UsageError(f"There is no task {task!r} for a stage.", did_you_mean(task, STAGE_WORKFLOWS))
    options, runtime, result = options or Options(), runtime or Runtime(), new_result(task)
    assert isinstance(result, StageResult)
    result.stage = stage
    with runtime.recording(result):
        run = StageRun(
            workspace, stage, options, runtime, scope or Scope(), jobs, confirm, watcher or Watcher()
        )
        STAGE_WORKFLOWS[task](run, result, **arguments)
    return result


def promote_stage(workspace: Workspace, source: str, stage: str, *rest: Any, **named: Any) -> StageResult:
    """Runs `stacks.promote`. The further arguments are those of `run_stage`."""
    return run_stage("stacks.promote", workspace, stage, *rest, source=source, **named)


adopt_stage = partial(run_stage, "stacks.adopt")
