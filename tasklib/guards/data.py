"""The `data` guard. Data goes only with `--allow data`, or with a destroy."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from shlex import quote
from typing import Any, NamedTuple

from tasklib.errors import first_few, first_lines
from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.guards.live import LiveCluster
from tasklib.helm.upgrades import outlives_uninstall
from tasklib.kube.claims import WORKLOADS, list_mounted, list_templated, starts_empty, was_bound
from tasklib.kube.fields import group_of, text
from tasklib.kube.objects import CLAIM, CONTAINERS, DEFINITION, VOLUMES, LiveObject, keys_of
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.objects import DeployedObject, ObjectKey, deployed_releases
from tasklib.pulumi.removals import Removal, Resource, find_alias, is_generator
from tasklib.pulumi.selectors import matching_objects
from tasklib.pulumi.state import RELEASE_TYPE, has_fixed_name, inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, kind_of, label_of, name_of, type_of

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
    if kept := [_with_holder(loss, label) for loss in losses for label in loss.kept]:
        yield refuse_kept(kept)
    if foreign := [loss for loss in losses if loss.foreign]:
        lines = [_with_holder(loss, label) for loss in foreign for label in loss.foreign + loss.stray]
        yield Objection(
            f"This would delete objects that are not this stack's alone:{first_lines(lines, LISTED)}",
            "Remove those from that stack first. Or leave what is shared in the cluster: deploy "
            f"{first_few([label_of(loss.removal.urn) for loss in foreign])} with `retain_on_delete=True`.",
        )
    if unasked := [loss for loss in losses if loss.is_unasked]:
        lines = [_describe(loss.removal, loss.data + loss.declared) for loss in unasked]
        steps = [step for loss in unasked for step in _advise(facts, loss.removal, bool(loss.data))]
        yield Objection(
            f"This would lose what the program still wants:{first_lines(lines, LISTED)}",
            f"To keep it:{first_lines(list(dict.fromkeys(steps)), LISTED)}",
        )
    asked = [loss for loss in losses if not (loss.kept or loss.foreign or loss.is_unasked)]
    if lines := [_with_holder(loss, label) for loss in asked for label in loss.data + loss.stray]:
        message = f"This deletes data:{first_lines(list(dict.fromkeys(lines)), LISTED)}"
        if facts.intent.runs_program:
            yield Objection(
                message,
                "If the program should still have it, check that this checkout is up to date. To take it out "
                "of the stack but keep it in the cluster, first deploy it with `retain_on_delete=True`.",
            )
        else:
            advice = "To have that refused, list it under `keep:` in stacks.yaml."
            yield Objection(message, advice, stops="no run")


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


def holds_data(cluster: LiveCluster, deployed: DeployedObject) -> bool:
    """Whether data may go with the object. A namespace counts unseen, as looking takes many requests."""
    if deployed.kind in (*VOLUMES, "Namespace"):
        return True
    contents, is_complete = cluster.list_contents(deployed) if _may_hold(deployed) else ((), True)
    return bool(contents) or (deployed.kind == DEFINITION and not is_complete)


def _may_hold(deployed: DeployedObject) -> bool:
    """Tells whether other objects may go with it. A StatefulSet or an operator's resource may own claims."""
    group = group_of(deployed.api_version)
    is_custom = "." in group and not group.endswith(".k8s.io")
    return is_custom or deployed.kind in (*CONTAINERS, "StatefulSet")


def _losses(facts: Facts) -> Iterator[Loss]:
    removals = {removal.urn for removal in facts.removals}
    # An object with a generated name is nobody else's, and its successor is another object.
    at_stake = {removal.urn for removal in facts.removals if has_fixed_name(removal.resource)}
    at_stake |= {
        deployed.urn for deployed in facts.objects if deployed.kind in VOLUMES or _may_hold(deployed)
    }
    going = defaultdict(list)
    for deployed in facts.objects:
        if deployed.urn in removals and deployed.urn in at_stake:
            going[deployed.urn].append(deployed)
    if not going:
        return
    own = {*facts.destroyed_too, *keys_of([*facts.objects, *deployed_releases(facts.state)])}
    live = facts.cluster.find([deployed for objects in going.values() for deployed in objects])
    wanted = {deployed.urn for deployed in facts.objects if not deployed.outlives_stack} - removals
    for removal in facts.removals:
        loss = Loss(removal, [], [], [], [], [])
        for deployed in going.get(removal.urn, ()):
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
    """Tells whether a release's object lives on as a resource, as when the release becomes a v4 Chart."""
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
            if is_data:
                loss.data.append(content.label)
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
    return defined == (group_of(other.api_version), other.kind)


