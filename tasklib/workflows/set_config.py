"""`pulumi.set` and `.bump` write one value into the stack file, and `.set-kubeconfig` its kubeconfig."""

import json
from typing import Any

from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.session import Session
from tasklib.errors import UsageError, did_you_mean
from tasklib.events import Note
from tasklib.git import Repository
from tasklib.guards import backend
from tasklib.guards.interface import Intent
from tasklib.migration.move import Move
from tasklib.results import MoveResult, SetResult
from tasklib.runtime import Action, Runtime

TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "json": (dict, list, str, int, float, bool),
}


def set_value(
    session: Session,
    result: SetResult,
    key: str,
    value: str | None,
    type: str = "string",
    secret: bool = False,
) -> None:
    """Writes one value into the stack file. A secret's value may be None, to ask for it."""
    path, file = session.config.file_key(key), session.config.read()
    if secret and type != "string":
        raise UsageError("A secret is always text.", "Leave out --type.")
    typed = "" if secret else _typed(value or "", type)
    file.with_config(path, typed)  # A key that does not fit is found before anything is made.
    question = question_for(session.target, session.options, session.runtime, f"Set {key}?")
    needs_stack = secret or file.is_copy  # A secret needs a key, and those of a copy may need another.

    def check() -> None:
        if needs_stack:
            session.start_sandbox()
            session.check(Intent(writes=True), [backend.GUARD])
        if (needs_stack or not file.path.exists()) and session.config.fetch_stored():
            raise UsageError(
                f"The backend keeps the config of {session.target.name}, in place of a file.",
                "Set the value in the stack's ESC environment, with `pulumi env set`.",
            )

    def write() -> None:
        check()
        session.runtime.carry_out(*asking(question, session.runtime))
        plaintext = _ask_for_secret(session.runtime, key, value) if secret else None
        if needs_stack:
            session.setup.create()
        stored = session.encryption.encrypt_to_keep(plaintext) if plaintext else typed
        session.config.read().with_config(path, stored).save()
        result.key, result.value, result.file = key, "[secret]" if secret else typed, str(file.path)
        shown = "a secret" if secret else json.dumps(typed, ensure_ascii=False)
        session.runtime.emit(Note(f"Set {key} to {shown} in {file.path.name}."))

    session.runtime.carry_out(Action(f"set {key} in {file.path}", write))


def bump(session: Session, result: SetResult, version: str | None = None, key: str | None = None) -> None:
    if version is not None and not version.strip():
        raise UsageError("The version is empty.", "If it comes from a shell variable, check that it is set.")
    version = version or _git_describe(session.releases.repository)
    set_value(session, result, key or session.stack.version_key, version)


def set_kubeconfig(session: Session, result: MoveResult, undo: bool = False) -> None:
    move = Move(session, result)
    session.runtime.carry_out(move.plan_undo() if undo else move.plan())


def _typed(text: str, type_name: str) -> Any:
    if type_name not in TYPES:
        hint = did_you_mean(type_name, TYPES) or f"The types are {', '.join(TYPES)}."
        raise UsageError(f"There is no type {type_name!r}.", hint)
    try:
        value = text if type_name == "string" else json.loads(text)
        json.dumps(value, allow_nan=False)  # Python reads NaN and 1e999, which no stack file can hold.
    except (ValueError, RecursionError):
        value = None
    if type(value) not in TYPES[type_name]:
        raise UsageError(f"{text!r} is not a valid {type_name}.", "Leave out --type to keep it as text.")
    return value


def _ask_for_secret(runtime: Runtime, key: str, given: str | None) -> str:
    value = runtime.observer.ask(f"Value of {key}: ", secret=True) if given is None else given
    if not value:
        raise UsageError("The secret is empty.", "Pipe it to standard input, or type it at the prompt.")
    return value


def _git_describe(repository: Repository) -> str:
    described = repository.run("describe", "--tags", "--always", "--dirty")
    if described.returncode:
        raise UsageError(
            f"git describe failed: {described.stderr.strip()}", "Give the version: --version 1.2.3"
        )
    return described.stdout.strip()
