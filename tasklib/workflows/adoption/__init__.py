"""`pulumi.set-kubeconfig`: move a stack to the portable kubeconfig value, or back, replacing nothing."""

from tasklib.events import Result
from tasklib.workflows.adoption.move import move
from tasklib.workflows.adoption.undo import undo_move
from tasklib.workflows.session import Session


def set_kubeconfig(session: Session, result: Result, undo: bool) -> None:
    result.details |= {"changed": False, "plan": [], "backup": None}
    (undo_move if undo else move)(session, result)
