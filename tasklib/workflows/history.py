"""`pulumi.history` lists a stack's releases, and `pulumi.compare` shows how two stages differ."""

from tasklib.config.stack import Stack
from tasklib.deploy.records import read_releases
from tasklib.deploy.session import Session, one_action
from tasklib.events import Warn
from tasklib.git import Repository
from tasklib.options import Options
from tasklib.pulumi.config_keys import spell_key
from tasklib.redaction import HIDDEN
from tasklib.releases.config import blanked, differences
from tasklib.results import ComparedCommit, CompareResult, HistoryResult
from tasklib.runtime import Runtime


@one_action("read the history of {}, and its record in the cluster")
def history(session: Session, result: HistoryResult) -> None:
    session.state.require()
    releases = read_releases(session)
    numbers = {release.key: release.number for release in releases}
    for release in reversed(releases):
        row = session.releases.as_row(release)
        row["rolled_back_to"] = numbers.get(release.stamp.restores or "")
        result.releases.append(row)


@one_action("compare the config and the last release of {} with those of the other stage")
def compare(session: Session, result: CompareResult, other: Stack) -> None:
    configs, commits = [], []
    options = Options(spans_clusters=other.cluster != session.stack.cluster)
    with Session(other, options, session.runtime) as second:
        for side in (session, second):
            configs.append(side.config.resolve().config)
            last = next(reversed(read_releases(side)), None)
            commits.append(last.commit if last else None)
            result.stages.append(
                {"stage": side.stack.stage, "release": side.releases.as_row(last) if last else None}
            )
    result.config = [
        {
            "key": spell_key(key, session.target.project.name),
            "values": [blanked(value, HIDDEN) for value in values],
        }
        for key, values in differences(*configs).items()
    ]
    stages = session.stack.stage, other.stage
    result.commits = _commits_between(session.releases.repository, session.runtime, stages, commits)


def _commits_between(
    repository: Repository, runtime: Runtime, stages: tuple[str, str], commits: list[str | None]
) -> list[ComparedCommit] | None:
    """Is None if git cannot tell."""
    one, other = commits
    if not (one and other):
        return None
    if not (repository.obtain(one) and repository.obtain(other) and repository.join(one, other)):
        text = f"The commits between {one[:8]} and {other[:8]} are not here, and could not be fetched."
        runtime.emit(Warn(text))
        return None
    return [
        {"commit": commit, "subject": subject, "only_in": stage}
        for stage, since, until in ((stages[0], other, one), (stages[1], one, other))
        for commit, subject in repository.list_commits(since, until)
    ]