def _outlives_release(facts: Facts, deployed: DeployedObject) -> bool:
    """Tells whether an uninstall spares it. That deletes by name all that the manifest does not keep."""
    if not deployed.in_release:
        return False
    release = next(release for release in deployed_releases(facts.state) if release.urn == deployed.urn)
    manifest = facts.cluster.read_manifest(release)
    return bool(manifest) and not any(
        listed.key == deployed.key and not outlives_uninstall(listed.recorded) for listed in manifest
    )


def _never_bound(removal: Removal, found: LiveObject | None) -> bool:
    """Tells whether it is a claim that failed to come up. Correcting one replaces it, and loses nothing."""
    is_waiting = found and found.kind == CLAIM and not was_bound(found)
    return bool(is_waiting and removal.resource.get("initErrors"))


def _with_holder(loss: Loss, label: str) -> str:
    is_itself = label.partition("/")[0] == kind_of(loss.removal.urn)
    return label if is_itself else f"{label}, with {label_of(loss.removal.urn)}"


def _describe(removal: Removal, lost: Sequence[str]) -> str:
    """Says why a resource would go although nobody asked for it."""
    label, labels = label_of(removal.urn), first_few(list(dict.fromkeys(lost)), 5)
    if not removal.successor:
        return f"{label} has left the program, and takes with it {labels}"
    if removal.change.reason:
        return f"{label} has to be installed anew, since {removal.change.reason}. That deletes {labels}"
    if removal.change.op == "replace":
        fields = f" for a change of {first_few(removal.change.fields)}" if removal.change.fields else ""
        return f"{label} is replaced{fields}, which deletes {labels}"
    first = "applies it again" if removal.collides else "makes a new one"
    return f"{label} has moved or has a new name, so Pulumi {first}, and then deletes {labels}"


def _advise(facts: Facts, removal: Removal, has_data: bool) -> Iterator[str]:
    """Yields the steps that keep what the removal would lose."""
    label, new, urn = label_of(removal.urn), removal.successor, quote(removal.urn)
    if not new:
        yield f"Put {label} back. To leave it in the cluster, deploy it once with `retain_on_delete=True`."
    elif removal.change.reason:
        upgrade = f"{facts.target.stack.command('pulumi.run')} -- up --yes"
        by_hand = "Do the work of those hooks by hand, delete any that failed"
        yield f"{by_hand}, and upgrade it as it is: {upgrade}"
    elif removal.asked and removal.collides:
        yield f"Use our own flag, which deletes {label} before it makes it again: --replace {urn}"
    elif removal.change.op == "replace" and removal.collides and not has_data:
        yield f"Give {label} the option `delete_before_replace=True`."
    elif removal.change.op == "replace":
        asking = "" if new["type"] == RELEASE_TYPE else f" If its data may go: --replace {urn} --allow data"
        yield f"Take back the change that replaces {label}.{asking}"
    elif any(resource["urn"] == new["urn"] for resource in facts.state.resources):
        forget = f"{facts.target.stack.command('pulumi.run')} -- state delete --yes {urn}"
        yield f"State also has that object as {label_of(new['urn'])}. Forget the old one: {forget}"
    else:
        yield from _keep_urn(facts.changes, removal)
        yield from _keep_name(removal.resource, new)


