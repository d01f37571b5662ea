"""The `replace` guard. A changed namespace or provider setting makes Pulumi replace what is running."""

from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.errors import first_few
from tasklib.guards import legacy
from tasklib.guards.interface import Facts, Guard, Objection, PreviewNeed
from tasklib.pulumi.event_log import Change, EventLog
from tasklib.pulumi.stack_file import is_inline
from tasklib.pulumi.state import inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, label_of, name_of, type_of
from tasklib.redaction import HIDDEN


def check(facts: Facts) -> Iterator[Objection]:
    if not (preview := facts.preview) or not _applies(facts):
        return
    replaced = (each for each in preview.with_successors() if _is_replacement(each))
    if causes := {each.urn: cause for each in replaced if (cause := _cause(facts, preview, each))}:
        labels = first_few(list(map(label_of, causes)))
        yield Objection(
            f"{len(causes)} resource{'s' * (len(causes) > 1)} would be replaced ({labels}), because "
            f"{' and '.join(dict.fromkeys(causes.values()))}.",
            _advice(facts),
        )


def doubts(facts: Facts) -> Iterator[str]:
    """State can only raise a doubt, since it does not say who chose an object's namespace."""
    if not _applies(facts):
        return
    target, cluster = facts.target, facts.cluster
    for each in facts.objects:
        follows_context = cluster.is_ours(each.provider) or is_default_provider(each.provider)
        if (
            follows_context
            and not each.external
            and each.namespace not in (None, cluster.default_namespace())
        ):
            yield f"{each.urn} is in {each.namespace}, not {cluster.default_namespace()}"
    ambient = target.portable_kubeconfig if target.manages_kubeconfig else target.environ.get("KUBECONFIG")
    for provider in facts.providers_in_use:
        recorded = facts.state.providers[provider]
        if is_default_provider(provider):
            for name in _differences(recorded, facts.settings, generated=target.manages_kubeconfig):
                yield f"{name} goes from {recorded.get(name)} to {facts.settings.get(name)}"
        elif not cluster.is_ours(provider) and _may_follow_environment(recorded.get("kubeconfig")):
            yield f"{provider} recorded {recorded.get('kubeconfig')}, and KUBECONFIG is {ambient}"


def _applies(facts: Facts) -> bool:
    """A stack that is not on the portable kubeconfig has an objection of its own."""
    return facts.intent.runs_program and not any(legacy.check(facts))


def _advice(facts: Facts) -> str:
    if facts.target.manages_kubeconfig:
        move = facts.target.stack.command("pulumi.set-kubeconfig")
        return f"Put the setting back or, if a provider recorded somebody's KUBECONFIG, run: {move}."
    return (
        f"Pulumi would use the context {facts.cluster.configured_place().context}. Switch to the one that "
        "the stack was deployed with, or put the setting back."
    )


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], *, generated: bool) -> list[str]:
    ignored = {"version", "pluginDownloadURL", "__internal", *(["kubeconfig"] if generated else [])}
    return sorted(name for name in (old.keys() | new.keys()) - ignored if old.get(name) != new.get(name))


def _may_follow_environment(kubeconfig: object) -> bool:
    return isinstance(kubeconfig, str) and kubeconfig != HIDDEN and not is_inline(kubeconfig)


def _is_replacement(change: Change) -> bool:
    is_kubernetes = type_of(change.urn).startswith("kubernetes:")
    return change.op in ("replace", "delete") and bool(change.new) and is_kubernetes


def _cause(facts: Facts, preview: EventLog, change: Change) -> str | None:
    before, after = (metadata_of(each).get("namespace") for each in (change.old, change.new))
    if before != after == facts.cluster.default_namespace():
        return f"the namespace changed from {before} to {after}"
    if change.old.get("provider") == change.new.get("provider"):
        return None
    old, new = (provider_urn(each.get("provider", "")) for each in (change.old, change.new))
    if is_default_provider(new):
        whose, inputs, generated = "the default provider", facts.settings, facts.cluster.is_ours(old)
    else:
        whose, generated = f"the provider {name_of(new)}", False
        inputs = inputs_of(preview.changes[new].new) if new in preview.changes else {}
    names = _differences(facts.state.providers.get(old, {}), inputs, generated=generated)
    return f"{whose} has another setting for {', '.join(names)}" if names else None


PURPOSE = "whether a namespace or provider setting has changed"
GUARD = Guard("replace", check, preview=PreviewNeed(doubts, PURPOSE, required=True, remembered=True))
