"""A recipe tells the callback how to get a credential. Kubeconfigs store it, so it never holds a secret."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.endpoint import Endpoint

VERSION = 1
CALLBACK = "tasklib.access.callback"


@dataclass(frozen=True)
class Recipe:
    #: `source_types.describe` makes this.
    source: dict[str, Any]
    server: str
    #: This hash of the certificate authority shows when another cluster takes the server's address.
    trust: str
    namespace: str
    service_account: str | None
    token_ttl: float
    #: KUBECONFIG listed these files before a generated one took their place.
    ambient: list[str]
    #: These two only fill in the commands that hints suggest.
    project: str
    stage: str

    def encode(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> "Recipe":
        try:
            fields = json.loads(text)
            if fields.pop("version") == VERSION:
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise unreadable_recipe()

    def command(self, task: str) -> str:
        return f"inv {task} {self.project} {self.stage}"

    def require(self, endpoint: Endpoint, what: str) -> None:
        """Refuses any other cluster than the one that the guards saw."""
        if endpoint.server != self.server:
            change = f"names {endpoint.server}, not {self.server}"
        elif trust_of(endpoint) != self.trust:
            change = f"has another certificate authority for {self.server}"
        else:
            return
        raise AccessError(
            f"The cluster has changed since this kubeconfig was generated: {what} now {change}.",
            f"If that is intended, run `{self.command('kube.login')}`.",
        )


def unreadable_recipe() -> AccessError:
    return AccessError(
        "This generated kubeconfig was edited, or written by another version of invoke-pulumi.",
        "Unset KUBECONFIG, and run `inv kube.login PROJECT STAGE` to write it again.",
    )


def trust_of(endpoint: Endpoint) -> str:
    return hashed_name("".join((endpoint.certificate_authority or "").split()), endpoint.insecure)


def recipe_argument(user: dict[str, Any]) -> str | None:
    """Returns the encoded recipe if this kubeconfig user is our callback."""
    arguments = (user.get("exec") or {}).get("args") or []
    return str(arguments[-1]) if CALLBACK in arguments else None
