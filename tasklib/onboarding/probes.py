"""The doctor's questions about one stack. Each returns what it found, or raises what is wrong."""

import shlex

from tasklib import sandbox
from tasklib.access import kubeconfig
from tasklib.access.authentication import whoami
from tasklib.config.stack import Stack
from tasklib.deploy.facts import gather
from tasklib.deploy.review import has_doubts
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, PulumiError, TasklibError, UsageError
from tasklib.guards import backend as backend_guard
from tasklib.guards import cluster as cluster_guard
from tasklib.guards import imports, legacy, replacement
from tasklib.guards import rights as rights_guard
from tasklib.guards.interface import Guard, Intent
from tasklib.kube.errors import Forbidden, NotFound
from tasklib.onboarding import toolchain
from tasklib.pulumi import cli
from tasklib.pulumi.cli import find_pulumi
from tasklib.pulumi.process import Command
from tasklib.secrets import PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack import credentials

#: The guards are asked as for a task that does all that any task does.
ANY_TASK = Intent(writes=True, runs_program=True, uses_state=True, rights="write")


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


def running_sandbox(session: Session) -> str:
    name = str(sandbox_of(session.stack))
    if not sandbox.is_running(name, session.runtime):
        raise NotYet(f"{name} is not running; any task on this stage starts it.", "inv sandbox.up")
    return f"{name} is running"


def pulumi(session: Session) -> str:
    command = Command(
        [find_pulumi(session.target.environ), "version"], session.stack.directory, session.target.environ
    )
    found = cli.installed_version(command, session.runtime)
    cli.require(found)
    return cli.show(found)


def runtime(session: Session) -> str:
    return toolchain.runtime_version(session.target, session.runtime)


def dependencies(session: Session) -> str:
    missing, install = (
        toolchain.missing_dependencies(session.target, session.runtime),
        session.stack.command("pulumi.install"),
    )
    if missing is None:
        raise CannotTell("Only the program's package manager knows where they are.", install)
    if missing:
        raise UsageError(f"The program lacks {', '.join(missing)}.", f"Install its dependencies: {install}")
    return "installed"


def backend(session: Session) -> str:
    label = session.target.backend.label
    try:
        exists = session.state.read().exists
    except PulumiError as error:
        hint = error.hint or f"Check your access to {label}, or set `backend:` in stacks.yaml."
        raise AccessError(error.message, hint) from error
    _heed(session, backend_guard.GUARD)
    found = f"{label} {'has' if exists else 'does not have'} {session.target.name}{'' if exists else ' yet'}"
    return (
        f"{found}; you are {session.cli.open().find_user()}" if session.target.backend.is_service else found
    )


def passphrase(session: Session) -> str:
    encryption = session.encryption
    settings, pulumi = encryption.read_keyed_file().settings, encryption.open()
    is_open = settings.get("encryptionsalt") == credentials.OPEN_SALT
    if is_open or not credentials.uses_passphrase(session.target, settings):
        return "none is needed"
    given = next((name for name in (PASSPHRASE, PASSPHRASE_FILE) if name in session.target.environ), None)
    if not given and not pulumi.environ.get(PASSPHRASE):
        return "none is needed"
    if not encryption.has_salt():
        return f"from {given or 'the keyring'}; there is no stack to try it on yet"
    try:
        is_right = encryption.try_passphrase()
    except PulumiError as error:
        raise AccessError(error.message, f"Correct {given or 'the stored passphrase'}.") from error
    if not is_right:
        login = session.stack.command("pulumi.login")
        fix = f"Correct {given}." if given else f"Store the right one: {login}"
        raise AccessError(f"incorrect passphrase, from {given or 'the keyring'}", fix)
    return f"right, from {given or 'the keyring'}"


def has_other_key(session: Session) -> bool:
    """Whether more than a passphrase may be at work, as far as the files tell."""
    try:
        uses_passphrase = credentials.uses_passphrase(session.target, session.config.read().key)
    except TasklibError:
        return False  # The check of the backend reports this.
    return bool(session.stack.secrets_provider) or not uses_passphrase


