"""`kube.bootstrap`, `kube.login`, `kube.logout` and `kube.env`."""

from tasklib.access import documents, kubeconfig, rbac
from tasklib.errors import UsageError
from tasklib.events import Note, Result
from tasklib.workflows import account, dry
from tasklib.workflows.guards import protection
from tasklib.workflows.guards.legacy import legacy_refusal
from tasklib.workflows.guards.replacement import check_replacements
from tasklib.workflows.preflight import check_cluster
from tasklib.workflows.session import Session


def bootstrap(session: Session, result: Result, print_only: bool = False) -> None:
    stack, runtime = session.stack, session.runtime
    if not stack.namespace:
        raise UsageError(
            f"{stack.project} has no namespace at this stage, so there is nothing to bootstrap.",
            "Set its `namespace:` and `service_account:` in stacks.yaml.",
        )
    if print_only:
        result.details["manifests"] = rbac.manifests(account.with_check_rights(stack, None), stack.namespace)
        return
    asks = protection.needs_asking(session.target, session.options, runtime)
    if runtime.dry:
        dry.plan(session, f"apply what `{stack.command('kube.bootstrap')} --print` shows")
        return
    session.start_sandbox()
    check_cluster(session, writes=True)
    if asks:
        protection.ask_yes(runtime, f"{session.target.name} is protected. Set up its account and rights?")
    result.details["changed"] = account.bootstrap(session)
    if not result.details["changed"]:
        runtime.emit(Note("Everything was in place."))


def login(session: Session, result: Result) -> None:
    require_managed(session)
    if session.runtime.dry:
        dry.plan_access(session)
        return
    has_state = check_cluster(session, writes=True)
    # Plain `pulumi` will use this file, and has no guard of its own.
    if has_state and not legacy_refusal(session, uses_state=True):
        check_replacements(session, writes=True)
    identity, path = session.connection.identity, session.target.kubeconfig_file
    if session.target.sandbox:
        account.log_in(session, bootstraps=False)
    expires = identity.login()
    kubeconfig.write(path, identity)
    result.details |= {"kubeconfig": str(path), "expires": expires and expires.isoformat()}
    who = f"the ServiceAccount {identity.service_account}" if identity.service_account else "you"
    session.runtime.emit(Note(f"Wrote {path}, which acts as {who} in the namespace {identity.namespace}."))


def logout(session: Session, result: Result) -> None:
    require_managed(session)
    if session.runtime.dry:
        dry.plan(session, "forget the cached token")
        return
    box = session.target.sandbox
    until = None if box and not box.kubeconfig.exists() else session.connection.identity.logout()
    result.details["valid_until"] = until and until.isoformat()
    text = "No token was cached."
    if until:
        text = (
            f"Forgot the token. It stays valid until {until:%Y-%m-%d %H:%M:%S %Z}; only deleting the "
            "ServiceAccount would revoke it sooner."
        )
    session.runtime.emit(Note(text))


def env(session: Session, result: Result, relative: bool = False) -> None:
    require_managed(session)
    target = session.target
    session.start_sandbox()
    # A file from before a change of cluster, namespace or account would point the shell at the old one.
    written = documents.generated_recipe(target.kubeconfig_file)
    if not session.runtime.dry and written != session.connection.identity.recipe.encode():
        login(session, result)
    result.details["kubeconfig"] = target.portable_kubeconfig if relative else str(target.kubeconfig_file)


def require_managed(session: Session) -> None:
    if not session.target.manages_kubeconfig:
        setting = "manage_kubeconfig: false" if session.stack.cluster else "cluster: none"
        raise UsageError(
            f"{session.target.name} has `{setting}`, so it has no generated kubeconfig and no token.",
            "Use your own kubeconfig, or change that setting in stacks.yaml.",
        )
