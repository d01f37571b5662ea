"""Caches minted tokens. A private file describes each token, and holds it only where no keyring works."""

import contextlib
import json
import time
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tasklib import files, secrets, terminal
from tasklib.access.recipe import DATA_VARIABLE, KubeconfigData, KubeconfigFiles, Recipe, Source, describe
from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.endpoint import Credential

VERSION = 1
RENEW_WITHIN = timedelta(minutes=5)
#: An accepted token is not checked again for this many seconds. An API server caches it for as long.
CHECK_HOLDS = 10.0
#: This is longer than a keyring and a credential plugin may take together.
LOCK_WAIT = 150.0
#: These fields of a source differ between shells, and say nothing about whose access it is.
HOW_IT_IS_READ = ("pulumi", "env", "secret_keys")
#: This stands for the minter if its credential is written in the kubeconfig, which the fingerprint covers.
IN_KUBECONFIG = "kubeconfig"
#: A run tells the callback here whom its source has proved to be, so that no plugin runs again under Pulumi.
MINTERS_VARIABLE = "TASKLIB_MINTERS"


class TokenCache:
    """Holds the token that one source has minted for one account on one cluster."""

    def __init__(self, recipe: Recipe, environ: Mapping[str, str]) -> None:
        source = {key: value for key, value in describe(recipe.source).items() if key not in HOW_IT_IS_READ}
        name = hashed_name(recipe.server, recipe.trust, recipe.namespace, recipe.service_account, source)
        self.path = files.state_dir() / "tokens" / f"{name}.json"
        self._key = f"token/{name}"
        self._fingerprint = _fingerprint(recipe.source, environ)
        self._environ = environ
        self._known: str | None = None
        self._keyring_answers = True

    def load(self, minters: Collection[str | None]) -> Credential | None:
        """Returns the token if one of these minted it, unless it is about to expire or its source changed."""
        entry = _read(self.path)
        expires = _expiry(entry)
        if (
            expires is None
            or expires - RENEW_WITHIN < datetime.now(UTC)
            or entry.get("source") != self._fingerprint
            or entry.get("minter") not in tuple(minters)
        ):
            return None
        if hashed_name(self._known) != entry.get("digest"):
            self._known = entry.get("token") or self._from_keyring()
        matches = hashed_name(self._known) == entry.get("digest")
        return Credential(self._known, expires=expires) if matches else None

    def save(self, credential: Credential, minter: str) -> None:
        """Stores the token. The caller must be inside `locked`."""
        assert credential.token and credential.expires
        entry = {
            "version": VERSION,
            "source": self._fingerprint,
            "minter": minter,
            "expires": credential.expires.isoformat(),
            "digest": hashed_name(credential.token),
            "token": None if self._to_keyring(credential.token) else credential.token,
        }
        files.write_atomically(self.path, json.dumps(entry))
        self._known = credential.token

    def forget(self) -> datetime | None:
        """Removes the token. Returns its expiry if a copy of it would still be valid."""
        with self.locked():
            entry = _read(self.path)
            try:
                secrets.forget(self._key, self._environ)
            except secrets.KeyringUnavailable:
                if entry and not entry.get("token"):
                    raise
            self.path.unlink(missing_ok=True)
            self._check_path.unlink(missing_ok=True)
        expires = _expiry(entry)
        return expires if expires and expires > datetime.now(UTC) else None

    def note_check(self, credential: Credential, caller: int | None = None) -> None:
        """Records that the server has just accepted this token."""
        self._write_check({"digest": hashed_name(credential.token), "at": time.time(), "caller": caller})

    def recently_accepted(self, credential: Credential, caller: int) -> bool:
        """Tells whether the server has just accepted this token.

        A caller that asks twice was probably refused, so the earlier check does not count for it.
        """
        check = _read(self._check_path)
        if check.get("digest") != hashed_name(credential.token) or check.get("caller") == caller:
            return False
        self._write_check({**check, "caller": caller})
        return bool(0 <= time.time() - check.get("at", 0) < CHECK_HOLDS)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        import filelock

        path = self.path.with_suffix(".lock")
        # On a terminal, the holder may be waiting for the person to log in.
        wait = terminal.TIME_TO_ANSWER if terminal.is_attended() else LOCK_WAIT
        try:
            files.private_dir(path.parent)
            with filelock.FileLock(path, timeout=wait, mode=0o600):
                yield
        except filelock.Timeout:
            raise AccessError(
                f"Another process has held {path} for {wait:g} s.", "Stop it, and try again."
            ) from None
        except OSError as error:
            raise AccessError(
                f"Cannot keep a token in {path.parent}: {error.strerror}.",
                "Make it writable, or point XDG_STATE_HOME at a folder that is.",
            ) from None

    @property
    def _check_path(self) -> Path:
        return self.path.with_suffix(".checked")

    def _write_check(self, check: Mapping[str, Any]) -> None:
        with contextlib.suppress(OSError):  # A lost record only costs one more request.
            self._check_path.write_text(json.dumps({**check, "version": VERSION}))

    def _from_keyring(self) -> str | None:
        try:
            return secrets.load(self._key, self._environ) if self._keyring_answers else None
        except secrets.KeyringUnavailable:
            self._keyring_answers = False
            return None

    def _to_keyring(self, token: str) -> bool:
        if self._keyring_answers:
            with contextlib.suppress(AccessError):
                secrets.store(self._key, token, self._environ)
                return True
        return False


def _fingerprint(source: Source, environ: Mapping[str, str]) -> str:
    """Hashes the source's kubeconfig, so that a token minted by one user is not served to the next."""
    contents = [environ.get(DATA_VARIABLE, "")] if isinstance(source, KubeconfigData) else []
    if isinstance(source, KubeconfigFiles):
        for path in source.paths:
            with contextlib.suppress(OSError):
                contents.append(path.read_text(encoding="latin-1"))
    return hashed_name(*contents)


def _read(path: Path) -> dict[str, Any]:
    """Reads a JSON file. One that is unreadable, or of another version, counts as empty."""
    try:
        entry = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return entry if entry.get("version") == VERSION else {}


def _expiry(entry: Mapping[str, Any]) -> datetime | None:
    try:
        return datetime.fromisoformat(entry["expires"]).astimezone(UTC)
    except (KeyError, ValueError, TypeError):
        return None
