"""The Pulumi CLI, bound to one stack. The stack is always named, so the selected one never matters."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from tasklib import files
from tasklib.config.stack import Stack
from tasklib.errors import PulumiError, TasklibError, UsageError
from tasklib.pulumi.failures import explain
from tasklib.pulumi.process import Command, capture, hand_over
from tasklib.pulumi.project import Project
from tasklib.pulumi.state import State
from tasklib.runtime import Runtime

#: Older versions refuse a qualified name there, and newer ones the whole backend.
LEGACY_LAYOUT = re.compile(r"a stack name may only contain|Legacy DIY state")

#: These commands do not handle SIGINT, so an interrupt would leave their lock behind.
LOCKING = (("stack", "init"), ("stack", "rm"), ("stack", "import"), ("state", "delete"))

Version = tuple[int, int]

OLDEST: Version = (3, 125)
FLAGS_SINCE: dict[str, Version] = {
    "--exclude": (3, 158),
    "--exclude-dependents": (3, 158),
    "--run-program": (3, 160),
}
#: Older versions of `pulumi refresh` lack --target-dependents, or ignore it.
REFRESH_FLAGS_SINCE: dict[str, Version] = {**FLAGS_SINCE, "--target-dependents": (3, 158)}
UPGRADE = "Upgrade Pulumi: https://www.pulumi.com/docs/install/"
#: Anything smaller is a version manager's shim, behind which the version changes unseen.
SMALLEST_REAL_BINARY = 50_000_000


def find_pulumi(environ: Mapping[str, str]) -> str:
    found = shutil.which("pulumi", path=environ.get("PATH"))
    if not found:
        raise UsageError("Pulumi is not on PATH.", "Install it: https://www.pulumi.com/docs/install/")
    return found


def stack_arguments(name: str) -> list[str]:
    return ["--stack", name, "--non-interactive"]


@dataclass(frozen=True)
class Pulumi:
    executable: str
    stack: Stack
    project: Project
    name: str
    environ: Mapping[str, str] = field(repr=False)
    runtime: Runtime

    def with_environ(self, added: Mapping[str, str]) -> "Pulumi":
        return replace(self, environ={**self.environ, **added})

    def in_empty_project(self, folder: Path, backend_url: str | None) -> "Pulumi":
        """Gives a CLI in an empty project of this name, for commands that edit the project they run in."""
        project = replace(self.project, file=folder / "Pulumi.json", config_dir=folder)
        folder.mkdir()
        project.file.write_text(json.dumps({"name": project.name, "runtime": project.runtime}))
        added = {"PULUMI_BACKEND_URL": backend_url} if backend_url else {}
        return replace(self.with_environ(added), project=project)

    def command(self, *arguments: str) -> Command:
        return Command([self.executable, *arguments], self.project.directory, self.environ, is_pulumi=True)

    def find_version(self) -> Version:
        return installed_version(self.command("version"), self.runtime)

    def find_user(self) -> str:
        return self._capture("whoami", "--non-interactive").strip()

    def ask(self, *arguments: str, stdin: str = "") -> str:
        """Runs a short command on the stack, and returns what it printed."""
        return self._capture(*arguments, *stack_arguments(self.name), stdin=stdin)

    def export(self, *, show_secrets: bool = False, on_start: Callable[[], None] = lambda: None) -> State:
        """Reads the stack's state, which is empty if there is no such stack."""
        secrets = ["--show-secrets"] if show_secrets else []
        command = self.command("stack", "export", *secrets, *stack_arguments(self.name))
        done = capture(command, self.runtime, on_start=on_start)
        if done.returncode == 0:
            return State(json.loads(done.stdout))
        if "no stack named" in done.stderr:
            return State({})
        raise self._explain("stack export", done)

    def import_state(self, state: State, file: Path) -> None:
        """Replaces the stack's state, by way of `file`. Pulumi drops any pending operations."""
        files.write_atomically(file, json.dumps(state.document))
        self.ask("stack", "import", f"--file={file}")

    def list_stacks(self, *, all_projects: bool = False) -> list[dict[str, Any]]:
        """Lists the project's stacks, or all, in every organization, each under its qualified name."""
        arguments = ["stack", "ls", "--json", "--fully-qualify-stack-names", "--non-interactive"]
        if all_projects:
            arguments.append("--all")
        stacks: list[dict[str, Any]] = json.loads(self._capture(*arguments))
        if any("/" not in stack["name"] for stack in stacks):
            raise _legacy_layout()
        return stacks

    def create_stack(self, secrets_provider: str | None) -> None:
        chosen = [f"--secrets-provider={secrets_provider}"] if secrets_provider else []
        self._capture("stack", "init", self.name, "--no-select", "--non-interactive", *chosen)

    def hand_over(self, words: Sequence[str], *, takes_lock: bool = False) -> None:
        """Runs any command with our own standard streams."""
        if exit_code := hand_over(self.command(*words), self.runtime, takes_lock=takes_lock):
            raise PulumiError(f"pulumi {words[0]} exited with {exit_code}.")

    def install(self, *arguments: str) -> None:
        self._capture("install", "--non-interactive", *arguments)

    def _capture(self, *arguments: str, stdin: str = "") -> str:
        takes_lock = arguments[:2] in LOCKING
        done = capture(self.command(*arguments), self.runtime, stdin, takes_lock=takes_lock)
        if done.returncode:
            words = " ".join(word for word in arguments[:2] if not word.startswith("-"))
            raise self._explain(words, done)
        return done.stdout

    def _explain(self, words: str, done: CompletedProcess[str]) -> TasklibError:
        if LEGACY_LAYOUT.search(done.stderr):
            return _legacy_layout()
        return explain(self.stack, words, done.returncode, done.stderr)


def _legacy_layout() -> UsageError:
    """Refuses a layout with one `dev` for all projects, where two would delete each other's resources."""
    return UsageError(
        "The backend keeps its state in Pulumi's legacy layout, whose stacks belong to no project.",
        "Back it up, and convert it with Pulumi 3.274 or older: pulumi state upgrade",
    )


def installed_version(command: Command, runtime: Runtime) -> Version:
    """Runs `pulumi version`. That costs as much as reading state, so the answer is remembered."""
    binary = Path(command.argv[0]).resolve()
    stat = binary.stat()
    key = files.hashed_name(str(binary), stat.st_size, stat.st_ctime_ns)
    remembered = files.cache_dir() / "pulumi-versions" / key
    answer = remembered.read_text() if remembered.is_file() else capture(command, runtime).stdout
    found = re.search(r"(\d+)\.(\d+)\.", answer)
    if not found:
        raise UsageError(f"`{command.argv[0]} version` gave no version.", "Install Pulumi again.")
    if not runtime.dry and stat.st_size > SMALLEST_REAL_BINARY and not remembered.exists():
        with suppress(OSError):
            files.write_atomically(files.private_dir(remembered.parent) / key, answer)
    return int(found[1]), int(found[2])


def require(version: Version, arguments: Iterable[str] = (), *, refreshing: bool = False) -> None:
    if version < OLDEST:
        raise UsageError(f"This is Pulumi {show(version)}; {show(OLDEST)} or newer is needed.", UPGRADE)
    since = REFRESH_FLAGS_SINCE if refreshing else FLAGS_SINCE
    for flag in (argument.partition("=")[0] for argument in arguments):
        if version < since.get(flag, OLDEST):
            raise UsageError(
                f"{flag} needs Pulumi {show(since[flag])} or newer; this is {show(version)}.", UPGRADE
            )


def show(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
