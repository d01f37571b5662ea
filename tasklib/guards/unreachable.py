"""The `unreachable` guard. Some settings let an expired token make Pulumi forget or skip resources."""

from collections.abc import Iterator

from tasklib.guards.interface import Facts, Guard, Objection
from tasklib.pulumi.urn import name_of

SETTINGS = {
    "deleteUnreachable": "PULUMI_K8S_DELETE_UNREACHABLE",
    "skipUpdateUnreachable": "PULUMI_K8S_SKIP_UPDATE_UNREACHABLE",
}


def check(facts: Facts) -> Iterator[Objection]:
    """Refuses the settings with which Pulumi drops or skips the resources that it cannot reach."""
    if found := list(_switched_on(facts)):
        yield Objection(
            f"{' and '.join(found)} would let Pulumi drop or skip resources, and report success, whenever "
            "it cannot reach the cluster. An expired token is enough.",
            "Unset it.",
        )


def _switched_on(facts: Facts) -> Iterator[str]:
    for setting, variable in SETTINGS.items():
        if _is_on(facts.imports.variables.get(variable, facts.target.environ.get(variable))):
            yield variable
        if _is_on(facts.settings.get(setting)):
            yield f"kubernetes:{setting}"
        elif facts.intent.uses_state:
            for provider, inputs in facts.state.providers.items():
                if _is_on(inputs.get(setting)):
                    yield f"{setting}, which state records for the provider {name_of(provider)},"


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1")


GUARD = Guard("unreachable", check, "place")
