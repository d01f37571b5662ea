"""`doctor` finds out whether this machine can deploy these stacks. It changes nothing."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain

from tasklib import sandbox, secrets
from tasklib.access import kubeconfig
from tasklib.access.authentication import whoami
from tasklib.config.stack import Stack
from tasklib.config.workspace import Workspace
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, PulumiError, TasklibError, UsageError, counted
from tasklib.events import Step, Warn
from tasklib.guards import backend as backend_guard
from tasklib.guards import cluster as cluster_guard
from tasklib.guards import legacy, replacement
from tasklib.guards import rights as rights_guard
from tasklib.guards.interface import Guard, Intent
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.onboarding import toolchain
from tasklib.onboarding.survey import read_only
from tasklib.options import Options
from tasklib.pulumi import cli
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.process import Command
from tasklib.results import CheckStatus, DoctorCheck, DoctorResult
from tasklib.runtime import Action, Runtime
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE, KeyringUnavailable
from tasklib.stack import credentials

#: The guards are asked as for a task that does all that any task does.
ANY_TASK = Intent(writes=True, runs_program=True, uses_state=True, rights="write")

AT_ONCE = 4


class NotYet(TasklibError):
    """Something is missing, but that is no failure, since the first deploy sees to it."""


class CannotTell(TasklibError):
    pass


def sandbox_of(stack: Stack) -> str | None:
    """The sandbox that the stack, or the stack that its cluster comes from, lives in."""
    cluster = stack.cluster
    if cluster and cluster.from_stack:
        return sandbox_of(cluster.from_stack.stack)
    return cluster.name if cluster and cluster.sandbox else None


def _without_options(provider: str) -> str:
    return provider.partition("?")[0]


class Probes:
    """The doctor's questions about one stack. Each returns what it found, or raises what is wrong."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stack, self._target, self._runtime = session.stack, session.target, session.runtime

    def plan(self) -> Iterator[tuple[str, Callable[[], str], tuple[str, ...]]]:
        """Yields each check that applies: its name, its probe, and the checks that it needs."""
        stack, box = self._stack, self._target.sandbox
        if sandbox_of(stack):
            yield "sandbox", self.check_running_sandbox, ()
        # A sandbox brings a Pulumi along if there is none.
        yield "pulumi", self.check_pulumi, ("sandbox",) if box and box.pulumi_bin else ()
        yield "runtime", self.check_runtime, ()
        if self._target.project.runtime in toolchain.INSTALLING:
            yield "dependencies", self.check_dependencies, ("runtime",)
        yield "backend", self.check_backend, ("pulumi", "sandbox") if box else ("pulumi",)
        yield "passphrase", self.check_passphrase, ("backend",)
        if self.has_other_key():
            yield "secrets", self.check_secrets, ("passphrase",)
        if stack.cluster:
            yield (
                "cluster",
                self.check_cluster,
                ("sandbox", "pulumi") if stack.cluster.from_stack else ("sandbox",),
            )
            yield "kubeconfig", self.check_kubeconfig_value, ("backend", "cluster")
            if stack.namespace and not stack.manage_kubeconfig:
                yield "namespace", self.check_ambient_namespace, ("kubeconfig",)
            yield (
                "identity",
                self.check_identity,
                ("cluster",) if stack.manage_kubeconfig else ("kubeconfig",),
            )
            yield "state", self.check_objects, ("backend", "identity")
            yield "rights", self.check_rights, ("backend", "identity")

    def check_running_sandbox(self) -> str:
        name = str(sandbox_of(self._stack))
        if not sandbox.is_running(name, self._runtime):
            raise NotYet(f"{name} is not running; any task on this stage starts it.", "inv sandbox.up")
        return f"{name} is running"

    def check_pulumi(self) -> str:
        command = Command(
            [find_pulumi(self._target.environ), "version"], self._stack.directory, self._target.environ
        )
        found = cli.installed_version(command, self._runtime)
        cli.require(found)
        return cli.show(found)

    def check_runtime(self) -> str:
        return toolchain.runtime_version(self._target, self._runtime)

    def check_dependencies(self) -> str:
        missing, install = (
            toolchain.missing_dependencies(self._target, self._runtime),
            self._stack.command("pulumi.install"),
        )
        if missing is None:
            raise CannotTell("Only the program's package manager knows where they are.", install)
        if missing:
            raise UsageError(
                f"The program lacks {', '.join(missing)}.", f"Install its dependencies: {install}"
            )
        return "installed"

    def check_backend(self) -> str:
        label = self._target.backend.label
        try:
            exists = self._session.state.read().exists
        except PulumiError as error:
            hint = error.hint or f"Check your access to {label}, or set `backend:` in stacks.yaml."
            raise AccessError(error.message, hint) from error
        self._heed(backend_guard.GUARD)
        found = (
            f"{label} {'has' if exists else 'does not have'} {self._target.name}{'' if exists else ' yet'}"
        )
        return (
            f"{found}; you are {self._session.cli.open().find_user()}"
            if self._target.backend.is_service
            else found
        )

    def check_passphrase(self) -> str:
        encryption = self._session.encryption
        settings, pulumi = encryption.read_keyed_file().settings, encryption.open()
        is_open = settings.get("encryptionsalt") == credentials.OPEN_SALT
        if is_open or not credentials.uses_passphrase(self._target, settings):
            return "none is needed"
        given = next((name for name in (PASSPHRASE, PASSPHRASE_FILE) if name in self._target.environ), None)
        if not given and not pulumi.environ.get(PASSPHRASE):
            return "none is needed"
        if not encryption.has_salt():
            return f"from {given or 'the keyring'}; there is no stack to try it on yet"
        try:
            is_right = encryption.try_passphrase()
        except PulumiError as error:
            raise AccessError(error.message, f"Correct {given or 'the stored passphrase'}.") from error
        if not is_right:
            login = self._stack.command("pulumi.login")
            fix = f"Correct {given}." if given else f"Store the right one: {login}"
            raise AccessError(f"incorrect passphrase, from {given or 'the keyring'}", fix)
        return f"right, from {given or 'the keyring'}"

    def has_other_key(self) -> bool:
        """Whether more than a passphrase may be at work, as far as the files tell."""
        try:
            uses_passphrase = credentials.uses_passphrase(self._target, self._session.config.read().key)
        except TasklibError:
            return False  # The check of the backend reports this.
        return bool(self._stack.secrets_provider) or not uses_passphrase

    def check_secrets(self) -> str:
        """Tries the key, unless it is a passphrase, and compares it with what stacks.yaml declares."""
        encryption, stack, state = self._session.encryption, self._stack, self._session.state.read()
        file = encryption.read_keyed_file()
        if not (state.exists and (file.key_id or self._target.backend.is_service)):
            return "there is no key to try yet"
        actual = _without_options(file.secrets_provider or "default")
        if actual != "passphrase":
            encryption.decrypt(
                [encryption.encrypt("probe")["secure"], *([] if file.is_copy else file.ciphertexts)], file
            )
        declared = _without_options(stack.secrets_provider or actual)
        if declared != actual and (declared, actual) != ("default", "passphrase"):
            change = stack.argv(
                "pulumi.run", "--", "stack", "change-secrets-provider", str(stack.secrets_provider)
            )
            raise UsageError(
                f"stacks.yaml has `secrets_provider: {declared}`, but the stack has {actual}.",
                f"Correct stacks.yaml, or move the stack's secrets: {shlex.join(change)}",
            )
        return f"encrypted by {self._target.backend.label if actual == 'default' else actual}"

    def check_cluster(self) -> str:
        self._heed(cluster_guard.PIN, with_state=False)
        context = self._session.connect().account.context
        release = context.client().get("/version").get("gitVersion")
        return f"Kubernetes {release} at {context.endpoint.server}, through the context {context.name}"

    def check_kubeconfig_value(self) -> str:
        if not self._target.manages_kubeconfig:
            self._heed(cluster_guard.UNMANAGED)
            return "left alone, and it leads to the stage's cluster"
        self._heed(cluster_guard.IMPORTS, UsageError)
        self._heed(legacy.GUARD, UsageError)
        file = self._target.kubeconfig_file
        if file.exists() and not kubeconfig.is_generated(file):
            raise UsageError(f"{file} was not generated by invoke-pulumi.", "Move it elsewhere.")
        return self._target.portable_kubeconfig + ("" if file.exists() else ", which the next task writes")

    def check_ambient_namespace(self) -> str:
        """Without our kubeconfig the namespace may differ, and state does not say whether that matters."""
        given, declared = self._session.connect().find_namespace(), self._stack.namespace
        if given != declared and replacement.may_replace(self._session.gather(ANY_TASK)):
            raise NotYet(
                f"Objects that name no namespace would go to {given}, not {declared}, which `up` refuses.",
                f"See if there are any: {self._stack.command('pulumi.diff')}",
            )
        return given if given == declared else f"nothing that is deployed would move to {given}"

    def check_identity(self) -> str:
        stack, client = self._stack, self._session.connect().default_client()
        bootstraps = stack.auto_bootstrap and stack.manage_kubeconfig
        try:
            user = whoami(client)
            client.get("/api")  # `whoami` passes over a ServiceAccount that cannot be minted for.
            if bootstraps and stack.namespace and not stack.service_account:
                self._find_namespace()
        except NotFound:
            if not bootstraps:
                raise
            what = f"The {'ServiceAccount' if stack.service_account else 'namespace'}"
            raise NotYet(f"{what} is made by the first `up`.", f"inv onboard {stack.stage}") from None
        return user

    def check_objects(self) -> str:
        if not self._session.state.named_objects():
            raise CannotTell("Nothing is deployed yet.")
        self._heed(cluster_guard.OBJECTS)
        return "nothing suggests that state is of another cluster"

    def check_rights(self) -> str:
        if not self._session.state.named_objects():
            raise CannotTell("Nothing is deployed yet, so `up` checks what the program needs.")
        self._heed(rights_guard.DEPLOYED)
        return "enough for what is deployed"

    def _find_namespace(self) -> None:
        try:
            self._session.connect().default_client().get(f"/api/v1/namespaces/{self._stack.namespace}")
        except Forbidden:
            return  # Then we could not make it either.

    def _heed(self, guard: Guard, kind: type[TasklibError] = AccessError, with_state: bool = True) -> None:
        """The doctor refuses nothing, so a guard's objection is reported as the fault behind it."""
        for objection in guard.check(self._session.gather(ANY_TASK, with_state=with_state)):
            raise kind(objection.message, objection.advice)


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

    def _run(self, name: str) -> DoctorCheck:
        probe, needs = self._plan[name]
        self._runtime.cancellation.check()
        if unmet := [need for need in needs if self.status(need) not in ("ok", None)]:
            return DoctorCheck(name, self._ref, "skipped", f"needs {' and '.join(unmet)}")
        try:
            return DoctorCheck(name, self._ref, "ok", probe())
        except KeyringUnavailable:
            return DoctorCheck(name, self._ref, "skipped", "needs keyring")
        except NotYet as error:
            return DoctorCheck(name, self._ref, "pending", error.message, error.hint)
        except CannotTell as error:
            return DoctorCheck(name, self._ref, "skipped", error.message, error.hint)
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
