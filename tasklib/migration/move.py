"""Moves a stack to the portable kubeconfig, or back. It edits state, so that no other change is applied."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.session import Session
from tasklib.errors import Interrupted, Overtaken, Refused, TasklibError, UsageError
from tasklib.events import Note, Step, Warn
from tasklib.guards import cluster, replacement
from tasklib.guards.interface import Intent
from tasklib.migration.edits import (
    Backup,
    Edit,
    describe,
    edited_file,
    edited_state,
    file_edits,
    is_plain_contents,
    latest_backup,
    list_undoing_edits,
    load_backup,
    mark_undone,
    save_backup,
    state_edits,
)
from tasklib.migration.rehearsal import Rehearsal
from tasklib.pulumi import locks
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.stack_file import StackFile, qualify
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.results import MoveResult
from tasklib.runtime import Action
from tasklib.stack.setup import plain_pulumi_needs
from tasklib.stack.target import Target

WRITES = Intent(writes=True)
ProviderSettings = Mapping[str, Mapping[str, str]]


class Move:
    def __init__(self, session: Session, result: MoveResult, first: Sequence[Action] = ()) -> None:
        """The actions in `first` run once nothing stands against the move, and before it writes."""
        self._session, self._result, self._first = session, result, first
        self._target, self._runtime = session.target, session.runtime
        self._file = session.config.read()

    def plan(self) -> Action:
        session, target = self._session, self._target
        if session.options.confirm is not None:
            question_for(target, session.options, self._runtime, "")  # The wrong name is refused at once.
        changes = self.list_changes()
        if not changes:
            return Action(f"change nothing: {target.name} is on the portable kubeconfig", self._say_done)
        outline = [Action("ask, and save a backup"), *changes]
        if session.state.read().providers:
            outline.insert(0, Action("check the cluster, and preview to see that nothing will be replaced"))
        return Action("take the stack's lease", partial(self._move, self._want()), outline=lambda: outline)

    def list_changes(self) -> list[Action]:
        """Describes what the move may change, as far as that is known without a preview."""
        _refuse_what_we_cannot_edit(self._target)
        wanted = self._want()
        undecided = sorted(self._session.state.read().providers.keys() - wanted.keys())
        return [
            *self._describe(self._list_edits(wanted)),
            *(
                Action(f"move the provider {name_of(urn)} too, if it only follows $KUBECONFIG")
                for urn in undecided
            ),
        ]

    def _want(self) -> ProviderSettings:
        """Gives the settings that the default providers are to have."""
        portable = {"kubeconfig": self._target.portable_kubeconfig}
        return {urn: portable for urn in self._session.state.read().providers if is_default_provider(urn)}

    def plan_undo(self) -> Action:
        """Puts back the values that the last move changed, and so keeps all that has happened since."""
        target, file, path = self._target, self._file, latest_backup(self._target)
        if path is None:
            raise UsageError(
                f"There is no move of {target.name} to undo on this machine.",
                "The backup stays with the user and the machine that made the move.",
            )
        saved = load_backup(path)
        edits = list_undoing_edits(target, file, self._session.state.read(), saved)
        self._session.state.refuse_pending_operations()
        is_untouched = file.text == saved.stack_file_after
        restored = replace(file, text=saved.stack_file_before) if is_untouched else edited_file(file, edits)
        outline = self._describe(edits)
        return Action(
            "take the stack's lease", partial(self._undo, path, restored, edits), outline=lambda: outline
        )

    def _move(self, wanted: ProviderSettings) -> None:
        with self._session.leasing():
            has_providers = bool(self._session.state.read().providers)
            edits = self._rehearse(wanted) if has_providers else self._list_edits(wanted)
            self._runtime.carry_out(*self._first)
            if not edits:
                self._say_done()
                return
            self._show(f"Moving {self._target.name} to the portable kubeconfig", edits)
            if any(is_plain_contents(edit.before) for edit in edits):
                text = (
                    "The old kubeconfig was not encrypted. Its credential stays in git's history, in the "
                    "history of the state, and in the backup."
                )
                self._runtime.emit(Warn(text, "Revoke it, unless it has expired."))
            self._confirm(edits)
            self._apply(edits)

    def _undo(self, backup: Path, restored: StackFile, edits: Sequence[Edit]) -> None:
        target = self._target
        self._show(f"Undoing the move of {target.name}", edits)
        if edits:
            with self._session.leasing():
                self._confirm(edits)
                self._write(self._file, restored, edits, "undo the move")
        self._result.changed, self._result.backup = bool(edits), str(mark_undone(backup))
        self._runtime.emit(Note(f"{target.name} has the kubeconfig settings that it had before the move."))
        if latest_backup(target):
            self._runtime.emit(Note("There was an earlier move, which another --undo would take back."))

    def _list_edits(self, wanted: ProviderSettings) -> list[Edit]:
        in_file = file_edits(self._file, self._target.portable_kubeconfig)
        return in_file + state_edits(self._session.state.read(), wanted)

    def _rehearse(self, wanted: ProviderSettings) -> list[Edit]:
        """Adds the edits of the explicit providers, and passes the guards."""
        session = self._session
        session.state.refuse_pending_operations()
        session.check(WRITES, [cluster.PIN])
        rehearsal = Rehearsal(session, edited_file(self._file, self._list_edits(wanted)))
        wanted = {**wanted, **rehearsal.followers}
        if edits := self._list_edits(wanted):
            self._check_cluster(wanted)
        review = session.review(WRITES)
        replacements = rehearsal.check_replacements() if edits else ()
        for objection in chain(replacements, rehearsal.check_completed()):
            review.raise_objection(replacement.GUARD, objection)
        return edits

    def _check_cluster(self, moving: Collection[str]) -> None:
        """Checks that the objects are on the stage's cluster. What the providers recorded may be dead."""
        session, connection = self._session, self._session.connect()
        for provider in moving:
            connection.announce(provider, {"kubeconfig": self._target.portable_kubeconfig})
            uids = [
                deployed.uid for deployed in session.state.named_objects() if deployed.provider == provider
            ]
            if uids and not any(uids):
                text = f"State records no UID for the objects of the provider {name_of(provider)}."
                server = connection.account.context.endpoint.server
                self._runtime.emit(Warn(text, f"Make sure yourself that they are on {server}."))
        session.check(WRITES, [cluster.OBJECTS])

    def _describe(self, edits: Sequence[Edit]) -> list[Action]:
        self._result.plan = describe(edits, self._file)
        return [Action(f"change {line}") for line in self._result.plan]

    def _show(self, title: str, edits: Sequence[Edit]) -> None:
        self._result.plan = describe(edits, self._file)
        self._runtime.emit(Step(title))
        for line in self._result.plan:
            self._runtime.emit(Note(f"  {line}"))

    def _say_done(self) -> None:
        self._result.plan = []
        self._runtime.emit(
            Note(f"{self._target.name} is on the portable kubeconfig; there is nothing to do.")
        )

    def _confirm(self, edits: Sequence[Edit]) -> None:
        """Asks, and then checks that the plan still holds."""
        session, target = self._session, self._target
        question = question_for(target, session.options, self._runtime, "Make these changes?", always=True)
        self._runtime.carry_out(*asking(question, self._runtime))
        session.hold.require_lease()
        if any(edit.provider for edit in edits):
            # The lock comes first, because an update that has let go of it has written all that it will.
            if holders := target.backend.lock_holders(target.name):
                raise _locked(target, holders)
            if session.state.has_moved():
                message = f"The state of {target.name} changed after the plan was made; nothing was written."
                raise Refused(message, "Run this again.")
        if session.config.read().text != self._file.text:
            message = f"{self._file.path.name} changed after the plan was made; nothing was written."
            raise Refused(message, "Run this again.")

    def _apply(self, edits: Sequence[Edit]) -> None:
        session, target, before = self._session, self._target, self._file
        if not before.path.exists():
            session.setup.create()
            before = session.config.read()
        after = edited_file(before, edits)
        state = dict(session.state.read().document)
        path = save_backup(target, Backup(target.name, list(edits), before.text, after.text, state))
        try:
            self._write(before, after, edits, "move the stack to the portable kubeconfig")
        except (Refused, Overtaken, OSError):
            path.unlink()  # Surely nothing has changed, and --undo should find the move before this one.
            raise
        self._result.changed, self._result.backup = True, str(path)
        commit = f"Commit {after.path.name}. " if after.text != before.text else ""
        for line in (
            f"Moved {target.name}; no resource was touched. The backup is {path}",
            commit + plain_pulumi_needs(target),
            f"To go back: {target.stack.command('pulumi.set-kubeconfig')} --undo",
        ):
            self._runtime.emit(Note(line))

    def _write(self, before: StackFile, after: StackFile, edits: Sequence[Edit], reason: str) -> None:
        """Writes the stack file and then state. The file goes first, since it can surely be put back."""
        session = self._session
        pulumi = session.encryption.open() if any(edit.provider for edit in edits) else None
        if after.text != before.text:
            after.save()
        try:
            if pulumi:
                session.state.edit(reason, lambda state: edited_state(state, edits), pulumi)
        except (TasklibError, Interrupted, OSError) as error:
            before.save()
            if isinstance(error, Locked):
                raise _locked(self._target, error.holders) from None
            if not isinstance(error, OSError):
                error.add_advice(
                    f"{after.path.name} is as it was. Run this again: it does whatever is left to do."
                )
            raise


def _refuse_what_we_cannot_edit(target: Target) -> None:
    stack, project = target.stack, target.project
    if not target.manages_kubeconfig:
        setting = "manage_kubeconfig: false" if stack.cluster else "cluster: none"
        raise UsageError(
            f"{target.name} has `{setting}`, so its kubeconfig is not ours to set.",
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


def _locked(target: Target, holders: Sequence[locks.Holder | None]) -> Refused:
    return Refused(
        f"{target.name} is locked by {locks.describe(holders)}; nothing was written.",
        target.backend.lock_advice(target.stack.command("pulumi.unlock")),
    )
