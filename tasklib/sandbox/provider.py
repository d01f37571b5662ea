"""Gets the real Kubernetes provider from the cache, from Pulumi's downloads, or by building its Go module."""

import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from tasklib import files
from tasklib.config.values import format_duration
from tasklib.errors import UsageError
from tasklib.events import Note, Step
from tasklib.runtime import Runtime
from tasklib.sandbox import toolbox
from tasklib.sandbox.toolbox import PLUGIN, PROVIDER_PROGRAM, PROVIDER_VERSION, cached_provider, on_path

NO_DOWNLOADS = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"

MODULE = "github.com/pulumi/pulumi-kubernetes/provider/v4"
#: The repository does not tag this module. This commit is release 4.24.1 and a few later changes.
REVISION = "v4.0.0-20260115033456-f47bc2d6f199"
GO_VERSION = "1.24.7"

GO_MOD = f"module sandbox/provider\n\ngo {GO_VERSION}\n\nrequire {MODULE} {REVISION}\n"
# The module's own main embeds generated files that it does not ship. Programs on an SDK need no schema.
MAIN = f"""\
package main

import kubernetes "{MODULE}/pkg/provider"

var schema, terraformMapping = []byte(`{{"name": "kubernetes"}}`), []byte(`{{}}`)

func main() {{ kubernetes.Serve("kubernetes", "{PROVIDER_VERSION}", schema, terraformMapping) }}
"""
# Leaving out optimisation and debug information saves nearly a third of the compile time.
FLAGS = ("-mod=mod", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")
REPORT_EVERY = 30.0


class _BuildStatus:
    """Reports counts and the time so far. A percentage would mislead, as one package takes minutes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._began = self._reported = time.monotonic()
        self._downloads = 0
        self._packages = 0
        self._waiting: set[str] = set()

    def read_listing(self, line: str) -> bool:
        match line.split():
            case ["go:", "downloading", *_]:
                self._downloads += 1
            case ["package", package, stale]:
                self._packages += 1
                if stale == "true":
                    self._waiting.add(package)
            case _:
                return False
        return True

    def read_build(self, line: str) -> bool:
        """Counts a package as begun, and tells whether the line named one. Go prints each as it starts."""
        is_package = line in self._waiting
        self._waiting.discard(line)
        return is_package

    def report_when_due(self) -> None:
        if time.monotonic() - self._reported >= REPORT_EVERY:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if not self._packages:
            doing = f"Downloading Go modules, {self._downloads} so far"
        elif self._waiting:
            doing = f"Compiling, with {len(self._waiting)} of {self._packages} packages to go"
        else:
            doing = "Linking"
        self._runtime.emit(Note(f"{doing} ({format_duration(round(self._reported - self._began))} in)."))


def install(pulumi_home: Path, runtime: Runtime) -> None:
    link = pulumi_home / PLUGIN
    if not link.exists():
        program = obtain(runtime)
        files.private_dir(link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(program)


def obtain(runtime: Runtime) -> Path:
    program = cached_provider(runtime)
    with toolbox.staging(program, "getting the Kubernetes provider", runtime) as work:
        if not program.exists():
            (_download(work / "pulumi-home", runtime) or build(work, runtime)).rename(program)
    return program


def build(work: Path, runtime: Runtime) -> Path:
    go = on_path("go", runtime)
    if go is None:
        raise UsageError(
            "The Kubernetes provider was not downloaded, and building it needs Go, which is not on PATH.",
            f"Install Go {GO_VERSION} or newer (https://go.dev/dl/). Or let Pulumi download it: unset "
            f"{NO_DOWNLOADS}, and behind a firewall name a mirror in TASKLIB_PLUGIN_SERVER.",
        )
    runtime.emit(Step(f"Building the Kubernetes provider {PROVIDER_VERSION} from source"))
    runtime.emit(
        Note(
            "This takes ten minutes or more on two cores and about 4.5 GB in Go's caches, once for all "
            "checkouts. One package alone takes several minutes. If you interrupt it, the next run resumes."
        )
    )
    (work / "go.mod").write_text(GO_MOD)
    (work / "main.go").write_text(MAIN)
    environ = {"CGO_ENABLED": "0", "GOWORK": "off", "GOOS": "", "GOARCH": "", "GOGC": "400"}
    environ["GOTMPDIR"] = str(files.private_dir(work / "tmp"))
    status = _BuildStatus(runtime)

    def run_go(arguments: list[str], read: Callable[[str], bool]) -> None:
        code, output = toolbox.run(
            [str(go), *arguments], runtime, environ, work, read, status.report_when_due
        )
        if code != 0:
            raise UsageError(
                f"Go could not build the Kubernetes provider:\n{output}",
                f"The build needs Go {GO_VERSION} or newer, the network (see `go env GOPROXY`) and 4.5 GB of "
                "disk. Repeat the command to resume it.",
            )

    run_go(["list", *FLAGS, "-deps", "-f", "package {{.ImportPath}} {{.Stale}}"], status.read_listing)
    status.report()
    run_go(["build", *FLAGS, "-v", "-o", PROVIDER_PROGRAM], status.read_build)
    return work / PROVIDER_PROGRAM


def _download(home: Path, runtime: Runtime) -> Path | None:
    """Has Pulumi download the provider. Returns None, and says why, if it may not or cannot."""
    if runtime.environ.get(NO_DOWNLOADS, "").lower() in ("true", "1"):
        runtime.emit(Note(f"{NO_DOWNLOADS} is set, so the Kubernetes provider is not downloaded."))
        return None
    mirror = _mirror(runtime)
    argv = [str(toolbox.pulumi(runtime)), "plugin", "install", "resource", "kubernetes", PROVIDER_VERSION]
    argv += ["--exact", "--non-interactive"]
    if mirror:
        argv += ["--server", mirror]
    environ = {
        "PULUMI_HOME": str(files.private_dir(home)),
        "PULUMI_BACKEND_URL": f"file://{home}",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "TMPDIR": str(home),
    }
    runtime.emit(Step(f"Downloading the Kubernetes provider {PROVIDER_VERSION}, once for all checkouts"))
    code, output = toolbox.run(argv, runtime, environ, home)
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
