"""Looks at the stack, and at what the program would change. Nothing that this writes stays."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from tasklib.advice.causes import IMMUTABLE
from tasklib.advice.next_steps import list_unshrinkable
from tasklib.deploy import holding_back, repairs, selection
from tasklib.deploy.diff import is_preview_shown, list_messages, shows_pulumis_own
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.deploy.setup import Setup
from tasklib.deploy.unchanged import read_needs
from tasklib.errors import PulumiError
from tasklib.events import Note, OutputLine, Step, Warn
from tasklib.guards.interface import Facts, Restoring
from tasklib.guards.review import Review
from tasklib.pulumi import cli
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.changes import ChangeSet, EventLog
from tasklib.pulumi.engine import Outcome
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.objects import planned_object
from tasklib.pulumi.state import PROVIDER_TYPE, State, inputs_of
from tasklib.pulumi.urn import label_of
from tasklib.releases.history import Release
from tasklib.releases.inventory import Inventory
from tasklib.results import Result
from tasklib.runtime import Action

#: The provider says one of these of an object whose namespace, account or CRD is not there yet.
NOT_THERE = re.compile(
    r"resource '(?P<read>[^'/]+)[^']*' does not exist|namespaces \"(?P<namespace>[^\"]+)\" not found"
    r"|no matches for kind|ensure CRDs are installed|failed to determine if the following GVK is namespaced"
)
#: Pulumi says this of a resource that depends on one which is neither in state nor a target.
UNTARGETED = "not specified in --target list"


class Previewer:
    def __init__(
        self, session: Session, request: Request, review: Review, setup: Setup, result: Result
    ) -> None:
        self._session, self._request, self._review, self._setup = session, request, review, setup
        self._result, self._intent = result, request.intent
        #: These are all of Pulumi's arguments, with the selectors as the last preview has resolved them.
        self.arguments = request.arguments
        self._replaced: list[str] = []
        self._restoring: Restoring | None = None
        #: A change set holds until state moves or a hook runs.
        self._last: tuple[State, bool, ChangeSet] | None = None

    def inspect(self) -> Facts:
        """Reads state and the cluster, and asks the guards that need no change set."""
        session, review = self._session, self._review
        self._require_flags()
        if not (self._intent.runs_program or self._request.is_handed_over):
            session.state.require()
        facts = replace(session.gather(self._intent), promotes=self._request.promotes)
        review.judge(facts, "place")
        if self._intent.runs_program:
            session.config.require_source()
        with review.unless_gone():
            if review.reaches_cluster:
                facts = self._with_cluster(facts)
        review.judge(facts, "state")
        self._setup.provide()
        return replace(facts, state=session.state.read())

    def preview(self, facts: Facts, *, hooks_have_run: bool) -> Facts:
        """Adds the change set. That includes what we repair, which Pulumi's own preview cannot see."""
        last = self._last
        if last and last[0] is facts.state and last[1] == hooks_have_run and last[2].is_complete:
            changes = last[2]
        else:
            changes = self._find_changes(facts)
            self._last = facts.state, hooks_have_run, changes
            self._announce_providers(facts.state, changes)
        facts = replace(
            facts,
            changes=changes,
            is_whole=self.arguments.is_whole,
            replacing=self._replaced,
            restoring=self._restoring,
            hooks_have_run=hooks_have_run,
            is_of_stage=self._session.options.is_built,
            read_needs=partial(read_needs, self._session.stack, None, self._session.runtime),
        )
        facts, warnings = repairs.with_repairs(facts, self.arguments)
        for warning in warnings:
            self._review.warn(warning)
        return facts

    def resolve_selectors(self, planned: ChangeSet | None = None) -> Arguments:
        session, options = self._session, self._session.options
        session.config.note_arguments(self._request.arguments)
        # Pulumi takes one config file, and gets ours, which is a copy of the one that was named.
        self.arguments = self._request.arguments.without("config-file")
        if options.replace or options.target or options.exclude:
            state, resources = session.state.read(), planned.planned if planned else []
            self.arguments, self._replaced = selection.with_selectors(
                self.arguments, options, state, resources, session.runtime
            )
            if self._intent.deploys:
                selection.find_recreated(
                    state, self._replaced, can_recreate=bool(session.stack.cluster and not options.plan)
                )
        return self.arguments

    def outline(self) -> list[Action]:
        if self._session.options.skip_preview or not self._intent.deletes:
            return []
        return [Action("preview, and ask the guards about the changes")]

    def _require_flags(self) -> None:
        options, flags = self._session.options, self._request.arguments.words
        if options.exclude and not self._request.restores:
            flags.append("--exclude")
        if options.target_dependents:
            flags.append("--target-dependents")
        if not self._request.is_handed_over:
            cli.require(
                self._session.cli.check_version(), flags, refreshing=self._request.command == "refresh"
            )

    def _announce_providers(self, state: State, changes: ChangeSet) -> None:
        """Tells the connection of each new provider, since only the program knows where that leads."""
        for resource in changes.planned:
            if resource["type"] == PROVIDER_TYPE and resource["urn"] not in state.providers:
                self._session.connect().announce(resource["urn"], inputs_of(resource))

    def _with_cluster(self, facts: Facts) -> Facts:
        session, request, connection = self._session, self._request, self._session.connect()
        connection.log_in(is_needed=self._intent.rights != "delete" or bool(facts.objects))
        if connection.is_standing_in and not self._intent.writes:
            session.runtime.emit(
                Note("The ServiceAccount does not exist until `up` makes it, so this runs as you.")
            )
        if self._intent.uses_state:
            session.secret_values.register()  # Even the preview of a refresh quotes what a pod last said.
        facts = replace(
            facts, objects=connection.list_objects(), needs_bootstrap=self._setup.needs_bootstrap()
        )
        if request.is_handed_over or not (self._intent.runs_program or request.task == "drift"):
            return facts
        return replace(
            facts,
            unrecorded=repairs.find_unrecorded(facts, connection) if self._intent.runs_program else [],
            broken_releases=repairs.find_broken_releases(
                facts.state, connection, with_drift=self._intent.uses_state
            ),
        )

    def _find_changes(self, facts: Facts) -> ChangeSet:
        options, planned = self._session.options, None
        if self._request.restores and not options.skip_preview:
            return self._find_way_back(facts, self._request.restores)
        selector = selection.find_unresolved(options, facts.state)
        if selector and self._intent.runs_program and not options.skip_preview:
            # Pulumi cannot be given a selector that only the program can resolve.
            whole = self._request.arguments.without("config-file", "save-plan", "expect-no-changes")
            planned = self._run(facts, whole, f"Previewing, to see what {selector} selects", shown=False)
        arguments = self.resolve_selectors(planned)
        if options.skip_preview:
            self._review.warn(
                Warn("With --skip-preview the guards are blind: nothing shows what this will change.")
            )
            return ChangeSet()
        if self._request.is_handed_over and not self._intent.writes:
            self._session.engine.hand_over(self._request.command, arguments)
            return ChangeSet()
        if self._intent.writes and not self._intent.deletes:
            return ChangeSet()  # A refresh or an import changes nothing in the cluster.
        name = self._session.target.name
        title = (
            f"Comparing {name} with what is there"
            if self._request.command == "refresh"
            else f"Previewing {name}"
        )
        return self._run(facts, arguments, title, shown=is_preview_shown(self._request, options))

    def _find_way_back(self, facts: Facts, release: Release) -> ChangeSet:
        """Previews the whole of the old program, and then again without what cannot go back."""
        session, options = self._session, self._session.options
        wanted = session.releases.read_record().read_inventory(release.key)
        whole, grown = self._preview_all_but_grown_claims(facts, wanted)
        arguments = self.resolve_selectors(whole)
        facts = replace(facts, changes=whole, replacing=self._replaced)
        held = holding_back.choose_held(facts, arguments, rerun_jobs=options.rerun_jobs)
        held |= dict.fromkeys(grown, holding_back.HAS_GROWN)
        changes = whole
        if held or options.replace or is_preview_shown(self._request, options):
            changes, held = self._preview_what_can_go_back(facts, arguments, held)
        for urn, reason in held.items():
            self._review.warn(Warn(f"{label_of(urn)} stays as it is, since {reason}."))
        self.arguments = holding_back.without_held(arguments, whole, held)
        root = session.target.checkout_root
        self._restoring = Restoring(
            release,
            wanted,
            whole,
            found=session.releases.take_inventory(whole, session.config, release.stamp, root),
            held=held,
            match="anything" if options.config_only else "resources" if options.config else "inputs",
            is_unfinished=self._request.is_unfinished,
        )
        return changes

    def _preview_what_can_go_back(
        self, facts: Facts, arguments: Arguments, held: dict[str, str]
    ) -> tuple[ChangeSet, dict[str, str]]:
        """Returns the changes, and what is held. That grows by any Job which stands in for an old one."""
        whole, title = facts.changes, "Previewing what can go back"
        shown = is_preview_shown(self._request, self._session.options)
        outcome = self._preview(holding_back.without_held(arguments, whole, held), title, shown=shown)
        if not (UNTARGETED in "".join(outcome.output) and holding_back.list_lacking_jobs(whole, held)):
            return self._require(facts, outcome, shown=shown), held
        stand_ins = holding_back.require_stand_ins(whole, held)
        newer = dict.fromkeys(stand_ins.values(), holding_back.STANDS_IN)
        held = holding_back.with_needs(facts, newer, stand_ins=newer) | held
        # A preview may not rename anything. So it is of a rollback that runs the old Jobs, without those.
        jobs = {*stand_ins, *newer}
        with_jobs = holding_back.without_held(arguments, whole, held.keys() - jobs)
        changes = self._run(facts, with_jobs, "Previewing again, as if the old Job ran", shown=shown)
        return holding_back.without_changes(changes, jobs), held

    def _preview_all_but_grown_claims(
        self, facts: Facts, wanted: Inventory | None
    ) -> tuple[ChangeSet, list[str]]:
        """Also lists the claims that have grown. Shrinking one fails the dry run, and so the preview."""
        unselected, grown = self._request.arguments.without("config-file"), list[str]()
        outcome = first = self._preview(unselected, f"Previewing {self._session.target.name}", shown=False)
        while found := [urn for urn in list_unshrinkable(outcome.log) if urn not in grown]:
            grown += found
            targets = holding_back.list_known(facts.state, wanted, first.log.changes).difference(grown)
            outcome = self._preview(
                unselected.with_flag("target", *sorted(targets)), "Previewing the rest", shown=False
            )
            if not targets.union(grown).issuperset(outcome.log.changes.by_urn):
                outcome = first  # The program has resources that we could not name as targets.
        whole = holding_back.complete_past_protected(facts.state, outcome.log)
        return whole or self._require(facts, outcome, shown=False), grown

    def _run(self, facts: Facts, arguments: Arguments, title: str, *, shown: bool) -> ChangeSet:
        return self._require(facts, self._preview(arguments, title, shown=shown), shown=shown)

    def _preview(self, arguments: Arguments, title: str, *, shown: bool) -> Outcome:
        session = self._session
        command = "preview" if self._intent.runs_program else self._request.command
        arguments = arguments.for_preview().without("preview-only")
        words = arguments.words if command == "preview" else [*arguments.words, "--preview-only"]
        session.runtime.emit(Step(title))
        raw = shown and shows_pulumis_own(self._request, session.options)
        outcome = session.engine.run(command, words, arguments.variables, quiet=not raw)
        if not (outcome.error and _failed_only_to_replace(outcome.log)):
            return outcome
        session.runtime.emit(Step("Previewing again, without the API server's dry run"))
        variables = {**arguments.variables, "PULUMI_K8S_ENABLE_SERVER_SIDE_APPLY": "false"}
        again = session.engine.run(command, words, variables, quiet=not raw)
        return outcome if again.error else again

    def _require(self, facts: Facts, outcome: Outcome, *, shown: bool) -> ChangeSet:
        """Raises if the preview has failed, unless that is only for want of what this very run creates."""
        raw = shown and shows_pulumis_own(self._request, self._session.options)
        if shown:
            self._result.link = outcome.link
        if outcome.error and not self._lacks_only_what_is_coming(facts, outcome):
            self._fail(outcome, shown=raw)
        if shown and not raw:
            for message in list_messages(outcome.log.messages):
                self._session.runtime.emit(message)
        return outcome.log.changes

    def _lacks_only_what_is_coming(self, facts: Facts, outcome: Outcome) -> bool:
        is_first = facts.needs_bootstrap or not facts.objects
        coming = {planned.name for planned in map(planned_object, outcome.log.changes.creations) if planned}
        if facts.needs_bootstrap:
            coming.add(str(facts.target.stack.namespace))
        if not (self._intent.deploys and is_first and lacks_only(outcome.log.diagnostics.causes(), coming)):
            return False
        self._session.runtime.emit(
            Note("The rest cannot be previewed until its namespace, account or CRD is there.")
        )
        return True

    def _fail(self, outcome: Outcome, *, shown: bool) -> None:
        session, error = self._session, outcome.error
        assert error is not None
        if isinstance(error, Locked):
            raise error
        session.advisor.advise_on_steps(error, outcome.log)
        is_of_a_step = isinstance(error, PulumiError) and outcome.log.diagnostics.by_resource
        is_lacking = any(map(NOT_THERE.search, outcome.log.diagnostics.causes()))
        if self._intent.deploys and (is_of_a_step or is_lacking) and not error.advice:
            error.advice = (
                "Nothing was changed. If this fails only for want of what the same update creates, "
                "deploy the program first without the part that fails, or add --skip-preview."
            )
        if not shown:
            for line in outcome.without_diff():
                session.runtime.emit(OutputLine(line))
        raise error


def lacks_only(errors: Collection[str], coming: Collection[str]) -> bool:
    """Whether each error is for want of a kind, or of one of the namespaces that are `coming`."""
    found = [NOT_THERE.search(error) for error in errors]
    return bool(found) and all(
        match and (match["read"] or match["namespace"]) in (None, *coming) for match in found
    )


def _failed_only_to_replace(log: EventLog) -> bool:
    """Whether each error is from trying a replacement over the old object, which an update deletes first."""
    errors = log.diagnostics.by_resource
    replaced = {change.urn for change in log.changes.changing if change.op == "replace"}
    return bool(errors) and all(
        urn in replaced and re.search(f"immutable|{IMMUTABLE}", errors[urn]) for urn in errors
    )
