"""The plan that `up`, a rollback and a promotion share: update, verify, and record the verdict."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tasklib.deploy.plan import Applied, Plan
from tasklib.deploy.questions import Question
from tasklib.deploy.recorder import Recorder
from tasklib.deploy.runner import carry_out
from tasklib.deploy.selection import is_whole
from tasklib.deploy.session import Session
from tasklib.deploy.verification import check_readiness, diagnose
from tasklib.errors import Interrupted, NotReady
from tasklib.events import Result
from tasklib.guards.interface import DEPLOY
from tasklib.releases.history import Stamp
from tasklib.releases.program import Revision
from tasklib.releases.record import LONGEST_TEXT, Record, ReleaseVerdict


@dataclass
class Deployment:
    session: Session
    result: Result
    title: str
    question: Question | None
    #: This is called once the guards and the question have passed.
    prepare: Callable[[], None] = lambda: None
    #: A rollback gives the key of the release that it returns to, and the program that it checked out.
    restores: str | None = None
    revision: Revision | None = None
    #: This is a digest of the outputs of the stack's needs, if the caller has read them.
    needs: str | None = None
    #: This stays None unless Pulumi gets as far as an update.
    verdict: ReleaseVerdict | None = field(default=None, init=False)
    _recorder: Recorder | None = field(default=None, init=False)

    def carry_out(self) -> None:
        session, options = self.session, self.session.options
        revision = self.revision or session.releases.read_revision()
        self._stamp = Stamp(
            uuid.uuid4().hex[:12], session.releases.find_actor()[:LONGEST_TEXT], revision, self.restores
        )
        plan = Plan(
            task="up",
            operation="up",
            intent=replace(DEPLOY, rolls_back=bool(self.restores)),
            title=self.title,
            arguments=[
                self._stamp.as_flag(),
                *([f"--plan={options.plan.absolute()}"] if options.plan else []),
            ],
            shows_preview=options.preview or self.question is not None,
            question=self.question,
            prepare=self.prepare,
            begin=self._begin,
            verify=self._verify,
            verifies="wait until everything is ready" if session.stack.cluster and options.verify else None,
        )
        try:
            carry_out(session, plan)
        except Interrupted:
            if self._recorder and self.verdict is None:
                self._recorder.note_update(changed=True)
                self._recorder.note_verdict("failed", with_state=False)
            raise

    @property
    def record(self) -> Record:
        return self._recorder.record if self._recorder else Record()

    def _begin(self) -> None:
        is_plain = is_whole(self.session, "up") and not self.session.options.arguments
        self._recorder = Recorder(self.session, self._stamp, is_whole=is_plain, needs=self.needs)

    def _verify(self, applied: Applied) -> None:
        session, result, log, error = self.session, self.result, applied.outcome.log, applied.outcome.error
        result.changes = log.counts
        result.details["resources"] = log.changed_resources()
        result.outputs = session.state.read().outputs()
        result.secrets = session.secret_values.find_in(result.outputs)
        # Pulumi's history has no entry for a run that ended before the engine started.
        if applied.offline or not self._recorder or (error and not (log.changes or log.complete)):
            return
        self.verdict = "not-ready" if isinstance(error, NotReady) else "failed" if error else "unverified"
        if not session.stack.cluster:
            return
        self._recorder.note_update(changed=bool(self.restores or log.counts or result.details["resources"]))
        try:
            if error:
                result.readiness = list(applied.findings) or (diagnose(session) if log.changes else [])
            elif session.options.verify:
                check_readiness(session, result, only=_deciding(session, applied))
                # The program as a whole has not run if only a part of it was deployed.
                self.verdict = "ready" if is_whole(session, "up") else "unverified"
        except NotReady:
            self.verdict = "not-ready"
            raise
        finally:
            self._recorder.note_verdict(self.verdict)


def _deciding(session: Session, applied: Applied) -> set[str] | None:
    """Lists the resources that decide the exit code, so that a hotfix is not failed for other breakage."""
    selection = applied.selection
    if selection.target:
        changed = (urn for urn, change in applied.outcome.log.changes.items() if change.op != "same")
        return {*selection.target, *selection.replace, *changed}
    if selection.exclude:
        return {each.urn for each in session.state.list_objects()} - set(selection.exclude)
    return None
