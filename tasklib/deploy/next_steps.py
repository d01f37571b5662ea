"""Chooses the next step after a failure from the situation, and writes it out as commands that work."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from tasklib.config.stack import Stack
from tasklib.deploy import stuck
from tasklib.deploy.session import Session
from tasklib.errors import AGAIN, GO_ON, UP, AccessError, NotReady, PulumiError, TasklibError, first_few
from tasklib.events import Result
from tasklib.kube.errors import ApiError, KubeError, Unauthorized
from tasklib.options import Options
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.urn import name_of
from tasklib.stack.target import Target

#: In these tasks providers connect with what state recorded for them.
USE_STATE = ("pulumi.refresh", "pulumi.drift", "pulumi.destroy", "pulumi.verify")
#: These tasks have the flag --lock-timeout.
CAN_WAIT = tuple(
    f"pulumi.{each}" for each in ("up", "diff", "destroy", "refresh", "drift", "rollback", "promote")
)
#: After these `up` would undo what was asked for, so UP is the task itself. It lacks the flags beside it.
NOT_UP = {
    "pulumi.rollback": {"--target"},
    "pulumi.destroy": {"--target", "--replace"},
    "pulumi.promote": {"--target", "--replace"},
}


@contextmanager
def advising(session: Session, task: str | None, result: Result) -> Iterator[None]:
    """Gives an error on its way out its next step. `task` is None if flags alone cannot repeat the task."""
    try:
        yield
    except TasklibError as raised:
        # Once a promotion has written the stack file, a plain `up` finishes it. Before that, it would not.
        if source := result.details.get("source"):
            task = "pulumi.up" if "file" in result.details else "pulumi.promote"
        error = _lost_cluster(session, raised, result) or _dead_provider(session, raised, task) or raised
        if isinstance(error, Locked) or (
            isinstance(error, PulumiError) and _has_unreadable_lock(session.target)
        ):
            error.hint, error.commands = remedy_for_lock(session.target, can_wait=task in CAN_WAIT)
        elif isinstance(error, ApiError) and error.is_overload and not error.hint:
            error.hint, error.commands = (
                "The API server is overloaded or failing. Give it a moment.",
                [[AGAIN]],
            )
        # After a rollback the findings are of objects that are gone, though others may have their names.
        stuck.advise(session, error, [] if result.details.get("rolled_back_to") else result.readiness)
        if back := result.details.get("rollback_command"):
            error.hint = (
                f"{error.hint or ''} `{shlex.join(back)}` returns to the last ready release.".lstrip()
            )
        # What this run has replaced may hold data by now, so the next one must not replace it again.
        has_replaced = any(
            each["op"] in ("replace", "create") for each in result.details.get("resources", ())
        )
        options = (
            replace(session.options, replace=()) if has_replaced and task == "pulumi.up" else session.options
        )
        spell_out(error, session.stack, task, options, source)
        if error is raised:
            raise
        raise error from raised


def spell_out(
    error: TasklibError, stack: Stack, task: str | None, options: Options, source: str | None = None
) -> None:
    """Puts real commands in place of AGAIN and UP, and prints them all. `source` is a promotion's stage."""
    error.commands = spelled(error.commands, stack, task, options)
    for command in error.commands:
        if source and "pulumi.promote" in command:
            command.insert(command.index("pulumi.promote") + 2, source)
    print_in_hint(error)


def print_in_hint(error: TasklibError) -> None:
    if error.commands:
        error.hint = f"{error.hint or ''}{GO_ON}{' && '.join(map(shlex.join, error.commands))}".lstrip()


def spelled(
    commands: Sequence[list[str]], stack: Stack, task: str | None, options: Options
) -> list[list[str]]:
    """Gives no commands at all if one of them cannot be spelled."""
    passed_on = options.arguments if task in ("pulumi.up", "pulumi.diff") else ()
    for_up = replace(options, exit_code=False, save_plan=None, remove=False, arguments=passed_on)
    found = []
    for command in commands:
        word = next((each for each in command if each in (AGAIN, UP)), None)
        if word is None:
            found.append(command)
            continue
        name, chosen = ("pulumi.up", for_up) if word == UP and task not in NOT_UP else (task, options)
        before, added = command[: command.index(word)], command[command.index(word) + 1 :]
        if name is None or NOT_UP.get(name, set()).intersection(added):
            return []
        # A saved plan no longer fits after a remedy, and `up` cannot say what `pulumi.run` was given.
        if (word == UP and (options.plan or task == "pulumi.run")) or (
            chosen.exclude and "--target" in added
        ):
            return []
        if "--target" in added:  # Such a step may use force, which must reach nothing else.
            chosen = replace(chosen, target=(), replace=(), target_dependents=False)
        found.append([*before, *stack.argv(name, *chosen.as_flags(added))])
    return found


def remedy_for_lock(target: Target, *, can_wait: bool) -> tuple[str, list[list[str]]]:
    """A lock is cleared only if nobody can be holding it."""
    stack, holders = target.stack, target.backend.lock_holders(target.name)
    if holders and all(each is None or each.is_dead_here() for each in holders):
        why = (
            "Its run is dead."
            if any(holders)
            else "The lock's file names nobody, so its run died writing it."
        )
        return why, [stack.argv("pulumi.unlock", "--yes"), [AGAIN]]
    commands = [[AGAIN, "--lock-timeout", "10m"]] if can_wait else []
    return target.backend.lock_advice(stack.command("pulumi.unlock")), commands


def _has_unreadable_lock(target: Target) -> bool:
    """Pulumi fails on such a file with no more than an error about JSON."""
    return None in (target.backend.lock_holders(target.name) or ())


def _dead_provider(session: Session, error: TasklibError, task: str | None) -> AccessError | None:
    """Only an update runs the program, and so only an update gives a provider in state a new credential."""
    uses_state = task in USE_STATE or session.options.refresh
    if not (uses_state and session.stack.cluster and isinstance(error, PulumiError | AccessError)):
        return None
    dead = []
    with suppress(TasklibError):
        connection = session.connect()
        for provider in sorted({each.provider for each in session.state.list_objects()}):
            try:
                if not connection.is_ours(provider):
                    connection.client_for(provider).get("/api")
            except Unauthorized:
                dead.append(provider)
    if not dead:
        return None
    targets = [word for each in dead for word in ("--target", each)]
    config = Options(config=session.options.config).as_flags()
    return AccessError(
        f"The credential in state of the provider {first_few(list(map(name_of, dead)))} is refused.",
        "An update of the provider alone records the program's present one, and changes nothing else.",
        [session.stack.argv("pulumi.up", *targets, *config, "--no-verify"), [AGAIN]],
    )


def _lost_cluster(session: Session, error: TasklibError, result: Result) -> AccessError | None:
    """When the server goes away during an update, Pulumi fails as if the objects were at fault."""
    has_run = "resources" in result.details and session.stack.cluster is not None
    if not (has_run and isinstance(error, NotReady | PulumiError | AccessError)) or isinstance(
        error, KubeError
    ):
        return None
    try:
        session.connect().account.context.client().get("/version")
    except KubeError as lost:
        if not isinstance(lost, ApiError) or lost.is_overload:
            hint = lost.hint or "Check that the cluster is running."
            return AccessError(f"The cluster went away while Pulumi ran. {lost.message}", hint, [[AGAIN]])
    return None
