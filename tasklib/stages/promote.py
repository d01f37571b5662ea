"""`stacks.promote` deploys to one stage the versions that are running and ready at another."""

import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tasklib.config.ancestry import Ancestry
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.deploy.records import read_releases
from tasklib.deploy.rollback import inherit_options
from tasklib.deploy.session import Session
from tasklib.errors import Refused, TasklibError, UsageError, first_lines
from tasklib.events import Note, Observer, Silent, Step, Warn
from tasklib.options import Options
from tasklib.pulumi.config_keys import KeyPath, parse_key, spell_key
from tasklib.readiness.cache import USUAL_SETTLE
from tasklib.redaction import Redactor
from tasklib.releases.config import plain_text, value_at
from tasklib.releases.history import Release, list_ways_back
from tasklib.results import DeployResult, Result, StageResult, error_text, job_of
from tasklib.runtime import Action, Runtime
from tasklib.stack.state import read_state
from tasklib.stages.jobs import Job, Watcher, plan
from tasklib.stages.scope import Scope, choose
from tasklib.stages.stage import DEFAULT_JOBS, FAILURES, StageRun, spans_clusters
from tasklib.stages.worker import Worker
from tasklib.workflows.promote import GRACE, find_ready_release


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


def promote_stage(
    workspace: Workspace,
    source: str,
    stage: str,
    options: Options | None = None,
    runtime: Runtime | None = None,
    *,
    scope: Scope | None = None,
    jobs: int = DEFAULT_JOBS,
    confirm: Collection[str] = (),
    watcher: Watcher | None = None,
) -> StageResult:
    """Does what `stacks.promote` does. A failure is raised, with each stack's result in its `result`."""
    options, runtime, scope = options or Options(), runtime or Runtime(), scope or Scope()
    with runtime.recording(StageResult("stacks.promote", stage=stage)) as result:
        run = StageRun(workspace, stage, options, runtime, jobs, confirm, watcher or Watcher())
        promoting = StagePromotion(run, source, scope)
        result.stacks = promoting.promote()
        if options.rollback_on_failure and not all(stack.ok for stack in result.stacks):
            promoting.roll_back(result.stacks)
        try:
            run.conclude(
                result, ["inv", "stacks.promote", source, stage, *options.as_flags(scope.as_flags())]
            )
        except TasklibError as error:
            error.message += describe_aftermath(result.stacks)
            raise
    return result


