"""Judges what Pulumi has done, and records the verdict as the last thing that a run does."""

from datetime import UTC, datetime

from tasklib.access import kubeconfig, rbac
from tasklib.deploy.actions import DeployAction
from tasklib.deploy.hooks import HookFailed
from tasklib.deploy.recording import Recording
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.deploy.update import Update
from tasklib.errors import AccessError, NotReady
from tasklib.events import Note, Step, Warn
from tasklib.guards.review import Review
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden, Unauthorized
from tasklib.pulumi.urn import label_of
from tasklib.readiness.verify import Subject
from tasklib.results import DeployResult, EngineResult, ReleaseVerdict
from tasklib.stack.leftovers import report_roles_left


class Conclusion:
    def __init__(
        self, session: Session, request: Request, review: Review, update: Update, result: EngineResult
    ) -> None:
        self._session, self._request, self._review, self._update, self._result = (
            session,
            request,
            review,
            update,
            result,
        )
        self._started = datetime.now(UTC)
        self._verdict: ReleaseVerdict = "failed"

    def plan_verification(self) -> list[DeployAction]:
        request, session = self._request, self._session
        if request.is_handed_over:
            return []
        if request.command == "destroy":
            return [DeployAction("check that the objects are gone", self._verify_gone, is_local=True)]
        waits = request.is_release and session.stack.cluster and session.options.verify
        description = "wait until everything is ready" if waits else "check that Pulumi has succeeded"
        return [DeployAction(description, self._verify, is_local=True)]

    def plan_record(self) -> list[DeployAction]:
        session, actions = self._session, []
        if self._request.is_release:
            description = "check that no other run has overtaken this one" + (
                ", and record the verdict" if session.releases.are_recorded else ""
            )
            actions.append(
                DeployAction(
                    description,
                    self._record,
                    always=True,
                    is_due=self._has_verdict,
                    note_failure=self._note_failure,
                )
            )
        if self._request.task == "destroy" and self._update.is_whole:
            if self._review.reaches_cluster:
                actions.append(DeployAction("remove the record of releases", self._remove_record))
            if session.options.remove:
                description = f"remove {session.target.name}, its stack file, and what bootstrap made for it"
                actions.append(DeployAction(description, self._remove_stack))
        return actions

    def _verify(self) -> None:
        session, update, result = self._session, self._update, self._result
        if self._request.is_release:
            result.outputs = session.secret_values.read_outputs()
            session.releases.newest_update()  # History is read while we wait.
        if error := update.error:
            self._verdict = "not-ready" if isinstance(error, NotReady) else "failed"
            if self._request.is_release and self._review.reaches_cluster and update.has_run:
                result.readiness = (
                    update.watchdog and update.watchdog.findings
                ) or session.verifier.diagnose()
            session.verifier.name_cause(error, result.readiness, update.log)
            session.advisor.advise_on_steps(error, update.log, result.readiness)
            raise error
        self._verdict, held = (
            "unverified",
            update.facts.restoring.held if update.facts and update.facts.restoring else {},
        )
        if held and isinstance(result, DeployResult):
            result.left_alone = {label_of(urn): reason for urn, reason in held.items()}
        if update.unchanged_since:
            session.hold.commit()
            session.runtime.emit(
                Note("Nothing has changed since the last release, so there is no update to run.")
            )
        has_objects = self._review.reaches_cluster or (
            session.stack.cluster is None and session.state.named_objects()
        )
        if self._request.is_release and has_objects and session.options.verify:
            is_verified = session.verifier.check(result, only=self._list_deciding(), excused=held)
            # The program as a whole has not run if only a part of it was deployed.
            self._verdict = "ready" if update.is_whole and is_verified else "unverified"

    def _list_deciding(self) -> set[str] | None:
        """Lists the resources that decide the exit code, so that other breakage fails no hotfix."""
        arguments, options = self._update.arguments, self._session.options
        if not (options.target or options.exclude):
            return None
        reached = {
            resource["urn"]
            for resource in self._session.state.read().resources
            if arguments.reaches(resource["urn"])
        }
        return reached | {change.urn for change in self._update.log.changes.changing}

    def _has_verdict(self) -> bool:
        update = self._update
        return update.has_run or (update.unchanged_since is not None and self._session.hold.is_committed)

    def _note_failure(self, failure: BaseException) -> None:
        """Takes account of what has ended the run after Pulumi succeeded, such as a failed smoke test."""
        if self._verdict != "failed" and isinstance(failure, NotReady | HookFailed):
            self._verdict = "not-ready"
        elif self._verdict == "ready":
            self._verdict = "unverified"

    def _record(self) -> None:
        """Whatever goes wrong with the record, the deploy only warns."""
        session = self._session
        self._result.verdict = self._verdict
        if not (session.releases.are_recorded and self._review.reaches_cluster):
            return
        if self._update.unchanged_since and self._verdict == "unverified":
            return  # This run has learnt nothing new.
        try:
            recording = Recording(
                session, self._request, self._update, self._started, self._verdict, self._result.readiness
            )
            session.releases.update_record(recording.add_to)
        except AccessError as error:
            hint = (
                "Without it, this release has no verdict. `releases: false` in stacks.yaml keeps no record."
            )
            session.runtime.emit(Warn(f"The release could not be recorded. {error.message}", hint))

    def _verify_gone(self) -> None:
        session, update, result, error = self._session, self._update, self._result, self._update.error
        deleted = {change.urn for change in update.log.changes.changing if change.op == "delete"}
        going = [
            subject
            for subject in update.subjects_before
            if subject.object.urn in deleted and not subject.object.outlives_stack
        ]
        clients = {client for client in {subject.client for subject in going} if self._is_still_there(client)}
        if subjects := [
            Subject(subject.client, subject.object) for subject in going if subject.client in clients
        ]:
            session.runtime.emit(Step("Checking that the objects are gone"))
            result.readiness = session.verifier.await_gone(subjects, 0 if error else session.verifier.timeout)
        has_waited = (
            error is None or isinstance(error, NotReady) or update.log.diagnostics.list_failed_waits()
        )
        if has_waited and not all(finding.passes() for finding in result.readiness):
            raise session.verifier.not_gone(subjects, result.readiness)
        if error:
            session.advisor.advise_on_steps(error, update.log)
            raise error

    def _is_still_there(self, client: Client) -> bool:
        """This very run may have deleted a cluster, though never the stage's own."""
        try:
            if client.endpoint != self._session.connect().account.context.endpoint:
                client.get("/api")
        except AccessError as error:
            self._session.runtime.emit(Warn(f"Cannot check that the objects are gone. {error.message}"))
            return False
        return True

    def _remove_record(self) -> None:
        """A record from before `releases: false` goes too."""
        session = self._session
        try:
            store = session.releases.open_store()
            # Beside a stack that was empty, the record may be that of another backend's.
            if self._update.log.changes.by_urn or store.read().backend in (
                None,
                session.target.backend.identity,
            ):
                store.place.delete()
        except AccessError as error:
            # Whoever may not write the record has none, and a destroyed namespace has taken it along.
            if session.releases.are_recorded and not isinstance(error, Forbidden | Unauthorized):
                session.runtime.emit(Warn(f"The record of releases could not be removed. {error.message}"))

    def _remove_stack(self) -> None:
        """The stack goes last, because a run that failed half way can be repeated while it exists."""
        session, stack, target, removed = self._session, self._session.stack, self._session.target, []
        if target.manages_kubeconfig:
            account = session.connect().account
            if stack.auto_bootstrap and stack.namespace and self._review.reaches_cluster:
                removed += rbac.remove(account.context.client(), stack, stack.namespace)
                if f"Namespace/{stack.namespace}" not in removed:
                    why = "bootstrap did not create it, or something else is in it"
                    session.runtime.emit(Note(f"The namespace {stack.namespace} stays: {why}."))
            if self._review.reaches_cluster:
                report_roles_left(stack, account, session.runtime)
            if kubeconfig.is_generated(target.kubeconfig_file):
                target.kubeconfig_file.unlink()
        session.setup.remove()
        if target.manages_kubeconfig:
            session.connect().account.identity.logout()
        file = target.project.stack_file(stack.stage)
        file.unlink(missing_ok=True)
        self._result.removed = [*removed, target.name, file.name]
        session.runtime.emit(Note(f"Removed {', '.join(self._result.removed)}."))
