"""Workflows on many stacks: a whole stage in dependency order, and questions about the workspace."""

from tasklib.workflows.many.inventory import check, graph, list_stacks, matrix
from tasklib.workflows.many.jobs import Job, Watcher
from tasklib.workflows.many.scope import Scope
from tasklib.workflows.many.stage import run_stage

__all__ = ["Job", "Scope", "Watcher", "check", "graph", "list_stacks", "matrix", "run_stage"]
