"""Plans `pulumi destroy`, checks that the objects are gone, and removes what the stack leaves behind."""

from collections.abc import Collection, Sequence
from functools import partial

from tasklib.access import kubeconfig, rbac
from tasklib.deploy.actions import DeployAction
from tasklib.deploy.update import Update
from tasklib.errors import AccessError, NotReady
from tasklib.events import Note, Step, Warn
from tasklib.guards.interface import Facts
from tasklib.kube.client import Client
from tasklib.kube.errors import Forbidden, Unauthorized
from tasklib.pulumi.arguments import NARROWING, Arguments
from tasklib.readiness.verify import Subject
from tasklib.runtime import Action
from tasklib.stack.account import report_roles_left


class Destroy(Update):
    #: These are the objects before the destroy, which state cannot give afterwards.
    _subjects: Sequence[Subject] = ()

    def plan(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        """Spares the run's own account and namespace, without which it would lose its access half way."""
        self._reset(arguments)
        session, going = self._session, [change.urn for change in facts.changes.changing]
        if not self._review.reaches_cluster:
            return [self._running(arguments)]
        self._subjects = session.verifier.list_subjects(session.connect().answering_client)
        own = {
            deployed.urn: deployed.label
            for deployed in reversed(facts.objects)
            if deployed.key in self._bootstrapped and deployed.urn in going and not deployed.outlives_stack
        }
        if not (own and session.connect().account.identity.service_account):
            return [self._running(arguments)]
        # Pulumi takes a resource out of state only once nothing depends on it.
        dependents = facts.state.list_dependents(own)
        first = [urn for urn in going if urn in dependents and urn not in own]
        rest = [urn for urn in going if urn not in dependents and urn not in own]
        untargeted = arguments.without(*NARROWING, "target-dependents", "exclude-dependents")
        actions = [self._running(untargeted.with_flag("target", *first))] if first else []
        labels = " and ".join(own.values())
        description = f"take {labels} out of state without deleting them, since this run acts through them"
        actions.append(
            DeployAction(
                description,
                partial(self._forget, own),
                f"Leaving {labels} in the cluster, since this run acts through them",
                is_due=lambda: not self.error,
            )
        )
        if rest:
            actions.append(
                self._running(arguments if arguments.is_whole else untargeted.with_flag("target", *rest))
            )
        return actions

    def outline(self, arguments: Arguments) -> list[Action]:
        sparing = (
            "take the stack's own Namespace and ServiceAccount out of state, if the program declares them"
        )
        actions = [Action(sparing)] if self._session.stack.service_account else []
        return [*actions, *super().outline(arguments)]

    def plan_verification(self) -> list[DeployAction]:
        return [DeployAction("check that the objects are gone", self._verify_gone, is_local=True)]

    def plan_record(self) -> list[DeployAction]:
        session, actions = self._session, []
        if self.is_whole and self._review.reaches_cluster:
            actions.append(DeployAction("remove the record of releases", self._remove_record))
        if session.options.remove:
            description = f"remove {session.target.name}, its stack file, and what bootstrap made for it"
            actions.append(DeployAction(description, self._remove_stack))
        return actions

    def _forget(self, urns: Collection[str]) -> None:
        for urn in urns:
            self._session.engine.write("state", "delete", "--yes", urn)

    def _verify_gone(self) -> None:
        session, result, error = self._session, self._result, self.error
        deleted = {change.urn for change in self.log.changes.changing if change.op == "delete"}
        going = [
            Subject(subject.client, subject.object)
            for subject in self._subjects
            if subject.object.urn in deleted and not subject.object.outlives_stack
        ]
        clients = set(filter(self._is_still_there, {subject.client for subject in going}))
        if subjects := [subject for subject in going if subject.client in clients]:
            session.runtime.emit(Step("Checking that the objects are gone"))
            result.readiness = session.verifier.await_gone(subjects, 0 if error else session.verifier.timeout)
        has_waited = error is None or isinstance(error, NotReady) or self.log.diagnostics.list_failed_waits()
        if has_waited and not all(finding.passes() for finding in result.readiness):
            raise session.verifier.not_gone(subjects, result.readiness)
        if error:
            session.advisor.advise_on_steps(error, self.log)
            raise error

    def _is_still_there(self, client: Client) -> bool:
        """Whether the cluster answers. This run may have deleted it, unless it is the stage's own."""
        try:
            if client.endpoint != self._session.connect().account.context.endpoint:
                client.get("/api")
        except AccessError as error:
            self._session.runtime.emit(Warn(f"Cannot check that the objects are gone. {error.message}"))
            return False
        return True

    def _remove_record(self) -> None:
        """Removes the record, even one from before `releases: false` was set."""
        session = self._session
        try:
            store = session.releases.open_store()
            # Beside a stack that was empty, the record may be that of another backend's.
            if self.log.changes.by_urn or store.read().backend in (
                None,
                session.target.backend.identity,
            ):
                store.place.delete()
        except AccessError as error:
            # Whoever may not write the record has none, and a destroyed namespace has taken it along.
            if session.releases.are_recorded and not isinstance(error, Forbidden | Unauthorized):
                session.runtime.emit(Warn(f"The record of releases could not be removed. {error.message}"))

    def _remove_stack(self) -> None:
        """Removes what bootstrap made, and then the stack, so that a failed run can be repeated."""
        session, stack, target, removed = self._session, self._session.stack, self._session.target, []
        if target.manages_kubeconfig:
            account = session.connect().account
            if stack.auto_bootstrap and stack.namespace and self._review.reaches_cluster:
                client = account.context.client()
                removed += rbac.remove(client, stack, stack.namespace)
                if rbac.is_namespace_active(client, stack.namespace):
                    why = "bootstrap did not create it, or something else uses it"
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
