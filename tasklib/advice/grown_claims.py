"""Gets a rollback past a claim that has grown. Inside a Helm release, no preview shows that."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tasklib.errors import AGAIN, TasklibError
from tasklib.kube.fields import text
from tasklib.kube.objects import CLAIM
from tasklib.pulumi.changes import EventLog
from tasklib.pulumi.config_keys import KeyPath, spell_key
from tasklib.pulumi.urn import label_of
from tasklib.stack.connection import Connection

#: The API server says this, in words that differ between its versions.
CANNOT_SHRINK = re.compile(r"requests\.storage: Forbidden: field can ?not be less than")


def list_unshrinkable(log: EventLog) -> list[str]:
    said = log.diagnostics.by_resource
    return [urn for urn in said if CANNOT_SHRINK.search(said[urn])]


def advise_on_grown_claims(
    error: TasklibError,
    releases: Sequence[str],
    changed_config: Mapping[KeyPath, tuple[Any, Any]],
    connection: Connection,
    project: str,
) -> None:
    """Keeps the size if a config key has it, and otherwise leaves the release out."""
    sizes = set()
    for deployed in connection.list_objects():
        client = connection.client_for(deployed.provider)
        if (
            deployed.urn in releases
            and deployed.kind == CLAIM
            and (path := client.discovery.path_of(*deployed.address))
        ):
            sizes.add(text(client.find(path), "spec", "resources", "requests", "storage"))
    flags = []
    for key, (_, now) in changed_config.items():
        if isinstance(now, str) and now in sizes:
            flags += ["--config", f"{spell_key(key, project)}={now}"]
    how = "This restores all but its size."
    if not flags:
        how = "This restores the rest. To take the chart back too, revert it in git but keep the size."
        flags = [word for urn in releases for word in ("--exclude", urn)]
    error.advice = f"A claim of {label_of(releases[0])} has grown, and cannot shrink. {how}"
    error.commands = [[AGAIN, *flags]]
