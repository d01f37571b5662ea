"""Finds the rights that an identity lacks for a stack's objects. Pulumi hangs if it may not watch them."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Literal

from tasklib.access import roles
from tasklib.access.authentication import account_user, whoami
from tasklib.config.stack import Stack
from tasklib.errors import AccessError
from tasklib.kube.client import Client, Json
from tasklib.kube.errors import Forbidden
from tasklib.pulumi.objects import DeployedObject
from tasklib.pulumi.state import RELEASE_TYPE
from tasklib.pulumi.urn import type_of

__all__ = ["Missing", "missing", "refusal", "remedy_for_denials", "whoami"]

Verbs = Literal["write", "read", "delete"]

WATCH = ("list", "watch")
HELM_RECORD = ("get", "list", "create", "update", "delete")
PODS, ENDPOINTS = ("", "pods"), ("", "endpoints")
#: To verify an object of one of these kinds, we also list and watch the kinds beside it.
VERIFIED_WITH = {
    ("apps", "deployments"): (("apps", "replicasets"), PODS),
    ("apps", "statefulsets"): (PODS,),
    ("apps", "daemonsets"): (PODS,),
    ("batch", "jobs"): (PODS,),
    ("", "services"): (("discovery.k8s.io", "endpointslices"),),
}
#: While the provider waits for an object, it also watches these kinds, and events.
AWAITED_WITH = {
    ("apps", "deployments"): (("", "persistentvolumeclaims"),),
    ("", "services"): (ENDPOINTS,),
    ("networking.k8s.io", "ingresses"): (ENDPOINTS, ("", "services")),
}
REVIEWS = "/apis/authorization.k8s.io/v1"
#: No namespace can have this name, so a review of it holds only the cluster-wide rules.
NO_NAMESPACE = "-"
#: The API server's authorizer says this of a request that it refuses.
DENIED = re.compile(
    r'User "(?P<user>[^"]+)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)
#: Nobody may create or bind a role that has a right which they lack. The server then lists those rules.
ESCALATES = re.compile(
    r'(?P<cluster>cluster)?role(?:binding)?s\.\S+ "[^"]+" is forbidden: user "(?P<user>[^"]+)" .*? '
    r"permissions not currently held:(?P<rules>(?:\s*\{[^}]*\})+)"
)
UNHELD_RULE = re.compile(r"\{APIGroups:\[(.*?)\], Resources:\[(.*?)\],[^}]* Verbs:\[(.*?)\]\}")


@dataclass(frozen=True)
class Missing:
    verb: str
    group: str
    resource: str
    #: None stands for the whole cluster.
    namespace: str | None


def missing(client: Client, objects: Sequence[DeployedObject], verbs: Verbs) -> list[Missing]:
    """Lists the rights that the client lacks. A kind that the server does not offer yet is left out."""
    needed = list(dict.fromkeys(_needs(client, objects, verbs)))
    rules = {scope: _rules(client, scope) for scope in {right.namespace for right, _ in needed}}
    doubtful = [
        (right, name)
        for right, name in needed
        if not roles.allows(rules[right.namespace], right.verb, right.group, right.resource, name)
    ]
    # Rules show only RBAC, and a cloud's own authorizer may still say yes.
    with ThreadPoolExecutor(8) as pool:
        in_general = list(dict.fromkeys(right for right, _ in doubtful))
        allowed = list(pool.map(lambda right: _allowed(client, right), in_general))
    return [right for right, yes in zip(in_general, allowed, strict=True) if not yes]


def refusal(missing: Sequence[Missing], stack: Stack, user: str) -> AccessError:
    lines = [
        f"\n  {', '.join(verbs)} on {_qualified(resource, group)} "
        + (f"in namespace {namespace}" if namespace else "in the whole cluster")
        for (namespace, group, resource), verbs in _grouped(missing).items()
    ]
    acts_as_account = stack.service_account and stack.manage_kubeconfig
    remedy = _bootstrap_remedy(missing, stack) if acts_as_account else _kubectl_remedy(missing, user)
    return AccessError(f"{user} lacks rights that {stack.ref} needs:{''.join(lines)}", remedy)


def remedy_for_denials(errors: Mapping[str, str], stack: Stack) -> str | None:
    """Says how to grant what Pulumi was denied, given each resource's errors by URN.

    No preview shows the objects of a Helm release, so `missing` cannot find their rights beforehand.
    """
    home = stack.namespace or "default"
    by_user: dict[str, list[Missing]] = {}
    for urn, text in errors.items():
        for user, right in (*_denied(urn, text), *_not_held(text, home)):
            by_user.setdefault(user, []).append(right)
    remedies = []
    for user, rights in by_user.items():
        wanted = list(dict.fromkeys(rights))
        is_ours = stack.service_account and user == account_user(home, stack.service_account)
        remedies.append(_bootstrap_remedy(wanted, stack) if is_ours else _kubectl_remedy(wanted, user))
    return "\n".join(remedies) or None


def _denied(urn: str, text: str) -> Iterator[tuple[str, Missing]]:
    """Yields the user and each right. Helm reads an object first, and would be denied its creation next."""
    is_managed = type_of(urn) == RELEASE_TYPE and "error calling lookup" not in text
    for denial in DENIED.finditer(text):
        verb, resource = denial["verb"], denial["resource"]
        is_read = verb in WATCH or (verb == "get" and not is_managed)
        usual = () if "/" in resource else roles.READ if is_read else roles.WRITE
        for needed in (*usual, verb):
            yield denial["user"], Missing(needed, denial["group"], resource, denial["namespace"])


def _not_held(text: str, home: str) -> Iterator[tuple[str, Missing]]:
    """The server does not name the namespace of the Role, so it is taken for the stack's."""
    for refused in ESCALATES.finditer(text):
        for rule in UNHELD_RULE.findall(refused["rules"]):
            for group, resource, verb in product(*(re.findall(r'"(.*?)"', names) for names in rule)):
                yield refused["user"], Missing(verb, group, resource, None if refused["cluster"] else home)


