"""The whole of a deploy. It looks at everything first, and then changes only what it has shown."""

from collections.abc import Sequence

from tasklib.deploy.actions import DeployAction, LookAgain, act
from tasklib.deploy.destroy import Destroy
from tasklib.deploy.diff import DiffPresenter
from tasklib.deploy.hooks import HookRunner
from tasklib.deploy.preview import Previewer
from tasklib.deploy.questions import Consent
from tasklib.deploy.request import Request
from tasklib.deploy.rollout import Rollout
from tasklib.deploy.session import Session
from tasklib.deploy.setup import Setup
from tasklib.deploy.update import Update
from tasklib.guards import GUARDS
from tasklib.guards.interface import Facts, Guard
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.failures import Locked
from tasklib.results import EngineResult
from tasklib.runtime import Action


class Deployment:
    """Serves `up`, `destroy` and `refresh`, and with `show` also `diff` and `drift`."""

    def __init__(
        self, session: Session, request: Request, result: EngineResult, guards: Sequence[Guard] = GUARDS
    ) -> None:
        self._session, self._request, self._result = session, request, result
        self._review = session.review(request.intent, guards)
        self._hooks = HookRunner(request.task, session.target, session.engine, session.hold, session.runtime)
        self._consent = Consent(request.question, session.runtime)
        self._setup = Setup(session, request, self._review, result)
        self._previewer = Previewer(session, request, self._review, self._setup, result)
        self._update = _choose_update(request)(session, request, self._review, result)
        self._diff = DiffPresenter(request, session.options, session.secret_values, session.runtime, result)
        result.objections = self._review.objections
        self.facts: Facts | None = None

    @property
    def log(self) -> EventLog:
        return self._update.log

    def run(self) -> None:
        session = self._session
        with session.holding(self._request.intent), self._setup, self._hooks, self._update.stuck_pods:
            self._setup.build()
            while True:
                try:
                    session.hold.look()
                    facts = self._previewer.inspect()
                    facts = self._previewer.preview(facts, hooks_have_run=self._hooks.have_run)
                    self._diff.present(facts, reaches_cluster=self._review.reaches_cluster)
                    self._review.judge(facts, "changes")
                    actions = self._plan(facts)
                    self._consent.confirm(facts.changes, actions)
                    act(actions, session.hold, session.runtime, self._result)
                    return
                except LookAgain:  # State has moved, or bootstrap or a `before` hook has run.
                    continue
                except Locked as refusal:
                    session.hold.wait_after(refusal)

    def _plan(self, facts: Facts) -> list[DeployAction]:
        """Lists all that the run will do, in order."""
        return [
            *self._setup.plan(facts),
            *self._hooks.plan("before"),
            *self._update.plan(facts, self._previewer.arguments),
            *self._plan_ending(),
        ]

    def _plan_ending(self) -> list[DeployAction]:
        return [
            *self._update.plan_verification(),
            *self._hooks.plan("after"),
            *self._update.plan_record(),
            *self._hooks.plan("on_success"),
        ]

    def show(self) -> None:
        """Takes no lease, and stops once it has the change set, which it leaves in `facts`."""
        session = self._session
        session.hold.wait_while_locked()
        with self._setup, self._hooks:
            self._setup.build()
            while True:
                try:
                    facts = self._previewer.inspect()
                    session.runtime.carry_out(*self._hooks.plan("before"))
                    facts = self._previewer.preview(facts, hooks_have_run=True)
                    break
                except Locked as refusal:
                    session.hold.wait_after(refusal)
            self._diff.present(facts, reaches_cluster=self._review.reaches_cluster)
            self._review.judge(facts, "changes")
            self._setup.keep_after_preview()
            self.facts, changes, result = facts, facts.changes, self._result
            result.changes, result.resources = changes.counts, changes.as_rows()
            result.outputs_changed = changes.outputs_changed if self._request.intent.runs_program else None
            if session.options.strict and self._review.refusals:
                raise self._review.refusals[0]
            session.runtime.carry_out(*self._hooks.plan("after"), *self._hooks.plan("on_success"))

    def rehearse(self) -> None:
        """Only asks the guards what they would say to the run."""
        with self._setup:
            self._setup.build()
            facts = self._previewer.preview(self._previewer.inspect(), hooks_have_run=False)
            self._review.judge(facts, "changes")

    def as_action(self) -> Action:
        """Gives the run as one action. For a dry run, it lists all that the run might do."""
        cluster = self._session.stack.cluster
        checking = f"check the guards against the cluster {cluster.name}" if cluster else "check the guards"
        if not self._request.intent.writes:
            return Action(checking, self.show, outline=self._outline_of_show)
        holding = "take the stack's lease, and " if cluster else ""
        return Action(holding + checking, self.run, outline=self._outline)

    def _outline(self) -> list[Action]:
        arguments = self._previewer.resolve_selectors()
        return [
            *self._setup.outline_build(),
            *self._previewer.outline(),
            *self._consent.outline(),
            *self._setup.outline(),
            *self._hooks.plan("before"),
            *self._update.outline(arguments),
            *self._plan_ending(),
        ]

    def _outline_of_show(self) -> list[Action]:
        return [
            *self._setup.outline_build(),
            *self._setup.outline(),
            *self._hooks.plan("before"),
            *self._update.outline(self._previewer.resolve_selectors()),
            *self._hooks.plan("after"),
            *self._hooks.plan("on_success"),
        ]


def _choose_update(request: Request) -> type[Update]:
    if request.intent.deploys and request.intent.deletes:
        return Rollout
    return Destroy if request.task == "destroy" and request.intent.writes else Update
