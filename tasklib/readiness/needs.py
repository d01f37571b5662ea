"""The least rights that a stack's `ready:` checks need. `crd` and `http` checks need none."""

from collections.abc import Iterator, Sequence

from tasklib.config.stack import AdmissionCheck, Check, CrdCheck, RbacRule, ResourceCheck
from tasklib.kube.client import Client
from tasklib.kube.discovery import ApiResource
from tasklib.readiness.manifests import read_manifests

READ = ("list", "watch")


def rights_for(checks: Sequence[Check], client: Client, namespace: str | None) -> list[RbacRule]:
    """A rule names a namespace only where that is not the stack's own."""
    crds = [check.name for check in checks if isinstance(check, CrdCheck)]
    rules: list[RbacRule] = []
    for check in checks:
        if isinstance(check, ResourceCheck):
            rules += _to_read(check, client, namespace, crds)
        elif isinstance(check, AdmissionCheck):
            rules += _to_dry_run(check, client, namespace)
    return list(dict.fromkeys(rules))


def _to_read(check: ResourceCheck, client: Client, own: str | None, crds: list[str]) -> Iterator[RbacRule]:
    typed, _, name = check.resource.partition("/")
    resource = client.discovery.by_name(typed)
    if resource is None:
        kind, _, group = typed.partition(".")
        plural = kind.lower() if _looks_plural(kind.lower()) else _plural(kind)
        named_by_crd = (crd.partition(".")[2] for crd in crds if crd.startswith(f"{plural}."))
        resource = _guess(f"{group or next(named_by_crd, '*')}/v1", kind, plural)
    where = None if check.namespace == own else check.namespace
    yield _rule(resource, READ, where, (name,) if name else ())
    if (resource.api_version, resource.kind) == ("v1", "Service") and not check.wait_for:
        yield RbacRule(("endpointslices",), READ, ("discovery.k8s.io",), namespace=where)


def _to_dry_run(check: AdmissionCheck, client: Client, own: str | None) -> Iterator[RbacRule]:
    for manifest in read_manifests(check.manifest):
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        resource = client.discovery.by_kind(api_version, kind) or _guess(api_version, kind, _plural(kind))
        namespace = manifest["metadata"].get("namespace") or check.namespace
        yield _rule(resource, ("create",), None if namespace == own else namespace)


def _rule(
    resource: ApiResource, verbs: tuple[str, ...], namespace: str | None, names: tuple[str, ...] = ()
) -> RbacRule:
    where = namespace if resource.namespaced else None
    return RbacRule((resource.plural,), verbs, (resource.group,), names, where, not resource.namespaced)


def _guess(api_version: str, kind: str, plural: str) -> ApiResource:
    """For a kind that is not served yet. ClusterIssuer has no namespace by convention; Cluster has one."""
    cluster_wide = plural.startswith("cluster") and plural != "clusters"
    return ApiResource(api_version, kind, plural, namespaced=not cluster_wide)


def _looks_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is"))


def _plural(kind: str) -> str:
    word = kind.lower()
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    if word.endswith("y") and not word.endswith(("ay", "ey", "oy")):
        return f"{word[:-1]}ies"
    return f"{word}s"
