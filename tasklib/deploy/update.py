"""Plans and runs Pulumi's own update or destroy, with the actions that must surround it."""

from collections.abc import Collection, Sequence
from functools import partial

from tasklib.advice.causes import Cause, Trouble, troubles_of_steps
from tasklib.advice.remedies import import_arguments
from tasklib.deploy import repairs, restarts, sparing, workloads
from tasklib.deploy.actions import DeployAction, announced
from tasklib.deploy.holding_back import plan_stand_ins
from tasklib.deploy.repairs import Repairs
from tasklib.deploy.request import Request
from tasklib.deploy.selection import find_recreated
from tasklib.deploy.session import Session
from tasklib.deploy.sparing import Sparing
from tasklib.deploy.watchdog import Watchdog
from tasklib.deploy.workloads import StuckPods, plan_hand_over
from tasklib.errors import UP, NotReady, TasklibError, UsageError, first_few
from tasklib.events import Note
from tasklib.guards.interface import Facts
from tasklib.guards.review import Review
from tasklib.pulumi.arguments import NARROWING, Arguments
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.engine import engine_arguments
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.objects import DeployedObject, ObjectKey, planned_object
from tasklib.pulumi.urn import label_of
from tasklib.readiness.verify import Subject, await_gone
from tasklib.releases.history import Release, Stamp
from tasklib.releases.stamping import begin_stamp, complete_stamp
from tasklib.results import EngineResult
from tasklib.runtime import Action

TITLES = {"up": "Updating {}", "destroy": "Destroying {}", "refresh": "Comparing {} with what is there"}
RECORDING_A_STOP = "if Pulumi is stopped half way, record in state what it was changing"


