"""`kube.bootstrap`, `.login`, `.logout`, `.env` and `.mint` manage a stack's account and kubeconfig."""

from datetime import UTC, datetime
from pathlib import Path

from tasklib.access import documents, kubeconfig, rbac
from tasklib.access.identity import SHORTEST_TTL
from tasklib.config.values import format_duration
from tasklib.deploy.loans import Loans
from tasklib.deploy.preview import run_preview
from tasklib.deploy.questions import question_for
from tasklib.deploy.review import check_cluster
from tasklib.deploy.session import Session
from tasklib.errors import Refused, UsageError
from tasklib.events import Note, Warn
from tasklib.results import Result
from tasklib.files import write_atomically
from tasklib.guards import CLUSTER_GUARDS, replacement
from tasklib.stack.account import with_check_rights

HEADER = "# Minted by invoke-pulumi. It holds a token: keep it out of git.\n"
#: A lifetime this much shorter than asked for is the server's doing, not a slow request or a skewed clock.
SLACK_SECONDS = 120


def bootstrap(session: Session, result: Result, print_only: bool = False) -> None:
    stack, runtime = session.stack, session.runtime
    if not stack.namespace:
        raise UsageError(
            f"{stack.project} has no namespace at this stage, so there is nothing to bootstrap.",
            "Set its `namespace:` and `service_account:` in stacks.yaml.",
        )
    if print_only:
        result.details["manifests"] = rbac.manifests(with_check_rights(stack, None), stack.namespace)
        return
    question = question_for(session.target, session.options, runtime, "Set up its account and rights?")
    session.start_sandbox()
    if runtime.would(f"apply what `{stack.command('kube.bootstrap')} --print` shows"):
        return
    check_cluster(session, writes=True)
    if question:
        question.ask(runtime)
    result.details["changed"] = session.connect().account.bootstrap()
    if not result.details["changed"]:
        runtime.emit(Note("Everything was in place."))


def login(session: Session, result: Result) -> None:
    session.target.require_managed()
    path = session.target.kubeconfig_file
    if session.runtime.would("check the guards against the cluster", "log in", f"write {path}"):
        return
    # Plain `pulumi` will use this file, and has no guard of its own against replacements.
    review = check_cluster(session, writes=True, guards=(*CLUSTER_GUARDS, replacement.GUARD))
    with Loans(session) as loans:
        if (needs := review.list_preview_needs()) and (preview := run_preview(session, loans, needs)):
            review.judge_preview(preview, is_whole=True)
    account = session.connect().account
    expires, identity = account.log_in_or_bootstrap(), account.identity
    kubeconfig.write(path, identity)
    result.details |= {"kubeconfig": str(path), "expires": expires and expires.isoformat()}
    who = f"the ServiceAccount {identity.service_account}" if identity.service_account else "you"
    session.runtime.emit(Note(f"Wrote {path}, which acts as {who} in the namespace {identity.namespace}."))


def logout(session: Session, result: Result) -> None:
    session.target.require_managed()
    if session.runtime.would("forget the cached token"):
        return
    box = session.target.sandbox
    until = None if box and not box.kubeconfig.exists() else session.connect().account.identity.logout()
    result.details["valid_until"] = until and until.isoformat()
    text = "No token was cached."
    if until:
        text = (
            f"Forgot the token. It stays valid until {until:%Y-%m-%d %H:%M:%S %Z}; only deleting the "
            "ServiceAccount would revoke it sooner."
        )
    session.runtime.emit(Note(text))


def env(session: Session, result: Result, relative: bool = False) -> None:
    target = session.target
    target.require_managed()
    # A file from before a change of cluster, namespace or account would point the shell at the old one.
    written = documents.generated_recipe(target.kubeconfig_file)
    if not session.runtime.dry and written != session.connect().account.identity.recipe.encode():
        login(session, result)
    result.details["kubeconfig"] = target.portable_kubeconfig if relative else str(target.kubeconfig_file)


def mint(session: Session, result: Result, out: Path | None, ttl: float | None = None) -> None:
    """With `out` None, the kubeconfig is in the result instead."""
    session.target.require_managed()
    ttl = session.stack.token_ttl if ttl is None else ttl
    if ttl < SHORTEST_TTL:
        shortest = format_duration(SHORTEST_TTL)
        raise UsageError(f"Kubernetes mints no token for less than {shortest}.", f"Use --ttl {shortest}.")
    if out:
        out = out.resolve()
        _check_destination(out)
    steps = f"mint a token for {format_duration(ttl)}", f"write {out or 'it to standard output'}"
    if session.runtime.would(*steps):
        return
    check_cluster(session, writes=True)
    if session.target.sandbox:
        session.connect().log_in()
    identity = session.connect().account.identity
    credential = identity.mint(ttl)
    assert credential.expires is not None
    granted = (credential.expires - datetime.now(UTC)).total_seconds()
    if granted < ttl - SLACK_SECONDS:
        asked, given = format_duration(ttl), format_duration(round(granted / 60) * 60)
        session.runtime.emit(Warn(f"The server shortened the token's lifetime from {asked} to {given}."))
    text = HEADER + kubeconfig.standalone(identity, credential)
    result.details |= {"expires": credential.expires.isoformat(), "file": out and str(out)}
    if out:
        write_atomically(out, text)
        session.runtime.emit(
            Note(f"Wrote {out}. Its token expires at {credential.expires:%Y-%m-%d %H:%M %Z}.")
        )
    else:
        result.details["contents"] = text
        result.secrets = [str(credential.token)]


def _check_destination(out: Path) -> None:
    if not out.parent.is_dir():
        raise UsageError(f"There is no folder {out.parent}.", "Make it, or choose another --out.")
    # It may be the user's own kubeconfig.
    if out.exists() and not (out.is_file() and _is_replaceable(out)):
        raise Refused(
            f"{out} exists and holds more than a minted kubeconfig, so it is left alone.",
            "Choose another --out.",
        )


def _is_replaceable(file: Path) -> bool:
    """Accepts a file that is empty, as `mktemp` leaves it, or that was minted and not added to."""
    content = file.read_bytes()
    return not content or (content.startswith(HEADER.encode()) and len(documents.read([file]).users) == 1)
