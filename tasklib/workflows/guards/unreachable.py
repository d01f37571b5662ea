"""The `unreachable` guard: settings under which an expired token makes Pulumi forget or skip resources."""

from collections.abc import Iterator

from tasklib.pulumi.urn import name_of
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.overlay import provider_settings
from tasklib.workflows.session import Session

SETTINGS = {
    "deleteUnreachable": "PULUMI_K8S_DELETE_UNREACHABLE",
    "skipUpdateUnreachable": "PULUMI_K8S_SKIP_UPDATE_UNREACHABLE",
}


def check_unreachable_settings(session: Session, *, writes: bool, uses_state: bool) -> None:
    """`uses_state`: the providers are configured from state, as in refresh and destroy."""
    if found := list(_switched_on(session, uses_state)):
        raise_objection(
            session,
            "unreachable",
            f"{' and '.join(found)} would let Pulumi drop or skip resources, and report success, whenever "
            "it cannot reach the cluster. An expired token is enough.",
            "Unset it.",
            writes=writes,
        )


def _switched_on(session: Session, uses_state: bool) -> Iterator[str]:
    configured = provider_settings(session)
    for setting, variable in SETTINGS.items():
        if _is_on(session.environ.get(variable)):
            yield variable
        if _is_on(configured.get(setting)):
            yield f"kubernetes:{setting}"
            continue
        for provider, inputs in session.state.providers.items() if uses_state else ():
            if _is_on(inputs.get(setting)):
                yield f"{setting}, which state records for the provider {name_of(provider)},"


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1")
