"""Recognises a cluster by the UIDs of objects that every cluster has, and that hardly ever change."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tasklib.errors import AccessError
from tasklib.kube.client import Client

#: A landmark that is surely not there has this in place of a UID. One that may not be read is empty.
ABSENT = "-"
UID_LENGTH = 13


def read_landmarks(clients: Iterable[Client], namespace: str) -> list[str]:
    """Asks each client, since a stack's account may read only those in its own namespace."""
    inside = f"/api/v1/namespaces/{namespace}"
    paths = (
        "/api/v1/namespaces/kube-system",
        f"{inside}/serviceaccounts/default",
        f"{inside}/configmaps/kube-root-ca.crt",
    )
    found = dict.fromkeys(paths, "")
    for client in clients:
        for path in paths:
            with suppress(AccessError):
                found[path] = (
                    found[path] or client.find(path).get("metadata", {}).get("uid", ABSENT)[:UID_LENGTH]
                )
    return list(found.values())


def are_same(then: Sequence[str], now: Sequence[str]) -> bool | None:
    """Is None if no landmark that was there then can be read now."""
    matches = [old == new for old, new in zip(then, now, strict=False) if old not in ("", ABSENT) and new]
    return any(matches) if matches else None
