"""Gets the real Kubernetes provider from the cache, from Pulumi's download, or by building it."""

from pathlib import Path
from urllib.parse import urlsplit

from tasklib import files
from tasklib.errors import UsageError
from tasklib.events import Note, Step
from tasklib.runtime import Runtime
from tasklib.sandbox import conda, jobs, provider_build
from tasklib.sandbox.toolbox import PLUGIN, PROVIDER_VERSION, cached_provider

NO_DOWNLOADS = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"


def install(pulumi_home: Path, runtime: Runtime) -> None:
    link = pulumi_home / PLUGIN
    if not link.exists():
        program = obtain(runtime)
        files.private_dir(link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(program)


def obtain(runtime: Runtime) -> Path:
    program = cached_provider(runtime)
    with jobs.staging(program, "getting the Kubernetes provider", runtime) as work:
        if not program.exists():
            _fetch(work, runtime).rename(program)
    return program


def _fetch(work: Path, runtime: Runtime) -> Path:
    if runtime.environ.get(NO_DOWNLOADS, "").lower() in ("true", "1"):
        runtime.emit(Note(f"{NO_DOWNLOADS} is set, so the Kubernetes provider is not downloaded."))
        return provider_build.build(work, runtime)
    return _download(work / "pulumi-home", runtime) or provider_build.build(work, runtime)


def _download(home: Path, runtime: Runtime) -> Path | None:
    mirror = _mirror(runtime)
    argv = [str(conda.pulumi(runtime)), "plugin", "install", "resource", "kubernetes", PROVIDER_VERSION]
    argv += ["--exact", "--non-interactive", *(["--server", mirror] if mirror else [])]
    environ = {
        "PULUMI_HOME": str(files.private_dir(home)),
        "PULUMI_BACKEND_URL": f"file://{home}",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "TMPDIR": str(home),
    }
    runtime.emit(Step(f"Downloading the Kubernetes provider {PROVIDER_VERSION}, once for all checkouts"))
    code, output = jobs.run(argv, runtime, environ, home)
    if code == 0 and (home / PLUGIN).exists():
        return home / PLUGIN
    reason = output.strip().rpartition("\n")[2] if code else f"the archive has no {PLUGIN.name}"
    runtime.emit(Note(f"Pulumi could not download the Kubernetes provider: {reason}"))
    return None


def _mirror(runtime: Runtime) -> str:
    url = runtime.environ.get("TASKLIB_PLUGIN_SERVER", "").strip()
    try:
        parts = urlsplit(url)
        usable = not url or (parts.scheme and parts.netloc and "@" not in parts.netloc)
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(
            "TASKLIB_PLUGIN_SERVER must be a URL without a login, which every process could read.",
            "Set it like https://mirror.example.com/pulumi-plugins",
        )
    return url
