"""The move edits state instead of running an update, so that no other pending change is applied."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from tasklib.deploy.questions import question_for
from tasklib.deploy.review import Review
from tasklib.deploy.session import Session
from tasklib.errors import Refused, UsageError
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.guards import cluster, replacement
from tasklib.guards.interface import Intent
from tasklib.migration import writing
from tasklib.migration.edits import (
    Backup,
    Edit,
    edited_file,
    file_edits,
    is_plain_contents,
    save_backup,
    state_edits,
)
from tasklib.migration.rehearsal import Rehearsal
from tasklib.pulumi.config_keys import qualify
from tasklib.pulumi.stack_file import StackFile
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.stack.setup import plain_pulumi_needs


def move(session: Session, result: Result) -> None:
    _refuse_what_we_cannot_edit(session)
    target, file = session.target, session.config.read()
    if session.options.confirm is not None:
        question_for(target, session.options, session.runtime, "")  # The wrong name is refused at once.
    providers = session.state.read().providers
    wanted = {
        urn: {"kubeconfig": target.portable_kubeconfig} for urn in providers if is_default_provider(urn)
    }
    edits = _edits(session, file, wanted)
    if session.runtime.dry:
        _describe(session, result, file, edits, undecided=providers.keys() - wanted.keys())
        return
    if providers and (edits or providers.keys() - wanted.keys()):
        edits = _rehearsed_edits(session, file, wanted)
    if not edits:
        session.runtime.emit(Note(f"{target.name} is on the portable kubeconfig; there is nothing to do."))
        return
    writing.show_plan(
        session.runtime, result, f"Moving {target.name} to the portable kubeconfig", file, edits
    )
    if any(is_plain_contents(edit.before) for edit in edits):
        session.runtime.emit(
            Warn(
                "The old kubeconfig was not encrypted. Its credential stays in git's history, in the "
                "history of the state, and in the backup.",
                "Revoke it, unless it has expired.",
            )
        )
    writing.confirm(session)
    _apply(session, result, file, edits)


def _refuse_what_we_cannot_edit(session: Session) -> None:
    stack, project = session.stack, session.target.project
    if not session.target.manages_kubeconfig:
        setting = "manage_kubeconfig: false" if stack.cluster else "cluster: none"
        raise UsageError(
            f"{session.target.name} has `{setting}`, so its kubeconfig is not ours to set.",
            "Set it to true for this stack in stacks.yaml first."
            if stack.cluster
            else "Give it a cluster first.",
        )
    for file, config in ((project.file.name, project.config), ("stacks.yaml", stack.config)):
        keys = {qualify(key, project.name) for key in config} & {"kubernetes:context", "kubernetes:cluster"}
        if keys:
            raise Refused(
                f"{file} sets {' and '.join(sorted(keys))}, but the generated kubeconfig has only the "
                "stage's own context and cluster.",
                f"Take that out of {file}. Put it into the stack file of any stage that is not moving.",
            )


def _edits(session: Session, file: StackFile, wanted: Mapping[str, Mapping[str, str]]) -> list[Edit]:
    in_file = file_edits(file, session.target.portable_kubeconfig)
    return in_file + state_edits(session.state.read(), wanted)


def _rehearsed_edits(session: Session, file: StackFile, wanted: dict[str, dict[str, str]]) -> list[Edit]:
    """Adds the edits of the explicit providers, and passes the guards."""
    writing.refuse_pending_operations(session.target, session.state.read())
    review = Review(session, Intent(writes=True), [cluster.PIN])
    review.check()
    rehearsal = Rehearsal(session, edited_file(file, _edits(session, file, wanted)))
    wanted = wanted | rehearsal.followers
    if edits := _edits(session, file, wanted):
        _check_cluster(session, wanted)
    for objection in chain(rehearsal.check_replacements() if edits else (), rehearsal.check_completed()):
        review.raise_objection(replacement.GUARD, objection)
    return edits


def _check_cluster(session: Session, moving: Collection[str]) -> None:
    """Looks with the stage's own access, since what the providers recorded may be dead."""
    inputs = {"kubeconfig": session.target.portable_kubeconfig}
    server = session.connect().account.context.endpoint.server
    for provider in moving:
        session.connect().announce(provider, inputs)
        uids = [each.uid for each in session.state.named_objects() if each.provider == provider]
        if uids and not any(uids):
            session.runtime.emit(
                Warn(
                    f"State records no UID for the objects of the provider {name_of(provider)}.",
                    f"Make sure yourself that they are on {server}.",
                )
            )
    Review(session, Intent(writes=True), [cluster.OBJECTS]).check()


def _apply(session: Session, result: Result, before: StackFile, edits: Sequence[Edit]) -> None:
    target, stack = session.target, session.stack
    writing.refuse_if_overtaken(session, before, edits)
    if not before.path.exists():
        session.setup.create()
        before = session.config.read()
    after = edited_file(before, edits)
    saved = Backup(target.name, list(edits), before.text, after.text, dict(session.state.read().document))
    path = save_backup(target, saved)
    try:
        writing.write(session, before, after, edits)
    except (Refused, OSError):
        path.unlink()  # Surely nothing has changed, and --undo should find the move before this one.
        raise
    result.details |= {"changed": True, "backup": str(path)}
    commit = f"Commit {after.path.name}. " if after.text != before.text else ""
    for line in (
        f"Moved {target.name}; no resource was touched. The backup is {path}",
        commit + plain_pulumi_needs(target),
        f"To go back: {stack.command('pulumi.set-kubeconfig')} --undo",
    ):
        session.runtime.emit(Note(line))


def _describe(
    session: Session, result: Result, file: StackFile, edits: Sequence[Edit], undecided: Collection[str]
) -> None:
    if not edits and not undecided:
        session.runtime.would(f"change nothing: {session.target.name} is on the portable kubeconfig")
        return
    if session.state.read().providers:
        session.runtime.would("check the cluster, and preview to see that nothing will be replaced")
    session.runtime.would("ask, and save a backup")
    writing.show_plan(session.runtime, result, "", file, edits)
    for provider in sorted(undecided):
        session.runtime.would(f"move the provider {name_of(provider)} too, if it only follows $KUBECONFIG")
