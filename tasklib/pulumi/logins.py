"""What `pulumi login` has left in Pulumi's home."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tasklib.errors import UsageError
from tasklib.files import as_pulumi_expands, private_dir


class Logins(NamedTuple):
    current: str | None
    #: This has the access token of each backend that takes one, by URL.
    tokens: dict[str, str]
    #: These URLs were given to `pulumi login --insecure`, so their certificates are not checked.
    insecure: list[str]


def read_logins(environ: Mapping[str, str]) -> Logins:
    file = _logins_file(environ)
    try:
        credentials = json.loads(file.read_bytes() or "{}")
    except FileNotFoundError:
        return Logins(None, {}, [])
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read Pulumi's logins in {file}.", "Run `pulumi login` again.") from error
    tokens = {url.rstrip("/"): token for url, token in (credentials.get("accessTokens") or {}).items()}
    insecure = [
        url for url, account in (credentials.get("accounts") or {}).items() if account.get("insecure")
    ]
    return Logins(credentials.get("current") or None, tokens, insecure)


def stand_in_logins(environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Gives the variable that points Pulumi at a list of logins which has no token, but keeps `--insecure`.

    Pulumi saves the token that it is given, and older versions prefer one that they saved before.
    """
    accounts = {url: {"insecure": True} for url in read_logins(environ).insecure}
    (private_dir(scratch) / "credentials.json").write_text(json.dumps({"accounts": accounts}))
    return {"PULUMI_CREDENTIALS_PATH": str(scratch)}


def stand_in_home(environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Gives the variables for a temporary home, still logged in. Even reading commands write there."""
    with suppress(FileNotFoundError):
        shutil.copy(_logins_file(environ), scratch)
    moved = dict.fromkeys(("PULUMI_HOME", "PULUMI_CREDENTIALS_PATH"), str(scratch))
    return moved | {"PULUMI_SKIP_UPDATE_CHECK": "true"}


def _logins_file(environ: Mapping[str, str]) -> Path:
    folder = environ.get("PULUMI_CREDENTIALS_PATH") or environ.get("PULUMI_HOME")
    return Path(folder or as_pulumi_expands("~/.pulumi"), "credentials.json")