class StagePromotion:
    def __init__(self, run: StageRun, source: str, scope: Scope) -> None:
        if source == run.stage:
            hint = "Name the stage that runs the versions, then the next."
            raise UsageError(f"Both stages are {source}.", hint)
        self._run, self._source, self._scope, self._runtime = run, source, scope, run.runtime
        self._promotions: dict[StackRef, Promotion] = {}
        self._has_failed = threading.Event()

    def promote(self) -> list[Result]:
        """Checks every source, asks, and then promotes each project once its needs are ready."""
        run, runtime = self._run, self._runtime
        chosen = self._choose()
        if not chosen:
            return []
        sources = ", ".join(str(promotion.source.ref) for promotion in self._promotions.values())
        runtime.carry_out(
            Action(f"check that each of {sources} is ready, before any is promoted", self._check)
        )
        chosen = {ref: reason for ref, reason in chosen.items() if ref in self._promotions}
        planned = [
            replace(job, promoted=self._promotions[job.ref].values) if job.ref in chosen else job
            for job in run.plan("promote", chosen)
        ]
        self._worker = run.prepare(planned, run.options)
        run.ask(planned, run.to_ask_about(planned), self._worker)
        results = run.run(planned, self._promote_one)
        if runtime.dry and run.options.rollback_on_failure:
            runtime.carry_out(Action("return what was promoted, in reverse order, if any of that failed"))
        return results

    def roll_back(self, results: Sequence[Result]) -> None:
        """Returns each changed stack to its earlier release, dependents first, and notes how that went."""
        self._runtime.cancellation.check()
        changed = {_ref_of(result): result for result in results if is_changed(result)}
        chosen = {ref: "it was promoted" for ref in changed if self._promotions[ref].before}
        if not chosen:
            return
        self._runtime.emit(Step("Rolling back what was promoted"))
        planned = plan("rollback", chosen, Ancestry(self._run.workspace), self._runtime)
        for job, outcome in zip(planned, self._run.run(planned, self._roll_back_one), strict=True):
            result = changed[job.ref]
            assert isinstance(result, DeployResult) and isinstance(outcome, DeployResult)
            result.rollback = {
                "ok": outcome.ok,
                "error": error_text(outcome.error) if outcome.error else None,
            }
            if outcome.ok:
                result.rolled_back_to, result.undo = outcome.rolled_back_to, outcome.undo
                result.running, result.left_alone = outcome.running, outcome.left_alone
                result.outputs, result.secrets = outcome.outputs, [*result.secrets, *outcome.secrets]
                result.readiness = outcome.readiness if result.ok else result.readiness
            if result.ok:
                ending = (
                    f"rolled back to release {outcome.rolled_back_to}" if outcome.ok else "not rolled back"
                )
                job_of(result).reason = f"promoted, and then {ending}"

    def _choose(self) -> dict[StackRef, str]:
        workspace = self._run.workspace
        sources = {stack.project: stack for stack in workspace.stacks(self._source)}
        chosen = choose(workspace, self._run.stage, self._scope, self._runtime)
        for ref in chosen:
            if ref.project in sources:
                self._promotions[ref] = Promotion(sources[ref.project])
            else:
                self._leave_out(ref, f"has no stage {self._source}")
        if chosen and not self._promotions:
            raise UsageError(f"No chosen project has both the stages {self._source} and {self._run.stage}.")
        return {ref: reason for ref, reason in chosen.items() if ref in self._promotions}

    def _leave_out(self, ref: StackRef, why: str) -> None:
        text = f"{ref.project} {why}, so it has nothing to promote."
        if ref.project in self._scope.only:
            raise UsageError(text, f"`inv pulumi.up {ref.project} {ref.stage}` deploys its program.")
        self._runtime.emit(Note(text))

    def _check(self) -> None:
        """Looks at every project, so that one refusal names all that is in the way."""
        refs = list(self._promotions)
        self._runtime.emit(Step(f"Checking that {self._source} is ready"))
        with self._runtime.cancellation.deferred(), ThreadPoolExecutor(self._run.limit) as pool:
            found = dict(zip(refs, pool.map(self._check_one, refs), strict=True))
        self._runtime.cancellation.check()
        if errors := [error for error in found.values() if isinstance(error, TasklibError)]:
            exit_codes = {error.exit_code for error in errors}
            kind = next((kind for kind in FAILURES if kind.exit_code in exit_codes), Refused)
            hints = dict.fromkeys(error.hint for error in errors if error.hint)
            listed = first_lines(errors, len(errors), lambda error: error.message)
            raise kind(f"No project was promoted:{listed}", "\n".join(hints) or None)
        self._promotions = {}
        for ref, promotion in found.items():
            assert isinstance(promotion, Promotion)
            if promotion.values:
                self._promotions[ref] = promotion
                self._announce(ref, promotion)
            else:
                self._leave_out(ref, f"has no `{promotion.source.version_key}` at either stage")
        if not self._promotions:
            hint = "Check `version_key` and `promote:` in stacks.yaml."
            raise UsageError("No chosen project has a version, so there is nothing to promote.", hint)

    def _announce(self, ref: StackRef, promotion: Promotion) -> None:
        # A qualified key starts with its project's name, which says nothing here.
        values = (
            f"{spell_key(key, str(key[0]).partition(':')[0])} {plain_text(value)}"
            for key, value in promotion.values.items()
        )
        self._runtime.emit(Note(f"{ref} gets {', '.join(values)}."))
        if self._run.options.rollback_on_failure and not promotion.before:
            self._runtime.emit(Warn(f"{ref} cannot be rolled back: it has no release to return to."))

    def _check_one(self, ref: StackRef) -> Promotion | TasklibError:
        # The checks run side by side, so none may print or ask.
        quiet = replace(self._runtime, observer=Silent(), redactor=Redactor())
        try:
            return self._inspect(self._run.workspace.resolve(ref.project, ref.stage), quiet)
        except TasklibError as error:
            error.message, error.advice = (
                quiet.redactor.hide(error.message),
                quiet.redactor.hide(error.advice or ""),
            )
            return error

    def _inspect(self, stack: Stack, runtime: Runtime) -> Promotion:
        source, options = self._promotions[stack.ref].source, self._run.options
        settle = USUAL_SETTLE if source.settle is None else source.settle
        checking = Options(
            timeout=max(options.timeout or 0, settle + GRACE),
            strict=options.strict,
            spans_clusters=self._spans,
        )
        with Session(stack, checking, runtime) as session, Session(source, checking, runtime) as other:
            project, state = session.target.project.name, other.state
            pairs = [(stack.version_key, source.version_key), *((key, key) for key in stack.promote)]
            other.start_sandbox()
            checked = state.read().written
            configs = [session.config.resolve().config, other.config.resolve().config]
            if not (stack.promote or any(map(session.releases.version_in, configs))):
                running = read_releases(other)
                if not (running and value_at(running[-1].config, parse_key(source.version_key, project))):
                    return Promotion(source)
            keys = {session.config.file_key(ours): parse_key(theirs, project) for ours, theirs in pairs}
            release = find_ready_release(source, list(keys.values()), checking, runtime)
            values = {key: value_at(release.config, theirs) for key, theirs in keys.items()}
            if not options.rollback_on_failure:
                return Promotion(source, values, checked)
            session.start_sandbox()
            before = find_way_back(read_releases(session)) if session.state.read().resources else None
            then, now = before and before.stamp.revision, session.releases.read_revision()
            is_config_enough = bool(then and (then.dirty or not then.commit) and then.files == now.files)
            return Promotion(source, values, checked, before, is_config_enough)

    @property
    def _spans(self) -> bool:
        ancestry = Ancestry(self._run.workspace)
        pairs = ((ancestry.stack(ref), promotion.source) for ref, promotion in self._promotions.items())
        return spans_clusters(stack for pair in pairs for stack in pair)

    def _promote_one(self, job: Job, observer: Observer) -> Result:
        if self._has_failed.is_set() and self._run.options.rollback_on_failure:
            return job.skipped("another stack has failed", Refused.exit_code)
        worker = self._worker
        if job.command == "promote":
            promotion = self._promotions[job.ref]
            check = partial(_require_unmoved, promotion)
            worker = replace(worker, arguments={"source": promotion.source}, precondition=check)
        result = worker(job, observer)
        if not result.ok:
            self._has_failed.set()
        return result

    def _roll_back_one(self, job: Job, observer: Observer) -> Result:
        promotion = self._promotions[job.ref]
        assert promotion.before is not None
        options = replace(
            inherit_options(self._worker.options),
            to=str(promotion.before.number),
            config_only=promotion.is_config_enough,
            is_built=promotion.is_config_enough,
            is_automatic=True,
        )
        return Worker(self._run.workspace, options, self._runtime)(job, observer)


