"""Puts together the parts of one stack that a task works with. Each does nothing until it is asked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Concatenate, ParamSpec, Self

from tasklib import sandbox
from tasklib.advice.next_steps import Advisor
from tasklib.config.stack import Stack
from tasklib.deploy.hold import Hold
from tasklib.deploy.verify import Verifier
from tasklib.errors import AccessError, Refused, TasklibError
from tasklib.events import Silent, Warn
from tasklib.guards import CLUSTER_GUARDS, GUARDS
from tasklib.guards import cluster as cluster_guards
from tasklib.guards.interface import Facts, Guard, Intent
from tasklib.guards.live import LiveCluster, LiveRevisions
from tasklib.guards.review import Review
from tasklib.options import Options
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.state import State
from tasklib.releases.ledger import Releases
from tasklib.runtime import Action, Runtime
from tasklib.stack.account import Account
from tasklib.stack.config import StackConfig
from tasklib.stack.config_map import TIMEOUT, StackConfigMap
from tasklib.stack.connection import Connection
from tasklib.stack.credentials import secrets_in
from tasklib.stack.deployed import Dependents, find_dependents
from tasklib.stack.encryption import Encryption
from tasklib.stack.engine import Engine
from tasklib.stack.lease import Lease
from tasklib.stack.secret_values import SecretValues
from tasklib.stack.setup import StackSetup
from tasklib.stack.state import Cli, StateStore
from tasklib.stack.target import Target, locate

Rewrite = Callable[[StackFile], StackFile]
Rest = ParamSpec("Rest")


class Session:
    """It owns the run's temporary files, and removes them on exit."""

    def __init__(
        self, stack: Stack, options: Options, runtime: Runtime, state: StateStore | None = None
    ) -> None:
        self.stack, self.runtime = stack, runtime
        self.state = state or StateStore(locate(stack, runtime), runtime)
        target, self.folder = self.state.target, self.state.folder
        runtime.redactor.allow([stack.project, stack.stage, stack.namespace or "", *target.name.split("/")])
        runtime.redactor.add(secrets_in(target.environ))
        runtime.redactor.shows_logs |= options.show_secrets
        self._assemble(target, self.state.cli, options, lambda file: file)
        self.releases = Releases(target, self.state, self.connect, runtime)
        self.hold = Hold(self.state, self.releases, runtime, options.lock_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.state.close()

    def derive(self, target: Target, options: Options, rewrite: Rewrite) -> Self:
        """Gives the same stack, under the same hold, with another checkout or config."""
        derived = copy(self)
        derived._assemble(target, Cli(target, self.folder, self.runtime), options, rewrite)
        return derived

    def _assemble(self, target: Target, cli: Cli, options: Options, rewrite: Rewrite) -> None:
        state, runtime = self.state, self.runtime
        self.target, self.cli, self.options = target, cli, options
        self.connect = cache(self._connect)
        self.config = StackConfig(target, options.config, self.folder, runtime, rewrite)
        self.encryption = Encryption(target, cli, state, self.config, runtime)
        self.setup = StackSetup(target, state, self.config, self.encryption, self.folder, runtime)
        self.engine = Engine(target, state, self.config, self.encryption, self.connect)
        self.secret_values = SecretValues(state, self.config, self.encryption, self.connect, runtime)
        self.verifier = Verifier(state, self.connect, self.encryption, self.secret_values, options, runtime)
        self.advisor = Advisor(state, self.connect, options)

    def _connect(self) -> Connection:
        account = partial(Account, self.target, self.runtime, spans_clusters=self.options.spans_clusters)
        return Connection(self.target, account, self.state, self.config, self.encryption, self.runtime)

    def start_sandbox(self) -> None:
        if box := self.target.sandbox:
            start = partial(sandbox.start, box.name, self.runtime)
            self.runtime.carry_out(Action(f"start the sandbox {box.name}, unless it is running", start))

    def gather(self, intent: Intent, *, with_state: bool = True) -> Facts:
        """Gives what the guards can judge before any request is sent to the cluster."""
        config, options = self.config, self.options
        cluster, revisions = LiveCluster(self.stack, self.connect), LiveRevisions(self.releases, config)
        config.overlaid(config.read())  # Bad config is found before a backend or cluster is bothered.
        facts = Facts(self.target, intent, State({}), [], config.read(), {}, cluster, revisions)
        if not with_state:
            return facts
        finding = partial(find_dependents, self.stack, self.runtime)
        return replace(
            facts,
            state=self.state.read(),
            objects=self.state.named_objects(),
            file=config.find(),
            settings=config.read_provider_settings(),
            imports=config.open_imports(),
            config=config.read_all(),
            destroyed_too=options.destroyed_too,
            idle_since=options.idle_since,
            find_dependents=Dependents if options.has_checked_dependents else finding,
        )

    def review(self, intent: Intent, guards: Sequence[Guard] = GUARDS) -> Review:
        return Review(self.stack, intent, self.options.allow, self.runtime, guards)

    def check(self, intent: Intent, guards: Sequence[Guard], *, with_state: bool = True) -> None:
        """Asks some guards, for a task that has no change set."""
        self.review(intent, guards).judge(self.gather(intent, with_state=with_state), "place", "state")

    def check_cluster(self, *, writes: bool, guards: Sequence[Guard] = CLUSTER_GUARDS) -> bool:
        """Guards a task that uses the cluster without Pulumi's engine. Returns whether state was read."""
        self.connect().account.context.client()  # Missing access is the error to report, if there is any.
        with_state = True
        try:
            self.state.read()
        except TasklibError as error:
            self.runtime.emit(Warn(f"Cannot compare the cluster with the stack's state. {error.message}"))
            with_state = False
        self.check(
            Intent(writes, runs_program=True, uses_state=True, takes_legacy=True),
            guards,
            with_state=with_state,
        )
        return with_state

    @contextmanager
    def holding(self, intent: Intent, guards: Sequence[Guard] = GUARDS) -> Iterator[None]:
        """Holds the stack, once the backend and the cluster are known to be its own. It may be nested."""
        if self.hold.is_taken:
            yield
            return
        # The run asks these guards again when it looks, and gives their warnings then.
        review = Review(
            self.stack, intent, self.options.allow, replace(self.runtime, observer=Silent()), guards
        )
        review.judge(self.gather(intent), "place")
        with self.hold.taken(self._new_lease() if review.reaches_cluster else None):
            yield

    @contextmanager
    def leasing(self) -> Iterator[None]:
        """Holds only the lease, and only if the cluster answers, for a task that must work without one."""
        with self.hold.leased(self.find_lease()):
            yield

    def find_lease(self) -> Lease | None:
        """Is None unless the stack's own cluster can be reached."""
        if self.stack.cluster is None:
            return None
        try:
            self.check_server()
            self.connect().account.context.client().get("/api", timeout=TIMEOUT)
        except (AccessError, Refused):
            return None
        return self._new_lease()

    def check_server(self) -> None:
        """Raises before any credential is sent to a server that is not the pinned one."""
        self.check(Intent(writes=True), [cluster_guards.PIN], with_state=False)

    def _new_lease(self) -> Lease:
        connection = self.connect()

        def places() -> Iterator[StackConfigMap]:
            return (connection.config_map("lease", client) for client in connection.own_clients())

        return Lease(places, self.releases.find_actor(), self.target.environ)


Workflow = Callable[Concatenate[Session, Rest], None]


def one_action(description: str) -> Callable[[Workflow[Rest]], Workflow[Rest]]:
    """Makes a whole workflow one action, which a dry run only describes. `{}` stands for the stack's name."""

    def decorate(workflow: Workflow[Rest]) -> Workflow[Rest]:
        @wraps(workflow)
        def run(session: Session, /, *positional: Rest.args, **named: Rest.kwargs) -> None:
            work = partial(workflow, session, *positional, **named)
            session.runtime.carry_out(Action(description.format(session.target.name), work))

        return run

    return decorate
