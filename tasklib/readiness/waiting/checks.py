"""Turns the explicit checks under `ready:` into items to wait for, and says which rights they need."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3
import yaml

from tasklib.access.roles import DEFAULT_RULES
from tasklib.config.stack import AdmissionCheck, Check, CrdCheck, RbacRule, ResourceCheck
from tasklib.errors import AccessError, UsageError, did_you_mean
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import ApiError, Forbidden, Unauthorized
from tasklib.kube.transport import open_pool
from tasklib.kube.watch import Collection
from tasklib.pulumi import selectors
from tasklib.readiness.cache import EVERYTHING, View
from tasklib.readiness.diagnosis.deletions import why_not_gone
from tasklib.readiness.diagnosis.judge import WAIT_FOR, annotation, collection_of, judge, needs_whole
from tasklib.readiness.diagnosis.related import is_leaving
from tasklib.readiness.diagnosis.wiring import has_wiring, with_wiring
from tasklib.readiness.health import ALWAYS, Health, failed, pending, ready
from tasklib.readiness.rules.expressions import Wanted, parse_wait_for
from tasklib.readiness.waiting.monitor import Item
from tasklib.runtime import Runtime

WORST_FIRST = ("moving", "following", "failing", "final", "steady")

PLACEHOLDER = re.compile(r"\{outputs\.([^{}]+)\}")
HTTP_TIMEOUT = 5.0
REDIRECTS = 5
REASONS = (
    (urllib3.exceptions.NameResolutionError, "its host name does not resolve"),
    (urllib3.exceptions.NewConnectionError, "cannot connect"),
    (urllib3.exceptions.TimeoutError, "no answer in time"),
    (urllib3.exceptions.SSLError, "TLS failed: its certificate is not trusted, or not for this host"),
    (urllib3.exceptions.ProxyError, "cannot connect through the proxy"),
    (urllib3.exceptions.ResponseError, "too many redirects"),
)

READ = ("list", "watch")
CORE_WITHOUT_NAMESPACE = ("namespaces", "nodes", "persistentvolumes")

#: The API server gives a webhook up to 30 seconds.
DRY_RUN_TIMEOUT = 35.0
#: An API server starts to call a webhook a moment after it has stored the configuration.
TAKES_EFFECT = 1.0
CONFIGURATIONS = tuple(
    ApiResource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
ADMISSION_HINT = (
    "An `admission` check names a YAML file of objects, each with apiVersion, kind and metadata.name."
)


@dataclass(frozen=True)
class Checks:
    checks: Sequence[Check]
    client: Client
    #: A check that names no namespace uses this one.
    namespace: str | None
    #: Returns the stack's outputs, which may hold secrets. It is called only for a URL that uses them.
    outputs: Callable[[], Mapping[str, Any]]


class NoSuchOutput(Exception):
    pass


def item_for(check: Check, given: Checks, runtime: Runtime) -> Item:
    """Makes the item that waits for a check. Raises UsageError for a check that could never pass."""
    client = given.client
    if isinstance(check, CrdCheck):
        return Item(f"crd {check.name}", client, partial(_served, check.name))
    if isinstance(check, ResourceCheck):
        if check.wait_for is not None and check.wait_for != "delete":
            parse_wait_for(check.wait_for)
        namespace = check.namespace or given.namespace or "default"
        label = check.resource
        if check.selector:
            label += f" -l {check.selector}"
        if check.wait_for:
            label += f" for {check.wait_for}"
        return Item(label, client, partial(_resources, check, namespace), namespace)
    if isinstance(check, AdmissionCheck):
        namespace = check.namespace or given.namespace or "default"
        admitted = partial(_judge_admission, check, _read_manifests(check.manifest), namespace)
        return Item(f"admission {check.manifest.name}", client, admitted, slow=True)
    ask = partial(_ask_url, check.url, cache(given.outputs), runtime.environ)

    def answered(view: View) -> Health:
        return view.poll(check, ask, lambda health: health.trend in ("steady", "final"))

    return Item(f"http {check.url}", client, answered, slow=True)


def _served(name: str, view: View) -> Health:
    if "." not in name:
        hint = "Write plural.group, like issuers.cert-manager.io."
        raise UsageError(f"{name} is not the name of a CRD.", hint)
    resource = view.resource_named(name)
    is_served = resource and name == f"{resource.plural}.{resource.group}"
    return ready("served") if is_served else pending("not served yet", "never appeared")


def _resources(check: ResourceCheck, namespace: str, view: View) -> Health:
    typed, _, name = check.resource.partition("/")
    resource = view.resource_named(typed)
    deleting = check.wait_for == "delete"
    if resource is None:
        unknown = f"the cluster serves no kind {typed}"
        return ready(f"gone: {unknown}") if deleting else pending(unknown, f"never appeared: {unknown}")
    wanted = [parse_wait_for(check.wait_for)] if check.wait_for and not deleting else []
    whole = not deleting and bool(wanted or needs_whole(view, resource) or has_wiring(resource))
    try:
        objects = view.find(
            collection_of(resource, namespace, name or None, check.selector, whole=whole), EVERYTHING
        )
    except ApiError as error:
        if error.status != 400:
            raise
        hint = "Write a selector as kubectl takes it, like app=web,tier!=db."
        raise UsageError(f"The cluster cannot look up {check.resource}: {error.detail}", hint) from error
    if deleting:
        health = _all_of([(obj, why_not_gone(view, obj)) for obj in objects]) if objects else ready("gone")
    elif staying := [obj for obj in objects if not _is_on_its_way_out(obj, by_name=bool(name))]:
        health = _all_of([(obj, _judge_one(view, resource, obj, wanted)) for obj in staying])
    elif objects:
        health = replace(pending("being deleted, and nothing has replaced it"), cause="deleting")
    else:
        health = pending("does not exist yet" if name else "nothing matches yet", "never appeared")
    return replace(health, namespaced=resource.namespaced)


def _judge_one(view: View, resource: ApiResource, obj: Json, wanted: Sequence[Wanted]) -> Health:
    """Judges the object and what it refers to, unless an expression says what to wait for."""
    health = judge(view, resource, obj, wanted)
    return health if wanted or annotation(obj, WAIT_FOR) else with_wiring(view, resource, obj, health)


def _is_on_its_way_out(obj: Json, *, by_name: bool) -> bool:
    if obj["kind"] == "Pod" and not by_name:
        return is_leaving(obj)
    return "deletionTimestamp" in obj["metadata"]


def _all_of(judged: Sequence[tuple[Json, Health]]) -> Health:
    if len(judged) == 1:
        return judged[0][1]
    addresses = tuple(address for _, health in judged for address in health.addresses)
    behind = [(obj, health) for obj, health in judged if health.status != "ready"]
    if not behind:
        since = max(health.at for _, health in judged)
        return replace(ready(f"all {len(judged)} are ready"), at=since, addresses=addresses)
    trend = min((health.trend for _, health in behind), key=WORST_FIRST.index)
    obj, worst = min(behind, key=lambda pair: (pair[1].passes, bool(pair[1].at_deadline), pair[1].status))
    message = (
        f"{len(judged) - len(behind)} of {len(judged)} ready; {obj['metadata']['name']}: {worst.message}"
    )
    return replace(worst, message=message, trend=trend, addresses=addresses)


def _ask_url(template: str, outputs: Callable[[], Mapping[str, Any]], environ: Mapping[str, str]) -> Health:
    try:
        url = urllib3.util.parse_url(PLACEHOLDER.sub(lambda match: _output(outputs(), match), template))
    except NoSuchOutput as error:
        return failed(str(error))
    except urllib3.exceptions.LocationParseError:
        return failed("this is not a URL")
    if url.scheme not in ("http", "https") or not url.host:
        return failed("this is not a URL that starts with http:// or https://")
    return _get(url, environ)


def _output(outputs: Mapping[str, Any], placeholder: re.Match[str]) -> str:
    name = placeholder[1]
    value: Any = outputs
    keys = [name] if name in outputs else name.split(".")
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    if value is None:
        raise NoSuchOutput(f"the stack has no output {name}. {did_you_mean(name, outputs) or ''}".strip())
    if not isinstance(value, str | int | float):
        raise NoSuchOutput(f"the output {name} is neither text nor a number")
    text = f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)
    return text.rstrip("/") if placeholder.string.startswith("/", placeholder.end()) else text


def _get(url: urllib3.util.Url, environ: Mapping[str, str]) -> Health:
    headers = urllib3.make_headers(user_agent="invoke-pulumi", basic_auth=unquote(url.auth or ""))
    retries = urllib3.Retry(total=None, connect=0, read=0, other=0, status=0, redirect=REDIRECTS)
    try:
        # This pool has no credential, so nothing of the cluster's goes to this server.
        with open_pool(Endpoint(f"{url.scheme}://{url.netloc}"), Credential(), environ) as pool:
            target = url._replace(auth=None).url
            response = pool.request(
                "GET", target, headers=headers, timeout=HTTP_TIMEOUT, retries=retries, preload_content=False
            )
            response.close()
    except AccessError as error:
        return failed(error.message)
    except urllib3.exceptions.HTTPError as error:
        reason = getattr(error, "reason", error)
        why = next((words for kind, words in REASONS if isinstance(reason, kind)), "the connection broke")
        return Health("progressing", why, "following")
    if 200 <= response.status < 300:
        return ready(f"answers {response.status}")
    return Health("progressing", f"answers {response.status}", "following")


def _judge_admission(check: AdmissionCheck, manifests: list[Json], namespace: str, view: View) -> Health:
    resources = []
    for manifest in manifests:
        if not (resource := view.resource(manifest["apiVersion"], manifest["kind"])):
            unknown = f"the cluster does not serve {manifest['kind']} in {manifest['apiVersion']}"
            return pending(unknown, f"never appeared: {unknown}")
        resources.append(resource)
    webhooks = _webhooks(view, check.webhook, resources) if check.webhook else []
    if isinstance(webhooks, Health):
        return webhooks
    ask = partial(_dry_run, view.client, list(zip(resources, manifests, strict=True)), namespace)
    health = view.poll(check, ask, lambda answer: answer.passes)
    if health.passes and {webhook.get("failurePolicy") for webhook in webhooks} == {"Ignore"}:
        doubt = "that proves little, as the webhook's failurePolicy is Ignore"
        return replace(health, status="unverified", message=f"{health.message}; {doubt}")
    return health


def _read_manifests(path: Path) -> list[dict[str, Any]]:
    try:
        documents = [document for document in yaml.safe_load_all(path.read_bytes()) if document is not None]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", ADMISSION_HINT) from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise UsageError(f"{path} is not valid YAML{where}.", ADMISSION_HINT) from error
    if not documents or not all(_is_object(document) for document in documents):
        raise UsageError(f"{path} does not hold Kubernetes objects.", ADMISSION_HINT)
    # YAML reads an unquoted date as a date, which JSON lacks.
    manifests: list[dict[str, Any]] = json.loads(json.dumps(documents, default=str))
    return manifests


def _webhooks(view: View, name: str, resources: list[ApiResource]) -> list[Json] | Health:
    """Returns the configuration's webhooks that a dry run will call, or else why there are none yet.

    A configuration may exist before its rules do, since some operators write those when they start.
    """
    found: list[Json] = []
    for kind in CONFIGURATIONS:
        found += view.find(Collection(kind, name=name), EVERYTHING)
    if not found:
        missing = f"the webhook configuration {name}"
        return pending(f"{missing} does not exist yet", f"never appeared: {missing}")
    webhooks = [
        webhook
        for configuration in found
        for webhook in configuration.get("webhooks") or ()
        if any(_covers(rule, resource) for rule in webhook.get("rules") or () for resource in resources)
    ]
    if not webhooks:
        return pending(f"no webhook of {name} has a rule for creating {resources[0].plural}")
    if any(view.is_within(TAKES_EFFECT, view.changed(configuration)) for configuration in found):
        return pending(f"the webhook configuration {name} has only just changed")
    return webhooks


def _covers(rule: Json, resource: ApiResource) -> bool:
    """Tells whether the rule covers creating the kind. Any version does, since the server converts it."""
    wanted = {"operations": {"CREATE"}, "apiGroups": {resource.group}, "resources": {resource.plural, "*/*"}}
    return all(not {"*", *values}.isdisjoint(rule.get(key) or ()) for key, values in wanted.items())


def _dry_run(client: Client, objects: list[tuple[ApiResource, Json]], namespace: str) -> Health:
    for resource, manifest in objects:
        path = resource.path(manifest["metadata"].get("namespace") or namespace)
        try:
            client.request("POST", path, manifest, query={"dryRun": "All"}, timeout=DRY_RUN_TIMEOUT)
        except ApiError as error:
            if health := _not_admitted(error):
                return health
    return ready("a dry run was admitted")


def _not_admitted(error: ApiError) -> Health | None:
    # A webhook chooses its own status code, and admission plugins answer 403 as well.
    by_policy = "denied the request" in error.detail or "denied request" in error.detail
    by_plugin = "is forbidden: " in error.detail and 'is forbidden: User "' not in error.detail
    if by_policy or by_plugin or error.status in (400, 422):
        return Health("failed", f"the dry run was refused: {error.detail}", "failing", ALWAYS)
    if isinstance(error, Unauthorized | Forbidden):
        raise error
    if error.status == 409:
        return None  # The name is taken, which the server finds out only after admission.
    return pending(f"the dry run does not get through: {error.detail}")


def _is_object(document: Any) -> bool:
    shape = {"apiVersion": str, "kind": str, "metadata": dict}
    return isinstance(document, dict) and all(isinstance(document.get(key), shape[key]) for key in shape)


def rights_for(checks: Sequence[Check], client: Client | None, namespace: str | None) -> list[RbacRule]:
    """Lists the rules that the checks need. With no client, kinds are guessed.

    A rule names a namespace only where that is not the stack's own.
    """
    crds = [check.name for check in checks if isinstance(check, CrdCheck)]
    rules: list[RbacRule] = []
    for check in checks:
        if isinstance(check, ResourceCheck):
            rules += _to_read(check, client, namespace, crds)
        elif isinstance(check, AdmissionCheck):
            rules += _to_dry_run(check, client, namespace)
            if check.webhook:
                rules += (_rule(kind, READ, None, (check.webhook,)) for kind in CONFIGURATIONS)
    return list(dict.fromkeys(rules))


def _to_read(
    check: ResourceCheck, client: Client | None, own: str | None, crds: list[str]
) -> Iterator[RbacRule]:
    typed, _, name = check.resource.partition("/")
    served = client.discovery.by_name(typed) if client else None
    resource = served or _unserved(typed, crds)
    where = None if check.namespace == own else check.namespace
    yield _rule(resource, READ, where, (name,) if name else ())
    if (resource.api_version, resource.kind) == ("v1", "Service") and not check.wait_for:
        yield RbacRule(("endpointslices",), READ, ("discovery.k8s.io",), namespace=where)


def _to_dry_run(check: AdmissionCheck, client: Client | None, own: str | None) -> Iterator[RbacRule]:
    for manifest in _read_manifests(check.manifest):
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        served = client.discovery.by_kind(api_version, kind) if client else None
        resource = served or _guess(api_version, kind, selectors.plural(kind))
        namespace = manifest["metadata"].get("namespace") or check.namespace
        yield _rule(resource, ("create",), None if namespace == own else namespace)


def _rule(
    resource: ApiResource, verbs: tuple[str, ...], namespace: str | None, names: tuple[str, ...] = ()
) -> RbacRule:
    where = namespace if resource.namespaced else None
    return RbacRule((resource.plural,), verbs, (resource.group,), names, where, not resource.namespaced)


def _unserved(typed: str, crds: list[str]) -> ApiResource:
    kind, _, group = typed.lower().partition(".")
    kind = selectors.spelled_out(kind)
    plural = kind if _looks_plural(kind) else selectors.plural(kind)
    groups = [group] if group else []
    groups += [crd.partition(".")[2] for crd in crds if crd.startswith(f"{plural}.")]
    groups += [rule.api_groups[0] for rule in DEFAULT_RULES if plural in rule.resources]
    if plural in CORE_WITHOUT_NAMESPACE:
        groups.append("")
    if not groups:
        raise UsageError(
            f"The rights for the `ready:` check on {typed} cannot be granted: its API group is not known.",
            f"Write the kind with its group, like {plural}.example.com.",
        )
    return _guess(f"{groups[0]}/v1".lstrip("/"), kind.capitalize(), plural)


def _guess(api_version: str, kind: str, plural: str) -> ApiResource:
    """Guess the scope of an unserved kind. By convention ClusterIssuer has no namespace, but Cluster has."""
    cluster_wide = plural in CORE_WITHOUT_NAMESPACE or (plural.startswith("cluster") and plural != "clusters")
    return ApiResource(api_version, kind, plural, namespaced=not cluster_wide)


def _looks_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is"))
