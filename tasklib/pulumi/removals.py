"""Finds what a preview would delete, and whether the program asked for that or only moved the resource."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tasklib.pulumi.changes import Change, ChangeSet
from tasklib.pulumi.state import State, inputs_of, metadata_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, kind_of, name_of, type_of

Resource = Mapping[str, Any]
GENERATORS = ("kubernetes:helm.sh/v4:", "kubernetes:yaml/v2:", "kubernetes:kustomize/v2:")


@dataclass(frozen=True)
class Removal:
    #: This is the resource as state holds it.
    resource: Resource
    change: Change
    #: It was taken out of the program, destroyed, or named by --replace.
    asked: bool
    #: This resource takes its place, under the same URN or another.
    successor: Resource = field(default_factory=dict)
    #: The successor is the very same object, so deleting the old one leaves neither.
    collides: bool = False

    @property
    def urn(self) -> str:
        return str(self.resource["urn"])


def find_removals(
    state: State, changes: ChangeSet, settings: Mapping[str, Any], replacing: Collection[str] = ()
) -> list[Removal]:
    """Lists what would be deleted. `settings` are the default provider's, which a preview does not show."""
    deployed, found = {resource["urn"] for resource in state.resources}, {}
    by_name = defaultdict(list)
    created: dict[str, dict[str, Resource]] = defaultdict(dict)
    for change in changes.by_urn.values():
        is_written = change.op == "create" or (change.op != "read" and change.urn in deployed)
        if is_written and change.new.get("custom"):
            by_name[_kind(change.urn), metadata_of(change.new).get("name")].append(change.new)
        if change.op == "create":
            created[_kind(change.urn)][change.urn] = change.new
    for old, change in _deletions(state, changes):
        namesakes = by_name[_kind(old["urn"]), old["id"].rpartition("/")[2]]
        twin = next((new for new in namesakes if _is_in_place_of(old, new, state, changes, settings)), None)
        if change.op == "replace":
            asked = change.forced or change.urn in replacing
            # Only our own --replace deletes the object first. Pulumi's, or a taint, would delete it last.
            collides = bool(twin) and change.deletes_last and change.urn not in replacing
            found[old["urn"]] = Removal(old, change, asked, change.new, collides)
        else:
            found[old["urn"]] = Removal(old, change, not twin, twin or {}, collides=bool(twin))
        if twin:
            created[_kind(old["urn"])].pop(twin["urn"], None)
    for dropped in [removal for removal in found.values() if removal.asked and not removal.successor]:
        candidates = created[_kind(dropped.urn)]
        if like := next((urn for urn, new in candidates.items() if _is_like(dropped.resource, new)), None):
            found[dropped.urn] = replace(dropped, asked=False, successor=candidates.pop(like))
    return list(found.values())


def find_alias(removal: Removal, changes: ChangeSet) -> tuple[Resource, str]:
    """Finds the outermost new resource whose alias reaches the successor, and the URN that it had."""
    old, new, by_urn = removal.resource, removal.successor, changes.by_urn
    found = new, old["urn"]
    while (was := by_urn.get(old.get("parent", ""))) and (now := by_urn.get(new.get("parent", ""))):
        name, prefix = name_of(new["urn"]), name_of(now.urn)
        # This is how Pulumi derives a child's alias from its parent's.
        inherited = name_of(was.urn) + name.removeprefix(prefix) if name.startswith(prefix) else name
        follows = inherited == name_of(old["urn"]) and old["type"] == new["type"]
        if (was.op, now.op) != ("delete", "create") or not follows:
            break
        old, new = was.old, now.new
        if not is_generator(now.urn):
            found = new, old["urn"]
    return found


def is_generator(urn: str) -> bool:
    """Whether the provider declares this component's children. Pulumi 3.215 and older drop its aliases."""
    return bool(urn) and type_of(urn).startswith(GENERATORS)


def is_deletable(resource: Resource) -> bool:
    """Whether something real goes when Pulumi deletes the resource from state."""
    token = resource["type"]
    is_patch = token.startswith("kubernetes:") and token.endswith("Patch")
    stays = resource.get("external") or resource.get("retainOnDelete") or is_patch
    return bool(resource.get("custom") and resource.get("id")) and not (stays or token.startswith("pulumi:"))


def _deletions(state: State, changes: ChangeSet) -> Iterator[tuple[Resource, Change]]:
    """Yields each resource that goes, with its change. An alias changes its URN, so its ID decides."""
    by_id = defaultdict(list)
    for resource in filter(is_deletable, state.resources):
        by_id[_kind(resource["urn"]), resource["id"]].append(resource)
    # A replacement under an alias is two changes, and the one that knows the new resource must win.
    for change in sorted(changes.by_urn.values(), key=lambda step: bool(step.new)):
        if change.op in ("delete", "replace"):
            same_id = by_id[_kind(change.urn), change.old.get("id")]
            aliased = same_id[:1] if change.op == "replace" and len(same_id) == 1 else []
            same_urn = [resource for resource in same_id if resource["urn"] == change.old["urn"]]
            for resource in same_urn or aliased:
                yield resource, change


def _kind(urn: str) -> str:
    """Gives the type without its version, since every version of a kind holds the same objects."""
    token = type_of(urn)
    return f"{token.partition('/')[0]}:{kind_of(urn)}" if token.startswith("kubernetes:") else token


def _is_in_place_of(
    old: Resource, new: Resource, state: State, changes: ChangeSet, settings: Mapping[str, Any]
) -> bool:
    """Whether two objects of one kind and name are in the same namespace of the same cluster."""
    namespace = old["id"].rpartition("/")[0]
    if not old["type"].startswith("kubernetes:"):
        return False
    if namespace and (metadata_of(new).get("namespace") or namespace) != namespace:
        return False
    if old.get("provider") == new.get("provider") or (_uid(old) and _uid(old) == _uid(new)):
        return True
    before, urn = state.providers.get(provider_urn(old["provider"]), {}), provider_urn(new["provider"])
    declared = inputs_of(changes.by_urn[urn].new) if urn in changes.by_urn else {}
    after = settings if is_default_provider(urn) else declared
    return all(before.get(key) == after.get(key) for key in ("kubeconfig", "context", "cluster"))


def _uid(resource: Resource) -> object:
    """Gives the object's UID. A new one's dry run answers with the UID of one that exists."""
    metadata = (resource.get("outputs") or {}).get("metadata")
    return metadata.get("uid") if isinstance(metadata, Mapping) else None


def _is_like(old: Resource, new: Resource) -> bool:
    """Whether the new resource is the old one renamed, because it has its name or its content."""
    before, after = inputs_of(old), inputs_of(new)
    same_content = all(before.get(key) == after.get(key) for key in ("spec", "chart"))
    same_name = metadata_of(old).get("name") == metadata_of(new).get("name")
    return same_content or same_name or name_of(old["urn"]) == name_of(new["urn"])
