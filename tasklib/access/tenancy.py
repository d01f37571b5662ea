"""Stacks may share a namespace or an account. The first creates it, and the last to leave deletes it."""

import time
from collections.abc import Callable

from tasklib.access.roles import GROUP, LABEL_PREFIX
from tasklib.errors import AccessError
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import ApiError

CONFLICT = 409
#: We wait this many seconds for a deletion, as when a preview is opened again right after it was closed.
GONE_WITHIN = 90.0


def join(client: Client, path: str, manifest: Json, mark: str, say: Callable[[str], None]) -> bool:
    """Creates the object, or labels it as used by one more stack. Returns whether anything changed."""
    found = client.find(path)
    if _is_going(found):
        say(f"{manifest['kind']}/{manifest['metadata']['name']} is being deleted. Waiting until it is gone.")
        deadline = time.monotonic() + GONE_WITHIN
        while _is_going(found := client.find(path)) and time.monotonic() < deadline:
            time.sleep(0.5)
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
    if _is_going(found):
        conditions = found.get("status", {}).get("conditions", ())
        holders = [each["message"] for each in conditions if each["status"] == "True"]
        raise AccessError(
            f"The {manifest['kind']} {manifest['metadata']['name']} is being deleted.",
            f"It is held by: {'; '.join(holders or found['metadata'].get('finalizers') or ['nothing yet'])}. "
            "Once it has gone, repeat the command.",
        )
    if mark in _marks(found) or not _marks(found):
        return False
    client.patch(path, {"metadata": {"labels": {mark: ""}}})
    return True


def leave(client: Client, path: str, mark: str, in_use: Callable[[Client, Json], bool]) -> bool:
    """Removes the stack's label, or the whole object if nothing else uses it. Tells if it was deleted."""
    found = client.find(path)
    if not found or mark not in _marks(found) or _is_going(found):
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


def _is_going(found: Json) -> bool:
    return "deletionTimestamp" in found.get("metadata", {})


def _marks(found: Json) -> set[str]:
    return {key for key in found["metadata"].get("labels") or {} if key.startswith(LABEL_PREFIX)}
