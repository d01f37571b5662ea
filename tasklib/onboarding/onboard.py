"""`onboard` does what this machine lacks for a stage, and then gives the doctor's verdict."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from shlex import join

from tasklib import sandbox, workflows
from tasklib.access.documents import ambient_paths, with_kubeconfig
from tasklib.config.stack import Stack
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, TasklibError
from tasklib.events import Step, Warn
from tasklib.onboarding.doctor import check_keyring, checking, examining, options_for
from tasklib.onboarding.probes import sandbox_of
from tasklib.options import Options
from tasklib.pulumi.process import Command, RunFolder, hand_over, run_shown
from tasklib.results import CheckStatus, DoctorResult, LoginResult, OnboardStep, error_text
from tasklib.runtime import Action, Runtime
from tasklib.stack import credentials
from tasklib.stack.target import locate
from tasklib.workflows.login import login

#: Every access token starts so, which keeps a piped passphrase from being sent to Pulumi Cloud.
TOKEN_PREFIX = "pul-"

#: With no terminal, a login command that takes more seconds than this is waiting for nobody.
UNATTENDED_LOGIN = 60.0

Mending = Callable[[Stack], object]


class SecretEntry:
    def __init__(self, runtime: Runtime, piped: Callable[[], str | None]) -> None:
        self._runtime = runtime
        self._read_pipe = cache(piped)
        self._has_keyring = cache(lambda: check_keyring(runtime).status == "ok")
        #: Stacks often share a passphrase, so nobody is asked for the same one twice.
        self._typed: list[str] = []

    def could_mend_token(self, stack: Stack) -> bool:
        target = locate(stack, self._runtime)
        return target.backend.lacks_token(target.environ) and self._can_store(token=True)

    def could_mend_passphrase(self, stack: Stack) -> bool:
        """A passphrase in the environment would win over the keyring's."""
        environ = locate(stack, self._runtime).environ
        return not credentials.has_passphrase(environ) and self._can_store(token=False)

    def store_token(self, stack: Stack) -> None:
        with Session(stack, Options(), self._runtime) as session:
            login(session, LoginResult("login"), self._piped(token=True))

    def store_passphrase(self, stack: Stack) -> None:
        with Session(stack, Options(), self._runtime) as session:
            for known in self._typed if session.encryption.has_salt() else ():
                with suppress(AccessError):
                    login(session, LoginResult("login"), known, passphrase=True)
                    return
            login(session, LoginResult("login"), self._piped(token=False), passphrase=True)
            if self._runtime.observer.can_ask and (stored := credentials.load_passphrase(session.target)):
                self._typed.append(stored)

    def _can_store(self, *, token: bool) -> bool:
        return self._has_keyring() and (self._runtime.observer.can_ask or bool(self._piped(token=token)))

    def _piped(self, *, token: bool) -> str | None:
        text = self._read_pipe()
        return text if text and text.startswith(TOKEN_PREFIX) == token else None


def onboard(
    stacks: Sequence[Stack],
    runtime: Runtime,
    *,
    piped: Callable[[], str | None] = lambda: None,
    lends_terminal: bool = False,
) -> DoctorResult:
    """Mends what it can, and checks. `piped` gives a passphrase or token, and is called if one is missing."""
    run = _Onboarding(stacks, runtime, SecretEntry(runtime, piped), lends_terminal)
    with runtime.recording(DoctorResult("onboard", steps=run.steps)) as result:
        for stack in stacks:
            description = f"make this machine ready for {stack.ref}"
            runtime.carry_out(
                Action(description, partial(run.prepare, stack), outline=partial(_outline, stack))
            )
        runtime.carry_out(examining(stacks, result, runtime))
        if run.unmended:
            raise run.unmended[0]
    return result


