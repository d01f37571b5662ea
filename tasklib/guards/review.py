"""Puts the guards to a run. Only here is it decided whether an objection stops, warns or is overridden."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus

from tasklib.config.stack import Stack
from tasklib.errors import TasklibError
from tasklib.events import GuardFinding, Warn
from tasklib.guards import GUARDS
from tasklib.guards.interface import Facts, Guard, GuardSubject, Intent, Objection
from tasklib.guards.unreachable import SETTINGS
from tasklib.kube.errors import ApiError, KubeError
from tasklib.runtime import Runtime


def decide(guard: Guard, objection: Objection, intent: Intent, allow: Collection[str]) -> Warn | TasklibError:
    """Returns the error that stops the run, or else the warning that it goes on with."""
    if guard.overridable and guard.name in allow:
        return Warn(objection.message, f"Going on, because of --allow {guard.name}.")
    if objection.stops == "no run" or (objection.stops == "a run that writes" and not intent.writes):
        return Warn(objection.message, objection.advice)
    override = f"\nTo go on regardless: --allow {guard.name}" if guard.overridable else ""
    return objection.kind(objection.message, objection.advice + override, objection.commands)


class Review:
    """A run may look more than once, but gives each warning only the first time."""

    def __init__(
        self,
        stack: Stack,
        intent: Intent,
        allow: Collection[str],
        runtime: Runtime,
        guards: Sequence[Guard] = GUARDS,
    ) -> None:
        self._stack, self._intent, self._allow, self._runtime = stack, intent, allow, runtime
        self._guards = [guard for guard in guards if stack.cluster or not guard.needs_cluster]
        self._warned: set[Warn] = set()
        #: All that the guards have objected to, whatever became of it.
        self.objections: list[GuardFinding] = []
        #: The names of the guards that objected without stopping the run.
        self.overruled: set[str] = set()
        #: These would have stopped the run, if it wrote. `diff --strict` ends with the first.
        self.refusals: list[TasklibError] = []
        #: The cluster does not answer, and --allow unreachable lets the run go on without it.
        self.offline = False

    @property
    def reaches_cluster(self) -> bool:
        return self._stack.cluster is not None and not self.offline

    def judge(self, facts: Facts, *subjects: GuardSubject) -> None:
        """Asks the guards that judge these subjects. Raises the first objection that stops the run."""
        for guard in self._guards:
            if guard.judges in subjects and not (self.offline and guard.needs_cluster):
                with self.unless_gone():
                    for objection in guard.check(facts):
                        self.raise_objection(guard, objection)

    def raise_objection(self, guard: Guard, objection: Objection) -> None:
        """Returns only if the objection does not stop this run."""
        decision = decide(guard, objection, self._intent, self._allow)
        if_writing = decide(guard, objection, replace(self._intent, writes=True), self._allow)
        self._keep(guard, objection, if_writing)
        if isinstance(decision, TasklibError):
            raise decision
        if isinstance(if_writing, TasklibError):
            self.refusals.append(if_writing)
        self.overruled.add(guard.name)
        self.warn(decision)

    def _keep(self, guard: Guard, objection: Objection, if_writing: Warn | TasklibError) -> None:
        finding: GuardFinding = {
            "guard": guard.name,
            "message": objection.message,
            "hint": if_writing.hint or "",
            "refuses": isinstance(if_writing, TasklibError),
        }
        if finding not in self.objections:
            self.objections.append(finding)

    def warn(self, warning: Warn) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._runtime.emit(warning)

    @contextmanager
    def unless_gone(self) -> Iterator[None]:
        """--allow unreachable is for a cluster that is gone for good. One that answers 401 or 403 is not."""
        try:
            yield
        except KubeError as error:
            if isinstance(error, ApiError) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            if not ("unreachable" in self.overruled and "unreachable" in self._allow):
                if self._intent.rights == "delete":
                    error.add_advice(
                        "If the cluster is gone for good, drop its resources from state: "
                        f"{SETTINGS['deleteUnreachable']}=true {self._stack.command('pulumi.destroy')} "
                        "--allow unreachable"
                    )
                raise
            if not self.offline:
                self.warn(Warn(error.message, "Going on, because of --allow unreachable."))
            self.offline = True
