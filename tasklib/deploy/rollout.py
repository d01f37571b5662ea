"""Plans `pulumi up`, with the repairs and precautions before it, and the restarts and verdict after it."""

from collections.abc import Collection, Sequence
from functools import partial

from tasklib.advice.causes import Cause, Trouble, troubles_of_steps
from tasklib.advice.remedies import import_arguments
from tasklib.deploy import repairs, restarts, sparing, workloads
from tasklib.deploy.actions import DeployAction, announced
from tasklib.deploy.holding_back import plan_stand_ins
from tasklib.deploy.preview import lacks_only
from tasklib.deploy.repairs import Repairs
from tasklib.deploy.request import Request
from tasklib.deploy.selection import find_recreated
from tasklib.deploy.session import Session
from tasklib.deploy.sparing import Sparing
from tasklib.deploy.unchanged import find_repeated_update
from tasklib.deploy.update import Update
from tasklib.deploy.verdict import Conclusion
from tasklib.deploy.workloads import plan_hand_over
from tasklib.errors import UP, NotReady, UsageError, first_few
from tasklib.events import Note
from tasklib.guards.interface import Facts
from tasklib.guards.review import Review
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import label_of, type_of
from tasklib.readiness.verify import Subject, await_gone
from tasklib.results import EngineResult
from tasklib.runtime import Action

RECORDING_A_STOP = "record in state what Pulumi was changing, if it is stopped half way"


