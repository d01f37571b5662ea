"""Asks before a task writes. With no terminal nothing waits, so the answer must be on the command line."""

from dataclasses import dataclass

from tasklib.errors import Refused
from tasklib.options import Options
from tasklib.runtime import Runtime
from tasklib.stack.target import Target


@dataclass(frozen=True)
class Question:
    text: str
    #: What has to be typed, if a yes is not enough.
    name: str | None = None

    def ask(self, runtime: Runtime) -> None:
        """Raises unless the answer is to go on."""
        if runtime.would(f"ask: {self.text}"):
            return
        answer = (runtime.observer.ask(f"{self.text} {'' if self.name else '[y/N] '}") or "").strip()
        if self.name and answer != self.name:
            raise Refused(f"That is not the name {self.name}; nothing was changed.")
        if not self.name and answer.lower() not in ("y", "yes"):
            raise Refused("Not confirmed; nothing was changed.")


def question_for(
    target: Target, options: Options, runtime: Runtime, text: str, *, always: bool = False
) -> Question | None:
    """Only a protected stack is asked about, unless `always`. Refuses at once if no answer can be had."""
    protected = target.stack.protected
    if options.confirm not in (None, target.name):
        raise Refused(
            f"--confirm names {options.confirm!r}, but this stack is {target.name}.",
            "Check the project and the stage.",
        )
    if options.confirm or not (protected or (always and not options.yes)):
        return None
    require_terminal(runtime, [target.name] if protected else [], unprotected=not protected)
    return Question(f"{target.name} is protected. {text}" if protected else text)


def require_terminal(runtime: Runtime, protected: list[str], *, unprotected: bool) -> None:
    """Takes the names of the protected stacks to ask about, and whether there are others too."""
    flags = [*(f"--confirm {name}" for name in protected), *(["--yes"] if unprotected else [])]
    if flags and not (runtime.observer.can_ask or runtime.dry):
        problem = are_protected(protected) if protected else "This needs a confirmation"
        raise Refused(
            f"{problem}, and there is no terminal to ask on.", f"If you mean it, add: {' '.join(flags)}"
        )


def are_protected(names: list[str]) -> str:
    return f"{', '.join(names)} {'are' if names[1:] else 'is'} protected"
