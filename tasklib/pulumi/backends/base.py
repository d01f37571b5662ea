"""What the rest of the program may ask of a backend, and the answers that hold unless a kind knows better."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tasklib.pulumi.locks import Holder
from tasklib.secret_search import texts_in


@dataclass(frozen=True, repr=False)
class Environment:
    """Every value is text, as a provider gets it, and may be a secret."""

    #: This lies over the project's config, and under the stack's own.
    config: Mapping[str, str] = field(default_factory=dict)
    #: These beat the variables of whoever runs Pulumi.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Pulumi writes each of these texts to a file, and sets the variable of that name to its path.
    files: Mapping[str, str] = field(default_factory=dict)
    #: The texts that the environment marks as secret.
    secrets: tuple[str, ...] = ()


def read_environment(opened: Mapping[str, Any]) -> Environment:
    values = _plain({"value": opened.get("properties") or {}})
    sections = (values.get(name) or {} for name in ("pulumiConfig", "environmentVariables", "files"))
    config, variables, files = ({key: _text(value) for key, value in part.items()} for part in sections)
    return Environment(config, variables, files, tuple(_secrets({"value": opened.get("properties")})))


def _secrets(wrapped: Mapping[str, Any]) -> list[str]:
    value = wrapped.get("value")
    if wrapped.get("secret"):
        return list(texts_in(_plain(wrapped)))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for item in items for text in _secrets(item)]


def _plain(wrapped: Mapping[str, Any]) -> Any:
    """ESC wraps a value at every depth, to say where it came from."""
    value = wrapped.get("value")
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


class Backend(Protocol):
    #: None when nothing names a backend, which to Pulumi means Pulumi Cloud.
    url: str | None
    #: Where the state is on this machine, if it is.
    folder: Path | None = None
    #: Whether it has organizations, access tokens, and keys of its own for the secrets of each stack.
    is_service: bool = False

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
        return self.url

    @property
    def token_key(self) -> str | None:
        """Names the keyring's entry for the access token, if it takes one."""
        return None

    def qualify(self, org: str | None, project: str, stage: str) -> str: ...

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
        return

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
