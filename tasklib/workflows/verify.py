"""`pulumi.verify` checks a stack as state records it; `kube.wait` makes one check of the caller's."""

from tasklib.advice.causes import headline_of
from tasklib.config.stack import ResourceCheck
from tasklib.deploy.session import Session, one_action
from tasklib.errors import NotReady
from tasklib.events import Note
from tasklib.guards import CLUSTER_GUARDS, legacy
from tasklib.readiness.verify import Checks
from tasklib.results import Result
from tasklib.runtime import Action


@one_action("read the state of {}, and wait until its objects are ready")
def verify(session: Session, result: Result) -> None:
    name = session.target.name
    state = session.state.read()
    if not state.resources:
        raise NotReady(f"{name} is not deployed.", f"Deploy it: {session.stack.command('pulumi.up')}")
    result.outputs = session.secret_values.read_outputs()
    if session.stack.cluster is None:
        if session.state.named_objects():
            session.verifier.check(result)
        else:
            session.runtime.emit(Note(f"{name} is deployed, and has no cluster to check."))
        return
    session.check_cluster(writes=False, guards=(*CLUSTER_GUARDS, legacy.GUARD))
    session.connect().log_in()
    session.verifier.check(result)


def wait(session: Session, result: Result, check: ResourceCheck) -> None:
    def run() -> None:
        session.check_cluster(writes=False)
        connection = session.connect()
        connection.log_in()
        checks = Checks([check], connection.default_client(), connection.find_namespace(), dict)
        result.readiness = session.verifier.wait_for([], checks)
        for finding in result.readiness:
            if not finding.passes(session.options.strict):
                raise NotReady(headline_of([finding], session.runtime.redactor))

    session.runtime.carry_out(Action(f"wait for {check.resource} ({check.wait_for or 'ready'})", run))
