"""`pulumi.name`, `pulumi.urns` and `pulumi.output` give answers that do not depend on the cluster."""

from tasklib.deploy.records import find_last_releases
from tasklib.deploy.session import Session, one_action
from tasklib.errors import UsageError, did_you_mean, first_few
from tasklib.events import Warn
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import secret_texts
from tasklib.redaction import Redactor
from tasklib.results import NameResult, OutputResult, UrnsResult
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
