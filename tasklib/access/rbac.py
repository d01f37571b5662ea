"""Creates and removes a stack's namespace, ServiceAccount and roles, which is called bootstrapping.

A namespace or an account carries our labels only if a bootstrap created it. Any other is never touched.
"""

import contextlib
import time
from collections.abc import Callable, Iterator

from tasklib.access import roles, tenancy
from tasklib.access.authentication import account_user
from tasklib.config.stack import Stack
from tasklib.errors import AccessError
from tasklib.kube.client import APPLY, Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import Forbidden, NotFound

KINDS = {
    kind: ApiResource(api_version, kind, f"{kind.lower()}s", not kind.startswith(("Cluster", "Namespace")))
    for api_version, kinds in (
        ("v1", ("Namespace", "ServiceAccount")),
        (f"{roles.GROUP}/v1", ("RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole")),
    )
    for kind in kinds
}
#: We wait up to this many seconds for the server's authorizer to see a role that was just stored.
TAKES_EFFECT_WITHIN = 5.0


def manifests(stack: Stack, namespace: str) -> list[Json]:
    """Lists the objects for an administrator to apply."""
    return [*_shared(stack, namespace), *roles.grants(stack, namespace)]


def is_in_place(client: Client, stack: Stack, namespace: str) -> bool:
    """Whether `apply` would find nothing to do."""
    mark = roles.label(stack, namespace)
    if not all(tenancy.has_joined(client.find(_path(shared)), mark) for shared in _shared(stack, namespace)):
        return False
    wanted = {_path(grant): _content(grant) for grant in roles.grants(stack, namespace)}
    present = {path: _content(grant) for path, grant in _present(client, stack, namespace).items()}
    # An administrator of namespaces only can neither see nor grant the optional role.
    differing = {path for path in wanted | present if wanted.get(path) != present.get(path)}
    return all(path.endswith(roles.STORAGE) for path in differing)


def apply(
    client: Client, stack: Stack, namespace: str, say: Callable[[str], None] = lambda _text: None
) -> list[str]:
    """Bootstraps the stack, and returns the names of the objects that it created, changed or revoked."""
    mark, wanted = roles.label(stack, namespace), roles.grants(stack, namespace)
    with _explained(stack):
        changed = [
            manifest
            for manifest in _shared(stack, namespace)
            if tenancy.join(client, _path(manifest), manifest, mark, say)
        ]
        present = _present(client, stack, namespace)
        unwanted = [manifest for path, manifest in present.items() if path not in map(_path, wanted)]
        revoked = [manifest for manifest in unwanted if _revoke(client, manifest)]
        outdated = [
            manifest
            for manifest in wanted
            if _content(manifest) != _content(present.get(_path(manifest), {}))
        ]
        granted = [manifest for manifest in outdated if _grant(client, manifest)]
    denied = [manifest for manifest in outdated if manifest not in granted]
    for role in wanted:
        is_the_accounts = "rules" in role and not role["metadata"]["name"].endswith(roles.MINTERS)
        if granted and is_the_accounts and role not in denied:
            _await_effect(client, role, account_user(namespace, stack.service_account))
    return [
        *(_display_name(manifest, namespace) for manifest in changed + granted),
        *(f"{_display_name(manifest, namespace)} (removed)" for manifest in revoked),
    ]


def remove(client: Client, stack: Stack, namespace: str) -> list[str]:
    """Returns the names of the deleted objects. A namespace or account that is still in use is kept."""
    mark = roles.label(stack, namespace)
    with _explained(stack):
        removed = [
            manifest for manifest in _present(client, stack, namespace).values() if _revoke(client, manifest)
        ]
        for account in _list(client, "ServiceAccount", namespace, mark):
            if tenancy.leave(client, _path(account), mark, tenancy.is_bound):
                removed.append(account)
        home = _shared(stack, namespace)[0]
        if tenancy.leave(client, _path(home), mark, tenancy.is_occupied):
            removed.append(home)
    return [_display_name(manifest, namespace) for manifest in removed]


