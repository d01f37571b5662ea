"""`pulumi.rollback`, and the rollback that follows a failed `up`."""

from collections.abc import Sequence
from dataclasses import replace

from tasklib.deploy.next_steps import spelled
from tasklib.deploy.questions import question_for
from tasklib.deploy.records import read_releases
from tasklib.deploy.release_config import with_plain_parts
from tasklib.deploy.rollback import roll_back
from tasklib.deploy.session import Session
from tasklib.deploy.undo import say_what_git_holds
from tasklib.errors import AGAIN, UP, NotReady, Refused, TasklibError, UsageError
from tasklib.events import Warn
from tasklib.results import Result
from tasklib.options import Options
from tasklib.releases.history import Release, before_current, last_ready

#: These overrides are about the place. Those that accept a loss were given for the failed update alone.
INHERITED_OVERRIDES = ("cluster", "rights")
INHERITED_OPTIONS = ("timeout", "settle", "strict", "fail_fast", "lock_timeout", "spans_clusters")


def rollback(session: Session, result: Result) -> None:
    options, runtime, name = session.options, session.runtime, session.target.name
    if options.to is not None and not options.to.isdecimal():
        raise UsageError(f"--to takes the number of a release, not {options.to!r}.", _see_history(session))
    question = question_for(session.target, options, runtime, "Roll it back?")
    wanted = f"release {options.to}" if options.to else "the last ready release"
    if runtime.would(
        f"find {wanted} in the history of {name}",
        *([] if options.config_only else ["check out its commit in a temporary folder"]),
        "deploy its plain config with today's secrets, and verify that, as pulumi.up would",
    ):
        return
    session.state.require()
    releases = read_releases(session)
    release = with_plain_parts(session, _choose(session, releases))
    question = question and replace(
        question, text=f"{name} is protected. Return to release {release.number}?"
    )
    try:
        roll_back(session, result, release, options, question)
    except TasklibError as error:
        _aim_at(error, release)
        raise
    say_what_git_holds(session, result, release, releases)


def why_no_way_back(session: Session) -> str | None:
    """Is None if the record shows a release that could be restored."""
    if not session.releases.are_recorded:
        return "this stack keeps no record of releases"
    entries = session.releases.read_record().releases if session.state.read().resources else ()
    ready = [each for each in entries if each.verdict == "ready"]
    if not ready:
        return "there is no ready release to return to"
    if ready[-1].dirty or not ready[-1].commit:
        return "the last ready release was not deployed from a clean git commit"
    return None


def roll_back_after(session: Session, result: Result, failure: TasklibError) -> None:
    """The failure stays the run's error, and gains how the rollback went."""
    options = Options(
        **{name: getattr(session.options, name) for name in INHERITED_OPTIONS},
        allow=[each for each in session.options.allow if each in INHERITED_OVERRIDES],
    )
    session.runtime.emit(Warn(failure.message))
    second, release = Result("rollback"), None
    try:
        releases = read_releases(session)
        if (release := last_ready(releases)) is None:
            raise Refused("Pulumi's history has no ready release.", _see_history(session))
        release = with_plain_parts(session, release)
        roll_back(session, second, release, options)
    except TasklibError as error:
        _aim_at(error, release)
        error.commands = spelled(error.commands, session.stack, "pulumi.rollback", options)
        result.details["rollback"] = {"ok": False, "error": {"message": error.message, "hint": error.hint}}
        failure.message += f" The rollback failed too: {error.message}"
        failure.hint, failure.commands = error.hint, error.commands
    else:
        result.details |= {"rolled_back_to": release.number, "rollback": {"ok": True, "error": None}}
        result.outputs, result.secrets = second.outputs, [*result.secrets, *second.secrets]
        failure.message += f" Rolled back to release {release.number}, which is ready."
        if isinstance(failure, NotReady):  # Its advice was about objects that have now gone back.
            failure.hint = "Mend the cause above or, if it only needed more time, raise --timeout."
            failure.commands = [[UP]]
        say_what_git_holds(session, result, release, releases)


def _choose(session: Session, releases: Sequence[Release]) -> Release:
    name, wanted = session.target.name, session.options.to
    if wanted is None:
        if release := last_ready(before_current(releases)):
            return release
        hint = f"Choose one yourself with --to N. {_see_history(session)}"
        raise Refused(f"{name} has no earlier release that is known to have been ready.", hint)
    release = next((each for each in releases if each.number == int(wanted)), None)
    if release is None:
        raise UsageError(f"{name} has no release {wanted}.", _see_history(session))
    if release.verdict != "ready":
        session.runtime.emit(Warn(f"Release {release.number} is not known to have been ready."))
    return release


def _aim_at(error: TasklibError, release: Release | None) -> None:
    """Without --to, trying again would go further back."""
    for command in error.commands:
        if release and {AGAIN, UP} & set(command):
            command += ["--to", str(release.number)]


def _see_history(session: Session) -> str:
    return f"`{session.stack.command('pulumi.history')}` lists the releases."
