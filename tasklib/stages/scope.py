"""Chooses the stacks of a run, by name or by what git says has changed, and finds what they need."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path, PurePath

from tasklib.config import workspace as stacks_file
from tasklib.config.names import is_watched, parts_from
from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace
from tasklib.errors import UsageError, first_few
from tasklib.events import Warn
from tasklib.git import Repository
from tasklib.pulumi.project import read_text
from tasklib.runtime import Runtime
from tasklib.workflows.watch import list_own_paths

WHOLE_STAGE = "in the stage"

DEEPEN = (
    "This clone is shallow. Run `git fetch --unshallow`; in GitHub Actions give the checkout "
    "`fetch-depth: 0`, and in GitLab set `GIT_DEPTH: 0`."
)


@dataclass(frozen=True)
class Scope:
    """`only` and `changed` each narrow the stage; then dependents are added, and then needs."""

    only: Sequence[str] = ()
    #: Only stacks that changed since this git ref are chosen.
    changed: str | None = None
    with_needs: bool = False
    with_dependents: bool = False

    def __post_init__(self) -> None:
        for flag, values in (("only", self.only), ("changed", [self.changed])):
            if any(value is not None and not value.strip() for value in values):
                raise UsageError(
                    f"--{flag} is empty.", "If it comes from a shell variable, check that it is set."
                )

    def as_flags(self) -> list[str]:
        words = [word for project in self.only for word in ("--only", project)]
        if self.changed:
            words += ["--changed", self.changed]
        if self.with_needs:
            words.append("--with-needs")
        if self.with_dependents:
            words.append("--with-dependents")
        return words


def choose(workspace: Workspace, stage: str, scope: Scope, runtime: Runtime) -> dict[StackRef, str]:
    """Maps each chosen stack to the reason, in dependency order. It never leaves the stage."""
    stacks = workspace.stacks(stage)
    if not stacks:
        hint = "A project that lists `stages:` has only those. Add it there."
        raise UsageError(f"No project in {workspace.path.name} has the stage {stage}.", hint)
    chosen = {stack.ref: WHOLE_STAGE for stack in stacks}
    if scope.only:
        chosen = {workspace.resolve(project, stage).ref: "named by --only" for project in scope.only}
    if scope.changed is not None:
        changed = changed_stacks(workspace, stage, scope.changed, runtime)
        chosen = {ref: reason for ref, reason in changed.items() if ref in chosen}
    if scope.with_dependents:
        for stack in stacks:
            if needed := [need for need in stack.needs if need in chosen]:
                chosen.setdefault(stack.ref, f"needs {needed[0].project}")
    if scope.with_needs:
        for stack in reversed(stacks):
            if stack.ref in chosen:
                for need in stack.needs:
                    chosen.setdefault(need, f"needed by {stack.project}")
    return {stack.ref: chosen[stack.ref] for stack in stacks if stack.ref in chosen}


def changed_stacks(workspace: Workspace, stage: str, ref: str, runtime: Runtime) -> dict[StackRef, str]:
    """Finds the stacks that differ between the merge base and the work tree, for `--changed REF`."""
    tree = WorkTree(workspace.root, ref, runtime)
    # An edit to stacks.yaml counts only for the stacks whose settings it changes. The local file never does.
    ours = {file.resolve() for file in workspace.layout.own_files}
    tracked = [file for file in tree.changed_files() if file not in ours]
    files = sorted({*tracked, *tree.untracked_files()} - ours)
    settings = _changed_settings(workspace, stage, tree, runtime)
    root = workspace.root.resolve()
    under = defaultdict(list)
    for file in files:
        for folder in (file, *file.parents):
            under[folder].append(file)
    parts = {file: parts_from(root, file) for file in files}
    # git names a submodule or a link that changed, and not the files in it.
    whole = {file for file in files if file.is_dir()}

    @cache
    def watched(watch: tuple[str, ...]) -> list[Path]:
        # git knows a file that is watched through a link only by its real name.
        real = [os.path.realpath(root / pattern) for pattern in watch]
        patterns = {parts_from(root, pattern) for pattern in (*watch, *real)}
        return [
            file
            for file in files
            if any(is_watched(pattern, parts[file], is_folder=file in whole) for pattern in patterns)
        ]

    @cache
    def shared(folders: frozenset[Path]) -> list[Path]:
        owned = {file for folder in folders for file in inside(folder.resolve())}
        return [file for file in tracked if file not in owned]

    def inside(path: Path) -> list[Path]:
        return under[path] or [folder for folder in path.parents if folder in parts]

    def reasons(stack: Stack) -> Iterator[str]:
        if found := sorted({file for path in list_own_paths(stack) for file in inside(path.resolve())}):
            yield f"{_listed(found, root)} changed"
        if stack.watch is None:
            if found := shared(workspace.layout.folders_beside(stack.directory)):
                yield f"{_listed(found, root)} changed in no project's folder, and it has no `watch:`"
        elif found := watched(stack.watch):
            yield f"it watches {_listed(found, root)}"
        if stack.ref in settings:
            yield settings[stack.ref]

    return {stack.ref: why for stack in workspace.stacks(stage) if (why := "; ".join(reasons(stack)))}


class WorkTree(Repository):
    """Compares a git work tree with the commit at which it parted from `ref`."""

    def __init__(self, folder: Path, ref: str, runtime: Runtime) -> None:
        super().__init__(folder, runtime)
        self._folder = Path(self._read("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        if not (commit := self._resolve(ref)):
            fetch = "Check its spelling, or run `git fetch`. A remote's branch is written origin/main."
            raise self._no_base(f"git knows no commit {ref!r}", fetch)
        if not (base := self.ask("merge-base", commit, "HEAD")):
            raise self._no_base(f"{ref} and HEAD share no history", "Name the branch that this one left.")
        self.base = base

    def changed_files(self) -> list[Path]:
        """Lists the tracked files that changed. One that moved is listed under both its names."""
        return self._as_paths(self._read("diff", "--name-only", "--no-renames", "-z", self.base, "--"))

    def untracked_files(self) -> list[Path]:
        return self._as_paths(self._read("ls-files", "--others", "--exclude-standard", "-z"))

    def old_text(self, file: Path) -> str | None:
        name = PurePath(os.path.relpath(file.resolve(), self._folder)).as_posix()
        return self.ask("cat-file", "blob", f"{self.base}:{name}")

    def _as_paths(self, listed: str) -> list[Path]:
        return [self._folder / name for name in sorted(listed.split("\0")) if name]

    def _no_base(self, problem: str, hint: str) -> UsageError:
        return UsageError(f"--changed: {problem}.", DEEPEN if self._is_shallow() else hint)

    def _read(self, *arguments: str) -> str:
        done = self.run(*arguments)
        if done.returncode:
            raise UsageError(
                f"--changed needs a git work tree at {self._folder}. git said: {done.stderr.strip()}",
                "Without git, name the projects with --only.",
            )
        return done.stdout


def _listed(files: Sequence[Path], root: Path) -> str:
    return first_few([os.path.relpath(file, root) for file in files], 1)


def _changed_settings(
    workspace: Workspace, stage: str, tree: WorkTree, runtime: Runtime
) -> dict[StackRef, str]:
    path = workspace.path
    new = {stack.ref: stack for stack in stacks_file.parse(read_text(path), path).stacks(stage)}
    text = tree.old_text(path)
    try:
        old = {stack.ref: stack for stack in stacks_file.parse(text, path).stacks(stage)} if text else {}
    except UsageError:
        return dict.fromkeys(new, f"the earlier {path.name} had no valid stage {stage}")
    for gone in sorted(map(str, old.keys() - new.keys())):
        hint = "If it is deployed, put it back and destroy it first."
        runtime.emit(Warn(f"{gone} is no longer in {path.name}, and nothing destroys it.", hint))
    reasons = dict.fromkeys(new.keys() - old.keys(), f"it is new in {path.name}")
    for ref in new.keys() & old.keys():
        names = [setting.name for setting in fields(Stack) if setting.name != "layout"]
        if differing := [name for name in names if getattr(new[ref], name) != getattr(old[ref], name)]:
            reasons[ref] = f"{path.name} changed its {', '.join(differing)}"
    return reasons
