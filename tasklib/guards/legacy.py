"""Recognises a stack that does not have the portable kubeconfig value yet."""

from collections.abc import Iterator
from itertools import filterfalse

from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.stack_file import KUBECONFIG_KEY, holds_contents, is_junk, provider_path
from tasklib.pulumi.state import inputs_of
from tasklib.pulumi.urn import is_default_provider, name_of
from tasklib.redaction import HIDDEN
from tasklib.stack.target import Target


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses a stack whose config or state still has a kubeconfig of its own, until it is adopted."""
    if facts.target.manages_kubeconfig:
        cut_off = _cut_off_providers(facts).values() if facts.intent.uses_state else ()
        yield from _refusal(facts, [*_in_config(facts), *_in_default_providers(facts), *cut_off])


def check_providers(facts: Facts) -> Iterator[Objection]:
    """Refuses to update an explicit provider whose old kubeconfig would give way to ours.

    If such a provider follows KUBECONFIG, an update would move it without comparing the clusters.
    """
    if not facts.target.manages_kubeconfig or facts.intent.uses_state or any(check(facts)):
        return
    following = (None, "", facts.target.portable_kubeconfig)
    reasons = [
        reason
        for urn, reason in _cut_off_providers(facts).items()
        if urn in facts.changes.by_urn
        and inputs_of(facts.changes.by_urn[urn].new).get("kubeconfig") in following
    ]
    yield from _refusal(facts, reasons)


def is_missing_path(target: Target, value: object) -> bool:
    if not isinstance(value, str) or value in ("", HIDDEN, target.portable_kubeconfig):
        return False
    try:
        return not (holds_contents(value) or provider_path(value, target.project.program_dir).is_file())
    except PermissionError:
        return True  # The file is in somebody else's home.


def _refusal(facts: Facts, reasons: list[str]) -> Iterator[Objection]:
    target = facts.target
    if reasons:
        yield Objection(
            f"{target.name} is not on the portable kubeconfig yet: {'; '.join(dict.fromkeys(reasons))}.",
            f"Move it, which replaces nothing: {target.stack.command('pulumi.set-kubeconfig')}. "
            "Or leave it as it is, with `manage_kubeconfig: false` in stacks.yaml.",
            stops="no run" if facts.intent.takes_legacy else "every run",
        )


def _in_config(facts: Facts) -> Iterator[str]:
    portable, settings = facts.target.portable_kubeconfig, facts.settings
    if any(map(is_junk, facts.file.config)):
        yield f"{facts.file.path.name} has a junk key that starts with {KUBECONFIG_KEY}"
    if _is_another_context(facts, settings.get("context")):
        yield "its kubernetes:context is not the stage's"
    if settings.get("cluster"):
        yield "it sets kubernetes:cluster"
    if facts.objects and settings.get("kubeconfig", portable) != portable:
        yield f"its config has {_described(settings['kubeconfig'])}"


def _in_default_providers(facts: Facts) -> Iterator[str]:
    for provider in filter(is_default_provider, facts.providers_in_use):
        recorded = facts.state.providers[provider]
        if recorded.get("kubeconfig") != facts.target.portable_kubeconfig:
            yield f"its state has {_described(recorded.get('kubeconfig'))}"
        elif _is_another_context(facts, recorded.get("context")) or recorded.get("cluster"):
            yield "its state names another context or cluster"


def _cut_off_providers(facts: Facts) -> dict[str, str]:
    """Finds the explicit providers that cannot connect with what they recorded, each with the reason."""
    cut_off = {}
    for urn in filterfalse(is_default_provider, facts.providers_in_use):
        name, recorded = name_of(urn), facts.state.providers[urn]
        value, context = recorded.get("kubeconfig"), recorded.get("context")
        if is_missing_path(facts.target, value):
            cut_off[urn] = f"the provider {name} recorded {value}, which is missing on this machine"
        elif not value and _is_another_context(facts, context):
            cut_off[urn] = f"the provider {name} takes the context {context} from the ambient kubeconfig"
    return cut_off


def _is_another_context(facts: Facts, context: object) -> bool:
    return bool(context) and context != facts.cluster.stage_place().context


def _described(kubeconfig: object) -> str:
    if not kubeconfig:
        return "no kubeconfig"
    if kubeconfig == HIDDEN or (isinstance(kubeconfig, dict) and "secure" in kubeconfig):
        return "a secret kubeconfig"
    if isinstance(kubeconfig, str) and not holds_contents(kubeconfig):
        return f"the kubeconfig {kubeconfig}"
    return "an inline kubeconfig"


GUARD = Guard("legacy", check, "place", overridable=False)
PROVIDERS = Guard("legacy", check_providers, "changes", overridable=False)
