"""Gives a failure its next step, and writes that out as commands that work."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from tasklib.access.rights import remedy_for_denials
from tasklib.advice.causes import Cause, troubles_of_findings, troubles_of_steps, troubles_of_upgrade
from tasklib.advice.remedies import remedy_for
from tasklib.config.stack import Stack
from tasklib.errors import AGAIN, KUBECTL, UP, AccessError, NotReady, PulumiError, TasklibError, first_few
from tasklib.events import Finding
from tasklib.kube.client import Client
from tasklib.kube.errors import ApiError, KubeError, Unauthorized
from tasklib.kube.fields import text
from tasklib.kube.objects import CLAIM
from tasklib.options import Options
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.stack_file import KeyPath, spell_key
from tasklib.pulumi.state import provider_urn
from tasklib.pulumi.urn import label_of, name_of
from tasklib.readiness.diagnosis.causes import CLAIMS, is_unused
from tasklib.results import DeployResult, EngineResult, PromoteResult, Result
from tasklib.stack.connection import Connection
from tasklib.stack.lease import Held
from tasklib.stack.state import StateStore
from tasklib.stack.target import Target

#: In these tasks providers connect with what state recorded for them.
USE_STATE = ("pulumi.refresh", "pulumi.drift", "pulumi.destroy", "pulumi.verify")
#: These tasks have the flag --lock-timeout.
CAN_WAIT = tuple(
    f"pulumi.{name}" for name in ("up", "diff", "destroy", "refresh", "drift", "rollback", "promote")
)
#: After these tasks `up` would undo what was asked for, so UP is the task itself. It lacks these flags.
MISSING_FLAGS: dict[str, set[str]] = {
    "pulumi.rollback": set(),
    "pulumi.destroy": {"--target", "--replace"},
    "pulumi.promote": {"--target", "--replace"},
}
#: A next step that waits longer waits at least this many seconds.
LONG_WAIT = 600.0
#: The API server says this, in words that differ between its versions.
CANNOT_SHRINK = re.compile(r"requests\.storage: Forbidden: field can ?not be less than")


class Advisor:
    def __init__(self, state: StateStore, connect: Callable[[], Connection], options: Options) -> None:
        self._target, self._state, self._connect, self._options = state.target, state, connect, options

    def advise_on_steps(self, error: TasklibError, log: EventLog, findings: Sequence[Finding] = ()) -> None:
        """Gives the error of a failed preview or update its remedy. What the cluster shows may refine it."""
        stack = self._target.stack
        # While a right is missing, any retry fails in the same way.
        if remedy := remedy_for_denials(log.diagnostics.by_resource, stack):
            error.advice, error.commands = remedy, []
        elif troubles := list(troubles_of_steps(log, self._state.read())):
            error.advice, error.commands = remedy_for(stack, troubles)
        only_retries = not error.advice or error.commands in ([[AGAIN]], [[UP]])
        if not (only_retries and isinstance(error, PulumiError | NotReady)):
            return
        said = "\n".join(log.diagnostics.by_resource.values())
        troubles = list(troubles_of_upgrade(said, findings, self._list_unused_claims))
        found = list(troubles_of_findings(findings))
        if not troubles and any(trouble.cause in (Cause.LEFTOVERS, Cause.FAILED_JOB) for trouble in found):
            troubles = found
        if troubles:
            why, error.commands = remedy_for(stack, troubles)
            error.add_advice(why)

    @contextmanager
    def advising(self, task: str | None, result: Result) -> Iterator[None]:
        """Finishes an error's advice on its way out. `task` is None if flags alone cannot repeat it."""
        try:
            yield
        except TasklibError as raised:
            source = None
            if isinstance(result, PromoteResult) and (source := result.source):
                # A plain `up` finishes a promotion, but only once that has written the stack file.
                task = "pulumi.up" if result.file else "pulumi.promote"
            error = self._lost_cluster(raised, result) or self._dead_provider(raised, task) or raised
            self._advise_to_wait(error, can_wait=task in CAN_WAIT)
            if isinstance(result, DeployResult) and (rollback := result.rollback_command):
                error.add_advice(f"`{shlex.join(rollback)}` returns to the last ready release.")
            options = with_more_time(self._options, error)
            # What this run has replaced may hold data by now, so the next one must not replace it again.
            changed = result.resources if isinstance(result, EngineResult) else []
            if task == "pulumi.up" and any(row["op"] in ("replace", "create") for row in changed):
                options = replace(options, replace=())
            commands = self._with_kubectl(error.commands)
            error.commands = spelled(commands, self._target.stack, task, options, source)
            if error is raised:
                raise
            raise error from raised

    def _advise_to_wait(self, error: TasklibError, *, can_wait: bool) -> None:
        target, waited = self._target, self._options.lock_timeout or 0
        if isinstance(error, Held):
            unlock = target.stack.command("pulumi.unlock")
            error.advice = (
                f"If that run is dead, its lease lapses within 30 s. `{unlock}` takes it from a live one."
            )
            error.commands = [_waiting_for_lock(waited)] if can_wait else []
        elif isinstance(error, Locked) or (isinstance(error, PulumiError) and _has_unreadable_lock(target)):
            error.advice, error.commands = remedy_for_lock(target, can_wait=can_wait, waited=waited)
        elif isinstance(error, ApiError) and error.is_overload and not error.advice:
            error.advice = "The API server is overloaded or failing. Give it a moment."
            error.commands = [[AGAIN]]

    def _dead_provider(self, error: TasklibError, task: str | None) -> AccessError | None:
        """Makes the error for a provider whose credential in state is refused. Only an update renews that."""
        stack, uses_state = self._target.stack, task in USE_STATE or self._options.refresh
        if not (uses_state and stack.cluster and isinstance(error, PulumiError | AccessError)):
            return None
        dead = []
        with suppress(TasklibError):
            connection = self._connect()
            for provider in sorted({deployed.provider for deployed in self._state.named_objects()}):
                try:
                    if not connection.is_ours(provider):
                        connection.client_for(provider).get("/api")
                except Unauthorized:
                    dead.append(provider)
        if not dead:
            return None
        flags = Options(target=dead, config=self._options.config, verify=False).as_flags()
        names = first_few([name_of(urn) for urn in dead])
        return AccessError(
            f"The credential in state of the provider {names} is refused.",
            "An update of the provider alone records the program's present one, and changes nothing else.",
            [stack.argv("pulumi.up", *flags), [AGAIN]],
        )

    def _lost_cluster(self, error: TasklibError, result: Result) -> AccessError | None:
        """Makes the error for a server that went away during an update, for which Pulumi blames objects."""
        has_run = isinstance(result, EngineResult) and result.actions and self._target.stack.cluster
        blames_objects = isinstance(error, NotReady | PulumiError | AccessError)
        has_gone_back = isinstance(result, DeployResult) and result.rollback and result.rollback["ok"]
        if not (has_run and blames_objects) or isinstance(error, KubeError) or has_gone_back:
            return None
        try:
            self._connect().account.context.client().get("/version")
        except KubeError as lost:
            if not isinstance(lost, ApiError) or lost.is_overload:
                hint = lost.hint or "Check that the cluster is running."
                # After a rollback that could not be finished, the task itself would deploy the bad version.
                if isinstance(result, DeployResult) and result.rollback:
                    again = self._target.stack.argv("pulumi.rollback")
                    return AccessError(error.message, f"The cluster went away. {hint}", [again])
                return AccessError(f"The cluster went away while Pulumi ran. {lost.message}", hint, [[AGAIN]])
        return None

    def _list_unused_claims(self, beside: Finding) -> list[str]:
        with suppress(AccessError):
            if client := self._client_for(beside.urn):
                claims = client.get(CLAIMS.path(beside.namespace))["items"]
                return [claim["metadata"]["name"] for claim in claims if is_unused(claim)]
        return []

    def _with_kubectl(self, commands: Sequence[list[str]]) -> list[list[str]]:
        """Spells out KUBECTL. A step on another cluster than the stage's leaves no commands at all."""
        found = []
        for command in commands:
            if command[0] != KUBECTL:
                found.append(command)
                continue
            account, client = self._connect().account, self._client_for(command[1])
            if client is None or client.endpoint.server != account.context.endpoint.server:
                return []
            found.append([*account.kubectl(), *command[2:]])
        return found

    def _client_for(self, urn: str | None) -> Client | None:
        """Gives the client for the URN of a resource or of its provider. A `ready:` check has none."""
        with suppress(TasklibError):
            if not urn:
                return self._connect().default_client()
            state = self._state.read()
            references = {resource["urn"]: resource.get("provider", "") for resource in state.resources}
            if (provider := provider_urn(references.get(urn, "")) or urn) in state.providers:
                return self._connect().client_for(provider)
        return None


