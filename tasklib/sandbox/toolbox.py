"""Names the tools that the sandbox needs, and the folders where all checkouts share them."""

import importlib.util
import shutil
from pathlib import Path
from typing import NamedTuple

from tasklib import files
from tasklib.errors import UsageError
from tasklib.runtime import Runtime

PROVIDER_VERSION = "4.24.1"
PROVIDER_PROGRAM = "pulumi-resource-kubernetes"
#: A Pulumi home keeps the provider at this path.
PLUGIN = Path("plugins", f"resource-kubernetes-v{PROVIDER_VERSION}", PROVIDER_PROGRAM)

USE_ANOTHER_CLUSTER = """\
Start a cluster with kind, and point the stage at it in stacks.yaml:

    clusters: {local: {context: kind-kind}}
    stages: {dev: {cluster: local, bootstrap: auto}}

With minikube, the context is `minikube`."""


class Bundle(NamedTuple):
    """Packages of conda-forge that are installed together."""

    title: str
    folder: str
    #: An upper bound marks the newest version that was tested. It yields on a platform with only newer ones.
    specs: tuple[str, ...]
    #: This hint is shown on a platform that lacks them.
    alternative: str

    def prefix(self, runtime: Runtime) -> Path:
        return tools_dir(runtime) / self.folder

    def programs(self, runtime: Runtime) -> Path:
        return self.prefix(runtime) / "bin"

    def is_installed(self, runtime: Runtime) -> bool:
        return self.programs(runtime).is_dir()


KUBERNETES = Bundle(
    "Kubernetes and etcd",
    "kubernetes-1.34",
    ("kubernetes-server >=1.29,<1.35", "etcd >=3.4.16,<3.8"),
    USE_ANOTHER_CLUSTER,
)
PULUMI = Bundle(
    "Pulumi",
    "pulumi-3",
    ("pulumi-core >=3.125,<4", "pulumi-sdk-python >=3.125,<4"),
    "Install Pulumi 3.125 or newer, and put it on PATH: https://www.pulumi.com/docs/install/",
)


def configured_path(variable: str, runtime: Runtime) -> Path | None:
    value = runtime.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None


def tools_dir(runtime: Runtime) -> Path:
    return configured_path("TASKLIB_TOOLS_DIR", runtime) or files.cache_dir() / "tools"


def cached_provider(runtime: Runtime) -> Path:
    return tools_dir(runtime) / f"provider-{PROVIDER_VERSION}" / PROVIDER_PROGRAM


def on_path(program: str, runtime: Runtime) -> Path | None:
    found = shutil.which(program, path=runtime.environ.get("PATH", ""))
    return Path(found).absolute() if found else None


def require_extra(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"The sandbox needs the Python module {module}, which is not installed.",
            "Install invoke-pulumi again from where you got it, with the extra [sandbox].",
        )
