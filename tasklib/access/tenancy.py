"""Stacks may share a namespace or an account. The first creates it, and the last to leave deletes it."""

import contextlib
import time
from collections.abc import Callable, Iterator

from tasklib.access.roles import GROUP, LABEL_PREFIX
from tasklib.errors import AccessError
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, NotFound

CONFLICT = 409
#: We wait this many seconds for a deletion, as when a preview is opened again right after it was closed.
GONE_WITHIN = 90.0

#: Kubernetes, Istio and GKE put these into every namespace.
ADDED_EVERYWHERE = {
    "serviceaccounts/default",
    "configmaps/kube-root-ca.crt",
    "configmaps/istio-ca-root-cert",
    "configmaps/istio-ca-crl",
    "resourcequotas/gke-resource-quotas",
}
#: Any of these shows that the cluster is OpenShift.
SIGNS_OF_OPENSHIFT = {
    "configmaps/openshift-service-ca.crt",
    "rolebindings/system:deployers",
    "rolebindings/system:image-builders",
    "rolebindings/system:image-pullers",
}
#: OpenShift and its Pipelines add these. On another cluster, such a name is a user's choice.
ADDED_BY_OPENSHIFT = SIGNS_OF_OPENSHIFT | {
    "serviceaccounts/builder",
    "serviceaccounts/deployer",
    "serviceaccounts/pipeline",
    "configmaps/config-service-cabundle",
    "configmaps/config-trusted-cabundle",
    "rolebindings/openshift-pipelines-edit",
    "rolebindings/pipelines-scc-rolebinding",
}
RECORD_MARK = "invoke-pulumi/releases-of"
#: An object with one of these labels or annotations was derived from another: it is a ServiceAccount's token
#: or pull secret, the copy that announces an operator, or our record of a stack's releases.
MARKS_OF_DERIVED_OBJECTS = {
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
    "olm.copiedFrom",
    RECORD_MARK,
}
#: Objects of these kinds linger for a while after their workload has gone.
LINGERING_KINDS = {"events", "endpoints", "endpointslices", "leases"}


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
        holders = [condition["message"] for condition in conditions if condition["status"] == "True"]
        raise AccessError(
            f"The {manifest['kind']} {manifest['metadata']['name']} is being deleted.",
            f"It is held by: {'; '.join(holders or found['metadata'].get('finalizers') or ['nothing yet'])}. "
            "Once it has gone, repeat the command.",
        )
    if has_joined(found, mark):
        return False
    client.patch(path, {"metadata": {"labels": {mark: ""}}})
    return True


def has_joined(found: Json, mark: str) -> bool:
    """Whether the object is there for the stack. One that no bootstrap has made needs no label."""
    return bool(found) and not _is_going(found) and (mark in _marks(found) or not _marks(found))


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


def is_occupied(client: Client, namespace: Json) -> bool:
    """Tells whether deleting the namespace could lose something, such as a retained volume claim."""
    try:
        found = set(_independent_objects(client, namespace["metadata"]["name"]))
    except ApiError:
        return True
    return bool(found - ADDED_EVERYWHERE - (ADDED_BY_OPENSHIFT if found & SIGNS_OF_OPENSHIFT else set()))


def stored_kinds(client: Client) -> Iterator[ApiResource]:
    """Lists the kinds whose objects go when their namespace does."""
    groups = [
        group for group in client.get("/apis")["groups"] if not group["name"].endswith("metrics.k8s.io")
    ]
    for api_version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
        for resource in client.discovery.served(api_version):
            # A kind that cannot be deleted only shows what is stored elsewhere, as OpenShift's catalog does.
            is_stored = resource.namespaced and {"list", "delete"} <= set(resource.verbs)
            if is_stored and resource.plural not in LINGERING_KINDS:
                yield resource


def _independent_objects(client: Client, namespace: str) -> Iterator[str]:
    for resource in stored_kinds(client):
        with contextlib.suppress(NotFound):  # Its CRD has just been deleted.
            for listed in client.get(resource.path(namespace)).get("items") or ():
                if is_independent(listed["metadata"]):
                    yield f"{resource.plural}/{listed['metadata']['name']}"


def is_independent(metadata: Json) -> bool:
    keys = {*(metadata.get("labels") or ()), *(metadata.get("annotations") or ())}
    return not (
        metadata.get("ownerReferences")
        or metadata.get("deletionTimestamp")
        or keys & MARKS_OF_DERIVED_OBJECTS
    )
