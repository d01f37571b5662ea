"""Where a stack's state is kept: in a bucket, in a folder, or in Pulumi Cloud."""

import hashlib
import json
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import parse_qs, unquote
from urllib.request import Request, urlopen

import truststore

from tasklib import secrets
from tasklib.errors import AccessError, UsageError
from tasklib.files import as_pulumi_expands
from tasklib.pulumi.locks import Holder
from tasklib.pulumi.logins import read_logins
from tasklib.pulumi.project import Project
from tasklib.redaction import texts_in
from tasklib.runtime import once
from tasklib.secrets import ACCESS_TOKEN

SELF_MANAGED_SCHEMES = ("file", "s3", "gs", "azblob", "postgres")
CHECKPOINT_SUFFIXES = (".json", ".json.gz", ".json.zst")
DEFAULT_URL = "https://api.pulumi.com"
TIME_LIMIT = 60


@dataclass(frozen=True, repr=False)
class Environment:
    """What a stack's ESC environments give. Each value is text, as a provider gets it, and may be secret."""

    #: This lies over the project's config, and under the stack's own.
    config: Mapping[str, str] = field(default_factory=dict)
    #: These beat the variables of whoever runs Pulumi.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Pulumi writes each of these texts to a file, and sets the variable of that name to its path.
    files: Mapping[str, str] = field(default_factory=dict)
    #: The texts that the environment marks as secret.
    secrets: tuple[str, ...] = ()


@dataclass
class Backend:
    """A bucket or a database, which is only storage. The other kinds override what they can do better."""

    #: None when nothing names a backend, which to Pulumi means Pulumi Cloud.
    url: str | None
    #: This is the URL of a folder as it reads from anywhere. Pulumi takes a relative one from the project.
    resolved_url: str | None = field(default=None, kw_only=True)
    #: Where the state is on this machine, if it is.
    folder: Path | None = field(default=None, kw_only=True)
    #: Whether it has organizations, access tokens, and keys of its own for the secrets of each stack.
    is_service = False

    @property
    def label(self) -> str:
        """The URL without its login and query, either of which may hold a secret."""
        scheme, _, rest = (self.url or "").partition("://")
        if not rest:
            return self.url or "Pulumi Cloud"
        location = rest.partition("?")[0]
        return f"{scheme}://{location if scheme == 'file' else location.rpartition('@')[2]}"

    @property
    def identity(self) -> str:
        """Text that is equal for two backends only if they hold the same stacks."""
        return self.label

    @property
    def absolute_url(self) -> str | None:
        return self.resolved_url or self.url

    @property
    def token_key(self) -> str | None:
        """Names the keyring's entry for the access token, if it takes one."""
        return None

    def qualify(self, org: str | None, project: str, stage: str) -> str:
        """Gives a stack's full name. Pulumi accepts only this one organization in a self-managed backend."""
        return f"organization/{project}/{stage}"

    def lacks_token(self, environ: Mapping[str, str]) -> bool:
        """Whether Pulumi needs an access token from us to get in."""
        return False

    def find_token(self) -> str | None:
        """Finds a token in the environment or else the keyring. Either wins over `pulumi login`."""
        return None

    def is_blank(self) -> bool:
        """Whether it surely has no stacks, so that Pulumi need not be asked."""
        return False

    def fingerprint(self, name: str) -> str | None:
        """Gives a text that changes whenever the stack's state does, if that is cheaper than an export."""
        return None

    def prepare(self) -> None:
        """Makes it ready to take its first stack."""

    def lock_holders(self, name: str) -> list[Holder | None] | None:
        """Lists the stack's locks, with None for one that names nobody. Is None if locks cannot be read."""
        return None

    def lock_advice(self, unlock: str) -> str:
        """Says what to do about a lock whose run may be alive. `unlock` is the command that clears it."""
        return f"If that run is dead, clear its lock with `{unlock}`. Otherwise wait for it."

    def unlock_warning(self) -> str:
        """Says what to know before clearing a lock."""
        return f"Only Pulumi can read locks in {self.label}. Its refusal names the holder."

    def fetch_settings(self, name: str) -> dict[str, Any] | None:
        """Returns what a stack file would hold, for a stack whose config is kept here in place of one."""
        return None

    def open_environment(self, name: str, definition: Any) -> Environment:
        """Evaluates the `environment:` of a stack file."""
        return Environment()


@dataclass
class FolderBackend(Backend):
    """A folder on this machine, whose locks and checkpoints we can see without Pulumi."""

    folder: Path = field(kw_only=True)

    @property
    def identity(self) -> str:
        # `file://.state` is another backend in each repository.
        return str(self.folder.resolve())

    def is_blank(self) -> bool:
        # Pulumi fails on a folder that is missing, and writes into one that is empty.
        return not (self.folder / ".pulumi").is_dir()

    def fingerprint(self, name: str) -> str:
        checkpoint = self.folder / ".pulumi" / "stacks" / name.partition("/")[2]
        digest = hashlib.sha256()
        for suffix in CHECKPOINT_SUFFIXES:
            with suppress(OSError):
                digest.update(Path(f"{checkpoint}{suffix}").read_bytes())
        return digest.hexdigest()

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def lock_holders(self, name: str) -> list[Holder | None]:
        return list(map(_holder, sorted((self.folder / ".pulumi" / "locks" / name).glob("*.json"))))

    def unlock_warning(self) -> str:
        return "If that run goes on, it and the next will overwrite each other's state."