class _Onboarding:
    def __init__(
        self, stacks: Sequence[Stack], runtime: Runtime, secrets: SecretEntry, lends_terminal: bool
    ) -> None:
        self.steps: list[OnboardStep] = []
        #: These failed steps count even if the doctor is content. A login is judged by its effect alone.
        self.unmended: list[TasklibError] = []
        self._options = options_for(stacks)
        self._runtime = runtime
        self._secrets = secrets
        self._lends_terminal = lends_terminal
        self._once: set[object] = set()

    def prepare(self, stack: Stack) -> None:
        try:
            locate(stack, self._runtime)
        except TasklibError:
            return  # Nothing here can mend a project that cannot be read, and the doctor reports it.
        with ExitStack() as cleanup:
            checks = cache(lambda: cleanup.enter_context(checking(stack, self._options, self._runtime)))
            for name, remedy in self._remedies(stack, lambda check: checks().status(check)):
                # What a remedy has changed is looked at afresh.
                cleanup.close()
                checks.cache_clear()
                self._attempt(name, stack, remedy)

    def _remedies(
        self, stack: Stack, status: Callable[[str], CheckStatus | None]
    ) -> Iterator[tuple[str, Mending]]:
        """Yields what the stack lacks. Each remedy is tried before the next lack is looked for."""
        cluster, secrets = stack.cluster, self._secrets
        if status("sandbox") == "pending" and self._first_time(sandbox_of(stack)):
            yield "sandbox", lambda _: sandbox.start(str(sandbox_of(stack)), self._runtime)
        login = (cluster.login, cluster.kubeconfig) if cluster and cluster.login else None
        if login and status("cluster") == "failed" and self._first_time(login):
            yield "cluster login", self._log_in_to_cluster
        if status("backend") == "failed" and secrets.could_mend_token(stack):
            yield "access token", secrets.store_token
        if status("passphrase") == "failed" and secrets.could_mend_passphrase(stack):
            yield "passphrase", secrets.store_passphrase
        if (
            status("dependencies") not in ("ok", None)
            and status("runtime") == status("pulumi") == "ok"
            and self._first_time(stack.directory)
        ):
            yield "dependencies", self._install
        may_bootstrap = stack.auto_bootstrap and stack.namespace and stack.manage_kubeconfig
        lacks_rights = may_bootstrap and (status("identity") == "pending" or status("rights") == "failed")
        # `up` writes nothing to the cluster either while a guard objects.
        if lacks_rights and "failed" not in (status("state"), status("guards")):
            yield "bootstrap", self._bootstrap
        if stack.manage_kubeconfig and status("identity") == "ok":
            yield "kube.login", lambda _: self._run("kube.login", stack)

    def _attempt(self, name: str, stack: Stack, remedy: Mending) -> None:
        step: OnboardStep = {"step": name, "stack": str(stack.ref), "error": None}
        try:
            remedy(stack)
        except TasklibError as error:
            step["error"] = error_text(error)
            self._runtime.emit(Warn(f"{stack.ref}, {name}: {error.message}", error.hint))
            if name != "cluster login":
                self.unmended.append(error)
        self.steps.append(step)

    def _first_time(self, subject: object) -> bool:
        is_new = subject not in self._once
        self._once.add(subject)
        return is_new

    def _run(self, task: str, stack: Stack, *arguments: str) -> None:
        workflows.run(task, stack, replace(self._options, arguments=arguments), self._runtime)

    def _install(self, stack: Stack) -> None:
        self._run("pulumi.install", stack, "--no-plugins")  # Pulumi fetches those when it first needs them.

    def _bootstrap(self, stack: Stack) -> None:
        if stack.protected and not self._runtime.observer.can_ask:
            raise AccessError(
                "It is protected, and there is no terminal to ask on.", stack.command("kube.bootstrap")
            )
        self._run("kube.bootstrap", stack)

    def _log_in_to_cluster(self, stack: Stack) -> None:
        cluster, runtime = stack.cluster, self._runtime
        assert cluster is not None
        runtime.emit(Step(f"Logging in to the cluster {cluster.name}: {join(cluster.login)}"))
        with Session(stack, self._options, runtime) as session:
            # The command writes where we will read, and never into a generated kubeconfig.
            paths = [cluster.kubeconfig] if cluster.kubeconfig else ambient_paths(session.target.environ)
            command = Command(cluster.login, stack.root, with_kubeconfig(session.target.environ, paths))
            if self._lends_terminal:
                code = hand_over(command, runtime)
            else:
                code = _unattended(command, session.folder, runtime)
        if code:
            raise AccessError(f"`{join(cluster.login)}` exited with {code}.", "Run it in a terminal.")


def _unattended(command: Command, folder: RunFolder, runtime: Runtime) -> int:
    deadline = time.monotonic() + UNATTENDED_LOGIN
    code, _ = run_shown(
        command, runtime, folder, lambda: not runtime.observer.can_ask and time.monotonic() > deadline
    )
    return code


def _outline(stack: Stack) -> list[Action]:
    """Lists, for a dry run, the steps that the stack may need."""
    cluster, steps = stack.cluster, []
    if name := sandbox_of(stack):
        steps.append(f"start the sandbox {name}, unless it is running")
    if cluster and cluster.login:
        steps.append(f"run `{join(cluster.login)}`, if the cluster {cluster.name} cannot be reached")
    steps.append(
        f"store the access token and passphrase of {stack.ref}, and install its dependencies, if missing"
    )
    if cluster and stack.manage_kubeconfig:
        if stack.auto_bootstrap and stack.namespace:
            steps.append(f"bootstrap the namespace {stack.namespace}, if needed")
        steps.append(f"do what `{stack.command('kube.login')}` does")
    return list(map(Action, steps))
