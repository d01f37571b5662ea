"""`kube.bootstrap`, `.login`, `.logout`, `.env` and `.mint` manage a stack's account and kubeconfig."""

from datetime import UTC, datetime
from pathlib import Path

from tasklib.access import documents, kubeconfig, rbac
from tasklib.access.identity import SHORTEST_TTL
from tasklib.config.values import format_duration
from tasklib.deploy.pipeline import Deployment
from tasklib.deploy.questions import asking, question_for
from tasklib.deploy.request import Request
from tasklib.deploy.session import Session
from tasklib.errors import Refused, UsageError
from tasklib.events import Note, Warn
from tasklib.files import write_atomically
from tasklib.guards import replacement
from tasklib.guards.interface import Intent
from tasklib.pulumi.arguments import Arguments
from tasklib.results import BootstrapResult, EngineResult, KubeconfigResult, LogoutResult, MintResult
from tasklib.runtime import Action
from tasklib.stack.account import with_check_rights

HEADER = "# Minted by invoke-pulumi. It holds a token: keep it out of git.\n"
#: A lifetime this much shorter than asked for is the server's doing, not a slow request or a skewed clock.
SLACK_SECONDS = 120
PLAIN_PULUMI = Intent(writes=True, runs_program=True, takes_legacy=True, deletes=True)


def bootstrap(session: Session, result: BootstrapResult, print_only: bool = False) -> None:
    stack, runtime = session.stack, session.runtime
    if not stack.namespace:
        raise UsageError(
            f"{stack.project} has no namespace at this stage, so there is nothing to bootstrap.",
            "Set its `namespace:` and `service_account:` in stacks.yaml.",
        )
    if print_only:
        result.manifests = rbac.manifests(with_check_rights(stack, None), stack.namespace)
        return
    question = question_for(session.target, session.options, runtime, "Set up its account and rights?")
    session.start_sandbox()

    def apply() -> None:
        session.check_cluster(writes=True)
        runtime.carry_out(*asking(question, runtime))
        result.changed = session.connect().account.bootstrap()
        if not result.changed:
            runtime.emit(Note("Everything was in place."))

    runtime.carry_out(Action(f"apply what `{stack.command('kube.bootstrap')} --print` shows", apply))


def login(session: Session, result: KubeconfigResult) -> None:
    target, path = session.target, session.target.kubeconfig_file
    target.require_managed()

    def check() -> None:
        has_state = session.check_cluster(writes=True)
        # Plain `pulumi` will use this file, and has no guard of its own against replacements.
        if has_state and replacement.may_replace(session.gather(PLAIN_PULUMI)):
            request = Request("login", "preview", PLAIN_PULUMI, Arguments())
            Deployment(session, request, EngineResult("diff"), [replacement.GUARD]).rehearse()

    def write() -> None:
        account = session.connect().account
        expires, identity = account.log_in_or_bootstrap(), account.identity
        kubeconfig.write(path, identity)
        result.kubeconfig, result.expires = str(path), expires.isoformat() if expires else None
        who = f"the ServiceAccount {identity.service_account}" if identity.service_account else "you"
        session.runtime.emit(
            Note(f"Wrote {path}, which acts as {who} in the namespace {identity.namespace}.")
        )

    session.runtime.carry_out(
        Action("check the guards against the cluster", check), Action(f"log in, and write {path}", write)
    )


def logout(session: Session, result: LogoutResult) -> None:
    session.target.require_managed()

    def forget() -> None:
        box = session.target.sandbox
        until = None if box and not box.kubeconfig.exists() else session.connect().account.identity.logout()
        text = "No token was cached."
        if until:
            result.valid_until = until.isoformat()
            text = (
                f"Forgot the token. It stays valid until {until:%Y-%m-%d %H:%M:%S %Z}; only deleting the "
                "ServiceAccount would revoke it sooner."
            )
        session.runtime.emit(Note(text))

    session.runtime.carry_out(Action("forget the cached token", forget))


def env(session: Session, result: KubeconfigResult, relative: bool = False) -> None:
    target = session.target
    target.require_managed()

    def log_in_if_outdated() -> None:
        # A file from before a change of cluster, namespace or account would point the shell at the old one.
        if (
            documents.generated_recipe(target.kubeconfig_file)
            != session.connect().account.identity.recipe.encode()
        ):
            login(session, result)

    session.runtime.carry_out(
        Action(f"log in, unless {target.kubeconfig_file} is up to date", log_in_if_outdated)
    )
    result.kubeconfig = target.portable_kubeconfig if relative else str(target.kubeconfig_file)


def mint(session: Session, result: MintResult, out: Path | None, ttl: float | None = None) -> None:
    """Writes a kubeconfig with a new token to `out`. With None, it is in the result instead."""
    session.target.require_managed()
    ttl = session.stack.token_ttl if ttl is None else ttl
    if ttl < SHORTEST_TTL:
        shortest = format_duration(SHORTEST_TTL)
        raise UsageError(f"Kubernetes mints no token for less than {shortest}.", f"Use --ttl {shortest}.")
    if out:
        out = out.resolve()
        _check_destination(out)

    def run() -> None:
        session.check_cluster(writes=True)
        account = session.connect().account
        if session.target.sandbox:
            account.log_in_or_bootstrap()
        credential = account.identity.mint(ttl)
        assert credential.expires is not None
        granted = (credential.expires - datetime.now(UTC)).total_seconds()
        if granted < ttl - SLACK_SECONDS:
            asked, given = format_duration(ttl), format_duration(round(granted / 60) * 60)
            session.runtime.emit(Warn(f"The server shortened the token's lifetime from {asked} to {given}."))
        text = HEADER + kubeconfig.standalone(account.identity, credential)
        result.expires = credential.expires.isoformat()
        if out:
            write_atomically(out, text)
            result.file = str(out)
            session.runtime.emit(
                Note(f"Wrote {out}. Its token expires at {credential.expires:%Y-%m-%d %H:%M %Z}.")
            )
        else:
            result.contents, result.secrets = text, [str(credential.token)]

    description = f"mint a token for {format_duration(ttl)}, and write {out or 'it to standard output'}"
    session.runtime.carry_out(Action(description, run))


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
