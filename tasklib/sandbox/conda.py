"""Installs a bundle from conda-forge into the tools folder, once."""

import shutil
from pathlib import Path

from tasklib.errors import UsageError
from tasklib.events import Progress, Step
from tasklib.runtime import Runtime
from tasklib.sandbox import jobs
from tasklib.sandbox.toolbox import PULUMI, Bundle, on_path, require_extra

# The worker shares these: the folder that it fills, the word that starts a progress line, and an exit code.
STAGING = "prefix"
PROGRESS = "downloaded"
NOT_AVAILABLE = 3


def install(bundle: Bundle, runtime: Runtime) -> Path:
    """Returns the folder of the bundle's programs."""
    prefix = bundle.prefix(runtime)
    with jobs.staging(prefix, f"installing {bundle.title}", runtime) as work:
        if not bundle.is_installed(runtime):
            require_extra("rattler")
            _fetch(bundle, work, runtime)
            shutil.rmtree(prefix, ignore_errors=True)
            (work / STAGING).rename(prefix)
    return bundle.programs(runtime)


def pulumi(runtime: Runtime) -> Path:
    """Returns the user's own Pulumi if there is one, and otherwise installs conda-forge's."""
    return on_path("pulumi", runtime) or install(PULUMI, runtime) / "pulumi"


def _fetch(bundle: Bundle, work: Path, runtime: Runtime) -> None:
    runtime.emit(Step(f"Installing {bundle.title} from conda-forge, once for all checkouts"))
    label = f"Downloading {bundle.title}"

    def on_line(line: str) -> bool:
        match line.split():
            case [word, percent] if word == PROGRESS:
                runtime.emit(Progress(label, min(int(percent), 99), 100))
                return True
        return False

    argv, environ = jobs.python_module("tasklib.sandbox.conda_worker")
    argv += [str(bundle.prefix(runtime)), *bundle.specs]
    code, reason = jobs.run(argv, runtime, environ, work, on_line)
    if code == NOT_AVAILABLE:
        raise UsageError(f"conda-forge lacks {bundle.title} for this platform: {reason}", bundle.alternative)
    if code != 0:
        raise UsageError(
            f"Cannot install {bundle.title} from conda-forge: {reason}",
            "The first start needs the network. Check the connection, and HTTPS_PROXY if you are behind a "
            "proxy, then repeat the command.",
        )
    runtime.emit(Progress(label, 100, 100))
