"""Runs the list of a deploy's actions, and checks before each that the run still has the stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tasklib.deploy.hold import Hold
from tasklib.errors import Failure, Overtaken, TasklibError
from tasklib.events import Warn
from tasklib.results import EngineResult
from tasklib.runtime import Action, Runtime


@dataclass(frozen=True)
class DeployAction(Action):
    #: It writes neither state nor the cluster, so it does not matter yet whether state has moved.
    is_local: bool = False
    #: It follows the verdict, which no other run can take away any more.
    is_unchecked: bool = False
    #: It may change what the run has seen, so the run looks again before it goes on.
    looks_again: bool = False
    #: It runs even after an earlier action has failed or was interrupted.
    always: bool = False
    #: An action whose description has an "if" decides with this, when its turn comes.
    is_due: Callable[[], bool] = lambda: True
    #: An action that always runs is first told with this what has gone wrong before it.
    note_failure: Callable[[BaseException], None] = lambda failure: None


class LookAgain(Exception):
    pass


def announced(description: str, run: Callable[[], object], *, looks_again: bool = False) -> DeployAction:
    """Makes an action that prints its description as it starts."""
    return DeployAction(description, run, description[0].upper() + description[1:], looks_again=looks_again)


def act(actions: Sequence[DeployAction], hold: Hold, runtime: Runtime, result: EngineResult) -> None:
    """Runs the actions in order. Raises LookAgain if the rest of them may be out of date."""

    def take(action: DeployAction) -> None:
        if not action.is_due():
            return
        if not action.is_unchecked and not hold.is_current(with_state=not action.is_local):
            raise LookAgain
        result.actions.append(action.description)
        runtime.carry_out(action)
        if action.looks_again:
            raise LookAgain

    for index, action in enumerate(actions):
        try:
            take(action)
        except Overtaken:
            raise
        except (Failure, LookAgain) as cause:
            _clean_up([later for later in actions[index + 1 :] if later.always], take, cause, runtime)
            raise


def _clean_up(
    actions: Sequence[DeployAction],
    take: Callable[[DeployAction], None],
    cause: BaseException,
    runtime: Runtime,
) -> None:
    for action in actions:
        try:
            with runtime.cancellation.shielded():
                action.note_failure(cause)
                take(action)
        except LookAgain:
            continue
        except TasklibError as error:
            # What another run has done may be the very reason for the failure.
            if isinstance(error, Overtaken) and isinstance(cause, TasklibError):
                raise
            runtime.emit(Warn(f"Could not {action.description}. {error.message}"))
