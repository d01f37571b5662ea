"""Deploys an earlier release again: its program and plain config, with today's secrets and guards."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from tasklib.advice.next_steps import spelled
from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import Question, question_for
from tasklib.deploy.records import read_releases
from tasklib.deploy.request import resolve
from tasklib.deploy.session import Session
from tasklib.errors import AGAIN, UP, NotReady, Overtaken, Refused, TasklibError, UsageError, first_few
from tasklib.events import Warn
from tasklib.guards.interface import DEPLOY
from tasklib.options import Options
from tasklib.pulumi.config_keys import spell_key
from tasklib.releases.checkout import Checkout
from tasklib.releases.config import differences, holds_secret, restored
from tasklib.releases.history import Release, before_current, last_ready
from tasklib.releases.undo import Undo
from tasklib.results import DeployResult, error_text
from tasklib.runtime import Action
from tasklib.stack.config import PLACEMENT_KEYS
from tasklib.stack.target import Target

ROLL_BACK = replace(DEPLOY, rolls_back=True)
#: These overrides are about the place. Those that accept a loss were given for the failed update alone.
INHERITED_OVERRIDES = ("cluster", "rights")
INHERITED_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "lock_timeout", "spans_clusters")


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
        """Is None if the record shows a release that could be restored."""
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

    def follow(self, failure: TasklibError) -> None:
        """Rolls back a failed deploy, under its lease. The failure's message gains how that went."""
        session, result = self._session, self._result
        options = Options(
            **{name: getattr(session.options, name) for name in INHERITED_OPTIONS},
            allow=[name for name in session.options.allow if name in INHERITED_OVERRIDES],
        )
        session.runtime.emit(Warn(failure.message))
        second = DeployResult("rollback")
        try:
            history = read_releases(session)
            if (release := last_ready(history)) is None:
                raise Refused("Pulumi's history has no ready release.", self._see_history)
            release = self._restore(release, options, None, second)
        except TasklibError as error:
            error.commands = spelled(error.commands, session.stack, "pulumi.rollback", options)
            result.rollback = {"ok": False, "error": error_text(error)}
            if isinstance(error, Overtaken):
                error.message = f"{failure.message} {error.message}"
                raise
            failure.message += f" The rollback failed too: {error.message}"
            failure.advice, failure.commands = error.advice, error.commands
            return
        finally:
            result.actions += [f"to roll back, {description}" for description in second.actions]
        result.rolled_back_to, result.rollback = release.number, {"ok": True, "error": None}
        result.outputs, result.secrets = second.outputs, [*result.secrets, *second.secrets]
        failure.message += f" Rolled back to release {release.number}, which is ready."
        if isinstance(failure, NotReady):  # Its advice was about objects that have now gone back.
            failure.advice = "Mend the cause above or, if it only needed more time, raise --timeout."
            failure.commands = [[UP]]
        self._explain_undo(release, history)

    def _run(self, question: Question | None) -> None:
        session = self._session
        session.state.require()
        with session.holding(ROLL_BACK):
            history = read_releases(session)
            release = self._choose(history)
            session.hold.commit()  # After another run's update, this choice might be the wrong one.
            text = f"{session.target.name} is protected. Return to release {release.number}?"
            release = self._restore(release, session.options, question and Question(text), self._result)
        self._explain_undo(release, history)

    def _choose(self, history: Sequence[Release]) -> Release:
        name, wanted = self._session.target.name, self._session.options.to
        if wanted is None:
            if release := last_ready(before_current(history)):
                return release
            hint = f"Choose one yourself with --to N. {self._see_history}"
            raise Refused(f"{name} has no earlier release that is known to have been ready.", hint)
        release = next((release for release in history if release.number == int(wanted)), None)
        if release is None:
            raise UsageError(f"{name} has no release {wanted}.", self._see_history)
        if release.verdict != "ready":
            self._session.runtime.emit(Warn(f"Release {release.number} is not known to have been ready."))
        return release

    def _restore(
        self, release: Release, options: Options, question: Question | None, result: DeployResult
    ) -> Release:
        """Deploys the release, and returns it with all that could be found of its config."""
        session = self._session
        if session.config.fetch_stored():
            raise UsageError(
                f"The backend keeps the config of {session.target.name}, so an earlier one cannot be used.",
                "Restore the stack's ESC environment and revert the commit, then deploy with `pulumi.up`.",
            )
        release = session.releases.with_plain_parts(release, session.config.find(), session.setup.open_keyed)
        rewrite = partial(restored, old=release.config, kept=PLACEMENT_KEYS)
        self._warn_of_secrets(release, rewrite(session.config.resolve()).typed_config)
        try:
            with self._open_program(release, options) as target:
                # The passphrase is handed on, so that nobody is asked for it twice.
                target = replace(target, environ={**session.encryption.open().environ, **target.environ})
                request = replace(resolve(target, options, "up", "up", ROLL_BACK, question), restores=release)
                Deployment(session.derive(target, options, rewrite), request, result).run()
        except TasklibError as error:
            for command in error.commands:
                if {AGAIN, UP} & set(command):  # Without --to, trying again would go further back.
                    command += ["--to", str(release.number)]
            raise
        result.rolled_back_to = release.number
        return release

    def _open_program(self, release: Release, options: Options) -> AbstractContextManager[Target]:
        session = self._session
        if options.config_only:
            return nullcontext(session.target)
        checkout = Checkout(session.target, release, session.releases.repository, session.cli.open())
        return checkout.open(session.folder.new_path("checkout").resolve())

    def _warn_of_secrets(self, release: Release, config: dict[str, Any]) -> None:
        """`config` is what the rollback will run."""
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

    def _explain_undo(self, release: Release, history: Sequence[Release]) -> None:
        session = self._session
        undo = Undo(session.target, session.config, session.releases, release, session.options.config_only)
        self._result.undo = undo.explain(history, session.runtime)
