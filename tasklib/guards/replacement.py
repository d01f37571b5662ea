"""The `replace` guard. A changed namespace or provider setting makes Pulumi replace what is running."""

from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.errors import counted, first_few
from tasklib.guards import legacy
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.objects import CONTAINERS
from tasklib.pulumi.changes import Change
from tasklib.pulumi.stack_file import is_inline
from tasklib.pulumi.state import inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, label_of, name_of, type_of
from tasklib.redaction import HIDDEN


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to replace resources because a namespace or a provider's setting has changed."""
    if not _applies(facts):
        return
    replaced = [change for change in facts.changes.with_successors() if _is_replacement(change)]
    if causes := {change.urn: cause for change in replaced if (cause := _cause(facts, change))}:
        labels = first_few([label_of(urn) for urn in causes])
        yield Objection(
            f"{counted(len(causes), 'resource')} would be replaced ({labels}), because "
            f"{' and '.join(dict.fromkeys(causes.values()))}.",
            _advice(facts),
        )


def check_containers(facts: Facts) -> Iterator[Objection]:
    """Refuses to replace a Namespace or a CRD, since every object that it holds would go."""
    for deployed in facts.objects:
        if deployed.urn in facts.replacing and deployed.kind in CONTAINERS and not deployed.outlives_stack:
            message = f"Replacing {deployed.label} deletes every object that it holds, whoever made it."
            yield Objection(message, "Select those objects instead.")


def may_replace(facts: Facts) -> bool:
    """Whether state differs from today's namespace or settings. It serves tasks that have no change set."""
    if not _applies(facts):
        return False
    target, cluster = facts.target, facts.cluster
    for deployed in facts.objects:
        follows_context = cluster.is_ours(deployed.provider) or is_default_provider(deployed.provider)
        is_elsewhere = deployed.namespace not in (None, cluster.default_namespace())
        if follows_context and is_elsewhere and not deployed.external:
            return True
    for provider in facts.providers_in_use:
        recorded = facts.state.providers[provider]
        if is_default_provider(provider):
            if _differences(recorded, facts.settings, generated=target.manages_kubeconfig):
                return True
        elif not cluster.is_ours(provider) and _may_follow_environment(recorded.get("kubeconfig")):
            return True
    return False


def _applies(facts: Facts) -> bool:
    """Leaves out a stack that is not on the portable kubeconfig, which has an objection of its own."""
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


def _cause(facts: Facts, change: Change) -> str | None:
    before, after = (metadata_of(side).get("namespace") for side in (change.old, change.new))
    if before != after == facts.cluster.default_namespace():
        return f"the namespace changed from {before} to {after}"
    if change.old.get("provider") == change.new.get("provider"):
        return None
    old, new = (provider_urn(side.get("provider", "")) for side in (change.old, change.new))
    if is_default_provider(new):
        whose, inputs, generated = "the default provider", facts.settings, facts.cluster.is_ours(old)
    else:
        whose, generated = f"the provider {name_of(new)}", False
        inputs = inputs_of(facts.changes.by_urn[new].new) if new in facts.changes.by_urn else {}
    names = _differences(facts.state.providers.get(old, {}), inputs, generated=generated)
    return f"{whose} has another setting for {', '.join(names)}" if names else None


GUARD = Guard("replace", check, "changes")
CONTAINER = Guard("replace", check_containers, "changes")
