"""`init`: stacks.yaml and tasks.py for a repository as it is. It overwrites nothing."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from tasklib.config import workspace
from tasklib.config.workspace import FILE_NAME, LOCAL_FILE_NAME
from tasklib.errors import UsageError
from tasklib.events import Warn
from tasklib.onboarding.draft import TASKS, Draft, draft, local_yaml, stacks_yaml
from tasklib.onboarding.placement import LiveClusters, Machine
from tasklib.onboarding.survey import SourceTree, survey
from tasklib.results import InitResult
from tasklib.runtime import Action, Runtime

AT_ONCE = 4
MOUNT = (
    "Add `from tasklib import ns` to it, and your own tasks with `ns.add_task(...)`, and commit it. "
    "Or leave it, and type invoke-pulumi in place of inv."
)


def init(root: Path, runtime: Runtime) -> InitResult:
    with runtime.recording(InitResult("init")) as result:
        _refuse_second_file(root)
        writer = _Writer(root, result, runtime)
        if os.path.lexists(root / FILE_NAME):
            writer.keep(FILE_NAME, "To see what would be written now, move it away and run: inv --dry init")
        else:
            proposed = _propose(root, runtime)
            text, local = stacks_yaml(proposed), local_yaml(proposed)
            workspace.parse(text, root / FILE_NAME)  # We never leave a file that no task accepts.
            result.stacks = [vars(stack) | {"protected": stack.protected} for stack in proposed.stacks]
            writer.write(FILE_NAME, text)
            if local and os.path.lexists(root / LOCAL_FILE_NAME):
                writer.keep(LOCAL_FILE_NAME, f"Add this to it:\n{local}")
            elif local:
                writer.write(LOCAL_FILE_NAME, local)
            for warning in dict.fromkeys(proposed.warnings):
                runtime.emit(warning)
        result.mounted = _add_tasks(root, writer)
        _ignore_local_file(root, writer)
    return result


def _propose(root: Path, runtime: Runtime) -> Draft:
    repository = SourceTree(root, runtime)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        surveys = list(pool.map(lambda project: survey(project, root, runtime), repository.projects()))
    return draft(surveys, repository, Machine(root, runtime.environ, LiveClusters(runtime).holds))


def _refuse_second_file(root: Path) -> None:
    """Raises if a new file would hide one above, with its protections, from tasks that are run here."""
    workspace.refuse_yml(root / FILE_NAME)
    for folder in (root, *root.parents):
        if (folder / FILE_NAME).is_file() and folder != root:
            raise UsageError(f"{folder / FILE_NAME} covers this folder already.", "Add your projects to it.")
        if (folder / FILE_NAME).is_file() or (folder / ".git").exists():
            return


def _add_tasks(root: Path, writer: "_Writer") -> bool:
    """Writes tasks.py unless there is one. Returns whether `inv` has our tasks afterwards."""
    existing = next(
        (name for name in ("tasks.py", "tasks/__init__.py") if os.path.lexists(root / name)), None
    )
    if existing is None:
        writer.write("tasks.py", TASKS)
        return True
    mounted = (root / existing).is_file() and b"tasklib" in (root / existing).read_bytes()
    writer.keep(existing, None if mounted else MOUNT)
    return mounted


def _ignore_local_file(root: Path, writer: "_Writer") -> None:
    file = root / ".gitignore"
    if not os.path.lexists(file):
        writer.write(file.name, f"{LOCAL_FILE_NAME}\n")
        return
    before = file.read_bytes()
    if LOCAL_FILE_NAME.encode() not in (line.rstrip().removeprefix(b"/") for line in before.splitlines()):
        line_end = "\r\n" if b"\r\n" in before else "\n"
        gap = line_end if before and not before.endswith(b"\n") else ""
        writer.write(file.name, f"{gap}{LOCAL_FILE_NAME}{line_end}", "append")


class _Writer:
    def __init__(self, root: Path, result: InitResult, runtime: Runtime) -> None:
        self._root = root
        self._files = result.files
        self._runtime = runtime

    def keep(self, name: str, advice: str | None) -> None:
        self._files.append({"path": name, "action": "keep", "text": None})
        if advice:
            self._runtime.emit(Warn(f"{name} exists, and is left as it is.", advice))

    def write(self, name: str, text: str, action: Literal["create", "append"] = "create") -> None:
        verb, mode = ("create", "x") if action == "create" else ("append to", "a")

        def write() -> None:
            with (self._root / name).open(mode, encoding="utf-8", newline="") as file:
                file.write(text)

        self._runtime.carry_out(Action(f"{verb} {name}:\n{text.strip()}\n", write))
        self._files.append({"path": name, "action": action, "text": text})