def _needs(
    client: Client, objects: Sequence[DeployedObject], verbs: Verbs
) -> Iterator[tuple[Missing, str | None]]:
    """Yields each right that is needed, with the object's name if a rule may be limited to that name."""
    kinds = {(deployed.api_version, deployed.kind) for deployed in objects}
    served = {kind: client.discovery.by_kind(*kind) for kind in kinds}
    for deployed in objects:
        resource = served[deployed.api_version, deployed.kind]
        if resource is None or (verbs == "delete" and deployed.outlives_stack):
            continue
        kind = resource.group, resource.plural
        scope = (deployed.namespace or "default") if resource.namespaced else None
        acting = "read" if deployed.external else verbs
        for verb in _own_verbs(deployed, acting):
            yield Missing(verb, *kind, scope), None if verb in (*WATCH, "create") else deployed.name
        watched = list(VERIFIED_WITH.get(kind, ())) if acting != "delete" else []
        if acting == "write" and not deployed.in_release:
            watched += AWAITED_WITH.get(kind, ())
            if scope:
                watched.append(("", "events"))
        yield from ((Missing(verb, *other, scope), None) for other in watched for verb in WATCH)
    if verbs != "read":
        for namespace in _release_namespaces(objects):
            yield from ((Missing(verb, "", "secrets", namespace), None) for verb in HELM_RECORD)


def _release_namespaces(objects: Sequence[DeployedObject]) -> list[str]:
    """Lists the namespaces of Helm's records. A release that spans namespaces is left out, as unknown."""
    releases: dict[str, set[str]] = {}
    for deployed in objects:
        if deployed.in_release and deployed.namespace and not deployed.external:
            releases.setdefault(deployed.urn, set()).add(deployed.namespace)
    return [namespaces.pop() for namespaces in releases.values() if len(namespaces) == 1]


