"""Deploys an earlier release again: its program and plain config, with today's secrets and guards."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from tasklib.deploy.checkout import checked_out
from tasklib.deploy.deployment import Deployment
from tasklib.deploy.questions import Question
from tasklib.deploy.session import Session
from tasklib.errors import UsageError, first_few
from tasklib.events import Warn
from tasklib.results import Result
from tasklib.options import Options
from tasklib.releases.config import differences, holds_secret, restored, spell_key
from tasklib.releases.history import Release
from tasklib.stack.config import PLACEMENT_KEYS
from tasklib.stack.state import StateStore


def roll_back(
    session: Session, result: Result, release: Release, options: Options, question: Question | None = None
) -> None:
    if session.config.fetch_stored():
        raise UsageError(
            f"The backend keeps the config of {session.target.name}, so no earlier one can be laid over it.",
            "Restore the stack's ESC environment and revert the commit, then deploy with `pulumi.up`.",
        )
    rewrite = partial(restored, old=release.config, kept=PLACEMENT_KEYS)
    _warn_of_secrets(session, release, rewrite(session.config.resolve()).typed_config)
    with nullcontext(session.target) if options.config_only else checked_out(session, release) as target:
        # The passphrase is handed on, so that nobody is asked for it twice.
        target = replace(target, environ={**session.encryption.open().environ, **target.environ})
        with Session(
            session.stack, options, session.runtime, StateStore(target, session.runtime), rewrite
        ) as earlier:
            title = f"Rolling {target.name} back to release {release.number}"
            revision = None if options.config_only else release.stamp.revision
            Deployment(earlier, result, title, question, restores=release.key, revision=revision).carry_out()
    result.details["rolled_back_to"] = release.number


def _warn_of_secrets(session: Session, release: Release, config: dict[str, Any]) -> None:
    """`config` is what the rollback will run."""
    project, from_esc = session.target.project.name, session.config.open_imports().config
    differing = (
        path for path, (then, _) in differences(release.config, config).items() if holds_secret(then)
    )
    if keys := [spell_key(path, project) for path in differing if path[0] not in from_esc]:
        text = f"Release {release.number} may have had secrets in {first_few(keys, 10)}."
        hint = "Old secrets never come back, so these keys are as the stack file has them today, or missing."
        session.runtime.emit(Warn(text, hint))
