"""Gets a missing access token or passphrase into the keyring, from a pipe or a prompt."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from tasklib.config.stack import Stack
from tasklib.errors import AccessError
from tasklib.events import Result
from tasklib.onboarding.doctor import check_keyring
from tasklib.options import Options
from tasklib.runtime import Runtime
from tasklib.session import Session
from tasklib.target import credentials, locate
from tasklib.workflows.login import login

#: Every access token starts so, which keeps a piped passphrase from being sent to Pulumi Cloud.
TOKEN_PREFIX = "pul-"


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
            login(session, Result("login"), self._piped(token=True))

    def store_passphrase(self, stack: Stack) -> None:
        with Session(stack, Options(), self._runtime) as session:
            for known in self._typed if session.encryption.has_salt() else ():
                with suppress(AccessError):
                    login(session, Result("login"), known, passphrase=True)
                    return
            login(session, Result("login"), self._piped(token=False), passphrase=True)
            if self._runtime.observer.can_ask and (stored := credentials.load_passphrase(session.target)):
                self._typed.append(stored)

    def _can_store(self, *, token: bool) -> bool:
        return self._has_keyring() and (self._runtime.observer.can_ask or bool(self._piped(token=token)))

    def _piped(self, *, token: bool) -> str | None:
        text = self._read_pipe()
        return text if text and text.startswith(TOKEN_PREFIX) == token else None