class Update:
    """Keeps Pulumi's failure in `error`, since later actions still have to diagnose and record it."""

    def __init__(self, session: Session, request: Request, review: Review, result: EngineResult) -> None:
        self._session, self._request, self._review, self._result = session, request, review, result
        #: Whether the stack had no resources before.
        self.is_first = False
        #: The plan was made from these.
        self.facts: Facts | None = None
        #: This update was the newest before ours.
        self.follows: Release | None = None
        self.stuck_pods = StuckPods(session.runtime, lambda: not session.hold.has_lost_lease)
        self._reset(request.arguments)

    def _reset(self, arguments: Arguments) -> None:
        self.arguments, self.log = arguments, EventLog()
        self.error: TasklibError | None = None
        self.stamp: Stamp | None = None
        #: If there is nothing to update, this is the update that already deployed it all.
        self.unchanged_since: Release | None = None
        self.watchdog: Watchdog | None = None
        #: These are the objects before a destroy, which state cannot give afterwards.
        self.subjects_before: list[Subject] = []

    @property
    def has_run(self) -> bool:
        """Pulumi's history has no entry for a run that ended before its engine started."""
        return bool(self.log.changes.by_urn or self.log.has_summary)

    @property
    def is_whole(self) -> bool:
        """Whether the user left nothing out. What a rollback cannot take back does not count."""
        options = self._session.options
        return self._request.arguments.is_whole and not (options.target or options.exclude)

    def plan(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        self._reset(arguments)
        self.facts = facts
        self.follows = self._session.releases.newest_update().result() if self._request.is_release else None
        self.is_first = self.is_first or not facts.state.resources
        if self._request.command == "destroy" and not self._request.is_handed_over:
            return self._plan_destroy(facts, arguments)
        if self._is_needless(facts):
            return self._plan_unsticking(facts)
        if not (
            self._request.intent.deploys and self._request.intent.deletes and self._review.reaches_cluster
        ):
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
            *self._plan_unsticking(facts),
            *renaming,
            self._running(arguments),
            *self._plan_recording_a_stop(mending),
            *renaming_back,
            *unsharing,
            *unmarking,
            *self._plan_adopting(facts),
            *self._plan_deleting_additions(facts, spared),
        ]

    def plan_restarts(self, facts: Facts) -> list[DeployAction]:
        if not (self._request.is_release and self._review.reaches_cluster):
            return []
        return restarts.plan_restarts(
            facts, self.arguments.reaches, lambda: not self.error, self._session.runtime
        )

    def outline(self, arguments: Arguments) -> list[Action]:
        session, intent = self._session, self._request.intent
        self._reset(arguments)
        before, after = [], []
        if session.stack.cluster and self._request.is_release:
            before, after = (
                list(repairs.OUTLINE),
                [RECORDING_A_STOP, *restarts.OUTLINE],
            )
            replaced = (
                find_recreated(session.state.read(), arguments.values("replace"), can_recreate=True)
                if session.options.replace
                else []
            )
            before += [f"delete {deployed.label}, whose name is fixed" for deployed in replaced]
        if session.stack.cluster and intent.deploys:
            before += [*sparing.OUTLINE, *workloads.OUTLINE]
        if session.stack.service_account and intent.rights == "delete":
            before.append(
                "take the stack's own Namespace and ServiceAccount out of state, if the program declares them"
            )
        return [*map(Action, before), self.describe(arguments), *map(Action, after)]

    def describe(self, arguments: Arguments) -> Action:
        """Gives Pulumi's command line, for a dry run."""
        session, command, name = self._session, self._request.command, self._session.target.name
        words = [*session.config.write_overlay(), *_stamped(arguments, self._begin_stamp())]
        if self._request.is_handed_over:
            words = [command, "--stack", name, *words]
        else:
            words = engine_arguments(
                command, name, words, session.folder.new_path("events.jsonl"), session.runtime.color
            )
        argv = ["pulumi", *(word.replace(str(session.folder.make()), "<run folder>") for word in words)]
        return Action("run", argv=tuple(argv), cwd=str(session.target.project.directory))

    def _is_needless(self, facts: Facts) -> bool:
        """Whether the preview is empty, and the program and config are those of the newest update."""
        session, arguments = self._session, self.arguments
        asks_for_more = (
            not arguments.is_whole
            or any(map(arguments.is_on, ("refresh", "plan")))
            or session.options.arguments
        )
        if not self._request.is_release or self._request.restores or asks_for_more:
            return False
        if not facts.changes.is_surely_empty or facts.state.pending_operations:
            return False
        newest = self.follows
        if not (
            newest
            and newest.succeeded
            and newest.stamp.salt
            and session.releases.is_deployed_by(newest, session.config.digest())
        ):
            return False
        self.unchanged_since = newest
        return True

    def _running(self, arguments: Arguments) -> DeployAction:
        request, name = self._request, self._session.target.name
        if request.is_handed_over:
            return DeployAction(f"run pulumi {request.command}", partial(self._hand_over, arguments))
        title = (
            f"Rolling {name} back to release {request.restores.number}"
            if request.restores
            else TITLES[request.command].format(name)
        )
        return DeployAction(
            f"run pulumi {request.command}",
            partial(self._run, arguments),
            title,
            is_due=lambda: not self.error,
        )

    def _hand_over(self, arguments: Arguments) -> None:
        try:
            self._session.engine.hand_over(self._request.command, arguments)
        finally:
            self._session.hold.note_update(None)

    def _begin_stamp(self) -> Stamp | None:
        session, request = self._session, self._request
        if not request.is_release:
            return None
        return begin_stamp(
            session.releases, session.config, request.restores, is_checked_out=not session.options.config_only
        )

    def _run(self, arguments: Arguments) -> None:
        session, result = self._session, self._result
        if stamp := self._begin_stamp():
            landmarks = session.connect().read_landmarks() if self._review.reaches_cluster else []
            self.stamp = complete_stamp(stamp, session.releases, session.config, landmarks)
        words = _stamped(arguments, self.stamp)
        self.watchdog = watchdog = Watchdog(
            session, self._request.intent, watches_cluster=self._review.reaches_cluster
        )
        try:
            with watchdog:
                outcome = session.engine.run(
                    self._request.command,
                    words,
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
        result.link, result.changes, result.resources = (
            outcome.link,
            self.log.changes.counts,
            self.log.changes.as_rows(),
        )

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

    def _plan_unsticking(self, facts: Facts) -> list[DeployAction]:
        if not (self._request.is_release and self._review.reaches_cluster):
            return []
        return self.stuck_pods.plan(facts, self._session.connect())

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
        mending.refresh(
            urns
        )  # This fails while plain Pulumi holds the stack, even where we cannot see its lock.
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

    def _plan_destroy(self, facts: Facts, arguments: Arguments) -> list[DeployAction]:
        """Spares the run's own account and namespace, without which it would lose its access half way."""
        session, going = self._session, [change.urn for change in facts.changes.changing]
        if not self._review.reaches_cluster:
            return [self._running(arguments)]
        self.subjects_before = session.verifier.list_subjects(session.connect().answering_client)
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

    def _forget(self, urns: Collection[str]) -> None:
        for urn in urns:
            self._session.engine.write("state", "delete", "--yes", urn)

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


def _stamped(arguments: Arguments, stamp: Stamp | None) -> list[str]:
    return (arguments.with_flag("exec-agent", stamp.as_agent()) if stamp else arguments).words
