"""What comes before Pulumi: the guards, which change nothing, and then the credentials."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from http import HTTPStatus

from tasklib.access import kubeconfig
from tasklib.errors import AccessError, PulumiError, UsageError
from tasklib.events import Warn
from tasklib.files import write_atomically
from tasklib.kube.errors import ApiError, KubeError
from tasklib.pulumi.objects import DeployedObject, planned_object
from tasklib.pulumi.urn import label_of
from tasklib.workflows.account import log_in
from tasklib.workflows.guards import cluster
from tasklib.workflows.guards.backend import doubt_about_backend
from tasklib.workflows.guards.legacy import legacy_refusal
from tasklib.workflows.guards.replacement import check_replacements
from tasklib.workflows.guards.rights import Need, check_rights
from tasklib.workflows.guards.unreachable import SETTINGS, check_unreachable_settings
from tasklib.workflows.overlay import effective_file
from tasklib.workflows.session import Session
from tasklib.workflows.stack_setup import ensure_kubeconfig_value, ensure_stack, remove_stack
from tasklib.workflows.trial import trial_preview


@dataclass(frozen=True)
class Intent:
    writes: bool
    #: Providers are configured by the program and the stack's config; otherwise by what state recorded.
    runs_program: bool
    rights: Need | None
    #: Goes on, with a warning, on a stack that is not on the portable kubeconfig.
    takes_legacy: bool = False

    @property
    def deploys(self) -> bool:
        return self.writes and self.runs_program


DEPLOY = Intent(writes=True, runs_program=True, rights="write")
PREVIEW = Intent(writes=False, runs_program=True, rights="write")
REFRESH = Intent(writes=True, runs_program=False, rights="read")
DRIFT = Intent(writes=False, runs_program=False, rights="read")
DESTROY = Intent(writes=True, runs_program=False, rights="delete")


def check_guards(session: Session, intent: Intent) -> None:
    effective_file(session)  # bad config is found before a cluster is bothered
    if doubt := doubt_about_backend(session):
        session.runtime.emit(Warn(doubt.message, doubt.hint))
    if session.stack.cluster:
        _check_cluster_guards(session, intent)
    if pending := session.state.pending_operations:
        session.runtime.emit(
            Warn(
                "An update was cut short while "
                f"{', '.join(f'{operation} {label_of(urn)}' for operation, urn in pending)}.",
                "Look at these in the cluster. Delete any that were created, then run: "
                f"{session.stack.command('pulumi.refresh')} -- --clear-pending-creates",
            )
        )


def check_cluster(session: Session, *, writes: bool) -> bool:
    """The one guard of tasks that use the cluster without Pulumi's engine. False if state is unreadable."""
    if session.stack.cluster is None:
        raise UsageError(
            f"{session.stack.project} has `cluster: none` at this stage.", "Give it a cluster in stacks.yaml."
        )
    cluster.check_server(session, writes=writes)
    if readable := session.state_is_readable():
        cluster.check_objects(session, writes=writes)
    return readable


@contextmanager
def credentials(session: Session, intent: Intent) -> Iterator[None]:
    """Inside, the stack exists and Pulumi can reach the cluster as the stack's identity."""
    session.unlocked  # noqa: B018 - a missing passphrase is found before anything is made
    if not session.stack.cluster:
        with _existing_stack(session, intent):
            yield
        return
    with _unless_gone_for_good(session, intent):
        log_in(session, bootstraps=intent.deploys)
        if intent.rights:
            objects = session.objects or _first_objects(session, intent)
            check_rights(session, objects, intent.rights, writes=intent.writes)
    managed = session.connection.managed
    with _existing_stack(session, intent):
        if managed and intent.deploys and not intent.takes_legacy:
            ensure_kubeconfig_value(session)
        with _generated_kubeconfig(session, intent) if managed else nullcontext():
            yield


@contextmanager
def _existing_stack(session: Session, intent: Intent) -> Iterator[None]:
    """A preview must not leave a stack in a doubtful backend, where it would silence the next warning."""
    for_now = not intent.writes and doubt_about_backend(session)
    ensure_stack(session)
    try:
        yield
    finally:
        if for_now:
            remove_stack(session)
            session.start_reading_state()


def _check_cluster_guards(session: Session, intent: Intent) -> None:
    writes, uses_state = intent.writes, not intent.runs_program or session.options.refresh
    cluster.check_server(session, writes=writes)
    check_unreachable_settings(session, writes=writes, uses_state=uses_state)
    refusal = None
    if not session.connection.managed:
        cluster.check_unmanaged(session, writes=writes)
    elif refusal := legacy_refusal(session, uses_state=uses_state):
        if not intent.takes_legacy:
            raise refusal
        session.runtime.emit(Warn(refusal.message, refusal.hint))
    with _unless_gone_for_good(session, intent):
        cluster.check_objects(session, writes=writes)
        if intent.runs_program and not refusal:
            check_replacements(session, writes=writes)


def _first_objects(session: Session, intent: Intent) -> list[DeployedObject]:
    """What a stack with nothing in state will need rights for, where its account was set up by hand."""
    if not intent.deploys or not session.connection.identity.service_account or session.stack.auto_bootstrap:
        return []
    try:
        return list(filter(None, map(planned_object, trial_preview(session, show_failure=False).creations)))
    except (PulumiError, AccessError):
        return []  # the update itself will say why


@contextmanager
def _unless_gone_for_good(session: Session, intent: Intent) -> Iterator[None]:
    """`--allow unreachable` is for a cluster that is gone. One that answers 401 or 403 is not."""
    try:
        yield
    except KubeError as error:
        if isinstance(error, ApiError) and error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        if not ("unreachable" in session.overridden and "unreachable" in session.options.allow):
            if intent.rights == "delete":
                error.hint = (
                    f"{error.hint or ''} If the cluster is gone for good, drop its resources from state: "
                    f"{SETTINGS['deleteUnreachable']}=true {session.stack.command('pulumi.destroy')} "
                    "--allow unreachable"
                ).lstrip()
            raise
        if not session.connection.offline:
            session.runtime.emit(Warn(error.message, "Going on, because of --allow unreachable."))
        session.connection.offline = True


@contextmanager
def _generated_kubeconfig(session: Session, intent: Intent) -> Iterator[None]:
    """Plain `pulumi` trusts this file, so one that only suits this run is put back as it was."""
    path, identity = session.target.kubeconfig_file, session.connection.identity
    read_past_a_guard = not intent.writes and session.overridden & {"cluster", "replace"}
    keep = identity.service_account == session.stack.service_account and not read_past_a_guard
    before = None if keep or not path.exists() else path.read_text(encoding="utf-8")
    kubeconfig.write(path, identity)
    try:
        yield
    finally:
        if before is not None:
            write_atomically(path, before)
        elif not keep:
            path.unlink(missing_ok=True)
