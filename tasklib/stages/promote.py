"""`stacks.promote` deploys to one stage the versions that are running and ready at another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Ancestry
from tasklib.deploy.records import read_releases
from tasklib.deploy.rollback import inherit_options
from tasklib.deploy.session import Session
from tasklib.errors import Refused, TasklibError, UsageError, first_lines
from tasklib.events import Note, Step, Warn
from tasklib.options import Options
from tasklib.pulumi.stack_file import KeyPath, spell_key
from tasklib.releases.config import plain_text, value_at
from tasklib.releases.history import Release, list_ways_back
from tasklib.results import BAD_VERDICTS, DeployResult, Result, StageResult, error_text, job_of
from tasklib.runtime import Action, Runtime
from tasklib.stack.state import read_state
from tasklib.stages.jobs import Job, Watcher, plan
from tasklib.stages.stage import StageRun, most_telling, spans_clusters
from tasklib.stages.worker import Worker
from tasklib.workflows.promote import map_keys, read_ready_values


@dataclass(frozen=True)
class Promotion:
    """What the check of one project has found, before any project is promoted."""

    source: Stack
    #: These are the values to copy. A project without a version has none.
    values: Mapping[KeyPath, Any] = field(default_factory=dict)
    #: The source's state had this time when it was checked.
    checked: str | None = None
    #: The stack returns to this release if the stage's promotion fails.
    before: Release | None = None
    #: That release has no commit to check out, and needs none, since its program is the one here.
    is_config_enough: bool = False


def promote(run: StageRun, result: StageResult, source: str) -> None:
    if source == run.stage:
        raise UsageError(
            f"Both stages are {source}.", "Name the stage that runs the versions, then the next."
        )
    promoting = StagePromotion(run, source)
    result.stacks = promoting.promote()
    if run.options.rollback_on_failure and not all(stack.ok for stack in result.stacks):
        promoting.roll_back(result.stacks)
    try:
        run.conclude(result, source)
    except TasklibError as error:
        error.message += describe_aftermath(result.stacks)
        if any(stack.ok and isinstance(stack, DeployResult) and stack.rollback for stack in result.stacks):
            # A failed stack's own next step would deploy it ahead of what it needs.
            error.advice = "Mend the cause, and then promote the whole stage again, so that its order holds."
            error.commands = error.commands[-1:]
        raise


class StagePromotion:
    def __init__(self, run: StageRun, source: str) -> None:
        self._run, self._source, self._runtime = run, source, run.runtime
        self._chosen = run.choose()
        #: A project that turns out to have nothing to promote is taken out of these.
        self._promotions: dict[StackRef, Promotion] = {}

    def promote(self) -> list[Result]:
        """Checks every source, asks, and then promotes each project once its needs are ready."""
        run, runtime = self._run, self._runtime
        if not self._chosen:
            return []
        self._find_sources()
        sources = ", ".join(str(promotion.source.ref) for promotion in self._promotions.values())
        runtime.carry_out(
            Action(f"check that each of {sources} is ready, before any is promoted", self._check)
        )
        jobs = [
            replace(job, promoted=self._promotions[job.ref].values) if job.command == "promote" else job
            for job in run.plan("promote", {ref: self._chosen[ref] for ref in self._promotions})
        ]
        self._worker = run.prepare_and_ask(jobs)
        results = run.run(jobs, self._promote_one, stops_at_failure=run.options.rollback_on_failure)
        if runtime.dry and run.options.rollback_on_failure:
            runtime.carry_out(Action("return what was promoted, in reverse order, if any of that failed"))
        return results

    def roll_back(self, results: Sequence[Result]) -> None:
        """Returns each changed stack to its earlier release, dependents first, and notes how that went."""
        self._runtime.cancellation.check()
        changed = {job_of(result).ref: result for result in results if is_changed(result)}
        chosen = {
            ref: "it was promoted"
            for ref, promotion in self._promotions.items()
            if promotion.before and str(ref) in changed
        }
        if not chosen:
            return
        self._runtime.emit(Step("Rolling back what was promoted"))
        jobs = plan("rollback", chosen, Ancestry(self._run.workspace), self._runtime)
        for outcome in self._run.run(jobs, self._roll_back_one):
            _note_rollback(changed[job_of(outcome).ref], outcome)

    def _find_sources(self) -> None:
        sources = {stack.project: stack for stack in self._run.workspace.stacks(self._source)}
        for ref in self._chosen:
            if ref.project in sources:
                self._promotions[ref] = Promotion(sources[ref.project])
            else:
                self._leave_out(ref, f"has no stage {self._source}")
        if not self._promotions:
            raise UsageError(f"No chosen project has both the stages {self._source} and {self._run.stage}.")

    def _leave_out(self, ref: StackRef, why: str) -> None:
        text = f"{ref.project} {why}, so it has nothing to promote."
        if ref.project in self._run.scope.only:
            raise UsageError(text, f"`inv pulumi.up {ref.project} {ref.stage}` deploys its program.")
        self._runtime.emit(Note(text))

    def _check(self) -> None:
        """Looks at every project, so that one refusal names all that is in the way."""
        self._runtime.emit(Step(f"Checking that {self._source} is ready"))
        jobs = plan(
            "check", dict.fromkeys(self._promotions, ""), Ancestry(self._run.workspace), self._runtime
        )
        stacks = [
            *(job.stack for job in jobs),
            *(promotion.source for promotion in self._promotions.values()),
        ]
        options = replace(self._run.options, spans_clusters=spans_clusters(stacks))
        # The checks run side by side, so none may print or ask.
        results = replace(self._run, watcher=Watcher()).run(jobs, partial(self._check_one, options))
        self._runtime.cancellation.check()
        if errors := [result.error for result in results if result.error]:
            hints = dict.fromkeys(error.hint for error in errors if error.hint)
            listed = first_lines(errors, len(errors), lambda error: error.message)
            raise most_telling(errors, Refused)(f"No project was promoted:{listed}", "\n".join(hints) or None)
        for ref, promotion in list(self._promotions.items()):
            if promotion.values:
                self._announce(ref, promotion)
            else:
                self._leave_out(ref, f"has no `{promotion.source.version_key}` at either stage")
                del self._promotions[ref]
        if not self._promotions:
            hint = "Check `version_key` and `promote:` in stacks.yaml."
            raise UsageError("No chosen project has a version, so there is nothing to promote.", hint)

    def _check_one(self, options: Options, job: Job, runtime: Runtime) -> Result:
        self._promotions[job.ref] = _inspect(job.stack, self._promotions[job.ref].source, options, runtime)
        return Result(job.command)

    def _announce(self, ref: StackRef, promotion: Promotion) -> None:
        # A qualified key starts with its project's name, which says nothing here.
        values = (
            f"{spell_key(key, str(key[0]).partition(':')[0])} {plain_text(value)}"
            for key, value in promotion.values.items()
        )
        self._runtime.emit(Note(f"{ref} gets {', '.join(values)}."))
        if self._run.options.rollback_on_failure and not promotion.before:
            self._runtime.emit(Warn(f"{ref} cannot be rolled back: it has no release to return to."))

    def _promote_one(self, job: Job, runtime: Runtime) -> Result:
        if job.command == "verify":
            return self._worker(job, runtime)
        promotion = self._promotions[job.ref]
        # Only the version that was checked, and perhaps confirmed, may be promoted.
        if not runtime.dry and read_state(promotion.source, runtime).written != promotion.checked:
            raise Refused(f"{promotion.source.ref} has been updated since it was checked.", "Promote again.")
        return self._worker(job, runtime, source=promotion.source)

    def _roll_back_one(self, job: Job, runtime: Runtime) -> Result:
        promotion = self._promotions[job.ref]
        assert promotion.before is not None
        options = replace(
            inherit_options(self._worker.options),
            to=str(promotion.before.number),
            config_only=promotion.is_config_enough,
            is_built=promotion.is_config_enough,
            is_automatic=True,
        )
        return Worker(self._run.workspace, options)(job, runtime)


def _inspect(stack: Stack, source: Stack, options: Options, runtime: Runtime) -> Promotion:
    """Finds the values to copy and the way back. Raises unless the source is ready."""
    reading = Options(spans_clusters=options.spans_clusters)
    with Session(stack, reading, runtime) as session, Session(source, reading, runtime) as other:
        other.start_sandbox()
        checked, keys = other.state.read().written, map_keys(session.target, session.config, source)
        configs = [session.config.resolve().config, other.config.resolve().config]
        if not (stack.promote or any(map(session.releases.version_in, configs))):
            running = read_releases(other)
            if not (running and any(value_at(running[-1].config, key) for key in keys.values())):
                return Promotion(source)
        _, values = read_ready_values(source, keys, options, runtime)
        if not options.rollback_on_failure:
            return Promotion(source, values, checked)
        before = find_way_back(read_releases(session)) if session.state.read().resources else None
        then, now = before and before.stamp.revision, session.releases.read_revision()
        is_config_enough = bool(then and (then.dirty or not then.commit) and then.files == now.files)
        return Promotion(source, values, checked, before, is_config_enough)


def _note_rollback(result: Result, outcome: Result) -> None:
    """Adds the outcome of a stack's rollback to the result of its promotion."""
    assert isinstance(result, DeployResult) and isinstance(outcome, DeployResult)
    result.rollback = {"ok": outcome.ok, "error": error_text(outcome.error) if outcome.error else None}
    # A rollback that fails may have changed what runs, too.
    result.running = outcome.running or result.running
    if outcome.ok:
        result.rolled_back_to, result.undo = outcome.rolled_back_to, outcome.undo
        result.left_alone = outcome.left_alone
        result.outputs, result.secrets = outcome.outputs, [*result.secrets, *outcome.secrets]
        result.readiness = outcome.readiness if result.ok else result.readiness
    if result.ok:
        ending = f"rolled back to release {outcome.rolled_back_to}" if outcome.ok else "not rolled back"
        job_of(result).reason = f"promoted, and then {ending}"


def find_way_back(releases: Sequence[Release]) -> Release | None:
    """Gives the release that runs now, unless that is known to be bad. It need not have a verdict."""
    if releases and releases[-1].succeeded and releases[-1].verdict not in BAD_VERDICTS:
        return releases[-1]
    return next(iter(list_ways_back(releases)), None)


def is_changed(result: Result) -> bool:
    """Whether a promotion has changed its stack, and that has not gone back by itself."""
    if not isinstance(result, DeployResult) or result.rolled_back_to is not None:
        return False
    return bool(result.changes or result.resources) or result.verdict in BAD_VERDICTS


def describe_aftermath(results: Sequence[Result]) -> str:
    """Says, after a failure, which stacks have gone back and which have not."""
    deploys = [result for result in results if isinstance(result, DeployResult)]
    groups = {
        "Rolled back": [job_of(result).ref for result in deploys if result.rolled_back_to is not None],
        "Changed, and not rolled back": [job_of(result).ref for result in deploys if is_changed(result)],
    }
    return "".join(f" {title}: {', '.join(refs)}." for title, refs in groups.items() if refs)
