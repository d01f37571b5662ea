"""The `revision` guard. A checkout that is behind would undo a colleague's deploy without a word."""

from collections.abc import Iterator

from tasklib.guards.interface import Facts, Guard, Objection

DEEPEN = "This clone is shallow and cannot be deepened from here. Run `git fetch --unshallow`."


def check(facts: Facts) -> Iterator[Objection]:
    """A rollback goes back on purpose, so it is let through."""
    if not facts.intent.deploys or facts.intent.rolls_back:
        return
    branch = facts.target.stack.deploy_from
    if branch:
        yield from _check_source(facts, branch)
    own = facts.revisions.read_own().commit
    running = facts.revisions.find_running() if own and facts.state.resources else None
    if running is None or running.commit == own:
        return
    found = facts.revisions.contains(running.commit)
    deployed = f"{facts.target.name} runs commit {running.commit[:8]}, deployed {running.description}"
    if found is False:
        yield Objection(
            f"{deployed}. That is not in this checkout's history, so an update may undo it.",
            "Pull or merge that commit first.",
            stops="a run that writes" if branch else "no run",
        )
    elif found is None and branch:
        yield Objection(f"{deployed}. It is not known whether this checkout has that commit.", DEEPEN)


def _check_source(facts: Facts, branch: str) -> Iterator[Objection]:
    own, rule = facts.revisions.read_own(), f"{facts.target.name} is deployed only from {branch}"
    if own.commit is None:
        yield Objection(f"{rule}, but git knows no commit here.", "Deploy from a git checkout.")
        return
    if own.dirty:
        yield Objection(f"{rule}, but the program has uncommitted changes.", "`git status` lists them.")
    match facts.revisions.is_on_branch(branch):
        case False:
            advice = f"Merge it into {branch} and push that, or check out {branch}."
            yield Objection(f"{rule}, but commit {own.commit[:8]} is not on that branch.", advice)
        case None:
            advice = "Check `deploy_from` in stacks.yaml, and that `git fetch` works here."
            yield Objection(f"{rule}, but git can neither find nor fetch that branch's history.", advice)


GUARD = Guard("revision", check, needs_cluster=False)
