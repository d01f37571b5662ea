"""The `rollback` guard. A rollback restores its release, or it changes nothing."""

import re
from collections.abc import Iterator
from datetime import datetime

from tasklib.errors import AGAIN, first_few, first_lines
from tasklib.guards.interface import Facts, Guard, Objection, Restoring
from tasklib.pulumi.removals import find_removals
from tasklib.pulumi.urn import label_of, name_of, without_name
from tasklib.releases.inventory import key_of, label_of_key

LISTED = 10
#: Every version of `pulumi state rename` takes such a name.
RENAMABLE = re.compile(r"\w[\w.-]*", re.ASCII)
ADVICE = (
    "The program may read files that git ignores, or code from outside its checkout. Make those with "
    "`build:` in stacks.yaml. Or revert the change in git, and deploy that."
)


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses a rollback whose program does not give what the release had deployed."""
    restoring = facts.restoring
    if restoring is None or restoring.match == "anything":
        return
    yield from _check_renamed(facts, restoring)
    number = restoring.release.number
    if restoring.wanted is None:
        if labels := _list_unaccounted(facts, restoring):
            message = (
                f"Release {number} has no inventory, and may have had what this would delete: "
                f"{first_few(labels)}."
            )
            yield Objection(message, ADVICE)
        return
    held = {key_of(urn) for urn in restoring.held}
    missing, added, changed = restoring.wanted.compare(restoring.found)
    lines = [f"{label_of_key(key)} is missing" for key in missing]
    lines += [f"{label_of_key(key)} is new" for key in added]
    differing = [f"{label_of_key(key)} has other inputs" for key in changed if key not in held]
    # A secret that the program has turned into plain text, such as a checksum, shows as a difference.
    is_expected = restoring.match == "resources" or restoring.changed_secrets
    if lines or (differing and not is_expected):
        yield Objection(
            f"The old program does not give release {number}:{first_lines(lines + differing, LISTED)}", ADVICE
        )
    elif differing:
        message = f"This differs from release {number}:{first_lines(differing, LISTED)}"
        yield Objection(message, "Today's secrets, or --config, would explain that.", stops="no run")


def _check_renamed(facts: Facts, restoring: Restoring) -> Iterator[Objection]:
    """Objects if a resource has been renamed since. The old program cannot be given an alias for that."""
    names = {
        removal.urn: name_of(removal.successor["urn"])
        for removal in find_removals(facts.state, restoring.whole, facts.settings)
        if removal.collides and removal.change.op == "delete"
        if without_name(removal.urn) == without_name(removal.successor["urn"])
    }
    if names and all(map(RENAMABLE.fullmatch, names.values())):
        rename = facts.target.stack.argv("pulumi.run", "--", "state", "rename", "--yes")
        yield Objection(
            f"Release {restoring.release.number} had another name for "
            f"{first_few([label_of(urn) for urn in names])}, so Pulumi would apply it and then delete it.",
            "Give it its old name in state first. That changes nothing in the cluster.",
            commands=[*([*rename, urn, name] for urn, name in names.items()), [AGAIN]],
        )


def _list_unaccounted(facts: Facts, restoring: Restoring) -> list[str]:
    """Lists the deletions that are not surely of newer resources, by history's counts and state's dates."""
    release = restoring.release
    size = sum(change.op not in ("delete", "read", "discard") for change in restoring.whole.by_urn.values())
    unaccounted = []
    for removal in facts.removals:
        created = removal.resource.get("created")
        is_newer = created and datetime.fromisoformat(created) > datetime.fromisoformat(release.time)
        if removal.change.op == "delete" and not (is_newer and release.succeeded and size >= release.size):
            unaccounted.append(label_of(removal.urn))
    return unaccounted


def check_needless(facts: Facts) -> Iterator[Objection]:
    """Refuses a rollback that would restore nothing, and names the secrets that stay as they are today."""
    restoring = facts.restoring
    if restoring is None:
        return
    number, secrets = restoring.release.number, first_few(restoring.changed_secrets, LISTED)
    advice = (
        f"A rollback keeps today's secrets, and these have changed since then: {secrets}." if secrets else ""
    )
    if facts.changes.is_empty and (secrets or not restoring.is_unfinished):
        advice = advice or "What differs is not in the program or its plain config, or cannot go back."
        advice += " --to chooses another release."
        yield Objection(
            f"Nothing can be restored: what runs is what release {number} would deploy now.", advice
        )
    elif secrets:
        yield Objection(f"Release {number} ran with other secrets.", advice, stops="no run")


GUARD = Guard("rollback", check, "changes", needs_cluster=False)
NEEDLESS = Guard("rollback", check_needless, "changes", overridable=False, needs_cluster=False)
