"""Workflows on many stacks: a whole stage in dependency order, and questions about the workspace."""

from tasklib.stages.inventory import check, graph, list_stacks, matrix, show_status
from tasklib.stages.jobs import Job, Watcher
from tasklib.stages.prune import prune
from tasklib.stages.scope import Scope
from tasklib.stages.stage import DEFAULT_JOBS, run_stage

__all__ = [
    "DEFAULT_JOBS",
    "Job",
    "Scope",
    "Watcher",
    "check",
    "graph",
    "list_stacks",
    "matrix",
    "prune",
    "run_stage",
    "show_status",
]
