"""Every project of a stage, in dependency order."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tasklib.config.values import parse_duration
from tasklib.errors import UsageError
from tasklib.tasks import deferred
from tasklib.tasks.surface import ENGINE, READINESS, RELEASE, REPORTS, Flags, task

if TYPE_CHECKING:
    from tasklib.results import Result
    from tasklib.stages.scope import Scope
    from tasklib.tasks.invocation import Invocation


STAGE = ("stage",)
SCOPE: Flags = {
    "only": ([], "Only this project. Repeatable, or a list with commas."),
    "changed": (None, "Only what changed since this branch left the git ref, uncommitted work included."),
    "with-needs": (False, "Add what the chosen projects need, in this stage."),
    "with-dependents": (False, "Add the projects that need the chosen ones."),
}
JOBS: Flags = {"jobs": (None, "How many stacks run at once. The default is 8.")}
CONFIRM: Flags = {
    "confirm": ([], "The stage's name, or the qualified name of one of its stacks: do not ask. Repeatable.")
}
RUN: Flags = SCOPE | JOBS
WRITE: Flags = RUN | CONFIRM
PRUNE: Flags = {
    "pattern": (None, "A pattern of stages in stacks.yaml, like 'pr-*'."),
    "older-than": (None, "Required. Only stages with no update for this long, like 7d."),
    "keep": ([], "Spare this stage. Repeatable, or a list with commas."),
}
PROMOTE: Flags = {
    "source": (None, "The stage that runs the versions."),
    "stage": (None, "The stage to deploy them to."),
    "rollback-on-failure": (False, "If a stack fails, return all that were promoted, in reverse order."),
}
ONE_STAGE: Flags = {"stage": (None, "Only this stage.")}


@task("stacks.up", STAGE, ["refresh", "skip-preview", "verify", *READINESS, *RELEASE, "yes", *ENGINE], WRITE)
def up(call: Invocation) -> Result:
    """Deploy a stage, each project once its needs are ready."""
    return _on_stage(call)


@task(
    "stacks.promote",
    ("source", "stage"),
    ["refresh", "skip-preview", "verify", *READINESS, "yes", *ENGINE],
    PROMOTE | WRITE,
)
def promote(call: Invocation) -> Result:
    """Deploy the versions that are ready at one stage to another."""
    return _on_stage(call, source=call["source"])


@task("stacks.adopt", STAGE, ["yes", "allow", "json"], WRITE)
def adopt(call: Invocation) -> Result:
    """Bootstrap a stage's stacks, and move them to the portable kubeconfig."""
    return _on_stage(call)


@task("stacks.diff", STAGE, ["refresh", "exit-code", "strict", *ENGINE], RUN)
def diff(call: Invocation) -> Result:
    """Show what deploying a stage would change."""
    return _on_stage(call)


@task("stacks.destroy", STAGE, ["refresh", "remove", "timeout", "yes", *ENGINE], WRITE)
def destroy(call: Invocation) -> Result:
    """Destroy a stage, dependents first."""
    return _on_stage(call)


@task("stacks.prune", ("pattern",), ["refresh", "timeout", "yes", *ENGINE], PRUNE | JOBS | CONFIRM)
def prune(call: Invocation) -> Result:
    """Destroy and remove the old stages of a pattern."""
    # Elsewhere a bare number means seconds, but here it would more likely be meant as days.
    if not re.search(r"[a-z]|^0$", str(call["older_than"] or "")):
        raise UsageError("--older-than needs an age with its unit.", "Write it like --older-than 7d.")
    return _on_stage(call, older_than=call.parsed("older_than", parse_duration), keep=_listed(call["keep"]))


@task("stacks.verify", STAGE, [*READINESS, "verbose", *REPORTS, "json"], RUN)
def verify(call: Invocation) -> Result:
    """Check that all that a stage deployed is ready."""
    return _on_stage(call)


@task("stacks.drift", STAGE, ENGINE, RUN)
def drift(call: Invocation) -> Result:
    """Name what changed outside Pulumi in a stage; exit 6."""
    return _on_stage(call)


@task("stacks.list", shared=["json"], own=ONE_STAGE)
def list_(call: Invocation) -> Result:
    """List stacks: cluster, last update and resources."""
    call.answer = deferred.answers.table
    return deferred.inventory.list_stacks(call.load_workspace(), call["stage"], call.runtime)


@task("stacks.status", shared=["all", "json"], own=ONE_STAGE)
def status(call: Invocation) -> Result:
    """Show each stack's version, and whether it is ready now."""
    call.answer = lambda result: deferred.answers.status(result, whole=call["all"])
    return deferred.inventory.show_status(call.load_workspace(), call["stage"], call.runtime)


@task("stacks.graph", shared=["json"], own={**ONE_STAGE, "mermaid": (False, "Print a Mermaid flowchart.")})
def graph(call: Invocation) -> Result:
    """Show which stack needs which, as a tree or Mermaid."""
    call.answer = deferred.answers.mermaid if call["mermaid"] else deferred.answers.tree
    return deferred.inventory.graph(call.load_workspace(), call["stage"])


@task("stacks.check", shared=["json"], own={"strict": (False, "Fail on a warning too.")})
def check(call: Invocation) -> Result:
    """Validate stacks.yaml. Needs no cluster or backend."""
    call.answer = deferred.answers.validity
    return deferred.inventory.check(call.load_workspace(), call.runtime, strict=call["strict"])


@task("stacks.matrix", STAGE, ["json"], {**SCOPE, "max-waves": (None, "Fail if it takes more waves.")})
def matrix(call: Invocation) -> Result:
    """Print a stage's dependency waves for a CI matrix."""
    call.answer = deferred.answers.waves
    limit = _count(call, "max_waves")
    result = deferred.inventory.matrix(
        call.load_workspace(), call["stage"], call.runtime, scope=_scope(call), max_waves=limit
    )
    if not call.runtime.dry:
        deferred.ci.set_outputs(deferred.answers.wave_outputs(result), call.environ)
    return result


def _on_stage(call: Invocation, **arguments: object) -> Result:
    """Runs this task's workflow on the stage, or the pattern of stages, that the command line names."""
    return deferred.stages.run_stage(
        call.task,
        call.load_workspace(),
        call["pattern" if "pattern" in call.flags else "stage"],
        call.options(confirm=None),
        call.runtime,
        scope=_scope(call) if "only" in call.flags else None,
        jobs=_count(call, "jobs") or deferred.stages.DEFAULT_JOBS,
        confirm=call.flags.get("confirm", ()),
        watcher=deferred.many.watcher_for(call.view),
        **arguments,
    )


def _scope(call: Invocation) -> Scope:
    return deferred.scope.Scope(
        _listed(call["only"]), call["changed"], call["with_needs"], call["with_dependents"]
    )


def _listed(values: list[str]) -> list[str]:
    return [name.strip() for names in values for name in names.split(",")]


def _count(call: Invocation, flag: str) -> int | None:
    if call[flag] is None:
        return None
    if not str(call[flag]).isdecimal() or int(call[flag]) < 1:
        raise UsageError(f"--{flag.replace('_', '-')} takes a whole number from 1 up, not {call[flag]!r}.")
    return int(call[flag])