def find_way_back(releases: Sequence[Release]) -> Release | None:
    """Gives the release that runs now, unless that is known to be bad. It need not have a verdict."""
    if releases and releases[-1].succeeded and releases[-1].verdict not in ("failed", "not-ready"):
        return releases[-1]
    return next(iter(list_ways_back(releases)), None)


def is_changed(result: Result) -> bool:
    """Whether a promotion has changed its stack, and that has not gone back by itself."""
    if not isinstance(result, DeployResult) or result.rolled_back_to is not None:
        return False
    return bool(result.changes or result.resources) or result.verdict in ("failed", "not-ready")


def describe_aftermath(results: Sequence[Result]) -> str:
    """Says, after a failure, which stacks have gone back and which have not."""
    deploys = [result for result in results if isinstance(result, DeployResult)]
    groups = {
        "Rolled back": [job_of(result).ref for result in deploys if result.rolled_back_to is not None],
        "Changed, and not rolled back": [job_of(result).ref for result in deploys if is_changed(result)],
    }
    return "".join(f" {title}: {', '.join(refs)}." for title, refs in groups.items() if refs)


def _require_unmoved(promotion: Promotion, runtime: Runtime) -> None:
    """Only the version that was checked, and perhaps confirmed, may be promoted."""
    if not runtime.dry and read_state(promotion.source, runtime).written != promotion.checked:
        raise Refused(f"{promotion.source.ref} has been updated since it was checked.", "Promote again.")


def _ref_of(result: Result) -> StackRef:
    return StackRef(job_of(result).project, job_of(result).stage)