def _own_verbs(deployed: DeployedObject, verbs: Verbs) -> tuple[str, ...]:
    if verbs == "write" and deployed.outlives_stack:
        return (*roles.READ, "patch")
    return {"read": roles.READ, "delete": (*roles.READ, "delete"), "write": roles.WRITE}[verbs]


def _rules(client: Client, namespace: str | None) -> list[Json]:
    review = {"spec": {"namespace": namespace or NO_NAMESPACE}}
    try:
        status = client.request("POST", f"{REVIEWS}/selfsubjectrulesreviews", review)["status"]
    except Forbidden:
        return []
    return status.get("resourceRules") or []


def _allowed(client: Client, right: Missing) -> bool:
    review = {"spec": {"resourceAttributes": vars(right)}}
    try:
        return bool(
            client.request("POST", f"{REVIEWS}/selfsubjectaccessreviews", review)["status"]["allowed"]
        )
    except Forbidden:
        return True  # We may not ask, which does not show that the right is missing.


def _grouped(missing: Sequence[Missing]) -> dict[tuple[str | None, str, str], list[str]]:
    groups: dict[tuple[str | None, str, str], list[str]] = {}
    for right in missing:
        groups.setdefault((right.namespace, right.group, right.resource), []).append(right.verb)
    return groups


def _qualified(resource: str, group: str) -> str:
    """Spells a resource as kubectl does, such as `deployments.apps/scale`."""
    plural, slash, subresource = resource.partition("/")
    return f"{plural}.{group}{slash}{subresource}" if group else resource


def _bootstrap_remedy(missing: Sequence[Missing], stack: Stack) -> str:
    home = stack.namespace or "default"
    planned = roles.rules_by_scope(stack, home)
    unplanned = [
        right
        for right in missing
        if not any(
            roles.allows(planned.get(scope, ()), right.verb, right.group, right.resource)
            for scope in (right.namespace, None)
        )
    ]
    bootstrap = f"`{stack.command('kube.bootstrap')}` as an administrator"
    if not unplanned:
        return f"Run {bootstrap}."
    lines = []
    for (namespace, group, resource), verbs in _grouped(unplanned).items():
        if not namespace:
            where = ", cluster_wide: true"
        else:
            where = "" if namespace == home else f", namespace: {json.dumps(namespace)}"
        lines.append(
            f"\n    - {{api_groups: [{json.dumps(group)}], resources: [{_as_yaml(resource)}], "
            f"verbs: [{', '.join(map(_as_yaml, verbs))}]{where}}}"
        )
    # A list in stacks.yaml replaces the one that it would inherit, so a second one would take rights away.
    place = "the stack's present `rbac:`" if stack.rbac else "the project"
    return f"Add this to {place} in stacks.yaml, then run {bootstrap}:\n  rbac:{''.join(lines)}"


def _as_yaml(word: str) -> str:
    """A bare `*` would start an alias."""
    return json.dumps(word) if "*" in word else word


def _kubectl_remedy(missing: Sequence[Missing], user: str) -> str:
    lines = []
    for (namespace, group, resource), verbs in _grouped(missing).items():
        if (group, resource) == roles.CRDS and "patch" in verbs:
            verbs.append("update")
        kind, where = ("role", f" -n {namespace}") if namespace else ("clusterrole", "")
        name = shlex.quote(f"{user}:{resource}:{'-'.join(verbs)}".replace("/", "-").replace("%", "-"))
        granted = [f"--verb={','.join(verbs)}", f"--resource={_qualified(resource, group)}"]
        lines += [
            f"create {kind} {name}{where} {shlex.join(granted)}",
            f"create {kind}binding {name}{where} --{kind}={name} --user={shlex.quote(user)}",
        ]
    return "An administrator can grant them with:" + "".join(f"\n  kubectl {line}" for line in lines)
