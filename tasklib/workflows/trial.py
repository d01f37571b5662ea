"""A preview that nobody sees, to learn what the program declares before anything is changed."""

from tasklib.access import kubeconfig
from tasklib.access.identity import Identity
from tasklib.events import OutputLine
from tasklib.kube.errors import NotFound
from tasklib.pulumi.engine import run_engine
from tasklib.pulumi.event_log import EventLog
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.session import Session
from tasklib.workflows.stack_setup import ensure_stack


def trial_preview(session: Session, *, show_failure: bool = True) -> EventLog:
    """Uses a kubeconfig of its own, so the generated one is untouched if a guard then refuses."""
    if session.trial is None:
        ensure_stack(session)
        added = {}
        if session.target.manages_kubeconfig:
            path = session.folder.new_path("kube") / "trial.yaml"
            kubeconfig.write(path, trial_identity(session))
            added["KUBECONFIG"] = str(path)
        arguments = config_arguments(session, "trial", added.get("KUBECONFIG"))
        outcome = run_engine(session.for_program(added), session.folder, "preview", arguments, quiet=True)
        if outcome.error:
            for line in outcome.output if show_failure else ():
                session.runtime.emit(OutputLine(line))
            raise outcome.error
        session.trial = outcome.log
    return session.trial


def trial_identity(session: Session) -> Identity:
    connection = session.connection
    try:
        connection.identity.login()
    except NotFound:
        return connection.as_source  # the account of a new namespace is made only after the guards
    return connection.identity
