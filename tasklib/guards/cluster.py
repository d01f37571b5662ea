"""The `cluster` guard. Pulumi cannot see a different cluster behind an unchanged path, so we look."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.urn import is_default_provider, name_of


def check_pin(facts: Facts) -> Iterator[Objection]:
    context, server = facts.cluster.stage_place()
    declared = facts.target.stack.cluster
    if declared and declared.server and not same_server(declared.server, server):
        yield Objection(
            f"The context {context} leads to {server}, but the cluster {declared.name} is "
            f"pinned to {declared.server}.",
            "Correct your kubeconfig, or name the right context in stacks.local.yaml.",
        )


def check_unmanaged(facts: Facts) -> Iterator[Objection]:
    """With `manage_kubeconfig: false`, the stack's own config and state must lead to the stage's cluster."""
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
    for provider in facts.providers_in_use:
        objects = [
            deployed for deployed in facts.objects if deployed.provider == provider and _is_evidence(deployed)
        ]
        if objects and (server := facts.cluster.server_without(provider, objects)):
            whose = "" if is_default_provider(provider) else f" for the provider {name_of(provider)}"
            yield Objection(
                f"{server} has none of the objects that state records{whose}, such as {objects[0].label}. "
                "It looks like another cluster.",
                "Check where the context leads. If the cluster was "
                "rebuilt or the objects were deleted, this creates them again: "
                f"{facts.target.stack.command('pulumi.up')} --refresh --allow cluster",
            )


def check_imports(facts: Facts) -> Iterator[Objection]:
    """Pulumi ESC beats the caller's variables, so it could send Pulumi to a cluster that we never look at."""
    if facts.target.manages_kubeconfig and (found := list(_choices_of_cluster(facts))):
        yield Objection(
            f"An ESC environment of {facts.target.name} sets {' and '.join(found)}, which wins over the "
            "cluster in stacks.yaml.",
            "Take that out of the environment, or set `manage_kubeconfig: false` in stacks.yaml.",
        )


def _choices_of_cluster(facts: Facts) -> Iterator[str]:
    """Its `kubernetes:kubeconfig` is not among them, since the stack's own config lies over that."""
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
    """A Job with a TTL is meant to vanish, so its absence proves nothing."""
    vanishes = deployed.kind == "Job" and "ttlSecondsAfterFinished" in str(deployed.recorded.get("spec"))
    return bool(deployed.uid) and not vanishes


PIN = Guard("cluster", check_pin, "place")
IMPORTS = Guard("cluster", check_imports, "place")
UNMANAGED = Guard("cluster", check_unmanaged, "place")
OBJECTS = Guard("cluster", check_objects, "place")
