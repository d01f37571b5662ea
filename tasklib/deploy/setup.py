"""Sets up what Pulumi needs: the program's input, the stack, its kubeconfig, its namespace and its account.

Even a preview needs a stack and a kubeconfig. Those are made for the time being, and are taken back unless
an action keeps them, so that a run which is refused leaves nothing behind.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from tasklib.access import kubeconfig
from tasklib.deploy.actions import DeployAction
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.errors import Overtaken, TasklibError
from tasklib.events import Note, Warn
from tasklib.files import write_atomically
from tasklib.guards.interface import Facts
from tasklib.guards.review import Review
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.engine import add_key, read_key
from tasklib.pulumi.failures import Locked
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, spell_key
from tasklib.results import PromoteResult, Result
from tasklib.runtime import Action
from tasklib.stack.engine import build_actions
from tasklib.stack.lease import Held


class Setup:
    def __init__(self, session: Session, request: Request, review: Review, result: Result) -> None:
        self._session, self._request, self._review, self._result = session, request, review, result
        self._target, self._intent = session.target, request.intent
        self._has_new_stack = False
        self._has_bootstrapped = False
        #: The text that each generated file had before, or None if it did not exist.
        self._files_before: dict[Path, str | None] = {}

    def __enter__(self) -> Self:
        self._session.config.note_arguments(self._request.arguments)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Takes back what was made for the time being, unless another run has begun to use it."""
        session = self._session
        with session.runtime.cancellation.shielded():
            try:
                if self._has_new_stack:
                    session.state.forget()
                    if isinstance(error, Held | Locked | Overtaken) or session.state.read().resources:
                        return
                    if session.state.read().exists:
                        session.setup.remove()
            except TasklibError as refusal:
                session.runtime.emit(Warn(f"The stack that the preview needed stays. {refusal.message}"))
            for path, text in reversed(self._files_before.items()):
                _restore(path, text)

    def build(self) -> None:
        self._session.releases.read_revision()  # What the build writes is no change to the program.
        self._session.runtime.carry_out(*self.outline_build())

    def outline_build(self) -> list[Action]:
        session = self._session
        runs_program = self._intent.runs_program or self._request.arguments.runs_program
        if session.options.is_built or not runs_program:
            return []
        return build_actions(self._target, session.folder, session.runtime)

    def needs_bootstrap(self) -> bool:
        """Whether to bootstrap. It is tried once, so that a user who may not goes on with what is there."""
        return (
            self._may_bootstrap
            and not self._has_bootstrapped
            and self._session.connect().account.needs_bootstrap()
        )

    def provide(self) -> None:
        """Makes the stack, the kubeconfig and a complete copy of the stack file for the time being."""
        session, path = self._session, self._target.kubeconfig_file
        self._has_new_stack |= not session.state.read().exists
        offered_key = read_key(session.options.plan) if session.options.plan else None
        try:
            session.setup.draft(runs_program=self._intent.runs_program, offered_key=offered_key)
        except Locked:
            self._has_new_stack = False  # It is another run's, so we must not take it back.
            raise
        if self._target.manages_kubeconfig:
            for made in [path] if path.parent.exists() else [path.with_name(".gitignore"), path]:
                self._files_before.setdefault(made, _read(made))
            kubeconfig.write(path, session.connect().account.identity)

    def plan(self, facts: Facts) -> list[DeployAction]:
        session, path, actions = self._session, self._target.kubeconfig_file, []
        if facts.needs_bootstrap:
            actions.append(self._bootstrapping())
        if self._has_new_stack or (self._intent.deploys and session.config.has_unsaved_changes()):
            actions.append(self._keeping_stack(is_new=self._has_new_stack))
        if path in self._files_before and (facts.needs_bootstrap or self._files_before[path] != _read(path)):
            actions.append(self._keeping_kubeconfig())
        if self._sets_kubeconfig_value and session.setup.lacks_kubeconfig_value():
            actions.append(self._setting_kubeconfig_value())
        if isinstance(self._result, PromoteResult) and self._request.promoted and not self._result.file:
            actions.append(self._promoting())
        return actions

    def outline(self) -> list[Action]:
        stack, actions = self._target.stack, []
        if self._may_bootstrap:
            actions.append(self._bootstrapping())
        if self._target.manages_kubeconfig and stack.service_account:
            actions.append(
                DeployAction(f"mint a token for the ServiceAccount {stack.namespace}/{stack.service_account}")
            )
        if self._intent.runs_program:
            actions.append(self._keeping_stack(is_new=True))
        if self._target.manages_kubeconfig:
            actions.append(self._keeping_kubeconfig())
        if self._sets_kubeconfig_value:
            actions.append(self._setting_kubeconfig_value())
        if self._request.promoted:
            actions.append(self._promoting())
        return [replace(action, description=f"{action.description}, if needed") for action in actions]

    def keep_after_preview(self) -> None:
        """Keeps the stack and the kubeconfig unless a guard was overruled, since plain `pulumi` uses them."""
        overruled = self._review.overruled
        if self._request.keeps_stack and "backend" not in overruled:
            self._keep_stack()
        if self._target.manages_kubeconfig and not overruled & {"cluster", "replace"}:
            self._keep_kubeconfig()

    @property
    def _may_bootstrap(self) -> bool:
        stack = self._target.stack
        return bool(
            self._intent.deploys
            and self._target.manages_kubeconfig
            and stack.auto_bootstrap
            and stack.namespace
        )

    @property
    def _sets_kubeconfig_value(self) -> bool:
        return self._target.manages_kubeconfig and self._intent.deploys and not self._intent.takes_legacy

    def _bootstrapping(self) -> DeployAction:
        return DeployAction(
            f"bootstrap the namespace {self._target.stack.namespace}", self._bootstrap, looks_again=True
        )

    def _keeping_stack(self, *, is_new: bool) -> DeployAction:
        file = self._target.project.stack_file(self._target.stack.stage).name
        description = (
            f"create the stack {self._target.name}, and its {file}"
            if is_new
            else f"save the stack's key or copied config in {file}"
        )
        return DeployAction(description, self._keep_stack, is_local=True)

    def _keeping_kubeconfig(self) -> DeployAction:
        return DeployAction(f"write {self._target.portable_kubeconfig}", self._keep_kubeconfig, is_local=True)

    def _setting_kubeconfig_value(self) -> DeployAction:
        description = f"set {KUBECONFIG_KEY} to {self._target.portable_kubeconfig} in the stack file"
        return DeployAction(description, self._session.setup.set_kubeconfig_value, is_local=True)

    def _promoting(self) -> DeployAction:
        return DeployAction(
            f"set {self._promoted_keys} in the stack file", self._write_promotion, is_local=True
        )

    @property
    def _promoted_keys(self) -> str:
        return ", ".join(spell_key(key, self._target.project.name) for key in self._request.promoted)

    def _bootstrap(self) -> None:
        self._has_bootstrapped = True
        try:
            self._session.connect().account.bootstrap()
        except Forbidden as error:
            self._review.warn(Warn(f"Could not bootstrap, so going on with what is there. {error.message}"))

    def _keep_stack(self) -> None:
        """Saves the stack file, though only a deploy changes one that exists. A new stack needs its key."""
        config, plan = self._session.config, self._session.options.save_plan
        if self._intent.deploys or (self._has_new_stack and not config.find().path.exists()):
            config.save()
        if plan and config.has_unsaved_changes():
            add_key(plan, config.find().key)
        self._has_new_stack = self._has_new_stack and config.has_unsaved_changes()

    def _keep_kubeconfig(self) -> None:
        account = self._session.connect().account
        if account.identity is account.declared:
            self._files_before.clear()

    def _write_promotion(self) -> None:
        """Saves the promoted values, which until now were only laid over the stack file."""
        file = self._session.config.read().with_values(self._request.promoted)
        file.save()
        assert isinstance(self._result, PromoteResult)
        self._result.file = str(file.path)
        text = f"Set {self._promoted_keys} in {file.path.name}. Commit it, or the next deploy undoes this."
        self._session.runtime.emit(Note(text))


def _read(path: Path) -> str | None:
    return path.read_bytes().decode() if path.exists() else None


def _restore(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # The folder goes too, unless something else is in it.
            path.parent.rmdir()
    elif _read(path) not in (text, None):  # `destroy --remove` may have deleted it on purpose.
        write_atomically(path, text, path.stat().st_mode)
