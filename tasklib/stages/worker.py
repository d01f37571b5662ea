"""Runs one job of a stage: the workflow of one stack, in a session of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tasklib import workflows
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry, Workspace
from tasklib.deploy.session import Session
from tasklib.errors import ChangesFound, TasklibError, UsageError
from tasklib.events import Warn
from tasklib.options import Options
from tasklib.pulumi.state import REFERENCE_TYPE, State, inputs_of
from tasklib.redaction import HIDDEN
from tasklib.results import Result, new_result
from tasklib.runtime import Runtime
from tasklib.stack.state import read_state
from tasklib.stack.target import locate
from tasklib.stages.jobs import Job

VERIFY_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "show_secrets", "spans_clusters")


@dataclass(frozen=True)
class Worker:
    """Runs jobs whose questions are settled, so it confirms each stack itself."""

    workspace: Workspace
    options: Options
    #: The jobs of these stacks fail at once, with the error of their build.
    failed_builds: Mapping[StackRef, TasklibError] = field(default_factory=dict)

    def __call__(self, job: Job, runtime: Runtime, **arguments: object) -> Result:
        """Runs the job's workflow, with these arguments of its own."""
        if job.ref in self.failed_builds:
            raise self.failed_builds[job.ref]
        options = replace(self.options, confirm=job.name if job.writes else None)
        # In `stacks.up`, a need that is only verified takes none of the other flags.
        if job.command == "verify":
            options = Options(**{name: getattr(options, name) for name in VERIFY_OPTIONS})
        with (
            runtime.recording(new_result(job.task)) as result,
            Session(job.stack, options, runtime) as session,
        ):
            if not runtime.dry and (skipped := self._look_first(job, session)):
                return skipped
            if job.command == "up":
                arguments["workspace"] = self.workspace
            if job.command == "diff" and job.promoted:
                session = session.derive(session.target, options, lambda file: file.with_values(job.promoted))
            workflows.perform(job.task, session, result, **arguments)
        return result

    def _look_first(self, job: Job, session: Session) -> Result | None:
        """Warns of what state shows, and skips what there is no point in running."""
        if job.command in ("verify", "rollback"):
            return None
        state, runtime = session.state.read(), session.runtime
        for warning in _undeclared_references(self.workspace, job.stack, state, runtime):
            runtime.emit(warning)
        if job.command == "diff":
            return self._without_upstream(job, runtime)
        is_empty = not (state.resources or state.pending_operations)
        if is_empty and job.command in ("destroy", "drift") and not self.options.remove:
            return job.skipped("it is not deployed")
        return None

    def _without_upstream(self, job: Job, runtime: Runtime) -> Result | None:
        for need in job.stack.needs:
            try:
                state = read_state(self.workspace.resolve(need.project, need.stage), runtime)
            except TasklibError as error:
                runtime.emit(Warn(f"Cannot tell whether {need} is deployed. {error.message}"))
                continue
            if not state.resources:
                code = ChangesFound.exit_code if self.options.exit_code else 0
                return job.skipped(f"it needs {need}, which is not deployed yet", code)
        return None


def _undeclared_references(
    workspace: Workspace, stack: Stack, state: State, runtime: Runtime
) -> Iterator[Warn]:
    """Warns of a StackReference to a stack of this workspace that `needs` does not lead to."""
    for resource in state.resources:
        if resource["type"] != REFERENCE_TYPE:
            continue
        name = str(inputs_of(resource).get("name") or resource.get("id") or HIDDEN)
        ref = _referenced(workspace, stack, name, runtime)
        if ref and ref != stack.ref and ref not in Ancestry(workspace).of(stack.ref):
            entry = ref.project if ref.stage == stack.stage else ref
            yield Warn(
                f"{stack.ref} has a StackReference to {name}, but its `needs` lack it.",
                f"Add {entry} to projects.{stack.project}.needs, or the two may run in either order.",
            )


def _referenced(workspace: Workspace, stack: Stack, name: str, runtime: Runtime) -> StackRef | None:
    """Finds the stack named `org/project/stack` or, within the same project, `org/stack` or `stack`."""
    parts = name.split("/")
    for project in workspace.projects if len(parts) == 3 else [stack.project]:
        try:
            other = workspace.resolve(project, parts[-1])
            if len(parts) == 1 or locate(other, runtime).name.split("/")[: len(parts) - 1] == parts[:-1]:
                return other.ref
        except UsageError:
            continue  # It has no such stage, or is not in this checkout.
    return None
