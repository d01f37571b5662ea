"""The `revision` guard. A checkout that is behind would undo a colleague's deploy without a word."""

from collections.abc import Iterator

from tasklib.guards.interface import Facts, Guard, Objection

DEEPEN = "This clone is shallow and cannot be deepened from here. Run `git fetch --unshallow`."


def check_running(facts: Facts) -> Iterator[Objection]:
    """A rollback goes back on purpose, so it is let through."""
    if not facts.intent.deploys or facts.intent.rolls_back:
        return
    branch, own = facts.target.stack.deploy_from, facts.revisions.read_own().commit
    running = facts.revisions.find_running() if own and facts.state.resources else None
    if running is None or running.commit in (None, own):
        return
    commit = str(running.commit)
    found = facts.revisions.contains(commit)
    deployed = f"{facts.target.name} runs commit {commit[:8]}, deployed {running.describe()}"
    if found is False:
        yield Objection(
            f"{deployed}. That is not in this checkout's history, so an update may undo it.",
            "Pull or merge that commit first.",
            stops="a run that writes" if branch else "no run",
        )
    elif found is None and branch:
        yield Objection(f"{deployed}. It is not known whether this checkout has that commit.", DEEPEN)


def check_source(facts: Facts) -> Iterator[Objection]:
    branch = facts.target.stack.deploy_from
    if not branch or not facts.intent.deploys or facts.intent.rolls_back:
        return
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


SOURCE = Guard("revision", check_source, needs_cluster=False)
#: It is asked late, so that history can be read while the preview runs.
RUNNING = Guard("revision", check_running, "changes", needs_cluster=False)
