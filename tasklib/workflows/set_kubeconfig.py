"""`pulumi.set-kubeconfig` moves a stack to the portable kubeconfig value, or back, and replaces nothing."""

from tasklib.deploy.session import Session
from tasklib.results import Result
from tasklib.migration.move import move
from tasklib.migration.undo import undo_move


def set_kubeconfig(session: Session, result: Result, undo: bool = False) -> None:
    result.details |= {"changed": False, "plan": [], "backup": None}
    (undo_move if undo else move)(session, result)
