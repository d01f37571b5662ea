"""A recipe tells the callback how to get a credential. Kubeconfigs store it, so it never holds a secret.

Its source is the place that the user's own access to the cluster comes from.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tasklib.errors import AccessError
from tasklib.files import hashed_name
from tasklib.kube.endpoint import Endpoint

VERSION = 1
CALLBACK = "tasklib.access.callback"
DATA_VARIABLE = "TASKLIB_KUBECONFIG_DATA"


@dataclass(frozen=True)
class KubeconfigFiles:
    paths: tuple[Path, ...]
    context: str | None


@dataclass(frozen=True)
class KubeconfigData:
    """The kubeconfig in TASKLIB_KUBECONFIG_DATA."""

    context: str | None = None


@dataclass(frozen=True)
class InCluster:
    """The ServiceAccount of the pod that we run in."""

    directory: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class StackOutput:
    """A kubeconfig in an output of another stack, which is named as `org/project/stage`."""

    stack: str
    directory: Path
    backend: str | None
    output: str
    context: str | None = None
    pulumi: str | Path = "pulumi"
    #: Pulumi needs these variables to read that stack. None of them is secret.
    env: Mapping[str, str] = field(default_factory=dict)
    #: For each secret variable that the environment may lack, this lists the keyring keys to try.
    secret_keys: Mapping[str, list[str]] = field(default_factory=dict)


Source = KubeconfigFiles | KubeconfigData | InCluster | StackOutput
#: A stored recipe names the type of its source by one of these.
KINDS = {
    KubeconfigFiles: "files",
    KubeconfigData: "data",
    InCluster: "in-cluster",
    StackOutput: "stack-output",
}


@dataclass(frozen=True)
class Recipe:
    source: Source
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
        fields = {"version": VERSION, **vars(self), "source": describe(self.source)}
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> "Recipe":
        try:
            fields = json.loads(text)
            if fields.pop("version") == VERSION:
                return cls(**fields | {"source": _restore(fields["source"])})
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


def describe(source: Source) -> dict[str, Any]:
    """Turns a source into plain JSON values."""
    return {"kind": KINDS[type(source)], **json.loads(json.dumps(vars(source), default=str))}


def _restore(described: dict[str, Any]) -> Source:
    kind = described.pop("kind")
    if "directory" in described:
        described["directory"] = Path(described["directory"])
    if "paths" in described:
        described["paths"] = tuple(map(Path, described["paths"]))
    source: Source = {name: cls for cls, name in KINDS.items()}[kind](**described)
    return source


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
