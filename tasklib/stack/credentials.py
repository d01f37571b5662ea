"""Finds the access token and the passphrase, and every other secret that a run's environment holds."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tasklib import secrets
from tasklib.access.recipe import DATA_VARIABLE
from tasklib.errors import AccessError
from tasklib.events import Note
from tasklib.redaction import pieces
from tasklib.runtime import Runtime
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack.target import Target

#: The salt of sandbox stacks made without a passphrase. Being known, it tells us that theirs is the empty
#: one, so their stack files work on every machine whatever passphrase is set there for real stacks.
OPEN_SALT = "v1:u0o2F/7//fQ=:v1:MQQaoaF1WU8Y5XIV:NmAKo5jCqKTV7DhSKjiAcYhewRcZ4g=="

SECRET_KEYS = ("token", "password", "client-key-data", "id-token", "refresh-token", "client-secret")


def passphrase_key(target: Target, *, all_stacks: bool = False) -> str:
    return f"passphrase {target.backend.label}" + ("" if all_stacks else f" {target.name}")


def passphrase_keys(target: Target) -> list[str]:
    """Lists the keyring's keys to try. The stack's own entry wins over the one for its whole backend."""
    return [passphrase_key(target), passphrase_key(target, all_stacks=True)]


def find_token(target: Target) -> str | None:
    """Finds the access token. Returns None if Pulumi gets into the backend without one from us."""
    token = target.backend.find_token()
    if token or not target.backend.lacks_token(target.environ):
        return token
    raise AccessError(
        f"You are not logged in to {target.backend.label}.",
        f"{_how_to_give(ACCESS_TOKEN, target)}. To keep state elsewhere, set `backend:` in stacks.yaml.",
    )


def uses_passphrase(target: Target, encryption: Mapping[str, str]) -> bool:
    """Whether a passphrase encrypts the secrets, by the stack file's settings or state's copy of them."""
    if encryption.get("encryptionsalt"):
        return True
    provider = encryption.get("secretsprovider") or target.stack.secrets_provider or "default"
    return provider == "passphrase" or (provider == "default" and not target.backend.is_service)


def has_passphrase(environ: Mapping[str, str]) -> bool:
    """Whether the environment gives a passphrase. An empty one counts, as it does for Pulumi."""
    return PASSPHRASE in environ or bool(environ.get(PASSPHRASE_FILE))


def load_passphrase(target: Target) -> str | None:
    return secrets.load_first(passphrase_keys(target), target.environ)


def find_passphrase(target: Target, encryption: Mapping[str, str], asker: Runtime | None) -> dict[str, str]:
    """Returns what to add to the environment so that Pulumi can read and write the stack's secrets."""
    salt = encryption.get("encryptionsalt")
    if salt == OPEN_SALT:
        return {PASSPHRASE: ""}
    if has_passphrase(target.environ) or not uses_passphrase(target, encryption):
        return {}
    if (stored := load_passphrase(target)) is not None:
        return {PASSPHRASE: stored}
    if target.sandbox and not salt:
        return {PASSPHRASE: ""}
    # A typo in the first passphrase of a stack would lock it for good, so that one is not asked for here.
    prompt = f"Passphrase for {target.name}: "
    if salt and asker and (typed := asker.observer.ask(prompt, secret=True)) is not None:
        asker.emit(Note(f"To keep it in the keyring: {target.stack.command('pulumi.login')}"))
        return {PASSPHRASE: typed}
    raise AccessError(
        f"The secrets of {target.name} need a passphrase, and none is set or stored.",
        _how_to_give(PASSPHRASE, target),
    )


def _how_to_give(variable: str, target: Target) -> str:
    if absence := secrets.absence(target.environ):
        return f"Set {variable}; it cannot be stored, since {absence}"
    return f"Set {variable}, or store it once: {target.stack.command('pulumi.login')}"


def secrets_in(environ: Mapping[str, str]) -> list[str]:
    found = [environ.get(name, "") for name in (PASSPHRASE, ACCESS_TOKEN)]
    with suppress(OSError, ValueError):  # The run itself says what is wrong with these.
        found.append(Path(environ.get(PASSPHRASE_FILE, "")).read_text(encoding="utf-8"))
    with suppress(ValueError, yaml.YAMLError):
        found.extend(_in_kubeconfig(environ.get(DATA_VARIABLE, "")))
    return pieces(found)


def to_mask(found: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    """Lists what CI should mask. That prints each secret, so those from the environment are left out."""
    given = "\n".join([*environ.values(), *secrets_in(environ)])
    return [piece for piece in pieces(found) if piece not in given]


def _in_kubeconfig(data: str) -> Iterator[str]:
    """Yields a kubeconfig's credentials. Hiding `kind: Config` or the server too would garble the log."""
    text: str | bytes = data
    if ":" not in data:
        yield data
        text = base64.b64decode(data + "==")
    for key, value in _scalars(yaml.load(text, yaml.BaseLoader)):
        if key in SECRET_KEYS:
            yield value
        if key == "client-key-data":
            yield base64.b64decode(value).decode(errors="replace")


def _scalars(node: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, list):
        for item in node:
            yield from _scalars(item, key)
    elif isinstance(node, dict):
        for name, item in node.items():
            yield from _scalars(item, name)