def spelled(
    commands: Sequence[list[str]], stack: Stack, task: str | None, options: Options, source: str | None = None
) -> list[list[str]]:
    """Puts real commands in place of AGAIN and UP, or gives none at all. `source` is a promotion's stage."""
    passed_on = options.arguments if task in ("pulumi.up", "pulumi.diff") else ()
    for_up = replace(options, exit_code=False, save_plan=None, remove=False, arguments=passed_on)
    found = []
    for command in commands:
        word = next((word for word in command if word in (AGAIN, UP)), None)
        if word is None:
            found.append(command)
            continue
        name, chosen = ("pulumi.up", for_up) if word == UP and task not in MISSING_FLAGS else (task, options)
        before, added = command[: command.index(word)], command[command.index(word) + 1 :]
        if name is None or MISSING_FLAGS.get(name, set()).intersection(added):
            return []
        # A saved plan no longer fits after a remedy, and `up` cannot say what `pulumi.run` was given.
        if word == UP and (options.plan or task == "pulumi.run"):
            return []
        if "--target" in added:  # Such a step may use force, which must reach nothing else.
            if chosen.exclude:
                return []
            chosen = replace(chosen, target=(), replace=(), target_dependents=False)
        argv = stack.argv(name, *chosen.as_flags(added))
        if source and name == "pulumi.promote":
            argv.insert(argv.index(name) + 2, source)
        found.append([*before, *argv])
    return found


