"""The `data` guard. Data goes only with `--allow data`, or with a destroy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tasklib.errors import first_few, first_lines
from tasklib.guards import moves
from tasklib.guards.interface import ClusterView, Facts, Guard, Objection
from tasklib.helm.policy import outlives_uninstall
from tasklib.kube.claims import was_bound
from tasklib.kube.objects import CLAIM, CONTAINERS, DEFINITION, VOLUMES, LiveObject, keys_of
from tasklib.pulumi.objects import DeployedObject, ObjectKey, deployed_releases
from tasklib.pulumi.removals import Removal
from tasklib.pulumi.selectors import matching_objects
from tasklib.pulumi.state import has_fixed_name, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, kind_of, label_of

LISTED = 20


class Loss(NamedTuple):
    """What goes with one resource. Each list holds labels."""

    removal: Removal
    data: list[str]
    #: These objects are another stack's.
    foreign: list[str]
    #: The program still declares these objects, or will under another URN.
    declared: list[str]
    #: These objects belong to no stack.
    stray: list[str]
    #: `keep:` lists these objects, which state need not have, such as a StatefulSet's claims.
    kept: list[str]

    @property
    def is_unasked(self) -> bool:
        return bool(self.declared or (self.data and not self.removal.asked))


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to delete data, what takes data with it, or an object that another stack has too."""
    losses = list(_losses(facts))
    if kept := [f"{label}{_within(loss, label)}" for loss in losses for label in loss.kept]:
        yield refuse_kept(kept)
    if foreign := [loss for loss in losses if loss.foreign]:
        lines = [f"{label}{_within(loss, label)}" for loss in foreign for label in loss.foreign + loss.stray]
        yield Objection(
            f"This would delete objects that are not this stack's alone:{first_lines(lines, LISTED)}",
            "Remove those from that stack first. Or leave what is shared in the cluster: deploy "
            f"{first_few([label_of(loss.removal.urn) for loss in foreign])} with `retain_on_delete=True`.",
        )
    unasked = [loss for loss in losses if loss.is_unasked]
    if unasked:
        lines = [moves.describe(loss.removal, loss.data + loss.declared) for loss in unasked]
        steps = (moves.advise(facts, loss.removal, bool(loss.data)) for loss in unasked)
        advice = list(dict.fromkeys(chain.from_iterable(steps)))
        yield Objection(
            f"This would lose what the program still wants:{first_lines(lines, LISTED)}",
            f"To keep it:{first_lines(advice, LISTED)}",
        )
    asked = [loss for loss in losses if not (loss.kept or loss.foreign or loss.is_unasked)]
    if lines := [f"{label}{_within(loss, label)}" for loss in asked for label in loss.data + loss.stray]:
        message = f"This deletes data:{first_lines(list(dict.fromkeys(lines)), LISTED)}"
        if not facts.intent.runs_program:
            yield Objection(
                message, "To have that refused, list it under `keep:` in stacks.yaml.", stops="no run"
            )
            return
        yield Objection(
            message,
            "If the program should still have it, check that this checkout is up to date. To take it out of "
            "the stack but keep it in the cluster, first deploy it with `retain_on_delete=True`.",
        )


def list_endangered(facts: Facts) -> set[str]:
    """Gives the URNs of the resources whose removal would take data, or something that is not theirs."""
    return {
        loss.removal.urn for loss in _losses(facts) if loss.data or loss.kept or loss.foreign or loss.stray
    }


def refuse_kept(lines: Sequence[str]) -> Objection:
    return Objection(
        f"This would delete or replace what `keep:` lists:{first_lines(lines, LISTED)}",
        "If it has moved, give it its old URN as an alias. If it may go, take it out of `keep:` in "
        "stacks.yaml.",
    )


def holds_data(cluster: ClusterView, deployed: DeployedObject) -> bool:
    """Whether data may go with the object. A namespace counts unseen, as looking takes many requests."""
    if deployed.kind in (*VOLUMES, "Namespace"):
        return True
    contents, is_complete = cluster.list_contents(deployed) if _may_hold(deployed) else ((), True)
    return bool(contents) or (deployed.kind == DEFINITION and not is_complete)


def _holders(facts: Facts) -> set[str]:
    return {deployed.urn for deployed in facts.objects if deployed.kind in VOLUMES or _may_hold(deployed)}


def _may_hold(deployed: DeployedObject) -> bool:
    """Besides containers, a StatefulSet or an operator's resource may own claims."""
    group = deployed.api_version.rpartition("/")[0]
    is_custom = "." in group and not group.endswith(".k8s.io")
    return is_custom or deployed.kind in (*CONTAINERS, "StatefulSet")