@dataclass
class CloudBackend(Backend):
    """Pulumi Cloud, or a self-hosted copy of it. Its API is asked only for what the CLI does not tell."""

    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    is_service = True

    @property
    def token_key(self) -> str:
        return f"access-token {self.label}"

    def qualify(self, org: str | None, project: str, stage: str) -> str:
        if not org:
            raise UsageError(
                f"{project} uses {self.label}, where a stack's name starts with its organization.",
                "Set `org:` in stacks.yaml, or `backend: file://.state` to keep state in a folder.",
            )
        return f"{org}/{project}/{stage}"

    def lacks_token(self, environ: Mapping[str, str]) -> bool:
        return not (environ.get(ACCESS_TOKEN) or self._saved_token(environ))

    @once
    def find_token(self) -> str | None:
        try:
            return self.environ.get(ACCESS_TOKEN) or secrets.load(self.token_key, self.environ)
        except secrets.KeyringUnavailable:
            if self.lacks_token(self.environ):
                raise
            return None

    def lock_holders(self, name: str) -> list[Holder | None] | None:
        try:
            running = self._request(f"stacks/{name}").get("currentOperation")
        except AccessError:
            return None
        return [Holder(running["author"], datetime.fromtimestamp(running["started"], UTC))] if running else []

    def lock_advice(self, unlock: str) -> str:
        return f"Wait for it: {self.label} itself ends an update whose process has died."

    def unlock_warning(self) -> str:
        return f"On {self.label} this kills the update that is running, if one is."

    def fetch_settings(self, name: str) -> dict[str, Any] | None:
        if not (stored := self._request(f"stacks/{name}").get("config")):
            return None
        settings = {key.lower(): value for key, value in stored.items() if value}
        return settings | {"environment": [stored["environment"]]}

    def open_environment(self, name: str, definition: Any) -> Environment:
        path = f"esc/environments/{name.partition('/')[0]}/yaml/open"
        body = definition if isinstance(definition, dict) else {"imports": definition}
        opened = self._request(f"{path}?duration=5m", body)
        return read_environment(self._request(f"{path}/{opened['id']}")) if opened else Environment()

    def _saved_token(self, environ: Mapping[str, str]) -> str | None:
        return read_logins(environ).tokens.get((self.url or "").rstrip("/"))

    def _request(self, path: str, body: object = None) -> dict[str, Any]:
        """Asks the API. The answer is empty on a 404, or with no token, without which Pulumi fails too."""
        if not (token := self.find_token() or self._saved_token(self.environ)):
            return {}
        url = f"{(self.url or self.environ.get('PULUMI_API') or DEFAULT_URL).rstrip('/')}/api/{path}"
        headers = {"Accept": "application/vnd.pulumi+8", "Content-Type": "application/json"}
        try:
            request = Request(url, None if body is None else json.dumps(body).encode(), headers)
            request.add_unredirected_header("Authorization", f"token {token.strip()}")
            trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if self.url in read_logins(self.environ).insecure:
                trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
            with urlopen(request, timeout=TIME_LIMIT, context=trust) as answer:
                return dict(json.load(answer))
        except HTTPError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return {}
            problem = f"[{error.code}] {_explanation(error)}"
        except (OSError, ValueError, HTTPException) as error:
            problem = str(error)
        raise AccessError(
            f"Cannot read the config that {self.label} keeps for this stack: {problem}",
            "Check your access to it, and the `environment:` of the stack file.",
        )


def choose_backend(declared: str | None, project: Project, environ: Mapping[str, str]) -> Backend:
    """Finds the backend as Pulumi would, unless stacks.yaml has declared one."""
    url = declared or environ.get("PULUMI_BACKEND_URL") or project.backend or read_logins(environ).current
    if not url or url.partition("://")[0] not in SELF_MANAGED_SCHEMES:
        return CloudBackend(url, environ)
    if not url.startswith("file://"):
        return Backend(url)
    location, mark, query = url.partition("?")
    folder = project.directory / as_pulumi_expands(unquote(location.removeprefix("file://")))
    resolved = f"{folder.as_uri()}{mark}{query}"
    if "prefix" in parse_qs(query):  # State is then elsewhere in the folder, so it is treated as a bucket.
        return Backend(url, resolved_url=resolved)
    return FolderBackend(url, resolved_url=resolved, folder=folder)


def read_environment(opened: Mapping[str, Any]) -> Environment:
    root = {"value": opened.get("properties") or {}}
    values = _plain(root)
    sections = (values.get(name) or {} for name in ("pulumiConfig", "environmentVariables", "files"))
    config, variables, files = ({key: _text(value) for key, value in part.items()} for part in sections)
    return Environment(config, variables, files, tuple(_secrets(root)))


def _secrets(wrapped: Mapping[str, Any]) -> list[str]:
    value = wrapped.get("value")
    if wrapped.get("secret"):
        return list(texts_in(_plain(wrapped)))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for item in items for text in _secrets(item)]


def _plain(wrapped: Mapping[str, Any]) -> Any:
    """Takes off the wrappers with which ESC says, at every depth, where a value came from."""
    value = wrapped.get("value")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _holder(file: Path) -> Holder | None:
    try:
        lock = json.loads(file.read_bytes())
        return Holder(
            lock["username"], datetime.fromisoformat(lock["timestamp"]), lock["hostname"], lock["pid"]
        )
    except (OSError, ValueError, KeyError):  # The lock was just released, or a kill cut it short.
        return None


def _explanation(error: HTTPError) -> str:
    try:
        with error:
            body = json.load(error)
        summaries = [diagnostic["summary"] for diagnostic in body.get("diagnostics") or ()]
        return "; ".join(summaries or [str(body["message"])])
    except (ValueError, KeyError):
        return error.reason
