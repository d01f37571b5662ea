"""The `admission` check: a dry run must get through, once the webhook that it is meant for is registered."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from tasklib.config.stack import AdmissionCheck
from tasklib.errors import UsageError
from tasklib.kube.client import Client, Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.errors import ApiError, Forbidden, Unauthorized
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import EVERYTHING, View
from tasklib.readiness.health import ALWAYS, Health, pending, ready

#: The API server gives a webhook up to 30 seconds.
DRY_RUN_TIMEOUT = 35.0
#: An API server starts to call a webhook a moment after it has stored the configuration.
TAKES_EFFECT = 1.0
CONFIGURATIONS = tuple(
    ApiResource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)

HINT = "An `admission` check names a YAML file of objects, each with apiVersion, kind and metadata.name."


def judge_admission(check: AdmissionCheck, manifests: list[Json], namespace: str, view: View) -> Health:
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


def read_manifests(path: Path) -> list[dict[str, Any]]:
    try:
        documents = [document for document in yaml.safe_load_all(path.read_bytes()) if document is not None]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", HINT) from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise UsageError(f"{path} is not valid YAML{where}.", HINT) from error
    if not documents or not all(_is_object(document) for document in documents):
        raise UsageError(f"{path} does not hold Kubernetes objects.", HINT)
    # YAML reads an unquoted date as a date, which JSON lacks.
    manifests: list[dict[str, Any]] = json.loads(json.dumps(documents, default=str))
    return manifests


def _webhooks(view: View, name: str, resources: list[ApiResource]) -> list[Json] | Health:
    """Return the configuration's webhooks that a dry run will call, or else why there are none yet.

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
    """Tell whether the rule covers creating the kind. Any version does, since the server converts it."""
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
