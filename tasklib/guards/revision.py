"""The `revision` guard. It keeps a deploy from undoing a newer one, or bringing back what was rolled back."""

from collections.abc import Iterator, Mapping
from typing import Any

from tasklib.errors import first_few
from tasklib.git import GitMissing
from tasklib.guards.interface import Facts, Guard, Objection, Restoring
from tasklib.pulumi.stack_file import parse_key
from tasklib.releases.config import plain_text, value_at
from tasklib.releases.history import Release
from tasklib.releases.inventory import label_of_key

DEEPEN = "This clone is shallow and cannot be deepened from here. Run `git fetch --unshallow`."


def check_running(facts: Facts) -> Iterator[Objection]:
    """Refuses a checkout that is behind the running commit or, on a protected stage, has diverged from it."""
    if facts.restoring:
        yield from _check_secrets(facts, facts.restoring)
    stack, own = facts.target.stack, facts.revisions.read_own().commit
    running = _find_running(facts) if own else None
    if running is None or running.commit in (None, own) or not facts.intent.writes:
        return
    commit, is_strict = str(running.commit), bool(stack.deploy_from or stack.protected)
    found = facts.revisions.contains(commit)
    deployed = f"{facts.target.name} runs commit {commit[:8]}, deployed {running.describe()}"
    if found is False:
        is_behind = facts.revisions.is_behind(commit)
        undoes = bool(stack.deploy_from) or not facts.changes.is_empty
        how = "This checkout is behind that" if is_behind else "That is not in this checkout's history"
        yield Objection(
            f"{deployed}. {how}, so an update may undo it.",
            "Pull or merge that commit first.",
            stops="a run that writes" if undoes and (is_behind or is_strict) else "no run",
        )
    elif found is None:
        message = f"{deployed}. It is not known whether this checkout has that commit."
        yield Objection(message, DEEPEN, stops="a run that writes" if is_strict else "no run")


def _check_secrets(facts: Facts, restoring: Restoring) -> Iterator[Objection]:
    """Refuses a rollback from a checkout that lacks the running commit, and has other secrets than that."""
    # Each clone encrypts its copy of another stage's secrets anew, so those cannot be compared.
    if facts.target.stack.config_from:
        return
    running = facts.revisions.find_running()
    deployed = running and facts.revisions.find_record().read_inventory(running.key)
    if not (running and running.commit and deployed):
        return
    ours = restoring.found
    keys = [key for key in deployed.list_changed_secrets(ours) if key in ours.secrets]
    if keys and not facts.revisions.contains(running.commit):
        yield Objection(
            f"{facts.target.name} runs commit {running.commit[:8]}, which this checkout lacks. A rollback "
            f"takes its secrets from here, so it may put back an old value of {first_few(keys)}.",
            "Pull or merge that commit first.",
        )


def check_unsaved(facts: Facts) -> Iterator[Objection]:
    """Refuses to put back a committed version while a newer one runs that was never committed."""
    running = _find_running(facts)
    if running is None or not (running.commit and running.stamp.unsaved):
        return
    config = _read_config(facts, running)
    first, *later = facts.revisions.list_committed(facts.file, running.commit)
    for key in running.stamp.unsaved:
        path = parse_key(key, facts.target.project.name)
        runs, ours = (plain_text(value_at(side, path)) for side in (config, facts.config))
        was_saved = any(plain_text(value_at(file.config, path)) == runs for file in later)
        if runs != ours == plain_text(value_at(first.config, path)) and not was_saved:
            yield Objection(
                f"{facts.target.name} runs {key} {runs}, deployed {running.describe()}, but that was never "
                f"committed. This would put {ours or 'the default'} back.",
                f"Commit {facts.file.path.name} where it was promoted, or set {key} to {runs} here.",
            )


def check_rejected(facts: Facts) -> Iterator[Objection]:
    """Refuses to deploy again what a rollback by hand has taken away."""
    rejected = (
        facts.revisions.find_record().list_rejected()
        if _goes_forward(facts) and facts.changes.changing
        else []
    )
    for entry, taken_away in rejected:
        if back := taken_away.list_returning(facts.revisions.take_inventory(facts.changes), facts.changes):
            number = taken_away.number or entry.number
            yield Objection(
                f"Release {number} was rolled back, and this would deploy it again for "
                f"{first_few([label_of_key(key) for key in back])}.",
                "Mend or revert the change, or deploy a new version.",
            )


def check_version(facts: Facts) -> Iterator[Objection]:
    """Warns of a new version that changes nothing, since the program probably reads another key."""
    running, key = _find_running(facts), facts.target.stack.version_key
    if running is None or not (running.succeeded and facts.is_whole and facts.changes.is_empty):
        return
    path = parse_key(key, facts.target.project.name)
    after = plain_text(value_at(facts.config, path))
    if after is not None and after != plain_text(value_at(_read_config(facts, running), path)):
        yield Objection(
            f"The new version, {after}, changes nothing, so it is not recorded as running.",
            f"If the program does not read the config key `{key}`, set `version_key` in stacks.yaml to the "
            "one it does.",
            stops="no run",
        )


def check_promotion(facts: Facts) -> Iterator[Objection]:
    """Refuses to promote uncommitted changes to the program that the source stage has not run."""
    if facts.promotes is None:
        return
    own, ran = facts.revisions.read_own(), facts.promotes.stamp.revision
    if (own.dirty and own.files != ran.files) or (own.shared_edits and own.shared != ran.shared):
        yield Objection(
            f"The program has uncommitted changes that release {facts.promotes.number} of the source never "
            "ran.",
            "Stash them, or deploy them to that stage first. `git status` lists them.",
        )


def check_source(facts: Facts) -> Iterator[Objection]:
    """Refuses a program that is not committed on the branch that `deploy_from` names."""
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


def check_checkout(facts: Facts) -> Iterator[Objection]:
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


def _goes_forward(facts: Facts) -> bool:
    """Whether the run deploys a program over a running one. A rollback goes back on purpose."""
    return facts.intent.runs_program and not facts.intent.rolls_back and bool(facts.state.resources)


def _find_running(facts: Facts) -> Release | None:
    return facts.revisions.find_running() if _goes_forward(facts) else None


def _read_config(facts: Facts, update: Release) -> Mapping[str, Any]:
    return update.renamed(facts.revisions.find_record(), facts.target.project.name).config


CHECKOUT = Guard("revision", check_checkout, needs_cluster=False)
SOURCE = Guard("revision", check_source, needs_cluster=False)
PROMOTION = Guard("revision", check_promotion, needs_cluster=False)
#: These are asked late, so that history can be read while the preview runs.
RUNNING = Guard("revision", check_running, "changes", needs_cluster=False)
UNSAVED = Guard("revision", check_unsaved, "changes", needs_cluster=False)
REJECTED = Guard("revision", check_rejected, "changes")
VERSION = Guard("revision", check_version, "changes", overridable=False, needs_cluster=False)
