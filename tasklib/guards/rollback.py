"""An old program may give less than its release had, as when it reads files that git ignores."""

from collections.abc import Iterator

from tasklib.guards.interface import Facts, Guard, Objection


def check(facts: Facts) -> Iterator[Objection]:
    if not (facts.intent.rolls_back and facts.removals):
        return
    if not any(resource.get("provider") for resource in facts.changes.planned):
        yield Objection(
            "The old program declares no resource, so this rollback would delete them all.",
            "It may read files that git ignores, which its temporary checkout lacks.",
        )


GUARD = Guard("data", check, "changes", needs_cluster=False)
