"""An old program may give less than its release had, as when it reads files that git ignores."""

from collections.abc import Iterator

from tasklib.guards.interface import Facts, Guard, Objection, PreviewNeed


def check(facts: Facts) -> Iterator[Objection]:
    if not (facts.intent.rolls_back and facts.preview and facts.removals):
        return
    if not any(resource.get("provider") for resource in facts.preview.planned):
        yield Objection(
            "The old program declares no resource, so this rollback would delete them all.",
            "It may read files that git ignores, which its temporary checkout lacks.",
        )


def doubts(facts: Facts) -> list[str]:
    return ["what the old program declares"] if facts.intent.rolls_back else []


GUARD = Guard("data", check, needs_cluster=False, preview=PreviewNeed(doubts, "what would go", required=True))
