"""Recognises a stack that does not have the portable kubeconfig value yet."""

from collections.abc import Iterator

from tasklib.errors import Refused
from tasklib.pulumi.stack_file import KUBECONFIG_KEY
from tasklib.pulumi.state import HIDDEN
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.workflows.connection import is_inline, provider_path
from tasklib.workflows.overlay import provider_settings
from tasklib.workflows.session import Session


def legacy_refusal(session: Session, *, uses_state: bool) -> Refused | None:
    reasons = list(dict.fromkeys(_reasons(session, uses_state)))
    if not reasons:
        return None
    return Refused(
        f"{session.target.name} is not on the portable kubeconfig yet: {'; '.join(reasons)}.",
        f"Move it, which replaces nothing: {session.stack.command('pulumi.set-kubeconfig')}. "
        "Or leave it as it is, with `manage_kubeconfig: false` in stacks.yaml.",
    )


def describe_value(kubeconfig: object) -> str:
    """Never the contents, which hold a credential."""
    if not kubeconfig:
        return "no kubeconfig"
    if not isinstance(kubeconfig, str) or kubeconfig == HIDDEN:
        return "a secret kubeconfig"
    return "an inline kubeconfig" if is_inline(kubeconfig) else f"the kubeconfig {kubeconfig}"


def is_junk(key: str) -> bool:
    """What `--config kubernetes:kubeconfig,/some/path`, without `=`, leaves behind."""
    return key != KUBECONFIG_KEY and key.startswith(KUBECONFIG_KEY)


def _reasons(session: Session, uses_state: bool) -> Iterator[str]:
    portable, file = session.target.portable_kubeconfig, session.stack_file
    settings = provider_settings(session)
    if any(map(is_junk, file.config)):
        yield f"{file.path.name} has a junk key that starts with {KUBECONFIG_KEY}"
    if settings.get("context", session.connection.context.name) != session.connection.context.name:
        yield "its kubernetes:context is not the stage's"
    if "cluster" in settings:
        yield "it sets kubernetes:cluster"
    if session.objects and settings.get("kubeconfig", portable) != portable:
        yield f"its config has {describe_value(settings['kubeconfig'])}"
    for provider in sorted({each.provider for each in session.objects}):
        value = session.state.providers[provider].get("kubeconfig")
        if is_default_provider(provider) and value != portable:
            yield f"its state has {describe_value(value)}"
        elif value != portable and uses_state and _is_missing_path(session, value):
            yield f"the provider {name_of(provider)} recorded {value}, which is missing on this machine"


def _is_missing_path(session: Session, value: object) -> bool:
    if not isinstance(value, str) or value in ("", HIDDEN) or is_inline(value):
        return False
    return not provider_path(value, session.target.project.program_dir).is_file()
