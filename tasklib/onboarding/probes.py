"""The questions that `doctor` puts about one stack. None of them changes anything."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tasklib import sandbox
from tasklib.access import kubeconfig
from tasklib.access.authentication import whoami
from tasklib.advice.next_steps import remedy_for_lock, spelled
from tasklib.config.stack import Stack
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, PulumiError, TasklibError, UsageError
from tasklib.guards import GUARDS, legacy, replacement
from tasklib.guards import backend as backend_guard
from tasklib.guards import cluster as cluster_guard
from tasklib.guards import rights as rights_guard
from tasklib.guards.interface import DEPLOY, Guard, Objection
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.onboarding import toolchain
from tasklib.options import Options
from tasklib.pulumi import cli
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.process import Command
from tasklib.results import CheckStatus
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack import credentials

#: The guards are asked as for `up --refresh`, which does all that any task does.
ANY_TASK = replace(DEPLOY, uses_state=True)

#: These guards are asked by a check of their own subject. The check `guards` asks all the others.
ASKED_BY = {
    backend_guard.GUARD: "backend",
    cluster_guard.PIN: "cluster",
    **dict.fromkeys((cluster_guard.IMPORTS, cluster_guard.UNMANAGED, legacy.GUARD), "kubeconfig"),
    cluster_guard.OBJECTS: "state",
    rights_guard.DEPLOYED: "rights",
}


class Reservation(TasklibError):
    """What keeps a check from being `ok`, though it has not failed."""

    def __init__(self, status: CheckStatus, message: str, advice: str | None = None) -> None:
        super().__init__(message, advice)
        self.status = status


def guards_of(check: str, stack: Stack) -> list[Guard]:
    """Lists the guards that a check asks. Those that judge a change set are left to `pulumi.diff`."""
    return [
        guard
        for guard in GUARDS
        if guard.judges in ("place", "state")
        and ASKED_BY.get(guard, "guards") == check
        and (stack.cluster or not guard.needs_cluster)
    ]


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
        self._needs_bootstrap = False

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
            reaching = ("sandbox", "pulumi") if stack.cluster.from_stack else ("sandbox",)
            yield "cluster", self.check_cluster, reaching
            yield "kubeconfig", self.check_kubeconfig_value, ("backend", "cluster")
            if stack.namespace and not stack.manage_kubeconfig:
                yield "namespace", self.check_ambient_namespace, ("kubeconfig",)
            yield "identity", self.check_identity, ("cluster" if stack.manage_kubeconfig else "kubeconfig",)
            yield "state", self.check_objects, ("backend", "identity")
            yield "rights", self.check_rights, ("backend", "identity")
        yield "guards", self.check_other_guards, ("passphrase", "kubeconfig", "identity")

    def check_running_sandbox(self) -> str:
        name = str(sandbox_of(self._stack))
        if not sandbox.is_running(name, self._runtime):
            raise Reservation(
                "pending", f"{name} is not running; any task on this stage starts it.", "inv sandbox.up"
            )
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
        missing = toolchain.missing_dependencies(self._target, self._runtime)
        install = self._stack.command("pulumi.install")
        if missing is None:
            raise Reservation("skipped", "Only the program's package manager knows where they are.", install)
        if not missing:
            return "installed"
        lack = f"The program lacks {', '.join(missing)}."
        if self._stack.build:
            raise Reservation("warning", lack, f"Unless `build:` installs its dependencies, run: {install}")
        raise UsageError(lack, f"Install its dependencies: {install}")

    def check_backend(self) -> str:
        label = self._target.backend.label
        try:
            exists = self._session.state.read().exists
        except PulumiError as error:
            hint = error.hint or f"Check your access to {label}, or set `backend:` in stacks.yaml."
            raise AccessError(error.message, hint) from error
        self._heed("backend")
        name = self._target.name
        found = f"{label} has {name}" if exists else f"{label} does not have {name} yet"
        if self._target.backend.is_service:
            found += f"; you are {self._session.cli.open().find_user()}"
        return found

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
        self._heed("cluster", with_state=False)
        context = self._session.connect().account.context
        release = context.client().get("/version").get("gitVersion")
        return f"Kubernetes {release} at {context.endpoint.server}, through the context {context.name}"

    def check_kubeconfig_value(self) -> str:
        self._heed("kubeconfig", UsageError if self._target.manages_kubeconfig else AccessError)
        if not self._target.manages_kubeconfig:
            return "left alone, and it leads to the stage's cluster"
        file = self._target.kubeconfig_file
        if file.exists() and not kubeconfig.is_generated(file):
            raise UsageError(f"{file} was not generated by invoke-pulumi.", "Move it elsewhere.")
        return self._target.portable_kubeconfig + ("" if file.exists() else ", which the next task writes")

    def check_ambient_namespace(self) -> str:
        """Without our kubeconfig the namespace may differ, and state does not say whether that matters."""
        given, declared = self._session.connect().find_namespace(), self._stack.namespace
        if given != declared and replacement.may_replace(self._session.gather(ANY_TASK)):
            raise Reservation(
                "pending",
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
                with suppress(Forbidden):  # Then we could not make it either.
                    client.get(f"/api/v1/namespaces/{stack.namespace}")
        except NotFound:
            if not bootstraps:
                raise
            self._needs_bootstrap = True
            self._session.connect().log_in()  # From here on the user stands in, as in `up`.
            what = f"The {'ServiceAccount' if stack.service_account else 'namespace'}"
            raise Reservation(
                "pending", f"{what} is made by the first `up`.", f"inv onboard {stack.stage}"
            ) from None
        return user

    def check_objects(self) -> str:
        if not self._session.state.named_objects():
            raise Reservation("skipped", "Nothing is deployed yet.")
        self._heed("state")
        return "nothing suggests that state is of another cluster"

    def check_rights(self) -> str:
        if not self._session.state.named_objects():
            raise Reservation("skipped", "Nothing is deployed yet, so `up` checks what the program needs.")
        if self._needs_bootstrap:
            raise Reservation("skipped", "needs identity")
        self._heed("rights")
        return "enough for what is deployed"

    def check_other_guards(self) -> str:
        """Asks all else that `up` asks before its preview."""
        self._session.config.require_source()
        warnings = []
        for objection in self._ask("guards"):
            if objection.stops != "no run":
                raise self._as_error(objection)
            warnings.append(self._as_error(objection))
        if holders := self._target.backend.lock_holders(self._target.name):
            advice, commands = remedy_for_lock(self._target, can_wait=False)
            if commands:  # A remedy has commands only if nobody can be holding the lock.
                raise AccessError(Locked(holders).message, advice, commands[:1])
            raise Reservation("warning", Locked(holders).message, advice)
        if warnings:
            message = "\n".join(warning.message for warning in warnings)
            raise Reservation("warning", message, "\n".join(warning.hint or "" for warning in warnings))
        return "none objects; `pulumi.diff` asks those that judge the changes"

    def _heed(self, check: str, kind: type[TasklibError] = AccessError, with_state: bool = True) -> None:
        """The doctor refuses nothing, so a guard's objection is reported as the fault behind it."""
        for objection in self._ask(check, with_state):
            raise self._as_error(objection, kind)

    def _ask(self, check: str, with_state: bool = True) -> Iterator[Objection]:
        facts = self._session.gather(ANY_TASK, with_state=with_state)
        facts = replace(facts, needs_bootstrap=self._needs_bootstrap)
        for guard in guards_of(check, self._stack):
            yield from guard.check(facts)

    def _as_error(self, objection: Objection, kind: type[TasklibError] = AccessError) -> TasklibError:
        commands = spelled(list(map(list, objection.commands)), self._stack, "pulumi.up", Options())
        return kind(objection.message, objection.advice, commands)
