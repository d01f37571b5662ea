"""Puts the guards to a run. Only here is it decided whether an objection stops, warns or is overridden."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from tasklib import files
from tasklib.deploy.facts import gather
from tasklib.deploy.selection import Selection
from tasklib.deploy.session import Session
from tasklib.errors import TasklibError
from tasklib.events import Warn
from tasklib.guards import CLUSTER_GUARDS, GUARDS, takeover
from tasklib.guards.interface import Facts, Guard, Intent, Objection, PreviewNeed
from tasklib.guards.unreachable import SETTINGS
from tasklib.kube.errors import ApiError, KubeError
from tasklib.pulumi.event_log import EventLog


def decide(guard: Guard, objection: Objection, intent: Intent, allow: Collection[str]) -> Warn | TasklibError:
    """Returns the error that stops the run, or else the warning that it goes on with."""
    override, advice = f"--allow {guard.name}", objection.advice
    if guard.overridable and guard.name in allow:
        return Warn(objection.message, f"Going on, because of {override}.")
    if objection.stops == "no run" or (objection.stops == "a run that writes" and not intent.writes):
        return Warn(objection.message, advice)
    if guard.overridable and override not in advice:
        advice = f"{advice} To go on regardless: {override}"
    return objection.kind(objection.message, advice)


class Review:
    """Asks each guard once, as soon as what that guard needs is there."""

    def __init__(self, session: Session, intent: Intent, guards: Sequence[Guard] = GUARDS) -> None:
        self._session, self._intent = session, intent
        self._guards = [each for each in guards if session.stack.cluster or not each.needs_cluster]
        #: The names of the guards that objected, or were passed over, without stopping the run.
        self.overruled: set[str] = set()
        #: The cluster does not answer, and --allow unreachable lets the run go on without it.
        self.offline = False

    def check(self, *, with_state: bool = True) -> None:
        """Asks the guards that need neither a preview nor the account."""
        self._facts = gather(self._session, self._intent, with_state=with_state)
        self._ask([each for each in self._guards if not (each.preview or each.needs_account)])
        if self._intent.deletes_all:
            self.judge_preview(EventLog.destroying(self._facts.state), is_whole=False)

    def list_preview_needs(self) -> dict[str, PreviewNeed]:
        """Finds the guards that cannot do without a preview, by name."""
        needs, allow = {}, self._session.options.allow
        doubting = [
            (each, each.preview)
            for each in self._guards
            if each.preview
            and not (self._facts.preview or (self.offline and each.needs_cluster))
            and has_doubts(each, self._facts)
        ]
        # Of the guards that share a name, one that insists on the preview speaks for all.
        by_name = {
            each.name: (each, need) for each, need in sorted(doubting, key=lambda pair: pair[1].required)
        }
        for name, (guard, need) in by_name.items():
            if guard.overridable and name in allow:
                self.overruled.add(name)
                skipped = f"Not previewing to see {need.purpose}, because of --allow {name}."
                self._session.runtime.emit(Warn(skipped))
            else:
                needs[name] = need
        return needs

    def judge_preview(self, preview: EventLog, *, is_whole: bool, selection: Selection | None = None) -> None:
        """A preview is whole if no selector or other argument has narrowed it."""
        if self._facts.preview:
            return  # State has already said what a whole destroy deletes.
        chosen = selection or Selection()
        unselected = set(chosen.exclude)
        if chosen.target and not chosen.dependents:
            unselected = preview.changes.keys() - {*chosen.target, *chosen.replace}
        self._facts = replace(self._facts, preview=preview, replacing=chosen.replace, unselected=unselected)
        self._ask([each for each in self._guards if each.preview and not each.needs_account])
        if is_whole:
            self._remember(self._facts, but=self.overruled)

    def judge_update(self, log: EventLog) -> None:
        """Where no preview ran, only the update shows what it took over."""
        is_unseen = self._intent.deploys and log.creations and not self._facts.preview
        if is_unseen and takeover.GUARD in self._guards:
            self._facts = replace(self._facts, objects=self._session.state.list_objects(), preview=log)
            self._ask([takeover.GUARD])

    def judge_account(self) -> None:
        self._ask([each for each in self._guards if each.needs_account])

    def remember_deployed(self) -> None:
        """What state suggests after a whole update is how the program wants it, so it needs no preview."""
        self._remember(gather(self._session, self._intent), but=())

    def raise_objection(self, guard: Guard, objection: Objection) -> None:
        """Returns only if the objection does not stop this run."""
        decision = decide(guard, objection, self._intent, self._session.options.allow)
        if isinstance(decision, TasklibError):
            raise decision
        self.overruled.add(guard.name)
        self._session.runtime.emit(decision)

    @contextmanager
    def unless_gone(self) -> Iterator[None]:
        """--allow unreachable is for a cluster that is gone for good. One that answers 401 or 403 is not."""
        session = self._session
        try:
            yield
        except KubeError as error:
            if isinstance(error, ApiError) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            if not ("unreachable" in self.overruled and "unreachable" in session.options.allow):
                if self._intent.rights == "delete":
                    error.hint = (
                        f"{error.hint or ''} If the cluster is gone for good, drop its resources from state: "
                        f"{SETTINGS['deleteUnreachable']}=true {session.stack.command('pulumi.destroy')} "
                        "--allow unreachable"
                    ).lstrip()
                raise
            if not self.offline:
                session.runtime.emit(Warn(error.message, "Going on, because of --allow unreachable."))
            self.offline = True

    def _ask(self, guards: Sequence[Guard]) -> None:
        for guard in guards:
            with self.unless_gone():
                for objection in () if self.offline and guard.needs_cluster else guard.check(self._facts):
                    self.raise_objection(guard, objection)

    def _remember(self, facts: Facts, but: Collection[str]) -> None:
        for guard in self._guards:
            remembers = guard.preview and guard.preview.remembered and guard.name not in but
            if remembers and (marker := _marker(guard, facts)):
                with suppress(OSError):
                    files.private_dir(marker.parent)
                    marker.touch()


def check_cluster(session: Session, *, writes: bool, guards: Sequence[Guard] = CLUSTER_GUARDS) -> Review:
    """Guards a task that uses the cluster without Pulumi's engine, perhaps with no access to the backend."""
    session.connect()
    review = Review(session, Intent(writes, runs_program=True, uses_state=True, takes_legacy=True), guards)
    try:
        session.state.read()
    except TasklibError as error:
        session.runtime.emit(Warn(f"Cannot compare the cluster with the stack's state. {error.message}"))
        review.check(with_state=False)
    else:
        review.check()
    return review


def has_doubts(guard: Guard, facts: Facts) -> bool:
    """Whether the guard has doubts that no earlier preview on this machine has cleared."""
    marker = _marker(guard, facts)
    return marker is not None and not marker.exists()


def _marker(guard: Guard, facts: Facts) -> Path | None:
    """Names the file whose existence says that these very doubts were cleared. Is None if there are none."""
    doubts, target = sorted(set(guard.preview.doubts(facts))) if guard.preview else [], facts.target
    name = files.hashed_name(guard.name, target.backend.identity, target.name, doubts)
    return files.cache_dir() / "previewed" / name if doubts else None
