"""Deploys an earlier release again: its program and plain config, with today's secrets and guards."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tasklib.advice.next_steps import advise_on_grown_claims, list_unshrinkable, spelled, with_more_time
from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import Question, question_for
from tasklib.deploy.request import resolve
from tasklib.deploy.session import Session
from tasklib.errors import (
    AGAIN,
    UP,
    AccessError,
    NotReady,
    Overtaken,
    Refused,
    TasklibError,
    UsageError,
    first_few,
)
from tasklib.events import Note, Warn
from tasklib.guards.interface import DEPLOY
from tasklib.options import Options
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.stack_file import spell_key
from tasklib.pulumi.urn import label_of
from tasklib.releases.checkout import Checkout, ProgramLost
from tasklib.releases.config import differences, holds_secret, restored
from tasklib.releases.history import (
    Release,
    is_unfinished_rollback,
    list_ways_back,
    list_ways_back_from_failure,
)
from tasklib.releases.undo import Undo, list_kept_keys
from tasklib.results import DeployResult, error_text
from tasklib.runtime import Action
from tasklib.stack.target import Target

ROLL_BACK = replace(DEPLOY, rolls_back=True)
#: An override that accepts a loss was given for the failed update alone. These are not of that kind.
INHERITED_OVERRIDES = ("cluster", "preflight", "rights", "rollback")
INHERITED_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "lock_timeout", "spans_clusters")


def inherit_options(failed: Options) -> Options:
    """Gives what an automatic rollback takes over from the options of the run that has failed."""
    return Options(
        **{name: getattr(failed, name) for name in INHERITED_OPTIONS},
        allow=[name for name in failed.allow if name in INHERITED_OVERRIDES],
    )


class Rollback:
    def __init__(self, session: Session, result: DeployResult) -> None:
        self._session, self._result = session, result
        self._see_history = f"`{session.stack.command('pulumi.history')}` lists the releases."

    def as_action(self) -> Action:
        """Gives the rollback that `pulumi.rollback` asks for."""
        session, options = self._session, self._session.options
        if options.to is not None and not options.to.isdecimal():
            raise UsageError(f"--to takes the number of a release, not {options.to!r}.", self._see_history)
        question = question_for(session.target, options, session.runtime, "Roll it back?")
        wanted = f"release {options.to}" if options.to else "the last ready release"
        steps = [] if options.config_only else [Action("check out its commit in a temporary folder")]
        steps.append(
            Action("deploy its plain config with today's secrets, and verify that, as pulumi.up would")
        )
        description = f"take the stack's lease, and find {wanted} in the history of {session.target.name}"
        return Action(description, partial(self._run, question), outline=lambda: steps)

    def why_impossible(self) -> str | None:
        """Says why no release could be restored. Is None if the record shows one that could."""
        releases = self._session.releases
        if not releases.are_recorded:
            return "this stack keeps no record of releases"
        entries = releases.read_record().releases if self._session.state.read().resources else ()
        ready = [entry for entry in entries if entry.verdict == "ready"]
        if not ready:
            return "there is no ready release to return to"
        if ready[-1].dirty or not ready[-1].commit:
            return "the last ready release was not deployed from a clean git commit"
        return None

    def offer(self) -> None:
        """Gives the result of a failed deploy the command that goes back, if one surely would."""
        with suppress(TasklibError):
            ways_back = list_ways_back_from_failure(self._read_history())
            if release := self._find_restorable(ways_back):
                flags = [] if release is ways_back[0] else ["--to", str(release.number)]
                self._result.rollback_command = self._session.stack.argv("pulumi.rollback", *flags)

    def follow(self, failure: TasklibError) -> None:
        """Rolls back a failed deploy, under its lease. The failure's message gains how that went."""
        session, result = self._session, self._result
        options = inherit_options(session.options)
        second = DeployResult("rollback")
        try:
            session.hold.is_current()  # An `on_failure` hook has given another run time to overtake this one.
            history = self._read_history()
            if not (ways_back := list_ways_back_from_failure(history)):
                failure.add_advice("Nothing was rolled back, since no ready release differs from this one.")
                return
            session.runtime.emit(Warn(failure.message))
            failure.message += "" if failure.message.endswith(".") else "."  # Another sentence follows.
            self._restore(ways_back[0], history, options, second, is_automatic=True)
        except TasklibError as error:
            commands = error.commands or ([[AGAIN]] if isinstance(error, AccessError) else [])
            error.commands = spelled(
                commands, session.stack, "pulumi.rollback", with_more_time(options, error)
            )
            result.rollback = {"ok": False, "error": error_text(error)}
            if isinstance(error, Overtaken):
                error.message = f"{failure.message} {error.message}"
                raise
            failure.message += f" The rollback failed too: {error.message}"
            failure.advice, failure.commands = error.advice, error.commands
            return
        finally:
            result.actions += [f"to roll back, {description}" for description in second.actions]
        result.rolled_back_to, result.rollback = second.rolled_back_to, {"ok": True, "error": None}
        result.outputs, result.secrets = second.outputs, [*result.secrets, *second.secrets]
        result.undo, result.left_alone = second.undo, second.left_alone
        failure.message += f" Rolled back to release {second.rolled_back_to}, which is ready."
        if isinstance(failure, NotReady):  # Its advice was about objects that have now gone back.
            failure.advice = "Mend the cause above or, if it only needed more time, raise --timeout."
            failure.commands = [[UP]]
        elif any(row["op"] == "delete" and _is_named(row["urn"], failure) for row in second.resources):
            failure.advice, failure.commands = "Mend the cause above.", [[UP]]

    @contextmanager
    def telling_what_runs(self) -> Iterator[None]:
        """However the task ends, its result says which release runs now."""
        try:
            yield
        finally:
            session = self._session
            # A run that was refused the stack, or its cluster, must not go there for this.
            with session.runtime.cancellation.shielded(), suppress(TasklibError):
                if session.hold.was_asked_for and session.state.read().resources:
                    session.state.has_moved()
                    if running := session.releases.read_latest(session.releases.read_record()):
                        self._result.running = session.releases.as_row(running)

    def _run(self, question: Question | None) -> None:
        session = self._session
        session.state.require()
        with self.telling_what_runs(), session.holding(ROLL_BACK):
            history = self._read_history()
            release = self._choose(history)
            session.hold.commit()  # After another run's update, this choice might be the wrong one.
            text = f"{session.target.name} is protected. Return to release {release.number}?"
            self._restore(
                release, history, session.options, self._result, question=question and Question(text)
            )

    def _read_history(self) -> list[Release]:
        """Lists the releases. Raises without their verdicts, which would look like having none ready."""
        releases = self._session.releases
        return releases.read_history(releases.read_record_as_user())

    def _choose(self, history: Sequence[Release]) -> Release:
        name, wanted = self._session.target.name, self._session.options.to
        if wanted is None:
            if ways_back := list_ways_back(history):
                return ways_back[0]
            hint = f"Choose one yourself with --to N. {self._see_history}"
            raise Refused(f"{name} has no earlier release that was ready and differs from what runs.", hint)
        release = next((release for release in history if release.number == int(wanted)), None)
        if release is None:
            raise UsageError(f"{name} has no release {wanted}.", self._see_history)
        if release.verdict != "ready":
            self._session.runtime.emit(Warn(f"Release {release.number} is not known to have been ready."))
        return release

    def _find_restorable(self, releases: Sequence[Release]) -> Release | None:
        repository = self._session.releases.repository
        return next(
            (
                release
                for release in releases
                if release.is_restorable and repository.obtain(str(release.commit))
            ),
            None,
        )

    def _restore(
        self,
        release: Release,
        history: Sequence[Release],
        options: Options,
        result: DeployResult,
        *,
        question: Question | None = None,
        is_automatic: bool = False,
    ) -> None:
        session, current = self._session, history[-1]
        if session.config.fetch_stored():
            raise UsageError(
                f"The backend keeps the config of {session.target.name}, so an earlier one cannot be used.",
                "Restore the stack's ESC environment and revert the commit, then deploy with `pulumi.up`.",
            )
        kept = list_kept_keys(release, session.config, session.target.project.name)
        rewrite = partial(restored, old=release.config, kept=kept)
        self._warn_of_secrets(release, rewrite(session.config.resolve()).typed_config)
        deployment = None
        try:
            with self._open_program(release, options) as target:
                # The passphrase is handed on, so that nobody is asked for it twice.
                target = replace(target, environ={**session.encryption.open().environ, **target.environ})
                request = replace(
                    resolve(target, options, "up", "up", ROLL_BACK, question),
                    restores=release,
                    is_unfinished=not current.succeeded or is_unfinished_rollback(current),
                    is_automatic=is_automatic or options.is_automatic,
                )
                deployment = Deployment(session.derive(target, options, rewrite), request, result)
                deployment.run()
        except ProgramLost as error:
            self._offer_another(error, release, history)
            raise
        except TasklibError as error:
            if deployment and (failed := list_unshrinkable(deployment.log)):
                advise_on_grown_claims(
                    error,
                    failed,
                    differences(release.config, current.config),
                    session.connect(),
                    session.target.project.name,
                )
            if deployment:
                _advise_on_hooks(error, deployment.log)
            for command in error.commands:
                # Without --to, trying again would go further back.
                if (AGAIN in command or UP in command) and "--to" not in command:
                    command += ["--to", str(release.number)]
            raise
        result.rolled_back_to = release.number
        text, result.undo = Undo(session.config, session.releases, release).explain()
        if text:
            session.runtime.emit(Note(text))

    def _offer_another(self, error: ProgramLost, lost: Release, history: Sequence[Release]) -> None:
        config_only = ["--to", str(lost.number), "--config-only"]
        error.advice = (
            f"`{' '.join(config_only)}` deploys that release's config with the program that is here now."
        )
        earlier = [release for release in list_ways_back(history) if release.number < lost.number]
        if release := self._find_restorable(earlier):
            error.add_advice(f"Release {release.number} is the newest ready one that can be restored whole.")
            error.commands = [[AGAIN, "--to", str(release.number)]]
        elif lost.config != history[-1].config:
            error.commands = [[AGAIN, *config_only]]

    def _open_program(self, release: Release, options: Options) -> AbstractContextManager[Target]:
        session = self._session
        if options.config_only:
            return nullcontext(session.target)
        former = session.releases.read_record().former_projects
        checkout = Checkout(session.target, release, session.releases.repository, session.cli.open(), former)
        return checkout.open(session.folder.new_path("checkout").resolve())

    def _warn_of_secrets(self, release: Release, config: dict[str, Any]) -> None:
        """Names the release's secrets that `config`, which the rollback will run, does not have."""
        project, from_esc = self._session.target.project.name, self._session.config.open_imports().config
        paths = [
            path for path, (then, _) in differences(release.config, config).items() if holds_secret(then)
        ]
        if keys := [spell_key(path, project) for path in paths if path[0] not in from_esc]:
            text = f"Release {release.number} may have had secrets in {first_few(keys, 10)}."
            hint = (
                "Old secrets never come back, so these keys are as the stack file has them today, or missing."
            )
            self._session.runtime.emit(Warn(text, hint))


def _is_named(urn: str, failure: TasklibError) -> bool:
    return any(urn in command for command in failure.commands)


def _advise_on_hooks(error: TasklibError, log: EventLog) -> None:
    """Takes away the advice to try again if an old chart's hook has failed, since it would fail again."""
    said = log.diagnostics.by_resource
    if failed := [label_of(urn) for urn in said if "pre-upgrade hooks failed" in said[urn]]:
        error.advice = (
            f"To Helm a rollback is an upgrade, so the old hook of {first_few(failed)} ran again, and its "
            "objects have not gone back. `helm rollback` runs no upgrade hook. Or revert the change in git "
            "but keep today's hook, and deploy that. --exclude restores the rest."
        )
        error.commands = []
