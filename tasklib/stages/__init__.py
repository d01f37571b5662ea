"""Workflows on many stacks: a whole stage in dependency order, and questions about the workspace."""

from tasklib.stages.adopt import adopt_stage
from tasklib.stages.inventory import check, graph, list_stacks, matrix, show_status
from tasklib.stages.jobs import Job, Watcher
from tasklib.stages.promote import promote_stage
from tasklib.stages.prune import prune
from tasklib.stages.scope import Scope
from tasklib.stages.stage import DEFAULT_JOBS, run_stage

__all__ = [
    "DEFAULT_JOBS",
    "Job",
    "Scope",
    "Watcher",
    "adopt_stage",
    "check",
    "graph",
    "list_stacks",
    "matrix",
    "promote_stage",
    "prune",
    "run_stage",
    "show_status",
]
