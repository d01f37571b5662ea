"""Checks that what an object refers to exists, which its own status seldom says.

A reference without which the object cannot work fails it. Any other is a doubt, which makes it `unverified`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tasklib.kube.client import Json
from tasklib.kube.discovery import ApiResource
from tasklib.kube.fields import Fields, at, mapping, mappings, text
from tasklib.kube.watch import Collection
from tasklib.readiness.cache import View, named
from tasklib.readiness.diagnosis.related import WORKLOAD_KINDS, matching, pods_in
from tasklib.readiness.health import Flaw, Health, with_problems

#: With this port name, an AWS load balancer reads the backend's name as an action, and not as a Service.
AWS_ACTION = "use-annotation"
#: The keys under which a pod's spec refers to an object, with the kind and the field that holds its name.
POD_SOURCES = {
    "configMap": ("ConfigMap", "name"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
    "secret": ("Secret", "secretName"),
    "secretKeyRef": ("Secret", "name"),
    "secretRef": ("Secret", "name"),
}
#: These kinds select pods with the named field of their spec. A Service is judged in `services.py`.
SELECTORS = {
    ("networking.k8s.io", "NetworkPolicy"): "podSelector",
    ("policy", "PodDisruptionBudget"): "selector",
}


@dataclass(frozen=True)
class Reference:
    kind: str
    name: str
    #: This completes the sentence "… does not exist, so …".
    consequence: str
    definite: bool
    api_version: str = "v1"
    #: By default, this is the namespace of the object that holds the reference.
    namespace: str | None = None
    #: The name or number of a port that the Service must have.
    port: object = None
    #: The keys that the ConfigMap or Secret must have.
    keys: tuple[str, ...] = ()


def has_wiring(resource: ApiResource) -> bool:
    return (resource.group, resource.kind) in REFERENCES or (resource.group, resource.kind) in SELECTORS


def with_wiring(view: View, resource: ApiResource, obj: Json, health: Health) -> Health:
    """Add what is wrong with the object's references. An unready workload already names its cause."""
    kind = resource.group, resource.kind
    is_up = health.passes or health.at_deadline is not None
    if health.status in ("failed", "suspended") or (resource.group == "apps" and not is_up):
        return health
    references = dict.fromkeys(REFERENCES[kind](obj)) if kind in REFERENCES else ()
    namespace = obj["metadata"].get("namespace")
    problems = [_follow(view, reference, namespace) for reference in references if reference.name]
    if kind in SELECTORS:
        problems.append(_selects_nothing(view, obj, SELECTORS[kind]))
    return with_problems(health, filter(None, problems))


def _follow(view: View, reference: Reference, own_namespace: str | None) -> Flaw | None:
    label = f"{reference.kind} {reference.name}"
    resource = view.resource(reference.api_version, reference.kind)
    if resource is None:
        return Flaw(f"cannot look for {label} in {reference.api_version}, which is not served")
    namespace = (reference.namespace or own_namespace) if resource.namespaced else None
    collection = Collection(resource, namespace, metadata_only=reference.port is None)
    if reference.keys:
        collection = Collection(resource, namespace, reference.name, slim=_only_keys)
    found = view.find_if_allowed(collection, named(reference.name))
    if found is None:
        return Flaw(f"no permission to look for {label}")
    if not found:
        return Flaw(f"{label} does not exist, so {reference.consequence}", reference.definite)
    if lacking := [key for key in reference.keys if key not in found[0]["keys"]]:
        return Flaw(f"{label} has no key {lacking[0]}, so {reference.consequence}", reference.definite)
    # An ExternalName Service is a DNS name, and need not list its ports.
    if reference.port is None or text(found[0], "spec", "type") == "ExternalName":
        return None
    ports = [
        port[key] for port in mappings(found[0], "spec", "ports") for key in ("name", "port") if key in port
    ]
    if reference.port in ports:
        return None
    offered = ", ".join(map(str, ports)) or "none"
    message = f"{label} has no port {reference.port} (it has {offered}), so {reference.consequence}"
    return Flaw(message, reference.definite)


def _only_keys(obj: Json) -> Json:
    return {"metadata": obj["metadata"], "keys": [*mapping(obj, "data"), *mapping(obj, "binaryData")]}


def _selects_nothing(view: View, obj: Json, field: str) -> Flaw | None:
    """Return a doubt if no pod has the selector's `matchLabels`. The pods may be yet to come."""
    labels, namespace = mapping(obj, "spec", field, "matchLabels"), obj["metadata"]["namespace"]
    if not labels:
        return None
    if view.find_if_allowed(pods_in(namespace), named("")) is None:
        return Flaw("no permission to look for its pods")
    collections = [pods_in(namespace), *(Collection(kind, namespace) for kind in WORKLOAD_KINDS)]
    if any(matching(view, collection, labels) for collection in collections):
        return None
    return Flaw(f"no pod matches {','.join(f'{label}={value}' for label, value in labels.items())}")


