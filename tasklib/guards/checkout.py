"""Objects to a deploy of which git cannot give a full account."""

from collections.abc import Iterator

from tasklib.errors import first_few
from tasklib.git import GitMissing
from tasklib.guards.interface import Facts, Guard, Objection


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses to deploy from a repository that git cannot read, and warns of uncommitted shared files.

    Many CI images have no git, and a rollback must not be held up, so both only draw a warning.
    """
    if not facts.intent.deploys:
        return
    own, stack = facts.revisions.read_own(), facts.target.stack
    if failure := own.git_failure:
        only_warns = isinstance(failure, GitMissing) or facts.intent.rolls_back
        yield Objection(
            f"{failure.message} Without a commit, this release may undo a newer one, and no rollback can "
            "restore its program.",
            str(failure.advice),
            stops="no run" if only_warns else "a run that writes",
        )
    if own.shared_edits and (stack.protected or stack.deploy_from) and not facts.intent.rolls_back:
        yield Objection(
            f"There are uncommitted changes outside the projects' folders: {first_few(own.shared_edits)}. "
            "If the program reads these, it is deployed with them.",
            f"Under projects.{stack.project}.watch, list what it reads there, or write [] for nothing.",
            stops="no run",
        )


GUARD = Guard("revision", check, needs_cluster=False)
