"""--replace for objects whose name is fixed.

Pulumi creates the replacement and then deletes the original. Under one name they are the same object, so it
would end up deleted. We delete it first, let a refresh notice, and the update then creates it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tasklib.errors import NotReady, Refused, UsageError
from tasklib.events import Step
from tasklib.kube.errors import NotFound
from tasklib.pulumi.objects import RELEASE_TYPE, DeployedObject, deployed_objects
from tasklib.pulumi.state import inputs_of
from tasklib.pulumi.urn import label_of, type_of
from tasklib.workflows.guards.objection import raise_objection
from tasklib.workflows.overlay import config_arguments
from tasklib.workflows.selection import Selection
from tasklib.workflows.session import Session
from tasklib.workflows.trial import trial_preview

CONTAINERS = ("Namespace", "CustomResourceDefinition")


def fixed_name_objects(session: Session, selection: Selection) -> list[DeployedObject]:
    """Those of the replaced resources that need recreating. Refuses any that could not come back."""
    chosen = set(selection.replace)
    if not chosen:
        return []
    resources = {each["urn"]: each for each in session.state.resources if each["urn"] in chosen}
    fixed = [
        each
        for each in deployed_objects(session.state)
        if each.urn in chosen and _has_fixed_name(each, resources[each.urn])
    ]
    for each in fixed:
        _refuse_if_unsafe(session, each, resources[each.urn])
    if fixed and not session.runtime.dry:
        session.runtime.emit(Step("Previewing, to make sure that what is replaced will be created again"))
        declared = {each["urn"] for each in trial_preview(session).planned}
        if dropped := [each.label for each in fixed if each.urn not in declared]:
            raise UsageError(f"The program no longer declares {', '.join(dropped)}.", "Leave out --replace.")
    return fixed


def without(selection: Selection, objects: list[DeployedObject]) -> Selection:
    recreated = {each.urn for each in objects}
    target = (*selection.target, *selection.replace) if selection.target else ()
    return replace(
        selection, replace=[urn for urn in selection.replace if urn not in recreated], target=target
    )


def delete_first(session: Session, objects: list[DeployedObject]) -> None:
    from tasklib.readiness.verify import Subject, await_gone

    targets = Selection(target=[each.urn for each in objects]).arguments()
    # Takes the lock, so that nothing is deleted while another update runs.
    _refresh(session, ["--preview-only", *targets])
    session.runtime.emit(
        Step(f"Deleting {', '.join(each.label for each in objects)} first: the name is fixed")
    )
    subjects = [Subject(session.connection.client_for(each.provider), each) for each in objects]
    for subject in subjects:
        client, each = subject.client, subject.object
        resource = client.discovery.by_kind(each.api_version, each.kind)
        try:
            if resource:
                path = resource.path(each.namespace, each.name)
                client.request("DELETE", path, {"propagationPolicy": "Foreground"})
        except NotFound:
            pass
    findings = await_gone(subjects, session.runtime, timeout=session.timeout)
    if held := [f"{each.resource}: {each.message}" for each in findings if not each.passes()]:
        raise NotReady(
            f"Not deleted in time: {'; '.join(held)}",
            f"Once it is gone, create it again: {session.stack.command('pulumi.up')} --refresh",
        )
    _refresh(session, targets)


def _refresh(session: Session, arguments: list[str]) -> None:
    outcome = session.run("refresh", [*config_arguments(session, "trial"), *arguments], quiet=True)
    if outcome.error:
        raise outcome.error


def _has_fixed_name(deployed: DeployedObject, resource: Mapping[str, Any]) -> bool:
    inputs = inputs_of(resource)
    if deployed.in_release:
        return True
    metadata = inputs.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {"name": deployed.name}
    annotations = metadata.get("annotations")
    generated = isinstance(annotations, dict) and annotations.get("pulumi.com/autonamed") == "true"
    patches = type_of(deployed.urn).endswith(f"{deployed.kind}Patch")
    return "name" in metadata and not (generated or patches or deployed.external)


def _refuse_if_unsafe(session: Session, deployed: DeployedObject, resource: Mapping[str, Any]) -> None:
    label = label_of(deployed.urn)
    if resource["type"] == RELEASE_TYPE:
        raise UsageError(
            f"{label} is a Helm release, whose replacement would collide with it.",
            "Remove it with pulumi.destroy --target, then deploy it again.",
        )
    if session.options.plan or not session.stack.cluster:
        raise UsageError(
            f"{label} has a fixed name, so replacing it takes steps that a plan or a stack with no cluster "
            "cannot.",
            "Remove it with pulumi.destroy --target, then deploy it again.",
        )
    if resource.get("protect") or resource.get("retainOnDelete"):
        raise Refused(
            f"The program forbids deleting {label}, and its name is fixed, so it cannot be replaced.",
            "Take away its `protect` or `retainOnDelete` option, and deploy that first.",
        )
    if deployed.kind in CONTAINERS:
        message = f"Replacing {label} deletes every object that it holds, whoever made it."
        raise_objection(session, "replace", message, "Select those objects instead.", writes=True)