def _of_ingress(ingress: Json) -> Iterator[Reference]:
    paths = [path for rule in mappings(ingress, "spec", "rules") for path in mappings(rule, "http", "paths")]
    for backend in (at(ingress, "spec", "defaultBackend"), *(path.get("backend") for path in paths)):
        port = at(backend, "service", "port", "name") or at(backend, "service", "port", "number")
        if port != AWS_ACTION:
            yield Reference(
                "Service", text(backend, "service", "name"), "no request gets there", True, port=port
            )
    for entry in mappings(ingress, "spec", "tls"):
        # A certificate may take minutes to be issued, and some controllers keep theirs elsewhere.
        yield Reference("Secret", text(entry, "secretName"), "it may have no certificate", False)


def _of_autoscaler(autoscaler: Json) -> Iterator[Reference]:
    api_version, kind, name = (
        text(autoscaler, "spec", "scaleTargetRef", key) for key in ("apiVersion", "kind", "name")
    )
    yield Reference(kind, name, "there is nothing to scale", True, api_version or "v1")


def _of_webhooks(configuration: Json) -> Iterator[Reference]:
    for webhook in mappings(configuration, "webhooks"):
        service = mapping(webhook, "clientConfig", "service")
        name, namespace = text(service, "name"), text(service, "namespace")
        consequence = "the webhook cannot be called"
        yield Reference("Service", name, consequence, True, namespace=namespace, port=service.get("port"))


def _of_role_binding(binding: Json) -> Iterator[Reference]:
    """Yield the binding's Role. A ClusterRole is not looked for, since few accounts may read one."""
    if text(binding, "roleRef", "kind") == "Role":
        name = text(binding, "roleRef", "name")
        yield Reference("Role", name, "nothing is granted", False, binding["apiVersion"])


def _of_workload(workload: Json) -> Iterator[Reference]:
    """Yield what its pods refer to. None of it is definite, as running pods keep what they were given."""
    yield from _of_pod(mapping(workload, "spec", "template", "spec"), "new pods cannot start", definite=False)
    if workload["kind"] == "StatefulSet":
        yield Reference("Service", text(workload, "spec", "serviceName"), "its pods have no DNS names", False)


def _of_cron_job(cron_job: Json) -> Iterator[Reference]:
    pod = mapping(cron_job, "spec", "jobTemplate", "spec", "template", "spec")
    return _of_pod(pod, "its Jobs cannot start", definite=True)


def _of_pod(spec: Fields, consequence: str, *, definite: bool) -> Iterator[Reference]:
    yield Reference("ServiceAccount", text(spec, "serviceAccountName"), consequence, definite)
    containers = [*mappings(spec, "initContainers"), *mappings(spec, "containers")]
    # The kubelet prepares only the volumes that a container uses.
    mounts = [mount for container in containers for mount in mappings(container, "volumeMounts")]
    mounts += [device for container in containers for device in mappings(container, "volumeDevices")]
    used = {text(mount, "name") for mount in mounts}
    volumes = [volume for volume in mappings(spec, "volumes") if volume["name"] in used]
    holders = [
        *volumes,
        *(source for volume in volumes for source in mappings(volume, "projected", "sources")),
        *(source for container in containers for source in mappings(container, "envFrom")),
        *(mapping(env, "valueFrom") for container in containers for env in mappings(container, "env")),
    ]
    for holder in holders:
        for key, (kind, field) in POD_SOURCES.items():
            if key in holder and not at(holder, key, "optional"):
                name = text(holder, key, field) or text(holder, key, "name")
                keys = (
                    text(selection, "key") for selection in (holder[key], *mappings(holder, key, "items"))
                )
                # Only the whole object shows its keys, and a doubt is no reason to fetch a Secret's data.
                wanted = tuple(filter(None, keys)) if definite else ()
                yield Reference(kind, name, consequence, definite, keys=wanted)


REFERENCES: dict[tuple[str, str], Callable[[Json], Iterator[Reference]]] = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _of_webhooks,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _of_webhooks,
    ("apps", "DaemonSet"): _of_workload,
    ("apps", "Deployment"): _of_workload,
    ("apps", "StatefulSet"): _of_workload,
    ("autoscaling", "HorizontalPodAutoscaler"): _of_autoscaler,
    ("batch", "CronJob"): _of_cron_job,
    ("networking.k8s.io", "Ingress"): _of_ingress,
    ("rbac.authorization.k8s.io", "RoleBinding"): _of_role_binding,
}
