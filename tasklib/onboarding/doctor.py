"""`doctor` finds out whether this machine can deploy these stacks. It changes nothing."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain

from tasklib import secrets
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError, UsageError, counted
from tasklib.events import Step, Warn
from tasklib.onboarding.probes import Probes, Reservation
from tasklib.onboarding.survey import read_only
from tasklib.options import Options
from tasklib.results import CheckStatus, DoctorCheck, DoctorResult
from tasklib.runtime import Action, Runtime
from tasklib.secrets import KeyringUnavailable

AT_ONCE = 4


def failed(name: str, stack: str | None, error: TasklibError) -> DoctorCheck:
    code = (UsageError if isinstance(error, UsageError) else AccessError).exit_code
    return DoctorCheck(name, stack, "failed", error.message, error.hint, code)


class StackChecks:
    """Runs a check when it is first asked for, after those that it depends on."""

    def __init__(self, stack: Stack, probes: Probes, runtime: Runtime) -> None:
        self._ref, self._runtime = str(stack.ref), runtime
        self._plan = {name: (probe, needs) for name, probe, needs in probes.plan()}
        self._check = cache(self._run)

    def run_all(self) -> list[DoctorCheck]:
        return list(map(self._check, self._plan))

    def status(self, name: str) -> CheckStatus | None:
        """Is None if the check does not apply to this stack."""
        return self._check(name).status if name in self._plan else None

    def _is_met(self, need: str) -> bool:
        """`up` asks its guards before it bootstraps, so an account that is yet to be made holds up none."""
        return self.status(need) in ("ok", None) or (need, self.status(need)) == ("identity", "pending")

    def _run(self, name: str) -> DoctorCheck:
        probe, needs = self._plan[name]
        self._runtime.cancellation.check()
        if unmet := [need for need in needs if not self._is_met(need)]:
            return DoctorCheck(name, self._ref, "skipped", f"needs {' and '.join(unmet)}")
        try:
            return DoctorCheck(name, self._ref, "ok", probe())
        except KeyringUnavailable:
            return DoctorCheck(name, self._ref, "skipped", "needs keyring")
        except Reservation as error:
            return DoctorCheck(name, self._ref, error.status, error.message, error.hint)
        except TasklibError as error:
            return failed(name, self._ref, error)


@contextmanager
def checking(stack: Stack, options: Options, runtime: Runtime) -> Iterator[StackChecks]:
    """Leaves no trace on exit. Raises if the stack's project cannot be read."""
    with read_only(runtime) as quiet, Session(stack, options, quiet) as session:
        yield StackChecks(stack, Probes(session), quiet)


def chosen_stacks(workspace: Workspace, stage: str | None, project: str | None) -> list[Stack]:
    if stage is not None:
        return workspace.stacks(stage) if project is None else [workspace.resolve(project, stage)]
    if project is not None:
        workspace.stages_of(project)  # This refuses an unknown name.
    return [stack for stack in workspace.all_stacks() if project in (None, stack.project)]


def options_for(stacks: Sequence[Stack]) -> Options:
    clusters = {stack.cluster.name for stack in stacks if stack.cluster and not stack.cluster.sandbox}
    return Options(spans_clusters=len(clusters) > 1)


def doctor(stacks: Sequence[Stack], runtime: Runtime) -> DoctorResult:
    with runtime.recording(DoctorResult("doctor")) as result:
        runtime.carry_out(examining(stacks, result, runtime))
    return result


def examining(stacks: Sequence[Stack], result: DoctorResult, runtime: Runtime) -> Action:
    subjects = ", ".join(["the keyring", *(str(stack.ref) for stack in stacks)])
    return Action(f"check {subjects}", partial(_examine, stacks, result, runtime))


def _examine(stacks: Sequence[Stack], result: DoctorResult, runtime: Runtime) -> None:
    """Raises if a check fails."""

    def checks_of(stack: Stack) -> list[DoctorCheck]:
        try:
            with checking(stack, options_for(stacks), runtime) as checks:
                return checks.run_all()
        except TasklibError as error:
            return [failed("project", str(stack.ref), error)]

    if not stacks:
        runtime.emit(Warn("There is no stack to check.", "Add a project to stacks.yaml, or name a stage."))
    runtime.emit(Step(f"Checking this machine for {counted(len(stacks), 'stack')}"))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        keyring, by_stack = pool.submit(check_keyring, runtime), pool.map(checks_of, stacks)
        result.checks = [keyring.result(), *chain.from_iterable(by_stack)]
    if failures := [check for check in result.checks if check.status == "failed"]:
        # What is wrong with the setup comes before access, and may be why that fails.
        kind = (
            UsageError if any(check.exit_code == UsageError.exit_code for check in failures) else AccessError
        )
        names = ", ".join(dict.fromkeys(check.check for check in failures))
        raise kind(f"{counted(len(failures), 'check')} failed: {names}.", "Each fix is above.")


def check_keyring(runtime: Runtime) -> DoctorCheck:
    try:
        absence = secrets.absence(runtime.environ)
    except secrets.KeyringUnavailable as error:
        return failed("keyring", None, error)
    if absence:
        return DoctorCheck(
            "keyring", None, "skipped", f"{absence}, so secrets must come from the environment"
        )
    return DoctorCheck("keyring", None, "ok", "it answers")