def _keep_urn(changes: ChangeSet, removal: Removal) -> Iterator[str]:
    holder, alias = find_alias(removal, changes)
    before, after = removal.resource.get("parent", ""), holder.get("parent", "")
    giving = f"Give {label_of(holder['urn'])} the option aliases=[{_quoted(alias)}]"
    if holder is not removal.successor or not is_generator(after):
        yield giving
        return
    has_left = before in changes.by_urn and changes.by_urn[before].op == "delete"
    if not (before == after or (has_left and type_of(before) == type_of(after))):
        yield f"{giving}, through a transform on {label_of(after)}"
        return
    if (prefix := _prefix(removal.resource)) != _prefix(holder):
        yield f"Set `resourcePrefix` of {label_of(after)} to {_quoted(prefix)}"
    # A child's URN has the types of its ancestors, but not their names.
    if before.split("::")[2] != after.split("::")[2]:
        aliases = f"aliases=[Alias(parent={_quoted(before)})]"
        yield f"Give {label_of(after)} a transform that gives its children {aliases}"


def _keep_name(old: Resource, new: Resource) -> Iterator[str]:
    """Advises on a new name that the program chose, which replaces the object in spite of an alias."""
    before, after = metadata_of(old), metadata_of(new)
    if not has_fixed_name(new) or all(before.get(key) == after.get(key) for key in ("name", "namespace")):
        return
    was, now = old.get("parent", ""), new.get("parent", "")
    is_renamed_chart = is_generator(now) and kind_of(now) == "Chart" and name_of(was) != name_of(now)
    if is_renamed_chart and name_of(now) in str(after.get("name")) and name_of(was) in old["id"]:
        yield f"Set `name` of {label_of(now)} to {_quoted(name_of(was))}, as its objects are named after it"
    else:
        yield f"Keep {old['id']} as the name of {label_of(new['urn'])} in the cluster"


def _prefix(child: Resource) -> str:
    """Gives the prefix of a child that is named `prefix:namespace/name`. The name may hold a colon too."""
    return name_of(child["urn"]).removesuffix(metadata_of(child).get("name", "")).rpartition(":")[0]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def check_claims(facts: Facts) -> Iterator[Objection]:
    """Refuses to move a workload from a claim that has data to one that starts empty."""
    for workload, left in find_uprooted(facts).items():
        yield Objection(
            f"{workload.label} would come back on new, empty claims, without the data on {first_few(left)}.",
            "Keep its name and those of its claims. A StatefulSet's claim template cannot change, so to grow "
            "a claim, take that change back and edit the claim itself.",
        )


def find_uprooted(facts: Facts) -> dict[DeployedObject, list[str]]:
    """Finds the workloads that would come back on empty claims, each with the claims that it would leave."""
    updated = {change.old["urn"]: change.new for change in facts.changes.changing if change.op == "update"}
    successors = updated | {removal.urn: removal.successor for removal in facts.removals}
    uprooted = {}
    for workload in facts.objects:
        successor = successors.get(workload.urn)
        is_own_workload = workload.kind in WORKLOADS and not workload.in_release
        if successor and is_own_workload and (left := _list_left(facts, workload, inputs_of(successor))):
            uprooted[workload] = left
    return uprooted


def _list_left(facts: Facts, workload: DeployedObject, successor: Mapping[str, Any]) -> list[str]:
    def as_claims(names: set[str], namespace: str | None) -> set[DeployedObject]:
        model = DeployedObject("", workload.provider, "v1", CLAIM, "", namespace)
        return {replace(model, name=name) for name in names}

    before = as_claims(list_mounted(workload.recorded), workload.namespace)
    after = as_claims(list_mounted(successor), text(successor, "metadata", "namespace") or workload.namespace)
    if not (before - after and after - before):
        return []
    live = facts.cluster.find(list(before ^ after))
    made = dict(list_templated(successor))
    for change in facts.changes.changing:
        if kind_of(change.urn) == CLAIM and change.op in ("create", "replace"):
            made[metadata_of(change.new).get("name", "")] = inputs_of(change.new)
    is_fresh = any(
        not live.get(claim) and claim.name in made and starts_empty(made[claim.name])
        for claim in after - before
    )
    # A claim that we may not look at counts as holding data.
    empty = {claim for claim, found in live.items() if not (found and was_bound(found))}
    return sorted(claim.name for claim in before - after - empty) if is_fresh else []


GUARD = Guard("data", check, "changes")
CLAIMS = Guard("data", check_claims, "changes")
