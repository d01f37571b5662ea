"""Builds the roles and bindings that a stack's ServiceAccount gets, without asking a cluster."""

from collections.abc import Iterable
from dataclasses import replace

from tasklib.config.stack import RbacRule, Stack
from tasklib.files import hashed_name
from tasklib.kube.client import Json

GROUP = "rbac.authorization.k8s.io"
LABEL_PREFIX = "invoke-pulumi/stack-"
#: The stack's own Role lists the namespaces of its other Roles here, for callers who may not search for them.
NAMESPACES_ANNOTATION = "invoke-pulumi/namespaces"

READ = ("get", "list", "watch")
WRITE = (*READ, "create", "patch", "delete")
DEFAULT_RULES = (
    RbacRule(("configmaps", "persistentvolumeclaims", "serviceaccounts", "services"), WRITE),
    RbacRule(("secrets",), (*WRITE, "update")),  # Helm updates its record of a release.
    RbacRule(("daemonsets", "deployments", "statefulsets"), WRITE, ("apps",)),
    RbacRule(("cronjobs", "jobs"), WRITE, ("batch",)),
    RbacRule(("horizontalpodautoscalers",), WRITE, ("autoscaling",)),
    RbacRule(("ingresses", "networkpolicies"), WRITE, ("networking.k8s.io",)),
    RbacRule(("poddisruptionbudgets",), WRITE, ("policy",)),
    # The pre-flight tries a Pod as a dry run. Whoever may create a Deployment can have any Pod made anyway.
    RbacRule(("pods",), ("create",)),
    RbacRule(("resourcequotas",), ("list",)),
    RbacRule(("pods",), ("delete",)),  # A StatefulSet's unready pod may have to go before its fix can start.
    # The rest are needed to wait for objects, and to say why one is not ready.
    RbacRule(("endpoints", "events", "pods"), READ),
    RbacRule(("pods/log",), ("get",)),
    RbacRule(("controllerrevisions", "replicasets"), READ, ("apps",)),
    RbacRule(("endpointslices",), READ, ("discovery.k8s.io",)),
)
#: With this, a Service's `targetPort` is tried through the API server. It reaches only the namespace's pods,
#: as any Pod that the account creates can. Without it, the port is a doubt, so `rights` does not ask for it.
TRY_PORTS = RbacRule(("pods/proxy",), ("get",))
#: The provider reads a claim's class to learn whether the claim stays Pending until a pod uses it, and the
#: pre-flight looks for the others. A deploy works without these, so the `rights` guard does not ask for them.
READ_CLASSES = (
    RbacRule(("ingressclasses",), ("get", "list"), ("networking.k8s.io",)),
    RbacRule(("priorityclasses",), ("get",), ("scheduling.k8s.io",)),
    RbacRule(("runtimeclasses",), ("get",), ("node.k8s.io",)),
    RbacRule(("storageclasses",), ("get",), ("storage.k8s.io",)),
)
CRDS = ("apiextensions.k8s.io", "customresourcedefinitions")
#: These end the names of the roles that a stack has besides its main one.
STORAGE, MINTERS = ":storage", ":minters"


def label(stack: Stack, namespace: str) -> str:
    """Returns the label that marks an object as this stack's. A shared object has one for each stack."""
    return LABEL_PREFIX + hashed_name(stack.project, stack.stage, namespace)[:16]


def rules_by_scope(stack: Stack, namespace: str) -> dict[str | None, list[Json]]:
    """Groups the stack's rules by namespace. Those for the whole cluster are under None."""
    scopes: dict[str | None, list[Json]] = {}
    for rule in dict.fromkeys((*DEFAULT_RULES, TRY_PORTS, *stack.rbac)):
        scope = None if rule.cluster_wide else rule.namespace or namespace
        scopes.setdefault(scope, []).append(_policy_rule(rule))
        # The provider changes a CRD with `update`, where it uses `patch` for every other kind.
        whole_kind = [_policy_rule(replace(rule, resource_names=()))]
        if allows(whole_kind, "patch", *CRDS) and not allows(whole_kind, "update", *CRDS):
            update = RbacRule(CRDS[1:], ("update",), CRDS[:1], rule.resource_names)
            scopes[scope].append(_policy_rule(update))
    return scopes


def grants(stack: Stack, namespace: str) -> list[Json]:
    """Lists the stack's roles, each followed by its binding."""
    if not stack.service_account:
        return []
    name = f"invoke-pulumi:{namespace}:{stack.project}:{stack.stage}"
    labels = {label(stack, namespace): "", "app.kubernetes.io/managed-by": "invoke-pulumi"}
    account = {"kind": "ServiceAccount", "name": stack.service_account, "namespace": namespace}
    scopes = rules_by_scope(stack, namespace)
    objects = [obj for scope, rules in scopes.items() for obj in _pair(name, scope, labels, rules, [account])]
    objects[0]["metadata"]["annotations"] = {NAMESPACES_ANNOTATION: ",".join(filter(None, scopes))}
    objects += _pair(name + STORAGE, None, labels, list(map(_policy_rule, READ_CLASSES)), [account])
    minters = [{"kind": "User", "name": user, "apiGroup": GROUP} for user in stack.minters.users]
    minters += [{"kind": "Group", "name": group, "apiGroup": GROUP} for group in stack.minters.groups]
    if minters:
        mint = RbacRule(("serviceaccounts/token",), ("create",), resource_names=(stack.service_account,))
        objects += _pair(name + MINTERS, namespace, labels, [_policy_rule(mint)], minters)
    return objects


def allows(rules: Iterable[Json], verb: str, group: str, resource: str, name: str | None = None) -> bool:
    def lists(rule: Json, key: str, wanted: str) -> bool:
        return not {"*", wanted}.isdisjoint(rule.get(key) or ())

    return any(
        lists(rule, "verbs", verb)
        and lists(rule, "apiGroups", group)
        and lists(rule, "resources", resource)
        and (not rule.get("resourceNames") or name in rule["resourceNames"])
        for rule in rules
    )


def _policy_rule(rule: RbacRule) -> Json:
    names = {"resourceNames": list(rule.resource_names)} if rule.resource_names else {}
    return {"apiGroups": [*rule.api_groups], "resources": [*rule.resources], **names, "verbs": [*rule.verbs]}


def _pair(name: str, scope: str | None, labels: Json, rules: list[Json], subjects: list[Json]) -> list[Json]:
    def head(kind: str) -> Json:
        namespace = {"namespace": scope} if scope else {}
        metadata = {"name": name, **namespace, "labels": dict(labels)}
        return {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": metadata}

    kind = "Role" if scope else "ClusterRole"
    role = {"apiGroup": GROUP, "kind": kind, "name": name}
    return [
        {**head(kind), "rules": rules},
        {**head(f"{kind}Binding"), "roleRef": role, "subjects": [dict(subject) for subject in subjects]},
    ]
