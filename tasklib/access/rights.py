"""Finds the rights that an identity lacks for a stack's objects. Pulumi hangs if it may not watch them."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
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
UNHELD_RULE = re.compile(
    r"\{(?:APIGroups:\[(?P<groups>.*?)\], Resources|NonResourceURLs):\[(?P<resources>.*?)\], "
    r"(?:ResourceNames:\[(?P<names>.*?)\], )?Verbs:\[(?P<verbs>.*?)\]\}"
)


@dataclass(frozen=True)
class Missing:
    verb: str
    group: str
    #: This may also be a path that is no resource, such as /metrics.
    resource: str
    #: None stands for the whole cluster.
    namespace: str | None
    #: With this, the right is needed for one object only.
    name: str | None = None


def missing(client: Client, objects: Sequence[DeployedObject], verbs: Verbs) -> list[Missing]:
    """Lists the rights that the client lacks. A kind that the server does not offer yet is left out."""
    needed = list(dict.fromkeys(_needs(client, objects, verbs)))
    rules = {scope: _rules(client, scope) for scope in {right.namespace for right in needed}}
    doubtful = [right for right in needed if not _is_allowed_by(rules[right.namespace], right)]
    # Rules show only RBAC, and a cloud's own authorizer may still say yes.
    with ThreadPoolExecutor(8) as pool:
        in_general = list(dict.fromkeys(replace(right, name=None) for right in doubtful))
        allowed = list(pool.map(lambda right: _allowed(client, right), in_general))
    return [right for right, yes in zip(in_general, allowed, strict=True) if not yes]


def refusal(missing: Sequence[Missing], stack: Stack, user: str) -> AccessError:
    lines = [
        f"\n  {', '.join(verbs)} on {_qualified(right)} "
        + (f"in namespace {right.namespace}" if right.namespace else "in the whole cluster")
        for right, verbs in _grouped(missing).items()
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
        is_ours = stack.service_account and user == account_user(home, stack.service_account)
        # `rbac:` has no place for a path.
        if declarable := [right for right in rights if is_ours and not right.resource.startswith("/")]:
            remedies.append(_bootstrap_remedy(declarable, stack))
        if others := [right for right in rights if right not in declarable]:
            remedies.append(_kubectl_remedy(others, user, "the rest" if declarable else "them"))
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
    """Yields the user and each right that a refused role has. A Role counts as one in `home`."""
    for refused in ESCALATES.finditer(text):
        scope = None if refused["cluster"] else home
        for rule in UNHELD_RULE.finditer(refused["rules"]):
            lists = (re.findall(r'"(.*?)"', quoted) or [""] for quoted in rule.groups(""))
            for group, resource, name, verb in product(*lists):
                yield refused["user"], Missing(verb, group, resource, scope, name or None)


def _needs(client: Client, objects: Sequence[DeployedObject], verbs: Verbs) -> Iterator[Missing]:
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
            yield Missing(verb, *kind, scope, None if verb in (*WATCH, "create") else deployed.name)
        watched = list(VERIFIED_WITH.get(kind, ())) if acting != "delete" else []
        if acting == "write" and not deployed.in_release:
            watched += AWAITED_WITH.get(kind, ())
            if scope:
                watched.append(("", "events"))
        yield from (Missing(verb, *other, scope) for other in watched for verb in WATCH)
    if verbs != "read":
        for namespace in _release_namespaces(objects):
            yield from (Missing(verb, "", "secrets", namespace) for verb in HELM_RECORD)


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


def _is_allowed_by(rules: Iterable[Json], right: Missing) -> bool:
    return roles.allows(rules, right.verb, right.group, right.resource, right.name)


def _grouped(missing: Sequence[Missing]) -> dict[Missing, list[str]]:
    """Collects the verbs of the rights that differ in nothing else."""
    groups: dict[Missing, list[str]] = {}
    for right in dict.fromkeys(missing):
        groups.setdefault(replace(right, verb=""), []).append(right.verb)
    return groups


def _qualified(right: Missing) -> str:
    """Spells the resource as kubectl does, such as `deployments.apps/scale`."""
    plural, slash, subresource = right.resource.partition("/")
    return f"{plural}.{right.group}{slash}{subresource}" if right.group else right.resource


def _bootstrap_remedy(missing: Sequence[Missing], stack: Stack) -> str:
    home = stack.namespace or "default"
    planned = roles.rules_by_scope(stack, home)
    unplanned = [
        right
        for right in missing
        if not _is_allowed_by([*planned.get(right.namespace, ()), *planned.get(None, ())], right)
    ]
    bootstrap = f"`{stack.command('kube.bootstrap')}` as an administrator"
    if not unplanned:
        return f"Run {bootstrap}."
    lines = [f"\n    - {_as_rule(right, verbs, home)}" for right, verbs in _grouped(unplanned).items()]
    # A list in stacks.yaml replaces the one that it would inherit, so a second one would take rights away.
    place = "the stack's present `rbac:`" if stack.rbac else "the project"
    return f"Add this to {place} in stacks.yaml, then run {bootstrap}:\n  rbac:{''.join(lines)}"


def _as_rule(right: Missing, verbs: Sequence[str], home: str) -> str:
    """Writes one item of `rbac:`."""
    keys = [f"api_groups: [{json.dumps(right.group)}]", f"resources: [{_as_yaml(right.resource)}]"]
    if right.name:
        keys.append(f"resource_names: [{json.dumps(right.name)}]")
    keys.append(f"verbs: [{', '.join(map(_as_yaml, verbs))}]")
    if right.namespace != home:
        keys.append(f"namespace: {json.dumps(right.namespace)}" if right.namespace else "cluster_wide: true")
    return f"{{{', '.join(keys)}}}"


def _as_yaml(word: str) -> str:
    """A bare `*` would start an alias."""
    return json.dumps(word) if "*" in word else word


def _kubectl_remedy(missing: Sequence[Missing], user: str, what: str = "them") -> str:
    lines = []
    for right, verbs in _grouped(missing).items():
        if (right.group, right.resource) == roles.CRDS and "patch" in verbs:
            verbs.append("update")
        kind, where = ("role", f" -n {right.namespace}") if right.namespace else ("clusterrole", "")
        parts = filter(None, (user, right.resource, right.name, "-".join(verbs)))
        name = shlex.quote(re.sub("[/%]", "-", ":".join(parts)))
        flag = "--non-resource-url" if right.resource.startswith("/") else "--resource"
        granted = [f"--verb={','.join(verbs)}", f"{flag}={_qualified(right)}"]
        if right.name:
            granted.append(f"--resource-name={right.name}")
        lines += [
            f"create {kind} {name}{where} {shlex.join(granted)}",
            f"create {kind}binding {name}{where} --{kind}={name} --user={shlex.quote(user)}",
        ]
    return f"An administrator can grant {what} with:" + "".join(f"\n  kubectl {line}" for line in lines)