def secrets(session: Session) -> str:
    """Tries the key, unless it is a passphrase, and compares it with what stacks.yaml declares."""
    encryption, stack, state = session.encryption, session.stack, session.state.read()
    file = encryption.read_keyed_file()
    if not (state.exists and (file.key_id or session.target.backend.is_service)):
        return "there is no key to try yet"
    actual = _without_options(file.secrets_provider or "default")
    if actual != "passphrase":
        encryption.decrypt(
            [encryption.encrypt("probe")["secure"], *([] if file.is_copy else file.ciphertexts)], file
        )
    declared = _without_options(stack.secrets_provider or actual)
    if declared != actual and (declared, actual) != ("default", "passphrase"):
        change = [
            *stack.argv("pulumi.run"),
            "--",
            "stack",
            "change-secrets-provider",
            str(stack.secrets_provider),
        ]
        raise UsageError(
            f"stacks.yaml has `secrets_provider: {declared}`, but the stack has {actual}.",
            f"Correct stacks.yaml, or move the stack's secrets: {shlex.join(change)}",
        )
    return f"encrypted by {session.target.backend.label if actual == 'default' else actual}"


def _without_options(provider: str) -> str:
    return provider.partition("?")[0]


def cluster(session: Session) -> str:
    _heed(session, cluster_guard.PIN, with_state=False)
    context = session.connect().account.context
    release = context.client().get("/version").get("gitVersion")
    return f"Kubernetes {release} at {context.endpoint.server}, through the context {context.name}"


def kubeconfig_value(session: Session) -> str:
    if not session.target.manages_kubeconfig:
        _heed(session, cluster_guard.UNMANAGED)
        return "left alone, and it leads to the stage's cluster"
    _heed(session, imports.GUARD, UsageError)
    _heed(session, legacy.GUARD, UsageError)
    file = session.target.kubeconfig_file
    if file.exists() and not kubeconfig.is_generated(file):
        raise UsageError(f"{file} was not generated by invoke-pulumi.", "Move it elsewhere.")
    return session.target.portable_kubeconfig + ("" if file.exists() else ", which the next task writes")


def ambient_namespace(session: Session) -> str:
    """Without our kubeconfig the namespace may differ, and state does not say whether that matters."""
    given, declared = session.connect().find_namespace(), session.stack.namespace
    if given != declared and has_doubts(replacement.GUARD, gather(session, ANY_TASK)):
        raise NotYet(
            f"Objects that name no namespace would go to {given}, not {declared}, which `up` refuses.",
            f"See if there are any: {session.stack.command('pulumi.diff')}",
        )
    return given if given == declared else f"nothing that is deployed would move to {given}"


def identity(session: Session) -> str:
    stack, client = session.stack, session.connect().default_client()
    bootstraps = stack.auto_bootstrap and stack.manage_kubeconfig
    try:
        user = whoami(client)
        client.get("/api")  # `whoami` passes over a ServiceAccount that cannot be minted for.
        if bootstraps and stack.namespace and not stack.service_account:
            _find_namespace(session)
    except NotFound:
        if not bootstraps:
            raise
        what = f"The {'ServiceAccount' if stack.service_account else 'namespace'}"
        raise NotYet(f"{what} is made by the first `up`.", f"inv onboard {stack.stage}") from None
    return user


def objects(session: Session) -> str:
    if not session.state.named_objects():
        raise CannotTell("Nothing is deployed yet.")
    _heed(session, cluster_guard.OBJECTS)
    return "nothing suggests that state is of another cluster"


def rights(session: Session) -> str:
    if not session.state.named_objects():
        raise CannotTell("Nothing is deployed yet, so `up` checks what the program needs.")
    _heed(session, rights_guard.GUARD)
    return "enough for what is deployed"


def _find_namespace(session: Session) -> None:
    try:
        session.connect().default_client().get(f"/api/v1/namespaces/{session.stack.namespace}")
    except Forbidden:
        return  # Then we could not make it either.


def _heed(
    session: Session, guard: Guard, kind: type[TasklibError] = AccessError, with_state: bool = True
) -> None:
    """The doctor refuses nothing, so a guard's objection is reported as the fault behind it."""
    for objection in guard.check(gather(session, ANY_TASK, with_state=with_state)):
        raise kind(objection.message, objection.advice)
