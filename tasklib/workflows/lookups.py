"""`pulumi.name`, `.urns`, `.output`, `.history` and `.compare` answer a question, and change nothing."""

from tasklib.config.stack import Stack
from tasklib.deploy.records import find_last_releases, read_releases
from tasklib.deploy.session import Session, one_action
from tasklib.errors import UsageError, did_you_mean, first_few
from tasklib.events import Warn
from tasklib.git import Repository
from tasklib.options import Options
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.stack_file import spell_key
from tasklib.pulumi.state import secret_texts
from tasklib.redaction import HIDDEN, Redactor
from tasklib.releases.config import blanked, differences
from tasklib.results import ComparedCommit, CompareResult, HistoryResult, NameResult, OutputResult, UrnsResult
from tasklib.runtime import Runtime
from tasklib.stack.credentials import to_mask


def name(session: Session, result: NameResult) -> None:
    result.backend = session.target.backend.label


@one_action("read the state of {}")
def urns(session: Session, result: UrnsResult, match: str | None = None) -> None:
    catalog = Catalog(session.state.require().resources)
    entries = catalog.entries if match is None else catalog.matches(match) or catalog.resolve(match)
    result.resources = [
        {
            "selector": catalog.shortest(entry),
            "type": entry.type,
            "id": entry.live_names[-1] if entry.live_names else None,
            "urn": entry.urn,
        }
        for entry in entries
    ]


@one_action("read the state of {}")
def output(
    session: Session, result: OutputResult, key: str | None = None, show_secrets: bool = False
) -> None:
    state = session.state.require()
    state = session.encryption.decrypt_state() if show_secrets else state
    outputs = state.outputs(reveal=show_secrets)
    if key is not None and key not in outputs:
        hint = did_you_mean(key, outputs) or f"It has: {', '.join(outputs) or 'none'}."
        raise UsageError(f"{session.target.name} has no output {key!r}.", hint)
    result.outputs = outputs if key is None else {key: outputs[key]}
    last = find_last_releases([session.stack] if state.resources else [], session.runtime).get(
        session.stack.ref
    )
    result.key, result.verdict = key, last.verdict if last else None
    if last and last.is_bad:
        text = f"The last release, {last.describe()}, is {last.verdict}, so these outputs may never have run."
        session.runtime.emit(Warn(text, f"`{session.stack.command('pulumi.history')}` lists the releases."))
    if show_secrets:
        marked = secret_texts([state.wrapped_outputs[name] for name in result.outputs])
        result.secrets = to_mask(
            [*marked, *session.secret_values.find_in(result.outputs)], session.target.environ
        )
    else:
        _hide_plain_secrets(result, session.secret_values.redactor_for(result.outputs), session.runtime)


def _hide_plain_secrets(result: OutputResult, redactor: Redactor, runtime: Runtime) -> None:
    """Pulumi hides only the outputs that the program has marked as secret."""
    if obstacle := redactor.find_obstacle():
        text = f"Cannot check whether these outputs repeat a secret of the config. {obstacle.message}"
        runtime.emit(Warn(text, obstacle.hint))
    plain = result.outputs
    result.outputs = {name: redactor.hide_in_value(value) for name, value in plain.items()}
    if leaky := [name for name in plain if plain[name] != result.outputs[name]]:
        text = (
            f"The program exports a secret as plain text in {first_few(leaky)}, so state has it unencrypted."
        )
        runtime.emit(Warn(text, "Read it as a secret in the program. --show-secrets prints it."))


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
    """Lists the commits that only one of the stages runs. Returns None if git cannot tell."""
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
