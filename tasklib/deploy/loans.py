"""Pulumi previews only a stack that exists, with a kubeconfig in place. Here both are lent and taken back."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from tasklib.access import kubeconfig
from tasklib.deploy.session import Session
from tasklib.errors import TasklibError
from tasklib.events import Warn
from tasklib.files import write_atomically
from tasklib.guards.interface import PREVIEW, Intent
from tasklib.pulumi import engine


class Loans:
    """On exit, whatever was lent and not kept is put back as it was."""

    def __init__(self, session: Session, intent: Intent = PREVIEW) -> None:
        self._session, self._intent = session, intent
        self._created_stack = False
        #: The text that each file had before, or None if it did not exist.
        self._before: dict[Path, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        with self._session.runtime.cancellation.shielded():
            self._remove_stack()
            for path, text in reversed(self._before.items()):
                _restore(path, text)

    def lend_stack(self) -> None:
        """The stack file is not touched, since whatever it lacks goes into the run's copy."""
        self._created_stack |= not self._session.state.read().exists
        plan = self._session.options.plan
        self._session.setup.draft(
            runs_program=self._intent.runs_program, offered_key=engine.read_key(plan) if plan else None
        )

    def lend_kubeconfig(self) -> None:
        """Writes the generated kubeconfig for the identity that is logged in."""
        path = self._session.target.kubeconfig_file
        if self._session.target.manages_kubeconfig:
            if not path.parent.exists():
                self._note(path.with_name(".gitignore"))
            self._note(path)
            kubeconfig.write(path, self._session.connect().account.identity)

    def keep_stack(self) -> None:
        """Only a deploy changes a stack file that exists. A new stack does not stay without its key."""
        config = self._session.config
        if self._intent.deploys or (self._created_stack and not config.find().path.exists()):
            config.save()
        if (plan := self._session.options.save_plan) and config.has_unsaved_changes():
            engine.add_key(plan, config.find().key)
        self._created_stack = self._created_stack and config.has_unsaved_changes()

    def keep_kubeconfig(self) -> None:
        path = self._session.target.kubeconfig_file
        for each in (path, path.with_name(".gitignore")):
            self._before.pop(each, None)

    def _note(self, path: Path) -> None:
        self._before.setdefault(path, path.read_bytes().decode() if path.exists() else None)

    def _remove_stack(self) -> None:
        try:
            if self._created_stack and self._session.state.read().exists:
                self._session.setup.remove()
        except TasklibError as error:  # Another run may have begun to deploy it.
            self._session.runtime.emit(Warn(f"The stack that the preview needed stays. {error.message}"))


def _restore(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # The folder goes too, unless something else is in it.
            path.parent.rmdir()
    elif not path.exists() or path.read_bytes() != text.encode():
        write_atomically(path, text, path.stat().st_mode if path.exists() else 0o600)
