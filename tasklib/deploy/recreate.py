"""Carries out --replace for objects whose name is fixed.

Pulumi creates the replacement and then deletes the original. Under one name they are the same object, so it
would end up deleted. We delete it first, let a refresh notice, and the update then creates it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tasklib.deploy.recovery import refresh
from tasklib.deploy.review import Review
from tasklib.deploy.selection import Selection
from tasklib.deploy.session import Session
from tasklib.errors import NotReady, Refused, UsageError
from tasklib.events import Step
from tasklib.guards import replacement
from tasklib.guards.data import CONTAINERS
from tasklib.guards.interface import Objection
from tasklib.pulumi.changes import has_fixed_name
from tasklib.pulumi.event_log import EventLog
from tasklib.pulumi.objects import DeployedObject, deployed_objects
from tasklib.pulumi.urn import label_of, type_of
from tasklib.readiness.verify import Subject, await_gone

BY_HAND = "Remove it with pulumi.destroy --target, then deploy it again."


def find_fixed_names(session: Session, selection: Selection, review: Review) -> list[DeployedObject]:
    """Finds the replaced objects that need recreating, and refuses any that could not come back."""
    state, chosen = session.state.read(), set(selection.replace)
    resources = {each["urn"]: each for each in state.resources if each["urn"] in chosen}
    objects = (each for each in deployed_objects(state) if each.urn in chosen)
    fixed = [each for each in objects if _has_fixed_name(each, resources[each.urn])]
    for each in fixed:
        label, resource = label_of(each.urn), resources[each.urn]
        if each.in_release:
            raise UsageError(f"{label} is a Helm release, whose replacement would collide with it.", BY_HAND)
        if session.options.plan or not session.stack.cluster:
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
        if each.kind in CONTAINERS:
            message = f"Replacing {label} deletes every object that it holds, whoever made it."
            review.raise_objection(replacement.GUARD, Objection(message, "Select those objects instead."))
    return fixed


def require_declared(objects: Sequence[DeployedObject], preview: EventLog) -> None:
    declared = {each["urn"] for each in preview.planned}
    if dropped := [each.label for each in objects if each.urn not in declared]:
        raise UsageError(f"The program no longer declares {', '.join(dropped)}.", "Leave out --replace.")


def without(selection: Selection, objects: Sequence[DeployedObject]) -> Selection:
    recreated = {each.urn for each in objects}
    target = (*selection.target, *selection.replace) if selection.target else ()
    return replace(
        selection, replace=[urn for urn in selection.replace if urn not in recreated], target=target
    )


def delete_first(session: Session, objects: Sequence[DeployedObject]) -> None:
    runtime, urns = session.runtime, [each.urn for each in objects]
    if not objects or runtime.would(*(f"delete {each.label}, whose name is fixed" for each in objects)):
        return
    # This fails while another run holds the stack. From Pulumi 3.229 a mere preview would take no lock.
    refresh(session, urns)
    runtime.emit(Step(f"Deleting {', '.join(each.label for each in objects)} first: the name is fixed"))
    subjects = [Subject(session.connect().client_for(each.provider), each) for each in objects]
    for subject in subjects:
        if path := subject.client.discovery.path_of(*subject.object.address):
            subject.client.delete(path, propagationPolicy="Foreground")
    findings = await_gone(subjects, runtime, timeout=session.timeout)
    if held := [f"{each.resource}: {each.message}" for each in findings if not each.passes()]:
        raise NotReady(
            f"Not deleted in time: {'; '.join(held)}",
            f"Once it is gone, create it again: {session.stack.command('pulumi.up')} --refresh",
        )
    # The first refresh has dropped what was gone already, and Pulumi takes no unknown target.
    if recorded := [each["urn"] for each in session.state.read().resources if each["urn"] in urns]:
        refresh(session, recorded)


def _has_fixed_name(deployed: DeployedObject, resource: Mapping[str, Any]) -> bool:
    patches = type_of(deployed.urn).endswith(f"{deployed.kind}Patch")
    return deployed.in_release or (has_fixed_name(resource) and not (patches or deployed.external))
