"""Stacks may share a namespace or an account. The first creates it, and the last to leave deletes it."""

from collections.abc import Callable

from tasklib.access.roles import GROUP, LABEL_PREFIX
from tasklib.errors import AccessError
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError

CONFLICT = 409


def join(client: Client, path: str, manifest: Json, mark: str) -> bool:
    """Creates the object, or labels it as used by one more stack. Returns whether anything changed."""
    found = client.find(path)
    if not found:
        marked = {**manifest, "metadata": {**manifest["metadata"], "labels": {mark: ""}}}
        try:
            client.request("POST", path.rpartition("/")[0], marked)
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            found = client.get(path)
        else:
            return True
    if found["metadata"].get("deletionTimestamp"):
        raise AccessError(
            f"The {manifest['kind']} {manifest['metadata']['name']} is being deleted.",
            "Wait until it has gone, then repeat the command.",
        )
    if mark in _marks(found) or not _marks(found):
        return False
    client.patch(path, {"metadata": {"labels": {mark: ""}}})
    return True


def leave(client: Client, path: str, mark: str, in_use: Callable[[Client, Json], bool]) -> bool:
    """Removes the stack's label, or the whole object if nothing else uses it. Tells if it was deleted."""
    found = client.find(path)
    if not found or mark not in _marks(found) or found["metadata"].get("deletionTimestamp"):
        return False
    last = _marks(found) == {mark}
    if last and in_use(client, found):
        return False
    unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
    try:
        if last:
            client.delete(path, preconditions=unchanged)
        else:
            client.patch(path, {"metadata": {"labels": {mark: None}, **unchanged}})
    except ApiError as error:
        if error.status != CONFLICT:
            raise
        return leave(client, path, mark, in_use)  # Another stack has just joined or left.
    return last


def is_bound(client: Client, account: Json) -> bool:
    name, namespace = account["metadata"]["name"], account["metadata"]["namespace"]
    return any(
        (subject["kind"], subject["name"]) == ("ServiceAccount", name)
        and subject.get("namespace", namespace) == namespace
        for binding in client.get(f"/apis/{GROUP}/v1/namespaces/{namespace}/rolebindings")["items"]
        for subject in binding.get("subjects") or ()
    )


def _marks(found: Json) -> set[str]:
    return {key for key in found["metadata"].get("labels") or {} if key.startswith(LABEL_PREFIX)}
