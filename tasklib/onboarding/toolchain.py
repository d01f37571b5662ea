"""Finds the tools that a project's runtime needs, and the dependencies that its program lacks."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from tasklib.errors import UsageError
from tasklib.pulumi.process import Command, capture
from tasklib.pulumi.project import Project, parse_settings, read_text
from tasklib.runtime import Runtime
from tasklib.stack.target import Target

#: These commands print each runtime's version.
TOOLS = {
    "nodejs": ("node", "--version"),
    "bun": ("bun", "--version"),
    "go": ("go", "version"),
    "dotnet": ("dotnet", "--version"),
    "java": ("java", "-version"),
}
#: The dependencies of these runtimes are installed beforehand. The others' builds fetch their own.
INSTALLING = ("python", "nodejs", "bun")
LIST_MISSING = """
import importlib.metadata, sys
print(*(name for name in sys.argv[1:] if not list(importlib.metadata.distributions(name=name))))
"""
#: Matches a requirement that holds on any platform and goes by name, with no option, path, URL or marker.
REQUIREMENT = re.compile(r"^([A-Za-z0-9][\w.-]*)[ \t]*(?:[\[<>=!~][^;\n]*|#.*)?\r?$", re.MULTILINE)


def runtime_version(target: Target, runtime: Runtime) -> str:
    project = target.project
    if project.runtime == "python":
        manager = _options(project).get("toolchain", "pip")
        tool = (manager, "--version") if manager in ("uv", "poetry") else (_python(target), "--version")
    elif project.runtime in TOOLS:
        tool = TOOLS[project.runtime]
    else:
        return f"{project.runtime}, which needs no tool that we know of"
    name = Path(tool[0]).name
    if not shutil.which(tool[0], path=target.environ.get("PATH")):
        raise UsageError(
            f"{name}, which this {project.runtime} program needs, is not on PATH.", "Install it."
        )
    found = re.search(r"\d+\.\d+[\w.]*", _output(target, runtime, *tool))
    return f"{name} {found[0] if found else 'of an unknown version'}"


def missing_dependencies(target: Target, runtime: Runtime) -> list[str] | None:
    """Lists the dependencies that are not installed, or returns None if we cannot tell."""
    project = target.project
    folders = (project.program_dir, *project.program_dir.parents)
    if project.runtime != "python":
        marks = ("node_modules/@pulumi/pulumi", ".pnp.cjs")
        is_installed = any((folder / mark).exists() for folder in folders for mark in marks)
        return [] if is_installed else ["@pulumi/pulumi"]
    options = _options(project)
    venv = options.get("virtualenv")
    if options.get("toolchain") in ("uv", "poetry") and not venv:
        return None
    python = str(project.directory / venv / "bin" / "python") if venv else _python(target)
    if venv and not Path(python).exists():
        return [f"the virtualenv {venv}"]
    files = (folder / "requirements.txt" for folder in (project.program_dir, project.directory))
    listed = next((REQUIREMENT.findall(read_text(file)) for file in files if file.is_file()), [])
    return _output(target, runtime, python, "-B", "-c", LIST_MISSING, *(listed or ["pulumi"])).split()


def _options(project: Project) -> Mapping[str, str]:
    runtime = parse_settings(read_text(project.file), project.file).get("runtime")
    options = runtime.get("options") if isinstance(runtime, dict) else None
    return options if isinstance(options, dict) else {}


def _python(target: Target) -> str:
    """Chooses the interpreter as Pulumi does."""
    has_python3 = shutil.which("python3", path=target.environ.get("PATH"))
    return target.environ.get("PULUMI_PYTHON_CMD") or ("python3" if has_python3 else "python")


def _output(target: Target, runtime: Runtime, *argv: str) -> str:
    # Go would otherwise download the toolchain that go.mod names, and count the run in its telemetry.
    moved = {"GOTOOLCHAIN": "local", "XDG_CONFIG_HOME": target.environ["TMPDIR"]} if argv[0] == "go" else {}
    done = capture(Command(argv, target.project.directory, {**target.environ, **moved}), runtime)
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"{argv[0]} exited with {done.returncode}: {said}", "Install it again.")
    return done.stdout or done.stderr
