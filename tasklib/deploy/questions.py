"""Asks before a task writes. With no terminal nothing waits, so the answer must be on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tasklib.errors import Refused
from tasklib.events import Note
from tasklib.options import Options
from tasklib.pulumi.changes import ChangeSet
from tasklib.runtime import Action, Runtime
from tasklib.stack.target import Target


@dataclass(frozen=True)
class Question:
    text: str
    #: What has to be typed, if a yes is not enough.
    name: str | None = None

    def ask(self, runtime: Runtime) -> None:
        """Raises unless the answer is to go on."""
        answer = (runtime.observer.ask(f"{self.text} {'' if self.name else '[y/N] '}") or "").strip()
        if self.name and answer != self.name:
            raise Refused(f"That is not the name {self.name}; nothing was changed.")
        if not self.name and answer.lower() not in ("y", "yes"):
            raise Refused("Not confirmed; nothing was changed.")


class Consent:
    """Asks about a deploy. It asks again only if the run, having looked again, would do something else."""

    def __init__(self, question: Question | None, runtime: Runtime) -> None:
        self._question, self._runtime = question, runtime
        self._changes: str | None = None
        self._actions: set[str] = set()

    def confirm(self, changes: ChangeSet, actions: Sequence[Action]) -> None:
        descriptions = [action.description for action in actions]
        if self._question is None or (
            changes.digest() == self._changes and self._actions.issuperset(descriptions)
        ):
            return
        opening = (
            "This will:" if self._changes is None else "That differs from what you confirmed. This will now:"
        )
        self._runtime.emit(Note("\n  - ".join([opening, *descriptions])))
        self._question.ask(self._runtime)
        self._changes, self._actions = changes.digest(), set(descriptions)

    def outline(self) -> list[Action]:
        return asking(self._question, self._runtime)


def asking(question: Question | None, runtime: Runtime) -> list[Action]:
    return [Action(f"ask: {question.text}", partial(question.ask, runtime))] if question else []


def question_for(
    target: Target, options: Options, runtime: Runtime, text: str, *, always: bool = False
) -> Question | None:
    """Gives the question for a protected stack, or for any with `always`. Raises if nobody can answer."""
    protected = target.stack.protected
    if options.confirm not in (None, target.name, target.stack.stage):
        raise Refused(
            f"--confirm names {options.confirm!r}, but this stack is {target.name}.",
            "Check the project and the stage.",
        )
    if options.confirm or not (protected or (always and not options.yes)):
        return None
    require_terminal(runtime, [target.name] if protected else [], unprotected=not protected)
    return Question(f"{target.name} is protected. {text}" if protected else text)


def require_terminal(runtime: Runtime, protected: list[str], *, unprotected: bool) -> None:
    """Raises if there is no terminal to ask about the protected stacks, or about others too."""
    flags = [f"--confirm {name}" for name in protected]
    if unprotected:
        flags.append("--yes")
    if flags and not (runtime.observer.can_ask or runtime.dry):
        problem = are_protected(protected) if protected else "This needs a confirmation"
        raise Refused(
            f"{problem}, and there is no terminal to ask on.", f"If you mean it, add: {' '.join(flags)}"
        )


def are_protected(names: list[str]) -> str:
    return f"{', '.join(names)} {'are' if names[1:] else 'is'} protected"
