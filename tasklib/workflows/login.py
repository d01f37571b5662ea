"""`pulumi.login` keeps a stack's passphrase, or the backend's access token, in the keyring."""

from tasklib import secrets
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, UsageError
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.secrets import ACCESS_TOKEN, PASSPHRASE, PASSPHRASE_FILE
from tasklib.stack import credentials


def login(
    session: Session,
    result: Result,
    secret: str | None = None,
    passphrase: bool = False,
    all_stacks: bool = False,
    forget: bool = False,
) -> None:
    """A self-managed backend has only a passphrase. Elsewhere the token is meant, unless `passphrase`."""
    target, key = session.target, session.target.backend.token_key
    if passphrase or all_stacks or key is None:
        key = credentials.passphrase_key(target, all_stacks=all_stacks)
        what = f"the passphrase of {f'every stack in {target.backend.label}' if all_stacks else target.name}"
        variables: tuple[str, ...] = (PASSPHRASE, PASSPHRASE_FILE)
    else:
        what, variables = f"the access token for {target.backend.label}", (ACCESS_TOKEN,)
    if session.runtime.would(f"{'forget' if forget else 'store'} {what}"):
        return
    if forget:
        result.details["forgotten"] = had = secrets.forget(key, target.environ)
        session.runtime.emit(Note(f"Forgot {what}." if had else f"The keyring did not hold {what}."))
        return
    secrets.store(key, _obtain(session, secret, what, PASSPHRASE in variables), target.environ)
    result.details["stored"] = what
    session.runtime.emit(Note(f"Stored {what} in the keyring."))
    for variable in (each for each in variables if each in target.environ):
        session.runtime.emit(Warn(f"{variable} is set, and wins over the keyring.", "Unset it."))


def _obtain(session: Session, given: str | None, what: str, is_passphrase: bool) -> str:
    ask = session.runtime.observer.ask
    secret = given if given is not None else ask(f"Type {what}: ", secret=True)
    if not secret:
        raise UsageError(
            "Nothing was given to store.", "Pipe it to standard input, or type it at the prompt."
        )
    if not is_passphrase:
        return secret.strip()
    if not _is_checked(session, secret) and given is None and ask("Once more: ", secret=True) != secret:
        raise UsageError("The two differ, so nothing was stored.")
    return secret


def _is_checked(session: Session, passphrase: str) -> bool:
    """Raises if the passphrase is wrong. Returns False if the stack has none yet to compare it with."""
    session.start_sandbox()
    if not session.encryption.has_salt():
        return False
    if not session.encryption.try_passphrase(passphrase):
        raise AccessError(
            f"That is not the passphrase of {session.target.name}, so nothing was stored.",
            "Try again with the one that the stack was made with.",
        )
    return True
