"""`pulumi.login` keeps a stack's passphrase, or the backend's access token, in the keyring."""

from tasklib import secrets
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, UsageError
from tasklib.events import Note, Warn
from tasklib.results import LoginResult
from tasklib.runtime import Action
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack import credentials
from tasklib.stack.encryption import Encryption


def login(
    session: Session,
    result: LoginResult,
    secret: str | None = None,
    passphrase: bool = False,
    all_stacks: bool = False,
    forget: bool = False,
) -> None:
    """Stores or forgets the token, or the passphrase if that is asked for or the backend has no tokens."""
    target, key = session.target, session.target.backend.token_key
    if passphrase or all_stacks or key is None:
        key = credentials.passphrase_key(target, all_stacks=all_stacks)
        what = f"the passphrase of {f'every stack in {target.backend.label}' if all_stacks else target.name}"
        variables: tuple[str, ...] = (PASSPHRASE, PASSPHRASE_FILE)
    else:
        what, variables = f"the access token for {target.backend.label}", (ACCESS_TOKEN,)
    runtime, ask = session.runtime, session.runtime.observer.ask

    def remove() -> None:
        result.forgotten = secrets.forget(key, target.environ)
        runtime.emit(Note(f"Forgot {what}." if result.forgotten else f"The keyring did not hold {what}."))

    def store() -> None:
        given = secret if secret is not None else ask(f"Type {what}: ", secret=True)
        if not given:
            raise UsageError(
                "Nothing was given to store.", "Pipe it to standard input, or type it at the prompt."
            )
        if PASSPHRASE in variables:
            session.start_sandbox()
            is_checked = _is_checked(session.encryption, target.name, given)
            if not is_checked and secret is None and ask("Once more: ", secret=True) != given:
                raise UsageError("The two differ, so nothing was stored.")
        secrets.store(key, given if PASSPHRASE in variables else given.strip(), target.environ)
        result.stored = what
        runtime.emit(Note(f"Stored {what} in the keyring."))
        for variable in variables:
            if variable in target.environ:
                runtime.emit(Warn(f"{variable} is set, and wins over the keyring.", "Unset it."))

    runtime.carry_out(Action(f"forget {what}", remove) if forget else Action(f"store {what}", store))


def _is_checked(encryption: Encryption, name: str, passphrase: str) -> bool:
    """Tries the passphrase, and raises if it is wrong. Returns False if the stack has none yet."""
    if not encryption.has_salt():
        return False
    if not encryption.try_passphrase(passphrase):
        raise AccessError(
            f"That is not the passphrase of {name}, so nothing was stored.",
            "Try again with the one that the stack was made with.",
        )
    return True