class Rollout(Update):
    def __init__(self, session: Session, request: Request, review: Review, result: EngineResult) -> None:
        super().__init__(session, request, review, result)
        self._conclusion = Conclusion(session, request, review, self, result)

    def plan(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        self._reset(arguments)
        session = self._session
        if not self._request.is_release:
            return self._plan_update(facts, arguments)
        repeated = None if self._request.restores else find_repeated_update(session, arguments, facts)
        self._conclusion.begin(facts, repeated)
        actions = [] if repeated else self._plan_update(facts, arguments)
        if not self._review.reaches_cluster:
            return actions
        return [
            *self.stuck_pods.plan(facts, session.connect()),
            *actions,
            *restarts.plan_restarts(facts, arguments.reaches, lambda: not self.error, session.runtime),
        ]

    def outline(self, arguments: Arguments) -> list[Action]:
        session, running = self._session, super().outline(arguments)
        if not session.stack.cluster:
            return running
        before, after = [*sparing.OUTLINE, *workloads.OUTLINE], []
        if self._request.is_release:
            replaced = arguments.values("replace") if session.options.replace else []
            recreated = find_recreated(session.state.read(), replaced, can_recreate=True) if replaced else []
            deleting = [f"delete {deployed.label}, whose name is fixed" for deployed in recreated]
            before, after = [*repairs.OUTLINE, *deleting, *before], [RECORDING_A_STOP, *restarts.OUTLINE]
        return [*map(Action, before), *running, *map(Action, after)]

    def plan_verification(self) -> list[DeployAction]:
        return self._conclusion.plan_verification() if self._request.is_release else []

    def plan_record(self) -> list[DeployAction]:
        return self._conclusion.plan_record() if self._request.is_release else []

    def _plan_update(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        if not self._review.reaches_cluster:
            return [self._running(arguments)]
        session, connection = self._session, self._session.connect()
        mending = Repairs(session.state, session.engine, connection)
        if self._request.is_release and (imports := mending.plan_imports(facts, arguments)):
            return imports
        repairing, arguments = mending.plan(facts, arguments)
        deleting, arguments = self._plan_deleting_first(facts, arguments, mending)
        spared = Sparing(facts, session.state, connection, session.runtime)
        marking, unmarking = ([], []) if "data" in session.options.allow else spared.plan()
        sharing, unsharing = plan_hand_over(facts, connection)
        renaming, renaming_back = plan_stand_ins(facts, session.engine, session.state)
        return [
            *repairing,
            *deleting,
            *marking,
            *sharing,
            *renaming,
            self._running(arguments),
            *self._plan_recording_a_stop(mending),
            *renaming_back,
            *unsharing,
            *unmarking,
            *self._plan_adopting(facts),
            *self._plan_going_on(facts),
            *self._plan_deleting_additions(facts, spared),
        ]

    def _plan_recording_a_stop(self, mending: Repairs) -> list[DeployAction]:
        def list_unfinished() -> list[str]:
            return self.watchdog.list_unfinished() if self.watchdog else []

        def record() -> None:
            urns = list_unfinished()
            self._session.runtime.emit(
                Note(f"Recording what the cluster holds of {first_few([label_of(urn) for urn in urns])}.")
            )
            mending.refresh(urns)
            mending.mark_for_retry(urns)

        action = DeployAction(RECORDING_A_STOP, record, always=True, is_due=lambda: bool(list_unfinished()))
        return [] if self._request.is_handed_over else [action]

    def _plan_deleting_first(
        self, facts: Facts, arguments: Arguments, mending: Repairs
    ) -> tuple[list[DeployAction], Arguments]:
        objects = find_recreated(facts.state, list(facts.replacing), can_recreate=True)
        if not objects:
            return [], arguments
        declared = {resource["urn"] for resource in facts.changes.planned}
        if facts.changes.is_complete and (
            dropped := [deployed.label for deployed in objects if deployed.urn not in declared]
        ):
            raise UsageError(f"The program no longer declares {', '.join(dropped)}.", "Leave out --replace.")
        recreated = {deployed.urn for deployed in objects}
        others = [urn for urn in arguments.values("replace") if urn not in recreated]
        description = (
            f"delete {', '.join(deployed.label for deployed in objects)} first, since the name is fixed"
        )
        action = announced(description, partial(self._delete_first, objects, mending))
        return [action], arguments.without("replace").with_flag("replace", *others)

    def _delete_first(self, objects: Sequence[DeployedObject], mending: Repairs) -> None:
        session, urns = self._session, [deployed.urn for deployed in objects]
        # This fails while plain Pulumi holds the stack, even where we cannot see its lock.
        mending.refresh(urns)
        subjects = [
            Subject(session.connect().client_for(deployed.provider), deployed) for deployed in objects
        ]
        for subject in subjects:
            if path := subject.client.discovery.path_of(*subject.object.address):
                subject.client.delete(path, propagationPolicy="Foreground")
        findings = await_gone(subjects, session.runtime, timeout=session.verifier.timeout)
        if held := [f"{finding.resource}: {finding.message}" for finding in findings if not finding.passes()]:
            raise NotReady(
                f"Not deleted in time: {'; '.join(held)}",
                "Once it is gone, an update creates it again.",
                [[UP, "--refresh"]],
            )
        # The first refresh has dropped what was gone already, and Pulumi takes no unknown target.
        if recorded := [
            resource["urn"] for resource in session.state.read().resources if resource["urn"] in urns
        ]:
            mending.refresh(recorded)

    def _plan_deleting_additions(self, facts: Facts, spared: Sparing) -> list[DeployAction]:
        return [
            DeployAction(
                f"delete {first_few([manifest.label for manifest in additions])}, which a failed revision "
                f"has added, if {release.deployed.label} no longer has them",
                partial(spared.delete_additions, release, additions),
                is_due=lambda: not self.error,
            )
            for release in facts.broken_releases
            if (additions := release.list_additions())
        ]

    def _plan_going_on(self, facts: Facts) -> list[DeployAction]:
        """Updates again for the kinds that a Helm release has brought, which the provider may not notice."""

        def is_due() -> bool:
            created = {step.urn for step in self.log.changes.creations} - self.log.changes.failed
            has_installed = RELEASE_TYPE in map(type_of, created)
            return bool(self.error) and has_installed and lacks_only(self.log.diagnostics.causes(), ())

        if facts.changes.is_complete or self._request.is_handed_over:
            return []
        description = "preview the rest and update again, if it needs a kind that a Helm release has brought"
        title = "Going on, since a Helm release may have brought that kind"
        forget_failure = partial(self._reset, self.arguments)
        return [DeployAction(description, forget_failure, title, looks_again=True, is_due=is_due)]

    def _plan_adopting(self, facts: Facts) -> list[DeployAction]:
        """Imports what bootstrap has made, since from 4.29 the provider refuses to create what exists."""
        created = [planned_object(step) for step in facts.changes.creations]
        own = [planned for planned in created if planned and planned.key in self._bootstrapped]
        if not own or self._request.is_handed_over:
            return []
        urns = {planned.urn for planned in own}
        labels = " and ".join(planned.label for planned in own)
        description = f"import {labels} and update again, if Pulumi refuses to create what bootstrap has made"
        return [
            DeployAction(
                description,
                partial(self._adopt, urns),
                looks_again=True,
                is_due=lambda: bool(self._list_existing(urns)),
            )
        ]

    def _list_existing(self, urns: Collection[str]) -> list[Trouble]:
        troubles = troubles_of_steps(self.log, self._session.state.read()) if self.error else ()
        return [trouble for trouble in troubles if trouble.cause is Cause.EXISTS and trouble.urn in urns]

    def _adopt(self, urns: Collection[str]) -> None:
        for trouble in self._list_existing(urns):
            self._session.runtime.emit(
                Note(f"Bootstrap made {trouble.kind}/{trouble.name}, so the stack imports it.")
            )
            identifier = f"{trouble.namespace}/{trouble.name}" if trouble.namespace else trouble.name
            self._session.engine.import_resource(
                import_arguments(trouble.urn, identifier, trouble.parent, trouble.provider)
            )
        self._reset(self.arguments)