def longer_than(seconds: float) -> float:
    return max(LONG_WAIT, 2 * seconds)


def with_more_time(options: Options, error: TasklibError) -> Options:
    """Returns the options for the next step. A --timeout under which a run did not get ready is raised."""
    if isinstance(error, NotReady) and options.timeout is not None:
        return replace(options, timeout=longer_than(options.timeout))
    return options


def remedy_for_lock(target: Target, *, can_wait: bool, waited: float = 0) -> tuple[str, list[list[str]]]:
    """Returns advice and commands for a locked stack. A lock is cleared only if nobody can be holding it."""
    stack, holders = target.stack, target.backend.lock_holders(target.name)
    if holders and all(holder is None or holder.is_dead_here() for holder in holders):
        nameless = "The lock's file names nobody, so its run died writing it."
        why = "Its run is dead." if any(holders) else nameless
        return why, [stack.argv("pulumi.unlock", "--yes"), [AGAIN]]
    commands = [_waiting_for_lock(waited)] if can_wait else []
    return target.backend.lock_advice(stack.command("pulumi.unlock")), commands


def _waiting_for_lock(waited: float) -> list[str]:
    return [AGAIN, *Options(lock_timeout=longer_than(waited)).as_flags()]


def _has_unreadable_lock(target: Target) -> bool:
    """Tells whether a lock file is damaged, on which Pulumi fails with no more than an error about JSON."""
    return None in (target.backend.lock_holders(target.name) or ())


def list_unshrinkable(log: EventLog) -> list[str]:
    said = log.diagnostics.by_resource
    return [urn for urn in said if CANNOT_SHRINK.search(said[urn])]


def advise_on_grown_claims(
    error: TasklibError,
    releases: Sequence[str],
    changed_config: Mapping[KeyPath, tuple[Any, Any]],
    connection: Connection,
    project: str,
) -> None:
    """Gets a rollback past a claim that has grown inside a Helm release, where no preview shows that.

    The next step keeps the size if a config key has it, and otherwise leaves the release out.
    """
    sizes = set()
    for deployed in connection.list_objects():
        if deployed.urn in releases and deployed.kind == CLAIM:
            client = connection.client_for(deployed.provider)
            claim = client.find(CLAIMS.path(deployed.namespace, deployed.name))
            sizes.add(text(claim, "spec", "resources", "requests", "storage"))
    flags = []
    for key, (_, now) in changed_config.items():
        if isinstance(now, str) and now in sizes:
            flags += ["--config", f"{spell_key(key, project)}={now}"]
    how = "This restores all but its size."
    if not flags:
        how = "This restores the rest. To take the chart back too, revert it in git but keep the size."
        flags = [word for urn in releases for word in ("--exclude", urn)]
    error.advice = f"A claim of {label_of(releases[0])} has grown, and cannot shrink. {how}"
    error.commands = [[AGAIN, *flags]]
