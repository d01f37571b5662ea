"""`pulumi.set` and `pulumi.bump` write one value into the stack file."""

import json
import math
from typing import Any

from tasklib.deploy.questions import question_for
from tasklib.deploy.review import Review
from tasklib.deploy.session import Session
from tasklib.errors import UsageError, did_you_mean
from tasklib.events import Note
from tasklib.results import Result
from tasklib.guards import backend
from tasklib.guards.interface import Intent
from tasklib.pulumi.config_keys import KeyPath, qualify
from tasklib.stack.credentials import OPEN_SALT

TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "json": (dict, list, str, int, float, bool),
}


def set_value(
    session: Session, result: Result, key: str, value: str | None, type: str = "string", secret: bool = False
) -> None:
    """A secret's value may be None, to ask for it."""
    path, file = key_path(session, key), session.config.read()
    if secret and type != "string":
        raise UsageError("A secret is always text.", "Leave out --type.")
    typed = "" if secret else _typed(value or "", type)
    file.with_config(path, typed)  # A key that does not fit is found before anything is made.
    question = question_for(session.target, session.options, session.runtime, f"Set {key}?")
    if session.runtime.would(f"set {key} in {file.path}"):
        return
    # A file with a secret needs a key, and the secrets of a copy may need another than they have.
    needs_stack = secret or file.is_copy
    if needs_stack:
        session.start_sandbox()
        Review(session, Intent(writes=True), [backend.GUARD]).check()
    if (needs_stack or not file.path.exists()) and session.config.fetch_stored():
        raise UsageError(
            f"The backend keeps the config of {session.target.name}, in place of a file.",
            "Set the value in the stack's ESC environment, with `pulumi env set`.",
        )
    if question:
        question.ask(session.runtime)
    if secret:
        typed = _encrypted(session, key, value)
    elif needs_stack:
        session.setup.create()
    file = session.config.read()
    file.with_config(path, typed).save()
    result.details |= {"key": key, "value": "[secret]" if secret else typed, "file": str(file.path)}
    shown = "a secret" if secret else json.dumps(typed, ensure_ascii=False)
    session.runtime.emit(Note(f"Set {key} to {shown} in {file.path.name}."))


def bump(session: Session, result: Result, version: str | None = None, key: str | None = None) -> None:
    if version is not None and not version.strip():
        raise UsageError("The version is empty.", "If it comes from a shell variable, check that it is set.")
    set_value(session, result, key or session.stack.version_key, version or _git_describe(session))


def key_path(session: Session, key: str) -> KeyPath:
    path = session.config.settable_key(key)
    if any(qualify(each, session.target.project.name) == path[0] for each in session.stack.config):
        raise UsageError(f"{path[0]} is set under `config:` in stacks.yaml.", "Change it there.")
    return path


def _typed(text: str, type_name: str) -> Any:
    if type_name not in TYPES:
        hint = did_you_mean(type_name, TYPES) or f"The types are {', '.join(TYPES)}."
        raise UsageError(f"There is no type {type_name!r}.", hint)
    try:
        value = text if type_name == "string" else json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if type(value) not in TYPES[type_name] or (isinstance(value, float) and not math.isfinite(value)):
        raise UsageError(f"{text!r} is not a valid {type_name}.", "Leave out --type to keep it as text.")
    return value


def _encrypted(session: Session, key: str, value: str | None) -> dict[str, str]:
    value = session.runtime.observer.ask(f"Value of {key}: ", secret=True) if value is None else value
    if not value:
        raise UsageError("The secret is empty.", "Pipe it to standard input, or type it at the prompt.")
    session.setup.create()
    if session.config.read().settings.get("encryptionsalt") == OPEN_SALT:
        raise UsageError(
            f"{session.target.name} was made in the sandbox with no passphrase, so it keeps no secret.",
            f"Give it one: {session.stack.command('pulumi.run')} -- stack change-secrets-provider passphrase",
        )
    return session.encryption.encrypt(value)


def _git_describe(session: Session) -> str:
    described = session.releases.repository.run("describe", "--tags", "--always", "--dirty")
    if described.returncode:
        raise UsageError(
            f"git describe failed: {described.stderr.strip()}", "Give the version: --version 1.2.3"
        )
    return described.stdout.strip()
