"""`pulumi.history` lists a stack's releases, and `pulumi.compare` shows how two stages differ."""

from typing import Any

from tasklib.config.stack import Stack
from tasklib.deploy.records import read_releases
from tasklib.deploy.session import Session
from tasklib.events import Warn
from tasklib.results import Result
from tasklib.options import Options
from tasklib.redaction import HIDDEN
from tasklib.releases.config import blanked, differences, spell_key
from tasklib.releases.history import Release


def history(session: Session, result: Result) -> None:
    if session.runtime.would(f"read the history of {session.target.name}, and its record in the cluster"):
        return
    session.state.require()
    releases = read_releases(session)
    numbers = {each.key: each.number for each in releases}
    result.details["releases"] = [
        _describe(session, each) | {"rolled_back_to": numbers.get(each.stamp.restores or "")}
        for each in reversed(releases)
    ]


def compare(session: Session, result: Result, other: Stack) -> None:
    project = session.target.project.name
    if session.runtime.would(
        f"compare the config and the last releases of {session.stack.ref} and {other.ref}"
    ):
        return
    with Session(
        other, Options(spans_clusters=other.cluster != session.stack.cluster), session.runtime
    ) as second:
        sides = (session, second)
        configs = [each.config.resolve().config for each in sides]
        last = [next(reversed(read_releases(each)), None) for each in sides]
        described = [release and _describe(each, release) for each, release in zip(sides, last, strict=True)]
    stages = (session.stack.stage, other.stage)
    result.details["stages"] = [
        {"stage": stage, "release": each} for stage, each in zip(stages, described, strict=True)
    ]
    result.details["config"] = [
        {
            "key": spell_key(key, project),
            "values": [blanked(each, HIDDEN) for each in values],
        }
        for key, values in differences(*configs).items()
    ]
    result.details["commits"] = _commits_between(
        session, stages, [each.commit if each else None for each in last]
    )


def _describe(session: Session, release: Release) -> dict[str, Any]:
    return {
        "number": release.number,
        "time": release.time,
        "by": release.stamp.by,
        "commit": release.commit,
        "dirty": release.stamp.revision.dirty,
        "version": session.releases.version_of(release),
        "verdict": release.verdict,
    }


def _commits_between(
    session: Session, stages: tuple[str, str], commits: list[str | None]
) -> list[dict[str, str]] | None:
    """Is None if git cannot tell."""
    repository, (one, other) = session.releases.repository, commits
    if not (one and other):
        return None
    if not (repository.obtain(one) and repository.obtain(other) and repository.join(one, other)):
        text = f"The commits between {one[:8]} and {other[:8]} are not here, and could not be fetched."
        session.runtime.emit(Warn(text))
        return None
    return [
        {"commit": commit, "subject": subject, "only_in": stage}
        for stage, since, until in ((stages[0], other, one), (stages[1], one, other))
        for commit, subject in repository.list_commits(since, until)
    ]
