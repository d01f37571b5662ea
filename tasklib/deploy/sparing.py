"""Keeps the upgrade of a Helm release from deleting data, and afterwards names what it would have deleted."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from tasklib.deploy.actions import DeployAction
from tasklib.errors import AccessError, first_few, first_lines
from tasklib.events import Note, Warn
from tasklib.guards import data
from tasklib.guards.interface import Facts
from tasklib.helm.records import list_release_objects
from tasklib.helm.releases import HelmRelease, Manifest
from tasklib.helm.upgrades import KEEP, POLICY, ClaimsOfRelease, is_spared_by_others, set_policy
from tasklib.kube.fields import at, text
from tasklib.kube.objects import HOLDS_DATA, RELEASE_NAME, LiveObject, keys_of
from tasklib.pulumi.objects import DeployedObject, ObjectKey, deployed_releases
from tasklib.pulumi.selectors import matching_objects
from tasklib.pulumi.urn import label_of
from tasklib.runtime import Runtime
from tasklib.stack.connection import Connection
from tasklib.stack.state import StateStore

OUTLINE = (
    "annotate the data of a Helm release with `helm.sh/resource-policy: keep` while it is upgraded, if "
    "needed",
    "annotate a claim that a Helm release has left for an empty one, if there is any",
)


class Sparing:
    def __init__(self, facts: Facts, state: StateStore, connection: Connection, runtime: Runtime) -> None:
        self._facts, self._state, self._connection, self._runtime = facts, state, connection, runtime
        self._marked: dict[DeployedObject, LiveObject] = {}

    def plan(self) -> tuple[list[DeployAction], list[DeployAction]]:
        """Returns the actions that come before the update, and those that come after it."""
        before, after = [], []
        if found := self._find_unmarked():
            labels = first_few([deployed.label for deployed in found])
            marking = f"annotate {labels} with `{POLICY}: {KEEP}`, so that the upgrade cannot delete them"
            before.append(DeployAction(marking, lambda: self._mark(found)))
            unmarking = "take that annotation off what the release still has"
            after.append(
                DeployAction(unmarking, self._settle, always=True, is_due=lambda: bool(self._marked))
            )
        upgraded = {change.urn for change in self._facts.changes.changing if change.op == "update"}
        for release in deployed_releases(self._facts.state):
            if release.urn not in upgraded:
                continue
            with suppress(AccessError):  # Whoever may not list claims cannot have made them.
                claims = ClaimsOfRelease(self._connection.client_for(release.provider), release)
                if names := first_few(claims.with_data):
                    description = f"annotate {names}, if {release.label} leaves that for an empty claim"
                    after.append(DeployAction(description, claims.mark_left, always=True))
        return before, after

    def delete_additions(self, release: HelmRelease, additions: list[Manifest]) -> None:
        """Deletes what only a failed revision had. Once the release is good again, Helm has forgotten it."""
        client, deployed = release.client, release.deployed
        wanted = set(keys_of([*list_release_objects(client, deployed), *self._connection.list_objects()]))
        for manifest in additions:
            live = client.find(manifest.path)
            key = manifest.resource.kind, at(live, "metadata", "namespace"), text(live, "metadata", "name")
            is_ours = text(live, "metadata", "annotations", RELEASE_NAME) == deployed.name
            if not is_ours or key in wanted:
                continue
            if self._is_precious(manifest, deployed) or text(live, "metadata", "annotations", POLICY) == KEEP:
                self._runtime.emit(
                    Note(f"{manifest.label}, which only a failed revision had, stays in the cluster.")
                )
            else:
                client.delete(manifest.path, propagationPolicy="Background")

    def _is_precious(self, manifest: Manifest, release: DeployedObject) -> bool:
        resource, name = manifest.resource, manifest.body["metadata"]["name"]
        deployed = DeployedObject(
            release.urn, release.provider, resource.api_version, resource.kind, name, manifest.namespace
        )
        is_kept = matching_objects(self._facts.target.stack.keep, [deployed])
        return resource.kind in HOLDS_DATA or bool(is_kept) or data.holds_data(self._facts.cluster, deployed)

    def _find_unmarked(self) -> dict[DeployedObject, LiveObject]:
        facts = self._facts
        left_alone = {urn for urn, change in facts.changes.by_urn.items() if change.op != "update"}
        objects = [
            deployed
            for deployed in facts.objects
            if deployed.in_release and not deployed.external and deployed.urn not in left_alone
        ]
        kept = matching_objects(facts.target.stack.keep, objects)
        live = facts.cluster.find(
            [deployed for deployed in objects if deployed in kept or data.holds_data(facts.cluster, deployed)]
        )
        return {
            deployed: found for deployed, found in live.items() if found and not is_spared_by_others(found)
        }

    def _mark(self, found: dict[DeployedObject, LiveObject]) -> None:
        for deployed, live in found.items():
            set_policy(self._connection.client_for(deployed.provider), deployed, KEEP)
            self._marked[deployed] = live

    def _settle(self) -> None:
        """Takes our annotation off what the releases still have, and warns of what they have dropped.

        That stays marked, as the retry of a failed upgrade would delete it again.
        """
        objects = self._connection.list_objects()
        in_stack = set(keys_of(objects))
        in_releases = set(keys_of(deployed for deployed in objects if deployed.in_release))
        releases = {release.urn: release for release in deployed_releases(self._state.read())}
        read_policies, dropped = cache(lambda urn: dict(self._read_policies(releases[urn]))), []
        for deployed, found in self._marked.items():
            if found.key in in_releases or deployed.urn not in releases:
                own_policy = read_policies(deployed.urn).get(found.key) if deployed.urn in releases else None
                set_policy(self._connection.client_for(deployed.provider), deployed, own_policy)
            elif found.key not in in_stack:
                dropped.append(f"{deployed.label}, of {label_of(deployed.urn)}")
        if dropped:
            self._runtime.emit(
                Warn(
                    "The upgrade has dropped these, and Helm would have deleted them. They are left in the "
                    f"cluster, outside the stack:{first_lines(dropped, data.LISTED)}",
                    "If one is still needed, give it its place in the chart or its values again, and the "
                    "release takes it back. If not, delete it with kubectl.",
                )
            )

    def _read_policies(self, release: DeployedObject) -> Iterator[tuple[ObjectKey, str | None]]:
        """Yields the policy that the chart itself sets on each object, which takes the place of our mark."""
        for deployed in list_release_objects(self._connection.client_for(release.provider), release):
            policy = at(deployed.recorded, "metadata", "annotations", POLICY)
            for key in keys_of([deployed]):
                yield key, policy if isinstance(policy, str) else None
