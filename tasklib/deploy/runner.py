"""Takes a plan through its phases. A dry run goes the same way, and prints each step instead of taking it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from tasklib.deploy import helm_repair, own_account, recovery, recreate, remedies, selection
from tasklib.deploy.helm_data import sparing_data
from tasklib.deploy.hooks import HookRunner
from tasklib.deploy.loans import Loans
from tasklib.deploy.lock_wait import LockWait
from tasklib.deploy.monitor import Watchdog
from tasklib.deploy.plan import Applied, Plan
from tasklib.deploy.preview import run_preview
from tasklib.deploy.review import Review
from tasklib.deploy.selection import Selection
from tasklib.deploy.session import Session
from tasklib.deploy.verification import list_subjects
from tasklib.errors import PulumiError
from tasklib.events import Note, Planned, Step, Warn
from tasklib.kube.errors import Forbidden
from tasklib.pulumi import cli
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.engine import engine_arguments
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import State


def carry_out(session: Session, plan: Plan) -> Applied:
    """Returns what Pulumi did. It starts over when state has changed, as after waiting for a lock."""
    lock_wait = LockWait(session.target, session.state, session.runtime, session.options.lock_timeout)
    lock_wait.wait_while_held()
    with Loans(session, plan.intent) as loans, HookRunner(session, plan.task) as hooks:
        runner = Runner(session, plan, loans, hooks)
        while True:
            try:
                runner.check()
                runner.preview()
                runner.confirm()
                runner.prepare()
                applied = runner.apply()
                if runner.has_adopted(applied):
                    continue
                runner.verify(applied)
                return applied
            except Locked as refusal:
                lock_wait.wait_after(refusal)


class Runner:
    def __init__(self, session: Session, plan: Plan, loans: Loans, hooks: HookRunner) -> None:
        self._session, self._plan, self._loans, self._hooks = session, plan, loans, hooks
        self._stack, self._target, self._options = session.stack, session.target, session.options
        self._would = session.runtime.would
        session.config.note_arguments(self._given_arguments(Selection()))
        self._refreshing = self._given_arguments(Selection()).is_on("refresh")
        narrowed = self._options.target or self._options.exclude or self._arguments(Selection())
        self._intent = replace(
            plan.intent,
            uses_state=plan.intent.uses_state or self._refreshing,
            deletes_all=plan.intent.deletes and not (plan.intent.runs_program or narrowed),
        )
        self._review = Review(session, self._intent)
        self._selection = Selection()
        #: The objects of --replace whose name is fixed, and which we therefore delete first.
        self._recreated: list[DeployedObject] = []
        self._unrecorded: list[DeployedObject] = []
        self._broken: list[helm_repair.Broken] = []
        #: The URNs of the resources in which the preview saw no change.
        self._unchanged: set[str] = set()
        self._confirmed_for: State | None = None

    def check(self) -> None:
        """Only reads."""
        session, cluster = self._session, self._stack.cluster
        if self._would(f"check the guards{f' against the cluster {cluster.name}' if cluster else ''}"):
            return
        if not self._plan.pass_through:
            flags = [*self._arguments(Selection()), *selection.flags_used(self._options)]
            cli.require(session.cli.check_version(), flags, refreshing=self._plan.operation == "refresh")
        if not self._intent.runs_program and not self._plan.pass_through:
            session.state.require()
        self._review.check()
        if self._intent.runs_program:
            session.config.require_source()
        if self._reaches_cluster and (self._refreshing or self._plan.operation == "refresh"):
            session.secret_values.register()  # Even the preview of a refresh quotes what a pod last said.
        if self._reaches_cluster and self._intent.runs_program:
            self._unrecorded = recovery.find_unrecorded(session)
            self._broken = helm_repair.find_broken(session, with_drift=self._refreshing)

    def preview(self) -> None:
        """Runs the program at most once, and resolves the selectors."""
        session, plan = self._session, self._plan
        # Pulumi cannot be given a selector that only the program can resolve, so it then previews all.
        unresolved = selection.find_unresolved(session) if self._intent.runs_program else None
        self._selection = Selection() if unresolved else selection.resolve(session)
        self._unchanged = set()
        self._recreated = [] if unresolved else self._find_recreated()
        purposes = [f"what {unresolved} selects in the program"] if unresolved else []
        if self._recreated:
            purposes.append("that what is replaced will be created again")
        needs = {} if session.runtime.dry or self._is_preview else self._review.list_preview_needs()
        if not (plan.shows_preview or purposes or needs):
            return
        given = self._given_arguments(self._selection, own=bool(plan.pass_through)).without("config-file")
        # `import` has no arguments in common with a preview.
        arguments = given.for_preview().words if self._intent.deletes or not plan.pass_through else []
        command = ["preview"] if self._intent.runs_program else [plan.operation, "--preview-only"]
        try:
            log = run_preview(
                session,
                self._loans,
                needs,
                [*command, *arguments],
                shown=plan.shows_preview,
                purposes=purposes,
            )
        except PulumiError as error:
            # A broken program must reach `on_failure`, whether or not a guard happens to run it first.
            self._hooks.early_failure = None if plan.shows_preview else error
            raise
        if log and unresolved:
            self._selection = selection.resolve(session, log.planned)
            self._recreated = self._find_recreated()
            if plan.shows_preview:
                session.runtime.emit(
                    Note("Of the changes in that preview, only the selected ones are applied.")
                )
        if log and not self._is_preview:
            self._review.judge_preview(log, is_whole=self._is_whole, selection=self._selection)
        if log:
            recreate.require_declared(self._recreated, log)
            self._unchanged = {urn for urn, change in log.changes.items() if change.op == "same"}

    def confirm(self) -> None:
        """Asks, once nothing but a step that writes could still stop the run."""
        if not self._bootstraps:
            self._log_in()
        if question := self._plan.question:
            state = None if self._session.runtime.dry else self._session.state.read()
            if state is None or state != self._confirmed_for:
                question.ask(self._session.runtime)
            self._confirmed_for = state

    def prepare(self) -> None:
        """This is the first phase whose changes stay."""
        session, target, intent = self._session, self._target, self._intent
        if not session.runtime.dry:
            session.encryption.open()  # A missing passphrase is found before anything is made.
        if self._bootstraps:
            self._bootstrap()
            self._log_in()
        if not self._would(*[f"create the stack {target.name}, if it is missing"] * intent.runs_program):
            self._loans.lend_stack()
        if target.manages_kubeconfig and not self._would(f"write {target.kubeconfig_file}"):
            self._loans.lend_kubeconfig()
        if intent.writes:
            self._keep_loans()
        sets_value = target.manages_kubeconfig and intent.deploys and not intent.takes_legacy
        step = f"set kubernetes:kubeconfig to {target.portable_kubeconfig}, on a new stack"
        if sets_value and not self._would(step):
            session.setup.set_kubeconfig_value()
        if not session.runtime.dry:
            self._plan.prepare()
        self._hooks.run_before()

    def apply(self) -> Applied:
        session, plan, runtime = self._session, self._plan, self._session.runtime
        if self._unrecorded and self._intent.deploys:
            recovery.record(session, [each.urn for each in self._unrecorded])
        if self._broken and self._intent.deploys:
            helm_repair.repair(session, self._broken, self._selection, refreshes=self._refreshing)
        recreate.delete_first(session, self._recreated)
        arguments = self._arguments(recreate.without(self._selection, self._recreated))
        arguments = [*session.config.write_overlay(), *arguments]
        if runtime.dry:
            folder = str(session.folder.make())
            argv = ("pulumi", *(each.replace(folder, "<run folder>") for each in self._command(arguments)))
            runtime.emit(Planned("run", argv, str(self._target.project.directory)))
            return Applied()
        plan.begin()
        if plan.title:
            runtime.emit(Step(plan.title))
        if plan.pass_through:
            with self._sparing_data():
                try:
                    plan.pass_through(session.engine.open(), self._command(arguments))
                finally:
                    session.state.forget()
            return Applied()
        deletes, offline = self._intent.rights == "delete" and self._reaches_cluster, self._review.offline
        if deletes and self._target.manages_kubeconfig:
            own_account.retain(session, session.state.list_objects())
        before = list_subjects(session, session.connect().answering_client) if deletes else []
        monitor = Watchdog(session, self._intent, watches_cluster=self._reaches_cluster)
        with self._sparing_data(), monitor:
            outcome = session.engine.run(
                plan.operation, arguments, on_step=monitor.on_step, should_stop=monitor.should_stop
            )
        if isinstance(outcome.error, Locked):
            raise outcome.error
        if stopped := bool(outcome.error and monitor.reason):
            outcome.error = monitor.reason
        if outcome.error and (self._intent.runs_program or self._intent.deletes):
            remedies.advise(outcome.error, self._stack, outcome.log, session.state.read())
        unseen = [*self._unrecorded, *(each.release for each in self._broken)]
        return Applied(outcome, self._selection, before, unseen, stopped, monitor.findings, offline)

    def has_adopted(self, applied: Applied) -> bool:
        """An update that failed on what bootstrap made for it is worth another try, once that is imported."""
        failed = self._intent.deploys and applied.outcome.error is not None
        return failed and own_account.adopt(self._session, applied.outcome.log)

    def verify(self, applied: Applied) -> None:
        plan, outcome = self._plan, applied.outcome
        if not self._would(*filter(None, [plan.verifies])):
            if self._is_preview and not outcome.error:
                self._review.judge_preview(outcome.log, is_whole=self._is_whole)
            elif outcome.log.complete and not outcome.error and self._intent.deploys and self._is_whole:
                self._review.remember_deployed()
            self._review.judge_update(outcome.log)
            if not outcome.error:
                self._keep_loans()
            plan.verify(applied)
        if outcome.error:
            raise outcome.error
        self._hooks.run_after()

    @property
    def _is_preview(self) -> bool:
        """Whether the operation is itself a preview, which the guards can judge afterwards."""
        return self._plan.operation == "preview" and not self._plan.pass_through

    @property
    def _is_whole(self) -> bool:
        return selection.is_whole(self._session, self._plan.task) and not self._options.arguments

    @property
    def _reaches_cluster(self) -> bool:
        return self._stack.cluster is not None and not self._review.offline

    @property
    def _bootstraps(self) -> bool:
        return self._intent.deploys and self._stack.auto_bootstrap and self._target.manages_kubeconfig

    def _arguments(self, chosen: Selection, *, own: bool = True) -> list[str]:
        return self._given_arguments(chosen, own=own).without("config-file").words

    def _given_arguments(self, chosen: Selection, *, own: bool = True) -> Arguments:
        """Lists what follows the standard flags, in the order in which later ones win."""
        plan, options = self._plan, self._options
        typed = [
            *chosen.arguments(),
            *(["--refresh"] if options.refresh else []),
            *(plan.arguments if own else ()),
            *(() if plan.pass_through else options.arguments),
        ]
        return self._target.read_arguments(plan.task, plan.operation, typed)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        operation, name, color = self._plan.operation, self._target.name, self._session.runtime.color
        if self._plan.pass_through:
            return [operation, "--stack", name, *arguments]
        return engine_arguments(
            operation, name, arguments, self._session.folder.new_path("events.jsonl"), color
        )

    def _sparing_data(self) -> AbstractContextManager[None]:
        """A repair, a `before` hook or `pulumi.run` may upgrade a release that the preview left alone."""
        if not (self._intent.deploys and self._reaches_cluster):
            return nullcontext()
        is_foreseen = not (self._broken or self._hooks.has_before or self._plan.pass_through)
        return sparing_data(self._session, self._unchanged if is_foreseen else ())

    def _find_recreated(self) -> list[DeployedObject]:
        """A `diff` deletes nothing, so it shows the replacement as Pulumi plans it."""
        is_wanted = self._intent.deploys and self._selection.replace
        return recreate.find_fixed_names(self._session, self._selection, self._review) if is_wanted else []

    def _bootstrap(self) -> None:
        if self._stack.namespace and not self._would(f"bootstrap the namespace {self._stack.namespace}"):
            try:
                with self._review.unless_gone():
                    self._session.connect().account.bootstrap()
            except Forbidden as error:
                text = f"Could not bootstrap, so going on with what is there. {error.message}"
                self._session.runtime.emit(Warn(text))

    def _log_in(self) -> None:
        stack = self._stack
        mints = self._target.manages_kubeconfig and stack.service_account
        step = f"mint a token for the ServiceAccount {stack.namespace}/{stack.service_account}"
        if self._reaches_cluster and not self._would(*([step] if mints else [])):
            with self._review.unless_gone():
                self._session.connect().log_in(may_be_missing=not self._bootstraps)
            self._review.judge_account()

    def _keep_loans(self) -> None:
        """Plain `pulumi` trusts the generated kubeconfig, so one that only suits this run is not kept."""
        writes, overruled = self._intent.writes, self._review.overruled
        if writes or (self._plan.keeps_stack and "backend" not in overruled):
            self._loans.keep_stack()
        if self._target.manages_kubeconfig and not self._session.runtime.dry:
            account = self._session.connect().account
            if account.identity is account.declared and (writes or not overruled & {"cluster", "replace"}):
                self._loans.keep_kubeconfig()
