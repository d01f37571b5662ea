"""The move. It edits state instead of running an update, so no other pending change is applied."""

from collections.abc import Collection, Mapping, Sequence

from tasklib.errors import Refused, UsageError
from tasklib.events import Note, ResourceStep, Result, Warn
from tasklib.pulumi.config_keys import qualify
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.workflows import dry
from tasklib.workflows.adoption import backup, writing
from tasklib.workflows.adoption.edits import Edit, edited_file, file_edits, is_plain_contents, state_edits
from tasklib.workflows.adoption.rehearsal import Rehearsal
from tasklib.workflows.guards import cluster, protection
from tasklib.workflows.session import Session
from tasklib.workflows.stack_setup import ensure_stack, plain_pulumi_needs
from tasklib.workflows.trial import trial_identity


def move(session: Session, result: Result) -> None:
    _refuse_what_we_cannot_edit(session)
    target = session.target
    if session.options.confirm is not None:
        protection.needs_asking(target, session.options, session.runtime)  # the wrong name is refused at once
    providers = writing.read_state(session).providers
    wanted = {
        urn: {"kubeconfig": target.portable_kubeconfig} for urn in providers if is_default_provider(urn)
    }
    edits = _edits(session, wanted)
    if session.runtime.dry:
        _describe(session, result, edits, undecided=providers.keys() - wanted.keys())
        return
    if providers and (edits or providers.keys() - wanted.keys()):
        edits = _rehearsed_edits(session, wanted, edits)
    if not edits:
        session.runtime.emit(Note(f"{target.name} is on the portable kubeconfig; there is nothing to do."))
        return
    writing.show_plan(session, result, f"Moving {target.name} to the portable kubeconfig", edits)
    if any(is_plain_contents(edit.before) for edit in edits):
        session.runtime.emit(
            Warn(
                "The old kubeconfig was not encrypted. Its credential stays in git's history, in the "
                "history of the state, and in the backup.",
                "Revoke it, unless it has expired.",
            )
        )
    writing.confirm(session)
    _apply(session, result, edits)


def _refuse_what_we_cannot_edit(session: Session) -> None:
    stack, project = session.stack, session.target.project
    if not session.target.manages_kubeconfig:
        setting = "manage_kubeconfig: false" if stack.cluster else "cluster: none"
        raise UsageError(
            f"{session.target.name} has `{setting}`, so its kubeconfig is not ours to set.",
            "Take that line out of stacks.yaml first." if stack.cluster else "Give it a cluster first.",
        )
    for file, config in ((project.file.name, project.config), ("stacks.yaml", stack.config)):
        keys = {qualify(key, project.name) for key in config} & {"kubernetes:context", "kubernetes:cluster"}
        if keys:
            raise Refused(
                f"{file} sets {' and '.join(sorted(keys))}, but the generated kubeconfig has only the "
                "stage's own context and cluster.",
                f"Take that out of {file}. Put it into the stack file of any stage that is not moving.",
            )


def _edits(session: Session, wanted: Mapping[str, Mapping[str, str]]) -> list[Edit]:
    in_file = file_edits(session.stack_file, session.target.portable_kubeconfig)
    return in_file + state_edits(session.state, wanted)


def _rehearsed_edits(session: Session, wanted: dict[str, dict[str, str]], edits: list[Edit]) -> list[Edit]:
    """Adds those of the explicit providers, and passes the guards."""
    writing.refuse_pending_operations(session)
    cluster.check_server(session, writes=True)
    rehearsal = Rehearsal(session, edited_file(session.stack_file, edits), trial_identity(session))
    wanted = wanted | rehearsal.followers
    if edits := _edits(session, wanted):
        _check_cluster(session, wanted)
        rehearsal.check_namespaces()
        rehearsal.check_independent_providers()
    rehearsal.check_completed()
    return edits


def _check_cluster(session: Session, moving: Collection[str]) -> None:
    """With the stage's own access, since what the providers recorded may be dead."""
    inputs = {"kubeconfig": session.target.portable_kubeconfig}
    for provider in moving:
        session.connection.learn(ResourceStep(provider, "update", "started", inputs=inputs))
        uids = [each.uid for each in session.objects if each.provider == provider]
        if uids and not any(uids):
            session.runtime.emit(
                Warn(
                    f"State records no UID for the objects of the provider {name_of(provider)}.",
                    f"Make sure yourself that they are on {session.connection.context.endpoint.server}.",
                )
            )
    cluster.check_objects(session, writes=True)


def _apply(session: Session, result: Result, edits: Sequence[Edit]) -> None:
    target, stack = session.target, session.stack
    writing.refuse_if_overtaken(session, edits)
    if not session.stack_file.path.exists():
        ensure_stack(session)
    before, after = session.stack_file, edited_file(session.stack_file, edits)
    saved = backup.Backup(target.name, list(edits), before.text, after.text, dict(session.state.document))
    path = backup.save(target, saved)
    try:
        writing.write(session, after, edits)
    except (Refused, OSError):
        path.unlink()  # surely nothing has changed, and --undo should find the move before this one
        raise
    result.details |= {"changed": True, "backup": str(path)}
    commit = f"Commit {after.path.name}. " if after.text != before.text else ""
    for line in (
        f"Moved {target.name}; no resource was touched. The backup is {path}",
        commit + plain_pulumi_needs(session),
        f"To go back: {stack.command('pulumi.set-kubeconfig')} --undo",
    ):
        session.runtime.emit(Note(line))


def _describe(session: Session, result: Result, edits: Sequence[Edit], undecided: Collection[str]) -> None:
    if not edits and not undecided:
        dry.plan(session, f"change nothing: {session.target.name} is on the portable kubeconfig")
        return
    if session.state.providers:
        dry.plan(session, "check the cluster, and preview to see that nothing will be replaced")
    dry.plan(session, "ask, and save a backup")
    writing.show_plan(session, result, "", edits)
    for provider in sorted(undecided):
        dry.plan(session, f"move the provider {name_of(provider)} too, if it only follows $KUBECONFIG")
