"""Runs Pulumi's own command. `rollout.py` and `destroy.py` add the actions that must surround it."""

from functools import partial

from tasklib.deploy.actions import DeployAction
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.deploy.watchdog import Watchdog
from tasklib.deploy.workloads import StuckPods
from tasklib.errors import TasklibError
from tasklib.guards.interface import Facts
from tasklib.guards.review import Review
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.engine import engine_arguments
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.objects import ObjectKey
from tasklib.releases.history import Stamp
from tasklib.releases.stamping import make_stamp
from tasklib.results import EngineResult
from tasklib.runtime import Action

TITLES = {"up": "Updating {}", "destroy": "Destroying {}", "refresh": "Comparing {} with what is there"}


class Update:
    """Keeps Pulumi's failure in `error`, since later actions still have to diagnose and record it."""

    def __init__(self, session: Session, request: Request, review: Review, result: EngineResult) -> None:
        self._session, self._request, self._review, self._result = session, request, review, result
        self.stuck_pods = StuckPods(session.runtime, lambda: not session.hold.has_lost_lease)
        self._reset(request.arguments)

    def _reset(self, arguments: Arguments) -> None:
        self.arguments, self.log = arguments, EventLog()
        self.error: TasklibError | None = None
        self.stamp: Stamp | None = None
        self.watchdog: Watchdog | None = None

    @property
    def has_run(self) -> bool:
        """Whether the engine has started. Pulumi's history has no entry for a run that ended before."""
        return bool(self.log.changes.by_urn or self.log.has_summary)

    @property
    def is_whole(self) -> bool:
        """Whether the user left nothing out. What a rollback cannot take back does not count."""
        options = self._session.options
        return self._request.arguments.is_whole and not (options.target or options.exclude)

    def plan(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        self._reset(arguments)
        return [self._running(arguments)]

    def outline(self, arguments: Arguments) -> list[Action]:
        """Lists what `plan` might give, for a dry run."""
        session, command, name = self._session, self._request.command, self._session.target.name
        if self._request.is_release:
            arguments = arguments.with_flag("exec-agent", "<stamp>")
        words = [*session.config.write_overlay(), *arguments.words]
        if self._request.is_handed_over:
            words = [command, "--stack", name, *words]
        else:
            events = session.folder.new_path("events.jsonl")
            words = engine_arguments(command, name, words, events, session.runtime.color)
        argv = ["pulumi", *(word.replace(str(session.folder.make()), "<run folder>") for word in words)]
        return [Action("run", argv=tuple(argv), cwd=str(session.target.project.directory))]

    def plan_verification(self) -> list[DeployAction]:
        if self._request.is_handed_over:
            return []
        return [DeployAction("check that Pulumi has succeeded", self.require_success, is_local=True)]

    def plan_record(self) -> list[DeployAction]:
        """Lists what follows the `after` hooks."""
        return []

    def require_success(self) -> None:
        """Raises Pulumi's failure, with its cause and the next step."""
        if self.error:
            self._session.verifier.name_cause(self.error, self._result.readiness, self.log)
            self._session.advisor.advise_on_steps(self.error, self.log, self._result.readiness)
            raise self.error

    def _running(self, arguments: Arguments) -> DeployAction:
        request, name = self._request, self._session.target.name
        description = f"run pulumi {request.command}"
        if request.is_handed_over:
            return DeployAction(description, partial(self._hand_over, arguments))
        if request.restores:
            title = f"Rolling {name} back to release {request.restores.number}"
        else:
            title = TITLES[request.command].format(name)
        return DeployAction(description, partial(self._run, arguments), title, is_due=lambda: not self.error)

    def _hand_over(self, arguments: Arguments) -> None:
        try:
            self._session.engine.hand_over(self._request.command, arguments)
        finally:
            self._session.hold.note_update(None)

    def _run(self, arguments: Arguments) -> None:
        session, request, reaches_cluster = self._session, self._request, self._review.reaches_cluster
        if request.is_release:
            self.stamp = make_stamp(
                session.releases,
                session.config,
                request.restores,
                is_checked_out=not session.options.config_only,
                landmarks=session.connect().read_landmarks() if reaches_cluster else [],
            )
            arguments = arguments.with_flag("exec-agent", self.stamp.as_agent())
        self.watchdog = watchdog = Watchdog(session, request.intent, watches_cluster=reaches_cluster)
        try:
            with watchdog:
                outcome = session.engine.run(
                    request.command,
                    arguments.words,
                    arguments.variables,
                    log=self.log,
                    on_step=watchdog.on_step,
                    should_stop=watchdog.should_stop,
                )
        finally:
            if self.has_run:
                session.hold.note_update(self.stamp.id if self.stamp else None)
        if isinstance(outcome.error, Locked):
            raise outcome.error
        self.error = outcome.error and (watchdog.reason or outcome.error)
        self._result.link = outcome.link
        self._result.changes = self.log.changes.counts
        self._result.resources = self.log.changes.as_rows()

    @property
    def _bootstrapped(self) -> list[ObjectKey]:
        """The Namespace and ServiceAccount that bootstrap makes, which a program may declare too."""
        stack = self._session.stack
        if not (self._session.target.manages_kubeconfig and stack.namespace):
            return []
        return [
            ("Namespace", None, stack.namespace),
            ("ServiceAccount", stack.namespace, stack.service_account or ""),
        ]
