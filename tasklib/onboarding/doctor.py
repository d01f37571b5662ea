"""`doctor` finds out whether this machine can deploy these stacks. It changes nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tasklib import secrets
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError, UsageError
from tasklib.events import Step, Warn
from tasklib.results import Result
from tasklib.onboarding import probes, toolchain
from tasklib.onboarding.read_only import read_only
from tasklib.options import Options
from tasklib.runtime import Runtime
from tasklib.secrets import KeyringUnavailable

CheckStatus = Literal["ok", "pending", "failed", "skipped"]
Probe = Callable[[Session], str]
#: Matches the override in a guard's advice, which is a flag of other tasks.
OVERRIDE = re.compile(r"\s*To go on [^\n.]*--allow \w+\.?")

AT_ONCE = 4


@dataclass(frozen=True)
class DoctorCheck:
    check: str
    #: This is `project/stage`, or None for a check of the machine.
    stack: str | None
    status: CheckStatus
    message: str
    fix: str | None = None
    exit_code: int = 0


def failed(name: str, stack: str | None, error: TasklibError) -> DoctorCheck:
    code = (UsageError if isinstance(error, UsageError) else AccessError).exit_code
    return DoctorCheck(
        name, stack, "failed", error.message, error.hint and OVERRIDE.sub("", error.hint), code
    )


class StackChecks:
    """Runs a check when it is first asked for, after those that it depends on."""

    def __init__(self, session: Session) -> None:
        self._session, self._ref = session, str(session.stack.ref)
        self._plan = {name: (probe, needs) for name, probe, needs in _plan(session)}
        self._check = cache(self._run)

    def run_all(self) -> list[DoctorCheck]:
        return list(map(self._check, self._plan))

    def status(self, name: str) -> CheckStatus | None:
        """Is None if the check does not apply to this stack."""
        return self._check(name).status if name in self._plan else None

    def _run(self, name: str) -> DoctorCheck:
        probe, needs = self._plan[name]
        self._session.runtime.cancellation.check()
        if unmet := [each for each in needs if self.status(each) not in ("ok", None)]:
            return DoctorCheck(name, self._ref, "skipped", f"needs {' and '.join(unmet)}")
        try:
            return DoctorCheck(name, self._ref, "ok", probe(self._session))
        except KeyringUnavailable:
            return DoctorCheck(name, self._ref, "skipped", "needs keyring")
        except probes.NotYet as error:
            return DoctorCheck(name, self._ref, "pending", error.message, error.hint)
        except probes.CannotTell as error:
            return DoctorCheck(name, self._ref, "skipped", error.message, error.hint)
        except TasklibError as error:
            return failed(name, self._ref, error)


@contextmanager
def checking(stack: Stack, options: Options, runtime: Runtime) -> Iterator[StackChecks]:
    """Leaves no trace on exit. Raises if the stack's project cannot be read."""
    with read_only(runtime) as quiet, Session(stack, options, quiet) as session:
        yield StackChecks(session)


def _plan(session: Session) -> Iterator[tuple[str, Probe, tuple[str, ...]]]:
    stack = session.stack
    if probes.sandbox_of(stack):
        yield "sandbox", probes.running_sandbox, ()
    # A sandbox brings a Pulumi along if there is none.
    box = session.target.sandbox
    yield "pulumi", probes.pulumi, ("sandbox",) if box and box.pulumi_bin else ()
    yield "runtime", probes.runtime, ()
    if session.target.project.runtime in toolchain.INSTALLING:
        yield "dependencies", probes.dependencies, ("runtime",)
    yield "backend", probes.backend, ("pulumi", "sandbox") if box else ("pulumi",)
    yield "passphrase", probes.passphrase, ("backend",)
    if probes.has_other_key(session):
        yield "secrets", probes.secrets, ("passphrase",)
    if stack.cluster:
        yield "cluster", probes.cluster, ("sandbox", "pulumi") if stack.cluster.from_stack else ("sandbox",)
        yield "kubeconfig", probes.kubeconfig_value, ("backend", "cluster")
        if stack.namespace and not stack.manage_kubeconfig:
            yield "namespace", probes.ambient_namespace, ("kubeconfig",)
        yield "identity", probes.identity, ("cluster",) if stack.manage_kubeconfig else ("kubeconfig",)
        yield "state", probes.objects, ("backend", "identity")
        yield "rights", probes.rights, ("backend", "identity")


def chosen_stacks(workspace: Workspace, stage: str | None, project: str | None) -> list[Stack]:
    if stage is not None:
        return workspace.stacks(stage) if project is None else [workspace.resolve(project, stage)]
    if project is not None:
        workspace.stages_of(project)  # This refuses an unknown name.
    return [each for each in workspace.all_stacks() if project in (None, each.project)]


def options_for(stacks: Sequence[Stack]) -> Options:
    clusters = {each.cluster.name for each in stacks if each.cluster and not each.cluster.sandbox}
    return Options(spans_clusters=len(clusters) > 1)


def doctor(stacks: Sequence[Stack], runtime: Runtime) -> Result:
    with runtime.recording("doctor") as result:
        if not runtime.would(f"check {', '.join(['the keyring', *(str(each.ref) for each in stacks)])}"):
            examine(stacks, result, runtime)
    return result


def examine(stacks: Sequence[Stack], result: Result, runtime: Runtime) -> None:
    """Raises if a check fails."""

    def checks_of(stack: Stack) -> list[DoctorCheck]:
        try:
            with checking(stack, options_for(stacks), runtime) as checks:
                return checks.run_all()
        except TasklibError as error:
            return [failed("project", str(stack.ref), error)]

    if not stacks:
        runtime.emit(Warn("There is no stack to check.", "Add a project to stacks.yaml, or name a stage."))
    runtime.emit(Step(f"Checking this machine for {len(stacks)} stack{'s' * (len(stacks) != 1)}"))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        keyring, by_stack = pool.submit(check_keyring, runtime), pool.map(checks_of, stacks)
        checks = [keyring.result(), *(check for each in by_stack for check in each)]
    result.details["checks"] = list(map(vars, checks))
    if failures := [each for each in checks if each.status == "failed"]:
        # What is wrong with the setup comes before access, and may be why that fails.
        kind = UsageError if any(each.exit_code == UsageError.exit_code for each in failures) else AccessError
        names = ", ".join(dict.fromkeys(each.check for each in failures))
        raise kind(f"{len(failures)} check{'s' * (len(failures) > 1)} failed: {names}.", "Each fix is above.")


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
