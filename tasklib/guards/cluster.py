"""The `cluster` guard. Pulumi cannot see a different cluster behind an unchanged path, so we look."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from tasklib.errors import first_few
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.kube.objects import are_same
from tasklib.pulumi.objects import DeployedObject, deployed_releases
from tasklib.pulumi.state import PROVIDER_TYPE, inputs_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, label_of, name_of, type_of


def check_pin(facts: Facts) -> Iterator[Objection]:
    """Refuses a context that does not lead to the `server` in stacks.yaml."""
    context, server = facts.cluster.stage_place()
    declared = facts.target.stack.cluster
    if declared and declared.server and not same_server(declared.server, server):
        yield Objection(
            f"The context {context} leads to {server}, but the cluster {declared.name} is "
            f"pinned to {declared.server}.",
            "Correct your kubeconfig, or name the right context in stacks.local.yaml.",
        )


def check_unmanaged(facts: Facts) -> Iterator[Objection]:
    """Refuses a stack with `manage_kubeconfig: false` whose config or state leads to another cluster."""
    if facts.target.manages_kubeconfig:
        return
    cluster, defaults = facts.cluster, filter(is_default_provider, facts.providers_in_use)
    wanted = cluster.stage_place()
    for context, server in (cluster.configured_place(), *map(cluster.recorded_place, defaults)):
        if not same_server(server, wanted.server):
            yield Objection(
                f"Pulumi would use the context {context} ({server}), but this stage is "
                f"on {wanted.context} ({wanted.server}).",
                f"Set KUBECONFIG, or the stack's kubernetes:context, so that it leads to {wanted.context}.",
            )
            return


def check_objects(facts: Facts) -> Iterator[Objection]:
    """Refuses a cluster that has none of what the stack has deployed."""
    task = "pulumi.rollback" if facts.intent.rolls_back else "pulumi.up"
    remedy = f"this creates them again: {facts.target.stack.command(task)} --refresh --allow cluster"
    if facts.intent.rights == "delete":
        remedy = "it is safe to go on."
    for provider in facts.providers_in_use:
        if problem := _find_mismatch(facts, provider):
            yield Objection(
                f"{problem} It looks like another cluster.",
                "Check where the context leads. "
                f"If the cluster was rebuilt or the objects were deleted, {remedy}",
            )


def _find_mismatch(facts: Facts, provider: str) -> str | None:
    """Says what shows that the provider's cluster is not the one that state records.

    It goes by the UIDs in state. A Helm release has none, so then by the stamp, or else by Helm's record.
    """
    cluster = facts.cluster
    whose = "" if is_default_provider(provider) else f" for the provider {name_of(provider)}"
    own = [deployed for deployed in facts.objects if deployed.provider == provider]
    evidence = [deployed for deployed in own if _is_evidence(deployed)]
    releases = [release for release in deployed_releases(facts.state) if release.provider == provider]
    if evidence and (has_any := cluster.has_any(provider, evidence)) is not None:
        if has_any or (releases and _is_stamped_cluster(facts, provider)):
            return None
        lacks = f"has none of the objects that state records{whose}, such as {evidence[0].label}."
        return f"{cluster.find_server(provider)} {lacks}"
    if (is_same := _is_stamped_cluster(facts, provider)) is not None:
        server = cluster.find_server(provider)
        return None if is_same else f"{facts.target.name} was not deployed to {server}."
    agreements = {cluster.is_as_recorded(release) for release in releases}
    if agreements == {None}:  # Helm has no record here that we can read, so only the objects can tell.
        inside = [deployed for deployed in own if deployed.in_release]
        live = cluster.find(inside)
        agreements = {deployed not in live or bool(live[deployed]) for deployed in inside}
    if agreements != {False}:
        return None
    return f"{cluster.find_server(provider)} does not have {releases[0].label} as state records it{whose}."


def _is_stamped_cluster(facts: Facts, provider: str) -> bool | None:
    """Whether the provider leads to the cluster of the last stamp. None is for not known."""
    if not (is_default_provider(provider) or facts.cluster.is_ours(provider)):
        return None
    stamped = facts.revisions.find_stamped_landmarks()
    return are_same(stamped, facts.cluster.read_landmarks()) if stamped else None


def check_ambient(facts: Facts) -> Iterator[Objection]:
    """Refuses objects of a stack with `cluster: none` that would go to whichever cluster is current."""
    if facts.target.stack.cluster:
        return
    planned = {resource["urn"]: resource for resource in facts.changes.planned}
    in_state = [] if facts.intent.runs_program and not facts.removals else facts.state.resources
    ambient: list[str] = []
    settings: Mapping[str, Any]
    for resource in (*planned.values(), *in_state):
        provider = provider_urn(resource.get("provider") or "")
        if not provider or type_of(provider) != PROVIDER_TYPE:
            continue
        if resource["urn"] not in planned:
            settings = facts.state.providers.get(provider, {})
        elif is_default_provider(provider):
            settings = facts.settings
        else:
            settings = inputs_of(planned.get(provider, {}))
        if _follows_environment(facts, settings):
            ambient.append(label_of(resource["urn"]))
    if ambient:
        yield Objection(
            f"{facts.target.name} has `cluster: none`, so {first_few(list(dict.fromkeys(ambient)))} would be "
            "on whichever cluster is current in this shell.",
            "Give the stack a `cluster:` in stacks.yaml, or give its provider a `kubeconfig` in the program.",
        )


def _follows_environment(facts: Facts, settings: Mapping[str, Any]) -> bool:
    """Tells whether the shell chooses its cluster. The SDKs copy $KUBECONFIG into a provider with none."""
    is_from_esc = "KUBECONFIG" in (*facts.imports.files, *facts.imports.variables)
    if settings.get("renderYamlToDirectory") or is_from_esc or "KUBECONFIG" in facts.target.stack.env:
        return False
    return settings.get("kubeconfig") in (None, "", facts.target.environ.get("KUBECONFIG"))


def check_imports(facts: Facts) -> Iterator[Objection]:
    """Refuses an ESC environment that chooses the cluster.

    Pulumi ESC beats the caller's variables, so it could send Pulumi to a cluster that we never look at.
    """
    if facts.target.manages_kubeconfig and (found := list(_choices_of_cluster(facts))):
        yield Objection(
            f"An ESC environment of {facts.target.name} sets {' and '.join(found)}, which wins over the "
            "cluster in stacks.yaml.",
            "Take that out of the environment, or set `manage_kubeconfig: false` in stacks.yaml.",
        )


def _choices_of_cluster(facts: Facts) -> Iterator[str]:
    """Names what ESC sets that chooses a cluster. The stack's own `kubernetes:kubeconfig` beats ESC's."""
    imports, portable = facts.imports, facts.target.portable_kubeconfig
    if "KUBECONFIG" in imports.files or imports.variables.get("KUBECONFIG", portable) != portable:
        yield "KUBECONFIG"
    for name in ("context", "cluster"):
        value = imports.config.get(f"kubernetes:{name}")
        is_in_force = value and value == facts.settings.get(name)
        if is_in_force and (name == "cluster" or value != facts.cluster.stage_place().context):
            yield f"kubernetes:{name}"


def same_server(one: str, other: str) -> bool:
    def parts(server: str) -> tuple[object, ...]:
        url = urlsplit(server)
        return url.scheme, url.netloc.lower().removesuffix(":443"), url.path.rstrip("/")

    return parts(one) == parts(other)


def _is_evidence(deployed: DeployedObject) -> bool:
    """Tells whether the object's absence would mean anything. A Job with a TTL is meant to vanish."""
    vanishes = deployed.kind == "Job" and "ttlSecondsAfterFinished" in str(deployed.recorded.get("spec"))
    return bool(deployed.uid) and not vanishes


PIN = Guard("cluster", check_pin, "place")
IMPORTS = Guard("cluster", check_imports, "place")
UNMANAGED = Guard("cluster", check_unmanaged, "place")
OBJECTS = Guard("cluster", check_objects, "place")
AMBIENT = Guard("cluster", check_ambient, "changes", needs_cluster=False)