def is_namespace_active(client: Client, namespace: str) -> bool:
    """Whether the namespace exists, and is not being deleted."""
    return bool(client.find(f"/api/v1/namespaces/{namespace}").get("status", {}).get("phase") == "Active")


def _shared(stack: Stack, namespace: str) -> list[Json]:
    objects: list[Json] = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}]
    if stack.service_account:
        metadata = {"name": stack.service_account, "namespace": namespace}
        objects.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    return objects


def _present(client: Client, stack: Stack, namespace: str) -> dict[str, Json]:
    """Returns this stack's bindings and roles on the cluster, keyed by their API path."""
    mark = roles.label(stack, namespace)
    try:
        kinds = ("RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole")
        found = [manifest for kind in kinds for manifest in _list(client, kind, None, mark)]
    except Forbidden:  # The caller administers some namespaces only.
        places = {namespace}
        for role in _list(client, "Role", namespace, mark):
            places.update(_content(role)["namespaces"].split(","))
        found = [
            manifest
            for kind in ("RoleBinding", "Role")
            for place in sorted(filter(None, places))
            for manifest in _list(client, kind, place, mark)
        ]
    return {_path(manifest): manifest for manifest in found}


def _list(client: Client, kind: str, namespace: str | None, mark: str) -> list[Json]:
    items = client.get(KINDS[kind].path(namespace), {"labelSelector": mark})["items"]
    return [{**listed, "kind": kind} for listed in items]


def _content(manifest: Json) -> Json:
    annotations = manifest.get("metadata", {}).get("annotations") or {}
    content = {key: manifest.get(key) for key in ("rules", "subjects")}
    return content | {"namespaces": annotations.get(roles.NAMESPACES_ANNOTATION, "")}


def _grant(client: Client, manifest: Json) -> bool:
    try:
        with _skipping_if_optional(manifest):
            client.patch(_path(manifest), manifest, APPLY, {"fieldManager": "invoke-pulumi", "force": "true"})
            return True
    except NotFound:
        raise AccessError(
            f"The stack needs rights in the namespace {manifest['metadata'].get('namespace')}, "
            "which does not exist.",
            "Deploy whatever creates it first, or correct its name under `rbac:` or `ready:`.",
        ) from None
    return False


def _revoke(client: Client, manifest: Json) -> bool:
    with _skipping_if_optional(manifest):
        client.delete(_path(manifest))
        return True
    return False


def _skipping_if_optional(manifest: Json) -> contextlib.suppress:
    """The storage role is cluster-wide. An administrator of namespaces only must get by without it."""
    is_optional = manifest["metadata"]["name"].endswith(roles.STORAGE)
    return contextlib.suppress(*((Forbidden, NotFound) if is_optional else ()))


def _await_effect(client: Client, role: Json, user: str) -> None:
    rule = role["rules"][-1]
    resource, _, subresource = rule["resources"][-1].partition("/")
    attributes = {
        "namespace": role["metadata"].get("namespace"),
        "verb": rule["verbs"][-1],
        "group": rule["apiGroups"][-1],
        "resource": resource,
        "subresource": subresource,
        "name": rule.get("resourceNames", [""])[-1],
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    deadline = time.monotonic() + TAKES_EFFECT_WITHIN
    with contextlib.suppress(Forbidden):
        while not client.request("POST", path, review)["status"]["allowed"] and time.monotonic() < deadline:
            time.sleep(0.05)


@contextlib.contextmanager
def _explained(stack: Stack) -> Iterator[None]:
    try:
        yield
    except Forbidden as error:
        error.advice = (
            "Bootstrap takes an administrator, who holds every right that it grants. Give one the output "
            f"of `{stack.command('kube.bootstrap')} --print`."
        )
        raise


def _path(manifest: Json) -> str:
    return KINDS[manifest["kind"]].path(manifest["metadata"].get("namespace"), manifest["metadata"]["name"])


def _display_name(manifest: Json, home: str) -> str:
    where = manifest["metadata"].get("namespace", home)
    return f"{manifest['kind']}/{manifest['metadata']['name']}" + (f" in {where}" if where != home else "")
