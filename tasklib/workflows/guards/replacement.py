"""The `replace` guard: a changed namespace or provider setting makes Pulumi replace what is running.

State shows only that this might happen, so a preview decides. A clean verdict is remembered for as long as
the same things are suspect, so that a stack with objects in several namespaces does not preview every time.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tasklib import files
from tasklib.errors import PulumiError, first_few
from tasklib.events import Step, Warn
from tasklib.pulumi.event_log import Change, EventLog
from tasklib.pulumi.state import HIDDEN, inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, label_of, name_of, type_of
from tasklib.workflows.connection import is_inline
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.overlay import provider_settings
from tasklib.workflows.session import Session
from tasklib.workflows.trial import trial_preview


def needs_preview(session: Session) -> bool:
    memo = _memo(session)
    return memo is not None and not memo.exists()


def check_replacements(session: Session, *, writes: bool) -> None:
    if not needs_preview(session):
        return
    if "replace" in session.options.allow:
        session.overridden.add("replace")
        session.runtime.emit(Warn("Not checking for replacements, because of --allow replace."))
        return
    session.runtime.emit(Step("Previewing, to see whether a namespace or provider setting has changed"))
    try:
        preview = trial_preview(session)
    except PulumiError as error:
        error.hint = f"{error.hint or ''} To go on without this preview: --allow replace".lstrip()
        raise
    if judge_preview(session, preview, writes=writes):
        remember_settings(session)


def judge_preview(session: Session, preview: EventLog, *, writes: bool) -> bool:
    """True if the preview shows no such replacement."""
    causes = {each.urn: cause for each in _replacements(preview) if (cause := _cause(session, preview, each))}
    if causes:
        labels = first_few(list(map(label_of, causes)))
        raise_objection(
            session,
            "replace",
            f"{len(causes)} resource{'s' * (len(causes) > 1)} would be replaced ({labels}), because "
            f"{' and '.join(dict.fromkeys(causes.values()))}.",
            _advice(session),
            writes=writes,
        )
    return not causes


def remember_settings(session: Session) -> None:
    if memo := _memo(session):
        with suppress(OSError):
            files.private_dir(memo.parent)
            memo.touch()


def _advice(session: Session) -> str:
    if session.connection.managed:
        move = session.stack.command("pulumi.set-kubeconfig")
        return f"Put the setting back or, if a provider recorded somebody's KUBECONFIG, run: {move}."
    return (
        f"Pulumi would use the context {session.connection.configured_context.name}. Switch to the one that "
        "the stack was deployed with, or put the setting back."
    )


def _memo(session: Session) -> Path | None:
    suspects = sorted(set(_suspects(session)))
    if not suspects:
        return None
    facts = [session.target.backend.label, session.target.name, session.connection.namespace, suspects]
    return files.cache_dir() / "previewed" / hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _suspects(session: Session) -> Iterator[str]:
    connection = session.connection
    for each in session.objects:
        follows_context = connection.is_ours(each.provider) or is_default_provider(each.provider)
        if follows_context and not each.external and each.namespace not in (None, connection.namespace):
            yield f"{each.urn} in {each.namespace}"
    configured = provider_settings(session)
    for provider in {each.provider for each in session.objects}:
        recorded = session.state.providers[provider]
        if is_default_provider(provider):
            for name in _differences(recorded, configured, same_kubeconfig=connection.managed):
                yield f"{name} from {recorded.get(name)} to {configured.get(name)}"
        elif not connection.is_ours(provider) and _may_follow_environment(recorded.get("kubeconfig")):
            child = session.environ | connection.child_environ()
            yield f"{provider} from {recorded.get('kubeconfig')} under {child.get('KUBECONFIG')}"


def _differences(old: dict[str, Any], new: dict[str, Any], *, same_kubeconfig: bool) -> list[str]:
    ignored = {"version", "pluginDownloadURL", "__internal", *(["kubeconfig"] if same_kubeconfig else [])}
    return sorted(name for name in (old.keys() | new.keys()) - ignored if old.get(name) != new.get(name))


def _may_follow_environment(kubeconfig: object) -> bool:
    return isinstance(kubeconfig, str) and kubeconfig != HIDDEN and not is_inline(kubeconfig)


def _replacements(preview: EventLog) -> Iterator[Change]:
    for each in preview.with_successors():
        if each.op in ("replace", "delete") and each.new and type_of(each.urn).startswith("kubernetes:"):
            yield each


def _cause(session: Session, preview: EventLog, change: Change) -> str | None:
    before, after = (metadata_of(each).get("namespace") for each in (change.old, change.new))
    if before != after == session.connection.namespace:
        return f"the namespace changed from {before} to {after}"
    if change.old.get("provider") == change.new.get("provider"):
        return None
    old, new = (provider_urn(each.get("provider", "")) for each in (change.old, change.new))
    names = ", ".join(_changed_settings(session, preview, old, new))
    whose = "the default provider" if is_default_provider(new) else f"the provider {name_of(new)}"
    return f"{whose} has another setting for {names}" if names else None


def _changed_settings(session: Session, preview: EventLog, old: str, new: str) -> list[str]:
    """A trial's own kubeconfig stands in for the generated one, so that difference is none."""
    connection = session.connection
    if is_default_provider(new):
        inputs, generated = provider_settings(session), connection.managed
    else:
        inputs = inputs_of(preview.changes[new].new) if new in preview.changes else {}
        generated = str(inputs.get("kubeconfig")).startswith(str(session.folder.path))
    recorded = session.state.providers.get(old, {})
    return _differences(recorded, inputs, same_kubeconfig=generated and connection.is_ours(old))
