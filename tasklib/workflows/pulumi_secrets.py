"""The passphrase and the access token: from the environment, else the keyring, and only to the child."""

from collections.abc import Mapping
from dataclasses import replace

from tasklib import secrets
from tasklib.errors import AccessError
from tasklib.events import Note
from tasklib.pulumi.backend import is_logged_in
from tasklib.pulumi.cli import Pulumi
from tasklib.pulumi.project import read_text
from tasklib.pulumi.run_folder import RunFolder
from tasklib.pulumi.stack_file import StackFile
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.workflows.target import Target

#: The salt of sandbox stacks made without a passphrase. Being known, it tells us that theirs is the empty
#: one, so their stack files work on every machine whatever passphrase is set there for real stacks.
OPEN_SALT = "v1:u0o2F/7//fQ=:v1:MQQaoaF1WU8Y5XIV:NmAKo5jCqKTV7DhSKjiAcYhewRcZ4g=="
SCRATCH_KEY = "invoke-pulumi:scratch"


def token_key(target: Target) -> str:
    return f"access-token {target.backend.label}"


def passphrase_key(target: Target, *, all_stacks: bool = False) -> str:
    return f"passphrase {target.backend.label}" + ("" if all_stacks else f" {target.name}")


def passphrase_keys(target: Target) -> list[str]:
    """The stack's own entry wins over the one for its whole backend."""
    return [passphrase_key(target), passphrase_key(target, all_stacks=True)]


def access_token(target: Target, environ: Mapping[str, str]) -> dict[str, str]:
    """What to add to the environment so that Pulumi gets into the backend."""
    if target.backend.self_managed or environ.get(ACCESS_TOKEN) or is_logged_in(target.backend, environ):
        return {}
    if token := secrets.load(token_key(target), environ):
        return {ACCESS_TOKEN: token}
    raise AccessError(
        f"You are not logged in to {target.backend.label}.",
        f"{_how_to_give(ACCESS_TOKEN, target, environ)}. "
        "To keep state elsewhere, set `backend:` in stacks.yaml.",
    )


def uses_passphrase(target: Target, encryption: Mapping[str, str]) -> bool:
    """`encryption` is the stack file's settings, or what state records of them."""
    if encryption.get("encryptionsalt"):
        return True
    provider = encryption.get("secretsprovider") or target.stack.secrets_provider or "default"
    return provider == "passphrase" or (provider == "default" and target.backend.self_managed)


def has_passphrase(environ: Mapping[str, str]) -> bool:
    """An empty passphrase is one, as it is to Pulumi."""
    return PASSPHRASE in environ or bool(environ.get(PASSPHRASE_FILE))


def stored_passphrase(target: Target, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The keyring's entry for this stack, as key and passphrase."""
    return secrets.load_first(passphrase_keys(target), environ)


def passphrase(
    target: Target, encryption: Mapping[str, str], environ: Mapping[str, str], runtime: Runtime
) -> dict[str, str]:
    """What to add to the environment so that Pulumi can read and write the stack's secrets."""
    salt = encryption.get("encryptionsalt")
    if salt == OPEN_SALT:
        return {PASSPHRASE: ""}
    if has_passphrase(environ) or not uses_passphrase(target, encryption):
        return {}
    if stored := stored_passphrase(target, environ):
        return {PASSPHRASE: stored[1]}
    if target.sandbox and not salt:
        return {PASSPHRASE: ""}
    login = target.stack.command("pulumi.login")
    # A typo in the first passphrase of a stack would lock it for good, so that one is not asked for here.
    if salt and (typed := runtime.observer.ask(f"Passphrase for {target.name}: ", secret=True)) is not None:
        runtime.emit(Note(f"To keep it in the keyring: {login}"))
        return {PASSPHRASE: typed}
    raise AccessError(
        f"The secrets of {target.name} need a passphrase, and none is set or stored.",
        _how_to_give(PASSPHRASE, target, environ),
    )


def opens(pulumi: Pulumi, file: StackFile, folder: RunFolder) -> bool:
    """Whether Pulumi accepts the passphrase in its environment for this stack file."""
    try:
        encrypt(pulumi, file, folder, "probe")
    except AccessError as error:
        if "incorrect passphrase" not in error.message:
            raise
        return False
    return True


def encrypt(pulumi: Pulumi, file: StackFile, folder: RunFolder, plaintext: str) -> dict[str, str]:
    """The value as a stack file holds it. Pulumi writes it into a copy, and we take it from there."""
    copy = folder.new_path(file.path.name)
    file.save(copy)
    # Pulumi takes one line end off what it reads.
    pulumi.ask("config", "set", "--secret", f"--config-file={copy}", SCRATCH_KEY, stdin=f"{plaintext}\n")
    return dict(replace(file, text=read_text(copy)).config[SCRATCH_KEY])


def _how_to_give(variable: str, target: Target, environ: Mapping[str, str]) -> str:
    if absence := secrets.absence(environ):
        return f"Set {variable}; it cannot be stored, since {absence}"
    return f"Set {variable}, or store it once: {target.stack.command('pulumi.login')}"
