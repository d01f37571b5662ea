"""The tasks as Python functions, with no Invoke and no terminal. These names are public."""

import os
from pathlib import Path

from tasklib.config import workspace
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.events import Finding, Observer
from tasklib.options import Options
from tasklib.results import Result
from tasklib.runtime import Runtime
from tasklib.stages import adopt_stage, promote_stage, run_stage
from tasklib.stages.jobs import Job, Watcher
from tasklib.stages.scope import Scope
from tasklib.workflows import run

__all__ = [
    "Finding",
    "Job",
    "Observer",
    "Options",
    "Result",
    "Runtime",
    "Scope",
    "Stack",
    "Watcher",
    "Workspace",
    "adopt_stage",
    "load",
    "promote_stage",
    "run",
    "run_stage",
]


def load(path: Path | str | None = None) -> Workspace:
    """The given stacks.yaml, or else the one that a task would find."""
    return workspace.load(Path(path) if path else workspace.find(Path.cwd(), os.environ))
