"""Mends state after an update was interrupted.

An interrupt cancels the provider before it saves what it has written. State then holds an object's old inputs
while the cluster holds the new ones, and going back to the old program looks like no change.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tasklib.deploy.live_objects import by_collection, read_metadata
from tasklib.deploy.selection import Selection
from tasklib.deploy.session import Session
from tasklib.errors import AccessError, first_few
from tasklib.events import Step, Warn
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import State
from tasklib.pulumi.urn import label_of

#: A refresh that takes longer than this has lost its cluster, and must not hold up an interrupt.
LONGEST_REFRESH = 60.0
INTERRUPTED = "An update of this object was interrupted."


def find_unrecorded(session: Session) -> list[DeployedObject]:
    """Finds, and warns of, the objects that a run has changed without getting to record that."""
    holders = session.target.backend.lock_holders(session.target.name) or ()
    if any(each and not each.is_dead_here() for each in holders):
        return []  # That run may yet record them, and this one starts over once it has ended.
    pending = {urn for operation, urn in session.state.read().pending_operations if operation != "creating"}
    objects = [each for each in session.state.list_objects() if not (each.in_release or each.external)]
    found = [each for each in objects if each.urn in pending or _was_being_deleted(each)]
    # Pulumi waits only for objects with a status, so only their updates last long enough to be interrupted.
    for group in by_collection(each for each in objects if "status" in each.recorded and each not in found):
        with suppress(AccessError):  # The guards have said what is wrong with access.
            client = session.connect().client_for(group[0].provider)
            live = {each["uid"]: each for each in read_metadata(client, group)}
            found += [each for each in group if each.uid in live and is_ahead(each.recorded, live[each.uid])]
    if found:
        labels = first_few([each.label for each in found])
        session.runtime.emit(Warn(f"An interrupted update has left state behind the cluster for {labels}."))
    return found


def is_ahead(recorded: Mapping[str, Any], live_metadata: Mapping[str, Any]) -> bool:
    """Whether Pulumi's own field manager last wrote the object at another time than state knows of.

    What kubectl or a controller changes is noted under their names, so it does not count.
    """

    def written(metadata: object) -> set[str]:
        entries = metadata.get("managedFields") if isinstance(metadata, Mapping) else None
        ours = (
            each for each in entries or () if isinstance(each, Mapping) and each.get("manager") == manager
        )
        return {each.get("time", "") for each in ours}

    manager = recorded.get("__fieldManager")
    known, live = written(recorded.get("metadata")), written(live_metadata)
    return bool(known) and not live <= known


def record(session: Session, urns: Sequence[str]) -> None:
    """Refreshes the objects, and makes sure that the next update applies each of them again."""
    session.runtime.emit(Step(f"Recording what the cluster holds of {first_few(list(map(label_of, urns)))}"))
    refresh(session, urns)
    state = session.state.read()
    # An import would drop the record of pending operations.
    if with_failure(state, urns) != state and not state.pending_operations:
        edit_state(session, lambda now: with_failure(now, urns))


def edit_state(session: Session, edit: Callable[[State], State]) -> None:
    """State is read anew, since an import would undo whatever another run has written since we looked."""
    session.state.forget()
    edited = edit(session.state.read())
    session.state.forget()
    session.encryption.open().import_state(edited, session.folder.new_path("state.json"))


def with_failure(state: State, urns: Collection[str]) -> State:
    """A refresh overlooks fields that the interrupted update added, but Pulumi reapplies what has failed."""
    return state.with_field(urns, "initErrors", [INTERRUPTED])


def refresh(session: Session, urns: Sequence[str], *flags: str) -> None:
    deadline = time.monotonic() + LONGEST_REFRESH
    arguments = [*session.config.write_overlay(), *flags, *Selection(target=urns).arguments()]
    outcome = session.engine.run(
        "refresh", arguments, quiet=True, should_stop=lambda: time.monotonic() > deadline
    )
    if outcome.error:
        raise outcome.error


def _was_being_deleted(deployed: DeployedObject) -> bool:
    metadata = deployed.recorded.get("metadata")
    return isinstance(metadata, Mapping) and "deletionTimestamp" in metadata
