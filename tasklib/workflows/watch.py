"""`pulumi.watch` runs a verified `up`, and another whenever the program's files change."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from tasklib.config.build import absolute
from tasklib.config.names import is_watched, parts_from
from tasklib.config.stack import Hooks, Stack
from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.session import Session
from tasklib.errors import NotReady, PulumiError, TasklibError, UsageError
from tasklib.events import Note, Step, Warn
from tasklib.git import Repository
from tasklib.options import Options
from tasklib.pulumi.project import read_project
from tasklib.results import DeployResult, Result
from tasklib.runtime import Action, Runtime
from tasklib.secrets import PASSPHRASE
from tasklib.stack.target import Target
from tasklib.workflows.up import up

WAKE_MILLISECONDS = 200


def watch(session: Session, result: Result) -> None:
    target, runtime = session.target, session.runtime
    question = question_for(target, session.options, runtime, "Deploy to it on every change?")
    options = replace(session.options, confirm=target.name)

    def run() -> None:
        # The passphrase is handed on, so that it is typed only once.
        passphrase = {
            key: value
            for key, value in session.encryption.open().environ.items()
            if key == PASSPHRASE and value
        }
        _keep_deploying(target, options, replace(runtime, environ={**runtime.environ, **passphrase}))

    def outline() -> list[Action]:
        _deploy(_as_up(target.stack, is_first=True), options, runtime)  # This is a dry run too.
        return []

    description = (
        f"do the following now, and on each change in {target.stack.directory} or in what it watches"
    )
    runtime.carry_out(*asking(question, runtime), Action(description, run, outline=outline))


def _keep_deploying(target: Target, options: Options, runtime: Runtime) -> None:
    settings = _read_settings(target.stack)
    for number, changed in enumerate(_changes(target, runtime)):
        if changed:
            runtime.emit(Step(f"{changed[0].name} changed"))
        # They are not loaded again, since they could name a cluster that nobody has confirmed.
        if _read_settings(target.stack) != settings:
            text = "stacks.yaml has changed, but this watch keeps the settings that it started with."
            runtime.emit(Warn(text, "To use the new ones, start it again."))
        try:
            _deploy(_as_up(target.stack, is_first=number == 0), options, runtime)
            runtime.emit(Note(f"{target.name} is deployed and ready."))
        except TasklibError as error:
            # The next edit may mend the program, but not a refusal or missing access at the start.
            if number == 0 and not isinstance(error, PulumiError | NotReady):
                raise
            for finding in error.result.readiness if error.result else ():
                lines = [f"{finding.resource}: {finding.description}", *finding.explanation]
                runtime.emit(Note("\n    ".join(lines)))
            runtime.emit(Warn(error.message, error.hint))
        except OSError as error:  # The program's folder may have gone in the middle of the update.
            if number == 0:
                raise
            runtime.emit(Warn(f"{error.filename or 'The system'}: {error.strerror or error}"))
        runtime.emit(Step(f"Watching {target.stack.directory}; Ctrl-C ends it"))


def _read_settings(stack: Stack) -> list[bytes]:
    files = (stack.layout.file, stack.layout.local_file) if stack.layout else ()
    return [file.read_bytes() for file in files if file.is_file()]


def _deploy(stack: Stack, options: Options, runtime: Runtime) -> None:
    """Runs `up` in a new session, since the stack's files and state may all have changed."""
    with (
        runtime.recording(DeployResult("up")) as result,
        Session(stack, options, runtime) as session,
        session.advisor.advising("pulumi.up", result),
    ):
        up(session, result)


def _as_up(stack: Stack, is_first: bool) -> Stack:
    """Adds the `flags:` and `hooks:` of `watch` to those of `up`. Its `before` hooks run only once."""
    own, added = stack.hooks.get("up", Hooks()), stack.hooks.get("watch", Hooks())
    before = (*(added.before if is_first else ()), *own.before)
    hooks = Hooks(
        before,
        (*own.after, *added.after),
        (*own.on_failure, *added.on_failure),
        (*own.on_success, *added.on_success),
    )
    flags = (*stack.flags.get("up", ()), *stack.flags.get("watch", ()))
    return replace(stack, hooks={"up": hooks}, flags={"up": flags})


