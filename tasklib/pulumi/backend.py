"""Which backend a stack lives in, worked out as Pulumi would, and the stack's name there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote

from tasklib.errors import UsageError
from tasklib.files import as_pulumi_expands, home
from tasklib.pulumi.project import Project

SELF_MANAGED_SCHEMES = ("file", "s3", "gs", "azblob", "postgres")
SELF_MANAGED_ORG = "organization"


@dataclass(frozen=True)
class Backend:
    #: None when nothing names one, which to Pulumi means Pulumi Cloud.
    url: str | None

    @property
    def self_managed(self) -> bool:
        return (self.url or "").partition("://")[0] in SELF_MANAGED_SCHEMES

    @property
    def label(self) -> str:
        """Without a login or query, either of which may hold a secret."""
        scheme, _, rest = (self.url or "").partition("://")
        if not rest:
            return self.url or "Pulumi Cloud"
        location = rest.partition("?")[0]
        return f"{scheme}://{location if scheme == 'file' else location.rpartition('@')[2]}"

    def folder(self, project: Project) -> Path | None:
        """Where a file backend keeps its state. None for any other, and where a `prefix` moves it."""
        if not self.label.startswith("file://") or "prefix" in parse_qs(str(self.url).partition("?")[2]):
            return None
        return project.directory / as_pulumi_expands(unquote(self.label.removeprefix("file://")))

    def is_blank(self, project: Project) -> bool:
        """Pulumi fails on a folder that is missing, and writes into one that is empty, so do not ask it."""
        folder = self.folder(project)
        return folder is not None and not (folder / ".pulumi").is_dir()

    def qualify(self, org: str | None, project: Project, stage: str) -> str:
        if not self.self_managed and not org:
            raise UsageError(
                f"{project.name} uses {self.label}, where a stack's name starts with its organization.",
                "Set `org:` in stacks.yaml, or `backend: file://.state` to keep state in a folder.",
            )
        return f"{SELF_MANAGED_ORG if self.self_managed else org}/{project.name}/{stage}"


def choose_backend(declared: str | None, project: Project, environ: Mapping[str, str]) -> Backend:
    return Backend(declared or environ.get("PULUMI_BACKEND_URL") or project.backend or _logins(environ)[0])


def is_logged_in(backend: Backend, environ: Mapping[str, str]) -> bool:
    """Whether `pulumi login` has left an access token for this backend."""
    return (backend.url or "").rstrip("/") in _logins(environ)[1]


def logins_file(environ: Mapping[str, str]) -> Path:
    folder = environ.get("PULUMI_CREDENTIALS_PATH") or environ.get("PULUMI_HOME")
    return Path(folder or home(environ) / ".pulumi", "credentials.json")


def _logins(environ: Mapping[str, str]) -> tuple[str | None, set[str]]:
    file = logins_file(environ)
    try:
        credentials = json.loads(file.read_bytes() or "{}")
    except FileNotFoundError:
        return None, set()
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read Pulumi's logins in {file}.", "Run `pulumi login` again.") from error
    tokens = credentials.get("accessTokens") or {}
    return credentials.get("current") or None, {url.rstrip("/") for url, token in tokens.items() if token}
