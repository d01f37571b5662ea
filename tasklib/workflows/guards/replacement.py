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
from tasklib.events import Step, Warn
from tasklib.pulumi.event_log import Change, EventLog
from tasklib.pulumi.state import HIDDEN, provider_urn, unwrap
from tasklib.pulumi.urn import is_default_provider, label_of, name_of
from tasklib.workflows.connection import is_inline
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.overlay import provider_settings
from tasklib.workflows.session import Session
from tasklib.workflows.trial import trial_preview

NAMED = 3


def check_replacements(session: Session, *, writes: bool) -> None:
    memo = _memo(session)
    if memo is None or memo.exists():
        return
    if "replace" in session.options.allow:
        session.overridden.add("replace")
        session.runtime.emit(Warn("Not checking for replacements, because of --allow replace."))
        return
    session.runtime.emit(Step("Previewing, to see whether a namespace or provider setting has changed"))
    if judge_preview(session, trial_preview(session), writes=writes):
        remember_settings(session)


def judge_preview(session: Session, preview: EventLog, *, writes: bool) -> bool:
    """True if the preview shows no such replacement."""
    causes = {urn: cause for urn, each in preview.changes.items() if (cause := _cause(session, each))}
    if causes:
        labels = ", ".join(map(label_of, list(causes)[:NAMED])) + (", …" if len(causes) > NAMED else "")
        raise_objection(
            session,
            "replace",
            f"{len(causes)} resource{'s' * (len(causes) > 1)} would be replaced ({labels}), because "
            f"{' and '.join(dict.fromkeys(causes.values()))}.",
            "Put the setting back or, if a provider recorded somebody's KUBECONFIG, run: "
            f"{session.stack.command('pulumi.set-kubeconfig')}.",
            writes=writes,
        )
    return not causes


def remember_settings(session: Session) -> None:
    if memo := _memo(session):
        with suppress(OSError):
            files.private_dir(memo.parent)
            memo.touch()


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
            yield from _changed_settings(recorded, configured, connection.managed)
        elif not connection.is_ours(provider) and _may_follow_environment(recorded.get("kubeconfig")):
            child = session.environ | connection.child_environ()
            yield f"{provider} from {recorded.get('kubeconfig')} under {child.get('KUBECONFIG')}"


def _changed_settings(recorded: dict[str, Any], configured: dict[str, Any], managed: bool) -> Iterator[str]:
    ignored = {"version", "pluginDownloadURL", "__internal", *(["kubeconfig"] if managed else [])}
    for name in (recorded.keys() | configured.keys()) - ignored:
        if recorded.get(name) != configured.get(name):
            yield f"{name} from {recorded.get(name)} to {configured.get(name)}"


def _may_follow_environment(kubeconfig: object) -> bool:
    return isinstance(kubeconfig, str) and kubeconfig != HIDDEN and not is_inline(kubeconfig)


def _cause(session: Session, change: Change) -> str | None:
    if change.op != "replace" or not change.old.get("type", "").startswith("kubernetes:"):
        return None
    before, after = _namespace(change.old), _namespace(change.new)
    if before != after == session.connection.namespace:
        return f"the namespace changed from {before} to {after}"
    if change.old.get("provider") != change.new.get("provider"):
        provider = provider_urn(change.new.get("provider", ""))
        whose = (
            "the default provider" if is_default_provider(provider) else f"the provider {name_of(provider)}"
        )
        return f"the settings of {whose} changed"
    return None


def _namespace(resource: Any) -> object:
    inputs = unwrap(resource.get("inputs") or {})
    metadata = inputs.get("metadata")
    return (metadata if isinstance(metadata, dict) else inputs).get("namespace")
