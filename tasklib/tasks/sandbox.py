"""The embedded cluster, which needs no Docker and runs no containers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tasklib.tasks import deferred
from tasklib.tasks.surface import task

if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.tasks.invocation import Invocation

NAME = {"name": (None, "One `sandbox: true` cluster of stacks.yaml; otherwise all of them.")}


@task("sandbox.up", shared=["json"], own=NAME)
def up(call: Invocation) -> Result:
    """Start the sandbox. Any task on one of its stages does this too."""
    return deferred.sandboxes.up(call.load_workspace(), call["name"], call.runtime)


@task("sandbox.down", shared=["allow", "json"], own=NAME)
def down(call: Invocation) -> Result:
    """Stop the sandbox, and delete its objects and its Pulumi state."""
    return deferred.sandboxes.down(call.load_workspace(), call["name"], call.runtime, call["allow"] or ())
