"""Recognises a stack that does not have the portable kubeconfig value yet."""

from collections.abc import Iterator

from tasklib.errors import AccessError, PulumiError, Refused
from tasklib.pulumi.stack_file import KUBECONFIG_KEY
from tasklib.pulumi.state import HIDDEN, inputs_of
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.workflows.connection import is_inline, provider_path
from tasklib.workflows.overlay import provider_settings
from tasklib.workflows.session import Session
from tasklib.workflows.trial import trial_preview

#: Longer than any file's name, and shorter than a kubeconfig in base64.
LONGEST_PATH = 255


def legacy_refusal(session: Session, *, uses_state: bool) -> Refused | None:
    """`uses_state`: providers connect as state recorded. Otherwise the program configures them anew."""
    reasons = [*_in_config(session), *_in_default_providers(session)]
    if uses_state:
        reasons += _stranded_providers(session).values()
    elif not reasons:
        reasons += (why for urn, why in _stranded_providers(session).items() if _follows_us(session, urn))
    if not reasons:
        return None
    return Refused(
        f"{session.target.name} is not on the portable kubeconfig yet: {'; '.join(dict.fromkeys(reasons))}.",
        f"Move it, which replaces nothing: {session.stack.command('pulumi.set-kubeconfig')}. "
        "Or leave it as it is, with `manage_kubeconfig: false` in stacks.yaml.",
    )


def is_junk(key: str) -> bool:
    """What `--config kubernetes:kubeconfig,/some/path`, without `=`, leaves behind."""
    return key != KUBECONFIG_KEY and key.startswith(KUBECONFIG_KEY)


def holds_contents(kubeconfig: str) -> bool:
    """If so it holds a credential, and is never shown."""
    return is_inline(kubeconfig) or len(kubeconfig) > LONGEST_PATH


def is_missing_path(session: Session, value: object) -> bool:
    if not isinstance(value, str) or value in ("", HIDDEN, session.target.portable_kubeconfig):
        return False
    if holds_contents(value):
        return False
    try:
        return not provider_path(value, session.target.project.program_dir).is_file()
    except PermissionError:
        return True  # in somebody else's home


def _in_config(session: Session) -> Iterator[str]:
    portable, file = session.target.portable_kubeconfig, session.stack_file
    settings = provider_settings(session)
    if any(map(is_junk, file.config)):
        yield f"{file.path.name} has a junk key that starts with {KUBECONFIG_KEY}"
    if _is_another_context(session, settings.get("context")):
        yield "its kubernetes:context is not the stage's"
    if settings.get("cluster"):
        yield "it sets kubernetes:cluster"
    if session.objects and settings.get("kubeconfig", portable) != portable:
        yield f"its config has {_described(settings['kubeconfig'])}"


def _in_default_providers(session: Session) -> Iterator[str]:
    for provider in filter(is_default_provider, _providers_in_use(session)):
        recorded = session.state.providers[provider]
        if recorded.get("kubeconfig") != session.target.portable_kubeconfig:
            yield f"its state has {_described(recorded.get('kubeconfig'))}"
        elif _is_another_context(session, recorded.get("context")) or recorded.get("cluster"):
            yield "its state names another context or cluster"


def _stranded_providers(session: Session) -> dict[str, str]:
    """The explicit providers that cannot connect with what they recorded, each with the reason."""
    stranded = {}
    for provider in _providers_in_use(session):
        if is_default_provider(provider):
            continue
        name, recorded = name_of(provider), session.state.providers[provider]
        value, context = recorded.get("kubeconfig"), recorded.get("context")
        if is_missing_path(session, value):
            stranded[provider] = f"the provider {name} recorded {value}, which is missing on this machine"
        elif not value and _is_another_context(session, context):
            stranded[provider] = (
                f"the provider {name} takes the context {context} from the ambient kubeconfig"
            )
    return stranded


def _follows_us(session: Session, provider: str) -> bool:
    """If so, an update would move it to our kubeconfig with nobody having compared the clusters."""
    try:
        change = trial_preview(session, show_failure=False).changes.get(provider)
    except (PulumiError, AccessError):
        return False  # the task itself will say why
    value = inputs_of(change.new).get("kubeconfig") if change else HIDDEN
    return not value or str(value).startswith(str(session.folder.path))


def _providers_in_use(session: Session) -> list[str]:
    return sorted({each.provider for each in session.objects})


def _is_another_context(session: Session, context: object) -> bool:
    return bool(context) and context != session.connection.context.name


def _described(kubeconfig: object) -> str:
    if not kubeconfig:
        return "no kubeconfig"
    if kubeconfig == HIDDEN or (isinstance(kubeconfig, dict) and "secure" in kubeconfig):
        return "a secret kubeconfig"
    if isinstance(kubeconfig, str) and not holds_contents(kubeconfig):
        return f"the kubeconfig {kubeconfig}"
    return "an inline kubeconfig"
