"""Says why a resource would go although nobody asked for it, and what makes the change safe."""

import json
from collections.abc import Iterator, Sequence
from shlex import quote

from tasklib.errors import first_few
from tasklib.guards.interface import Facts
from tasklib.pulumi.changes import ChangeSet
from tasklib.pulumi.removals import Removal, Resource, find_alias, is_generator
from tasklib.pulumi.state import RELEASE_TYPE, has_fixed_name, metadata_of
from tasklib.pulumi.urn import kind_of, label_of, name_of, type_of


def describe(removal: Removal, lost: Sequence[str]) -> str:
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


def advise(facts: Facts, removal: Removal, holds_data: bool) -> Iterator[str]:
    label, new, urn = label_of(removal.urn), removal.successor, quote(removal.urn)
    if not new:
        yield f"Put {label} back. To leave it in the cluster, deploy it once with `retain_on_delete=True`."
    elif removal.change.reason:
        upgrade = f"{facts.target.stack.command('pulumi.run')} -- up --yes"
        by_hand = "Do the work of those hooks by hand, delete any that failed"
        yield f"{by_hand}, and upgrade it as it is: {upgrade}"
    elif removal.asked and removal.collides:
        yield f"Use our own flag, which deletes {label} before it makes it again: --replace {urn}"
    elif removal.change.op == "replace" and removal.collides and not holds_data:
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
    """An alias keeps a generated name, but a new name that the program chose still replaces the object."""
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
    """A generated child is named `prefix:namespace/name`, where the name may hold a colon too."""
    return name_of(child["urn"]).removesuffix(metadata_of(child).get("name", "")).rpartition(":")[0]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