def _losses(facts: Facts) -> Iterator[Loss]:
    holding, going = _holders(facts), defaultdict(list)
    # An object with a generated name is nobody else's, and its successor is another object.
    urns = {
        removal.urn
        for removal in facts.removals
        if removal.urn in holding or has_fixed_name(removal.resource)
    }
    for deployed in (deployed for deployed in facts.objects if deployed.urn in urns):
        going[deployed.urn].append(deployed)
    if not going:
        return
    own = {*facts.destroyed_too, *keys_of([*facts.objects, *deployed_releases(facts.state)])}
    live = facts.cluster.find([deployed for objects in going.values() for deployed in objects])
    wanted = {
        deployed.urn for deployed in facts.objects if not (deployed.external or deployed.outlives_stack)
    }
    wanted -= {removal.urn for removal in facts.removals}
    for removal in (removal for removal in facts.removals if removal.urn in going):
        loss = Loss(removal, [], [], [], [], [])
        for deployed in going[removal.urn]:
            found = live.get(deployed)
            # If the cluster cannot tell, state's word stands.
            if (found or deployed not in live) and not _outlives_release(facts, deployed):
                _add_object(facts, loss, deployed, found)
                if _may_hold(deployed):
                    _add_contents(facts, loss, deployed, own, wanted)
        yield loss


def _add_object(facts: Facts, loss: Loss, deployed: DeployedObject, found: LiveObject | None) -> None:
    if loss.removal.collides or (deployed.in_release and _is_declared(facts, deployed, found)):
        loss.declared.append(deployed.label)
    if deployed.kind in VOLUMES and not _never_bound(loss.removal, found):
        loss.data.append(deployed.label)
    if found and found.is_shared(facts.field_managers) and found.key not in facts.destroyed_too:
        loss.foreign.append(deployed.label)


def _is_declared(facts: Facts, deployed: DeployedObject, found: LiveObject | None) -> bool:
    """A release's object may live on as a resource, as when the release becomes a `helm.sh/v4:Chart`."""
    keys = {found.key} if found else set(keys_of([deployed]))
    for change in facts.changes.by_urn.values():
        if kind_of(change.urn) != deployed.kind or not change.new.get("custom") or change.op == "read":
            continue
        metadata, both = metadata_of(change.new), {provider_urn(change.new["provider"]), deployed.provider}
        is_here = len(both) == 1 or all(map(is_default_provider, both))
        if is_here and (deployed.kind, metadata.get("namespace"), metadata.get("name")) in keys:
            return True
    return False


def _add_contents(
    facts: Facts, loss: Loss, holder: DeployedObject, own: set[ObjectKey], wanted: set[str]
) -> None:
    contents, is_complete = facts.cluster.list_contents(holder)
    if not is_complete and holder.kind in CONTAINERS:
        loss.data.append("whatever you may not list")
    inside = [
        replace(
            holder,
            api_version=content.api_version,
            kind=content.kind,
            name=content.name,
            namespace=content.key[1],
        )
        for content in contents
        if content.kind in VOLUMES or not content.is_incidental
    ]
    loss.kept.extend(deployed.label for deployed in matching_objects(facts.target.stack.keep, inside))
    for content in contents:
        is_data = content.kind in VOLUMES or holder.kind != "Namespace"
        if content.key in own or content.release in own:
            loss.data.extend([content.label] * is_data)
        elif content.is_deployed:
            loss.foreign.append(content.label)
        elif is_data:
            loss.data.append(content.label)
        elif not content.is_incidental:
            loss.stray.append(content.label)
    # Whoever destroys or replaces a container expects its contents to go.
    removal = loss.removal
    if facts.intent.runs_program and not (removal.asked and removal.successor) and not removal.collides:
        loss.declared.extend(
            deployed.label for deployed in facts.objects if deployed.urn in wanted and holds(holder, deployed)
        )


def holds(holder: DeployedObject, other: DeployedObject) -> bool:
    """Whether state shows that deleting the one object deletes the other."""
    if holder.kind == "Namespace":
        return other.namespace == holder.name and other.kind != "Namespace"
    spec = holder.recorded.get("spec") if holder.kind == DEFINITION else None
    defined = (spec.get("group"), spec.get("names", {}).get("kind")) if isinstance(spec, dict) else None
    return defined == (other.api_version.rpartition("/")[0], other.kind)


def _outlives_release(facts: Facts, deployed: DeployedObject) -> bool:
    """An uninstall deletes by name what the manifest has and does not mark to be kept, whoever owns it."""
    if not deployed.in_release:
        return False
    release = next(release for release in deployed_releases(facts.state) if release.urn == deployed.urn)
    manifest = facts.cluster.read_manifest(release)
    return bool(manifest) and not any(
        listed.key == deployed.key and not outlives_uninstall(listed.recorded) for listed in manifest
    )


def _never_bound(removal: Removal, found: LiveObject | None) -> bool:
    """Correcting a claim that failed to come up replaces it, and loses nothing."""
    is_waiting = found and found.kind == CLAIM and not was_bound(found)
    return bool(is_waiting and removal.resource.get("initErrors"))


def _within(loss: Loss, label: str) -> str:
    is_itself = label.partition("/")[0] == kind_of(loss.removal.urn)
    return "" if is_itself else f", with {label_of(loss.removal.urn)}"


GUARD = Guard("data", check, "changes")
