"""What --dry prints. It starts nothing, asks no cluster, and reads state only to resolve selectors."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tasklib.config.stack import Hooks
from tasklib.events import Planned
from tasklib.pulumi.engine import engine_arguments
from tasklib.workflows.overlay import effective_file
from tasklib.workflows.selection import Selection, select
from tasklib.workflows.session import Session

RUN_FOLDER = "<run folder>"


@contextmanager
def leaving_no_trace(session: Session) -> Iterator[None]:
    """Even reading state leaves files in Pulumi's home, which only Pulumi Cloud's login needs."""
    with tempfile.TemporaryDirectory() as scratch:
        if session.runtime.dry and session.target.backend.self_managed:
            session.environ["PULUMI_HOME"] = scratch
        yield


def dry_selection(session: Session) -> Selection:
    with leaving_no_trace(session):
        return select(session, runs_program=False)


def plan(session: Session, *steps: str) -> None:
    for step in steps:
        session.runtime.emit(Planned(step))


def plan_access(session: Session, *, bootstraps: bool = False) -> None:
    plan(session, *_access_steps(session, bootstraps))


def plan_command(session: Session, arguments: Sequence[str]) -> None:
    directory = str(session.target.project.directory)
    session.runtime.emit(Planned("run", ("pulumi", *arguments), directory))


def plan_engine(session: Session, task: str, operation: str, arguments: Sequence[str], *after: str) -> None:
    hooks, file = session.stack.hooks.get(task, Hooks()), effective_file(session)
    overlay = [f"--config-file={RUN_FOLDER}/{file.path.name}"] if file.text != session.stack_file.text else []
    root, name, color = str(session.stack.root), session.target.name, session.runtime.color
    for argv in hooks.before:
        session.runtime.emit(Planned("run the hook", argv, root))
    log = f"{RUN_FOLDER}/events.jsonl"
    plan_command(
        session, engine_arguments(operation, name, [*overlay, *arguments], event_log=log, color=color)
    )
    plan(session, *after)
    for argv in hooks.after:
        session.runtime.emit(Planned("run the hook", argv, root))


def _access_steps(session: Session, bootstraps: bool) -> Iterator[str]:
    stack, target = session.stack, session.target
    if target.sandbox:
        yield f"start the sandbox {target.sandbox.name}, unless it is running"
    if stack.cluster:
        yield f"check the guards against the cluster {stack.cluster.name}"
    if target.manages_kubeconfig:
        if bootstraps and stack.auto_bootstrap and stack.namespace:
            yield f"bootstrap the namespace {stack.namespace}"
        if stack.service_account:
            yield f"mint a token for the ServiceAccount {stack.namespace}/{stack.service_account}"
        yield f"write {target.kubeconfig_file}"
