"""Uses the system keyring. A locked one can block forever, so a child process with a time limit asks it."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tasklib import terminal
from tasklib.errors import AccessError

SERVICE = "invoke-pulumi"
PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"
PASSPHRASE_FILE = "PULUMI_CONFIG_PASSPHRASE_FILE"
ACCESS_TOKEN = "PULUMI_ACCESS_TOKEN"
#: No secret is stored under this key.
PROBE = "probe"
TIME_LIMIT = 10.0
#: A keyring may ask in a dialog, as macOS's does. On a terminal we say so after this many seconds, and wait.
ANNOUNCE_AFTER = 3.0
WAITING = "Waiting for the keyring, which may be asking you in a dialog. TASKLIB_KEYRING=off goes without it."
USE_THE_ENVIRONMENT = "give the secret in the environment instead"


class KeyringUnavailable(AccessError):
    """There is a keyring, but it is locked, failing or silent."""


def load(key: str, environ: Mapping[str, str]) -> str | None:
    """Returns the stored value, or None if nothing is stored or there is no keyring."""
    value: str | None = _ask(environ, "load", key).get("value")
    return value


def load_first(keys: Iterable[str], environ: Mapping[str, str]) -> str | None:
    """Returns the value of the first of the keys that has one."""
    values = (load(key, environ) for key in keys)
    return next((value for value in values if value is not None), None)


def store(key: str, value: str, environ: Mapping[str, str]) -> None:
    answer = _ask(environ, "store", key, value)
    if "absent" in answer:
        raise AccessError(
            f"Nothing was stored: {answer['absent']}.", f"Set up a keyring, or {USE_THE_ENVIRONMENT}."
        )
    if not answer["kept"]:
        how = f"raised {answer['raised']}" if answer["raised"] else "did not keep the value"
        why = (
            "It keeps a shorter one, so this secret is probably too long for it."
            if answer["keeps_shorter"]
            else "It may be read-only, or switched off."
        )
        raise AccessError(
            f"Nothing was stored: the keyring ({answer['backend']}) {how}. {why}",
            f"Choose another with PYTHON_KEYRING_BACKEND, or {USE_THE_ENVIRONMENT}.",
        )


def forget(key: str, environ: Mapping[str, str]) -> bool:
    """Removes the entry, and returns whether there was one."""
    return bool(_ask(environ, "forget", key).get("found"))


def absence(environ: Mapping[str, str]) -> str | None:
    """Returns the reason why there is no keyring, or None if one answers."""
    reason: str | None = _ask(environ, "load", PROBE).get("absent")
    return reason


def _known_absence(environ: Mapping[str, str]) -> str | None:
    if environ.get("TASKLIB_KEYRING", "").strip().lower() == "off":
        return "TASKLIB_KEYRING=off switches the keyring off"
    settings = Path(environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME", "/"), ".config"))
    may_exist = (
        sys.platform != "linux"
        or environ.get("DBUS_SESSION_BUS_ADDRESS")
        or environ.get("PYTHON_KEYRING_BACKEND")
        or any(settings.glob("python_keyring/keyringrc.cfg"))
    )
    return None if may_exist else "this session has no keyring"


def _ask(environ: Mapping[str, str], *request: str) -> dict[str, Any]:
    if reason := _known_absence(environ):
        return {"absent": reason}
    import subprocess

    attended = terminal.is_attended()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "tasklib.secrets"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environ,
        # On a terminal the child shares our session, so that Ctrl-C ends it whichever thread waits.
        start_new_session=not attended,
    ) as child:
        limit = ANNOUNCE_AFTER if attended else TIME_LIMIT
        try:
            try:
                output = child.communicate(json.dumps(request).encode(), limit)[0]
            except subprocess.TimeoutExpired:
                if not attended:
                    raise
                with terminal.borrowed():
                    print(WAITING, file=sys.stderr, flush=True)
                    limit = terminal.TIME_TO_ANSWER
                    output = child.communicate(timeout=limit)[0]
            answer: dict[str, Any] = json.loads(output)
        except subprocess.TimeoutExpired:
            answer = {"error": f"it did not answer in {limit:g} s, and may be locked", "may_be_locked": True}
        except ValueError:
            answer = {"error": f"its backend exited with {child.returncode} and no answer"}
        finally:
            child.kill()
    if "error" in answer:
        mend = "Unlock it" if answer.get("may_be_locked") else "Choose another with PYTHON_KEYRING_BACKEND"
        raise KeyringUnavailable(
            f"The keyring cannot be used: {answer['error']}.",
            f"{mend}, or set TASKLIB_KEYRING=off and {USE_THE_ENVIRONMENT}.",
        )
    return answer


def _serve(action: str, key: str, value: str = "") -> dict[str, Any]:
    """Carries out one request. This runs in the child process."""
    import keyring
    from keyring.errors import KeyringLocked, NoKeyringError

    def write(name: str, text: str) -> str | None:
        """Returns the type of the error, if the backend raises one. Its text may hold the secret."""
        try:
            keyring.set_password(SERVICE, name, text)
        except KeyringLocked:
            raise
        except Exception as error:
            return type(error).__name__
        return None

    try:
        before = keyring.get_password(SERVICE, key)
    except NoKeyringError:
        return {"absent": "this session has no keyring"}
    if action == "load":
        return {"value": before}
    if action == "forget":
        if before is not None:
            keyring.delete_password(SERVICE, key)
        return {"found": before is not None}
    raised = write(key, value)
    after = keyring.get_password(SERVICE, key)
    if after not in (value, before):  # The keyring truncated the value, so put back what was there.
        if before is None:
            keyring.delete_password(SERVICE, key)
        else:
            keyring.set_password(SERVICE, key, before)
    keeps_shorter = False
    if after != value:  # No backend says that a value is too long, so we try a short one.
        keeps_shorter = not write(PROBE, PROBE) and keyring.get_password(SERVICE, PROBE) == PROBE
        if keeps_shorter:
            keyring.delete_password(SERVICE, PROBE)
    backend = type(keyring.get_keyring()).__module__
    return {"kept": after == value, "raised": raised, "keeps_shorter": keeps_shorter, "backend": backend}


def _main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # What a backend prints must not mix with the answer.
    try:
        answer = _serve(*json.load(sys.stdin))
    except Exception as error:  # Backends raise any type of error, and its text may hold the secret.
        name = type(error).__name__
        answer = {"error": f"its backend raised {name}"}
        if name == "KeyringLocked":
            answer = {"error": "it is locked", "may_be_locked": True}
    json.dump(answer, answers)


if __name__ == "__main__":
    _main()
