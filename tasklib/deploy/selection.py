"""Resolves --replace, --target and --exclude to URNs before Pulumi runs, which would find a typo too late."""

from collections.abc import Mapping, Sequence
from typing import Any

from tasklib.errors import Refused, UsageError, first_lines
from tasklib.events import Note, Warn
from tasklib.options import Options
from tasklib.pulumi.arguments import Arguments
from tasklib.pulumi.objects import DeployedObject, as_resource, deployed_objects
from tasklib.pulumi.selectors import Catalog
from tasklib.pulumi.state import State, has_fixed_name
from tasklib.pulumi.urn import label_of
from tasklib.runtime import Runtime

LISTED = 20
BY_HAND = "Remove it with pulumi.destroy --target, then deploy it again."


def find_unresolved(options: Options, state: State) -> str | None:
    """Finds a selector that may mean a resource which is in the program, but not in state yet."""
    selectors = (*options.target, *options.exclude)
    deployed = Catalog(state.resources if selectors else ())
    return next((selector for selector in selectors if not deployed.names_one(selector)), None)


def with_selectors(
    arguments: Arguments,
    options: Options,
    state: State,
    planned: Sequence[Mapping[str, Any]],
    runtime: Runtime,
) -> tuple[Arguments, list[str]]:
    """Adds the selectors' flags, and also returns the URNs of --replace. `planned` comes from a preview."""
    deployed = Catalog(state.resources)
    declared = Catalog([*planned, *state.resources]) if planned else deployed
    replaced = _resolve("--replace", options.replace, deployed, runtime)
    arguments = arguments.with_flag("replace", *replaced)
    if targets := _resolve("--target", options.target, declared, runtime):
        # Pulumi leaves alone whatever is not a target, even if told to replace it.
        arguments = arguments.with_flag("target", *dict.fromkeys([*targets, *replaced]))
    arguments = arguments.with_flag("exclude", *_resolve("--exclude", options.exclude, declared, runtime))
    if options.target_dependents:
        arguments = arguments.with_flag("target-dependents", None)
    return arguments, replaced


def find_recreated(state: State, replaced: Sequence[str], *, can_recreate: bool) -> list[DeployedObject]:
    """Finds the objects of --replace whose name is fixed, and refuses any that could not come back.

    Pulumi creates the replacement and then deletes the original. Under one name they are the same object, so
    it would end up deleted. We delete it first, let a refresh notice, and the update then creates it.
    """
    resources = {resource["urn"]: resource for resource in state.resources if resource["urn"] in replaced}
    fixed = []
    for deployed in deployed_objects(state):
        if not (resource := resources.get(deployed.urn)):
            continue
        label = label_of(deployed.urn)
        if deployed.in_release:
            raise UsageError(f"{label} is a Helm release, whose replacement would collide with it.", BY_HAND)
        if not has_fixed_name(resource) or deployed.external or deployed.is_patch:
            continue
        if not can_recreate:
            raise UsageError(
                f"{label} has a fixed name, so replacing it takes steps that a plan or a stack with no "
                "cluster cannot.",
                BY_HAND,
            )
        if resource.get("protect") or resource.get("retainOnDelete"):
            raise Refused(
                f"The program forbids deleting {label}, and its name is fixed, so it cannot be replaced.",
                "Take away its `protect` or `retainOnDelete` option, and deploy that first.",
            )
        fixed.append(deployed)
    return fixed


def select_objects(
    state: State, objects: Sequence[DeployedObject], selector: str | None
) -> list[DeployedObject]:
    """Lists the objects that the selector names, which may be single objects of a Helm release."""
    if not selector:
        return list(objects)
    catalog = Catalog(
        [*state.resources, *(as_resource(deployed) for deployed in objects if deployed.in_release)]
    )
    urns = {match.urn for match in catalog.matches(selector) or catalog.resolve(selector)}
    return [deployed for deployed in objects if deployed.urn in urns or as_resource(deployed)["urn"] in urns]


def _resolve(flag: str, selectors: Sequence[str], catalog: Catalog, runtime: Runtime) -> list[str]:
    chosen: dict[str, None] = {}
    for selector in selectors:
        urns = [
            match.urn for match in catalog.resolve(selector) if not (match.component and flag == "--replace")
        ]
        if not urns:
            raise UsageError(f"{selector!r} is a component with nothing in it to replace.")
        runtime.emit(Note(f"{flag} {selector} selects:{first_lines(urns, LISTED)}"))
        chosen |= dict.fromkeys(urns)
    for urn in chosen:
        if others := [label_of(other.urn) for other in catalog.neighbours(urn) if other.urn not in chosen]:
            raise UsageError(
                f"Pulumi reads the * in {label_of(urn)} as a wildcard, and would also select "
                f"{', '.join(others)}.",
                "Select those too if that is acceptable, or rename the resource, with an alias.",
            )
        if "*" in urn:
            runtime.emit(Warn(f"Pulumi reads the * in {label_of(urn)} as a wildcard for new resources too."))
    return list(chosen)