def list_own_paths(stack: Stack) -> list[Path]:
    """Lists the project's folder, and the program and stack files, which Pulumi.yaml may put elsewhere."""
    try:
        project = read_project(stack.directory)
    except UsageError:  # The stack's own run says what is wrong with that file.
        return [stack.directory]
    stack_files = [project.stack_file(stage) for stage in (stack.stage, stack.config_from) if stage]
    return [stack.directory, project.program_dir, *stack_files]


def _changes(target: Target, runtime: Runtime) -> Iterator[list[Path]]:
    """Yields an empty list as soon as the watching has begun, and then each batch of changed files."""
    root = target.stack.root
    watched: list[Path | str] = [*list_own_paths(target.stack), *(target.stack.watch or ())]
    patterns = [parts_from(root, path) for path in watched]
    # A folder is watched in place of a file, since editors replace the files that they save.
    fixed = [
        absolute(root, str(Path(*takewhile(lambda part: not re.search(r"[*?[]", part), parts))))
        for parts in patterns
    ]
    ours = [
        target.kubeconfig_file.parent,
        *filter(None, [target.backend.folder and target.backend.folder / ".pulumi"]),
    ]
    for number, batch in enumerate(watch_paths(fixed, ours, runtime)):
        paths = {
            path
            for path in batch
            if path in fixed or any(is_watched(pattern, parts_from(root, path)) for pattern in patterns)
        }
        if number == 0 or (changed := sorted(paths - _ignored_by_git(paths, target, runtime))):
            yield changed if number else []


def watch_paths(paths: Sequence[Path], ignored: Sequence[Path], runtime: Runtime) -> Iterator[set[Path]]:
    """Yields what has changed in the folders of these paths, several times a second.

    The system watches a folder and not its name. So the watch begins anew once one is removed or replaced,
    and the paths in it then count as changed.
    """
    import watchfiles  # It is slow to load, and only this task needs it.

    missed: set[Path] = set()
    while True:
        with ExitStack() as held, suppress(FileNotFoundError):  # A folder may go at any moment.
            folders = {path: _find_folder(path) for path in paths}
            for folder, _ in folders.values():  # While it is open, no new folder can get its inode.
                held.callback(os.close, os.open(folder, os.O_RDONLY))
            batches = watchfiles.watch(
                *{folder for folder, _ in folders.values()},
                watch_filter=watchfiles.DefaultFilter(ignore_paths=ignored),
                rust_timeout=WAKE_MILLISECONDS,
                yield_on_timeout=True,
            )
            held.callback(batches.close)
            while True:
                with runtime.cancellation.deferred():  # watchfiles would swallow what our handler raises.
                    missed |= {Path(path) for _, path in next(batches)}
                runtime.cancellation.check()
                if moved := {path for path in paths if _find_folder(path) != folders[path]}:
                    missed |= moved
                    break
                yield missed
                missed = set()


def _find_folder(path: Path) -> tuple[Path, int]:
    """Finds the nearest folder that exists at or above the path, and its inode."""
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    return folder, folder.stat().st_ino


def _ignored_by_git(paths: set[Path], target: Target, runtime: Runtime) -> set[Path]:
    """Finds what git ignores, so that a program that compiles into its folder sets off no update."""
    repository = Repository(target.stack.root, runtime)
    if not paths or not (top := repository.ask("rev-parse", "--show-toplevel")):
        return set()
    # Git gives up at the first path that lies outside its work tree.
    names = "\0".join(str(path) for path in paths if path.resolve().is_relative_to(top))
    return set(map(Path, repository.run("check-ignore", "-z", "--stdin", stdin=names).stdout.split("\0")))
