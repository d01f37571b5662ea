"""The places that the user's own access to a cluster can come from. A source holds no secret."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tasklib.access.recipe import unreadable_recipe
from tasklib.files import hashed_name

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


def fingerprint(source: Source, environ: Mapping[str, str]) -> str:
    """Hashes the source's kubeconfig, so that a token minted by one user is not served to the next."""
    contents = [environ.get(DATA_VARIABLE, "")] if isinstance(source, KubeconfigData) else []
    if isinstance(source, KubeconfigFiles):
        for path in source.paths:
            with contextlib.suppress(OSError):
                contents.append(Path(path).read_text(encoding="latin-1"))
    return hashed_name(*contents)


def describe(source: Source) -> dict[str, Any]:
    """Turns a source into the JSON that a recipe stores. `restore` is the reverse."""
    match source:
        case KubeconfigFiles(paths, context):
            return {
                "kind": "files",
                "paths": [str(Path(path).absolute()) for path in paths],
                "context": context,
            }
        case KubeconfigData(context):
            return {"kind": "data", "context": context}
        case InCluster(directory):
            return {"kind": "in-cluster", "directory": str(directory)}
        case StackOutput():
            paths_as_text = {"directory": str(source.directory), "pulumi": str(source.pulumi)}
            mappings = {"env": dict(source.env), "secret_keys": dict(source.secret_keys)}
            return {"kind": "stack-output", **vars(source), **paths_as_text, **mappings}


def restore(described: Mapping[str, Any]) -> Source:
    with contextlib.suppress(TypeError):
        match described:
            case {"kind": "files", "paths": paths, "context": context}:
                return KubeconfigFiles(tuple(map(Path, paths)), context)
            case {"kind": "data", "context": context}:
                return KubeconfigData(context)
            case {"kind": "in-cluster", "directory": directory}:
                return InCluster(Path(directory))
            case {"kind": "stack-output", "directory": directory, **others}:
                return StackOutput(directory=Path(directory), **others)
    raise unreadable_recipe()
