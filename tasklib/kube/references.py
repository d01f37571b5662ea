"""Says what an object refers to. Readiness, the pre-flight and the restarts all go by this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tasklib.kube.fields import Fields, at, count, group_of, mapping, mappings, text

#: With this port name, an AWS load balancer reads the backend's name as an action, and not as a Service.
AWS_ACTION = "use-annotation"
SECRETS_STORE = "secrets-store.csi.k8s.io"
REVISION_HASH = "controller-revision-hash"
CANNOT_START = "new pods cannot start"
#: The keys under which a container or a volume names a ConfigMap or a Secret.
POD_SOURCES = {
    "configMap": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "configMapRef": "ConfigMap",
    "secret": "Secret",
    "secretKeyRef": "Secret",
    "secretRef": "Secret",
}
#: These kinds belong to no namespace. Each has its API version.
CLASSES = {
    "IngressClass": "networking.k8s.io/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "StorageClass": "storage.k8s.io/v1",
}


@dataclass(frozen=True)
class Reference:
    kind: str
    name: str
    #: This completes the sentence "… does not exist, so …".
    consequence: str
    #: Without it the object cannot work. Otherwise its absence is only a doubt.
    definite: bool = True
    api_version: str = "v1"
    #: By default, this is the namespace of the object that holds the reference.
    namespace: str | None = None
    #: The name or number of a port that the Service must have.
    port: object = None
    #: The keys that are read of the ConfigMap or Secret. With none, it is read as a whole.
    keys: tuple[str, ...] = ()
    #: The pod starts without it, by design.
    optional: bool = False
    #: This container reads it through a variable or a `subPath`, and so only when it starts.
    read_once_by: str | None = None
    #: The pod mounts these SecretProviderClasses, for which the CSI driver may make the Secret.
    provider_classes: tuple[str, ...] = ()
    #: It counts only while a pod, a volume or an address is being provided, which a status then reports on.
    is_for_setup: bool = False
    #: No pod starts without it.
    stops_pods: bool = False

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}"


def has_references(group: str, kind: str) -> bool:
    return (group, kind) in REFERENCES


def references_of(obj: Fields) -> list[Reference]:
    """Lists each reference once. The object may have any shape, as a preview's does."""
    read = REFERENCES.get((group_of(text(obj, "apiVersion")), text(obj, "kind")))
    return [reference for reference in dict.fromkeys(read(obj)) if reference.name] if read else []


def references_of_pod(spec: Fields) -> list[Reference]:
    return references_of({"apiVersion": "v1", "kind": "Pod", "spec": spec})


def template_of(obj: Fields) -> Fields:
    """Gives the template of a workload's pods. A Pod is its own."""
    if obj.get("kind") == "Pod":
        return obj
    return mapping(obj, "spec", "template") or mapping(obj, "spec", "jobTemplate", "spec", "template")


def pod_spec_of(obj: Fields) -> Fields:
    return mapping(template_of(obj), "spec")


def containers_of(pod_spec: Fields) -> list[Fields]:
    return [*mappings(pod_spec, "initContainers"), *mappings(pod_spec, "containers")]


def statuses_of(pod: Fields) -> list[Fields]:
    return [*mappings(pod, "status", "initContainerStatuses"), *mappings(pod, "status", "containerStatuses")]


def claims_in(pod_spec: Fields) -> list[str]:
    names = (text(volume, "persistentVolumeClaim", "claimName") for volume in mappings(pod_spec, "volumes"))
    return [name for name in names if name]


def spell_selector(labels: Fields) -> str:
    return ",".join(f"{label}={value}" for label, value in labels.items())


def workload_of(pod: Fields) -> tuple[str, str]:
    """Gives the kind and name of what runs the pod, looking through a Deployment's ReplicaSet."""
    owners = [owner for owner in mappings(pod, "metadata", "ownerReferences") if owner.get("controller")]
    if not owners:
        return "Pod", text(pod, "metadata", "name")
    kind, name = text(owners[0], "kind"), text(owners[0], "name")
    suffix = "-" + text(pod, "metadata", "labels", "pod-template-hash")
    if kind == "ReplicaSet" and name.endswith(suffix):
        return "Deployment", name.removesuffix(suffix)
    return kind, name


def is_running(pod: Fields) -> bool:
    return text(pod, "status", "phase") == "Running" and not at(pod, "metadata", "deletionTimestamp")


def is_idle(workload: Fields) -> bool:
    """Tells whether the workload is meant to start no pod for now."""
    spec, status = mapping(workload, "spec"), mapping(workload, "status")
    has_no_nodes = "observedGeneration" in status and status.get("desiredNumberScheduled") == 0
    return spec.get("replicas") == 0 or spec.get("suspend") is True or has_no_nodes


def is_rolling(workload: Fields) -> bool:
    """Tells whether some of the workload's pods are of an older template."""
    status = mapping(workload, "status")
    updated = count(status, "updatedReplicas") + count(status, "updatedNumberScheduled")
    return updated < count(status, "replicas") + count(status, "currentNumberScheduled")


def keeps_old_pods(workload: Fields) -> bool:
    """Tells whether a new template leaves some of the workload's pods as they are."""
    strategy = mapping(workload, "spec", "updateStrategy")
    is_held = at(workload, "spec", "paused") is True or bool(at(strategy, "rollingUpdate", "partition"))
    return is_held or strategy.get("type") == "OnDelete"


def is_below_partition(pod: Fields, workload: Fields) -> bool:
    """Tells whether a StatefulSet's partition keeps this pod at its revision."""
    partition = count(workload, "spec", "updateStrategy", "rollingUpdate", "partition")
    ordinal = text(pod, "metadata", "name").rpartition("-")[2]
    return ordinal.isdigit() and int(ordinal) - count(workload, "spec", "ordinals", "start") < partition


def keys_in(source: Fields) -> list[str]:
    """Lists the keys of a ConfigMap or a Secret."""
    return [key for field in ("data", "binaryData", "stringData") for key in mapping(source, field)]


def port_problem(reference: Reference, service: Fields) -> str | None:
    """Says so if the Service lacks the port. One of type ExternalName need not list its ports."""
    if reference.port is None or text(service, "spec", "type") == "ExternalName":
        return None
    ports = [
        port[key] for port in mappings(service, "spec", "ports") for key in ("name", "port") if key in port
    ]
    if reference.port in ports:
        return None
    return f"{reference.label} has no port {reference.port} (it has {', '.join(map(str, ports)) or 'none'})"


def _of_ingress(ingress: Fields) -> Iterator[Reference]:
    paths = [path for rule in mappings(ingress, "spec", "rules") for path in mappings(rule, "http", "paths")]
    for backend in (at(ingress, "spec", "defaultBackend"), *(path.get("backend") for path in paths)):
        name, port = text(backend, "service", "name"), mapping(backend, "service", "port")
        wanted = text(port, "name") or port.get("number")
        if wanted != AWS_ACTION:
            port_if_plain = wanted if isinstance(wanted, int | str) else None
            yield Reference("Service", name, "no request gets there", port=port_if_plain)
    for entry in mappings(ingress, "spec", "tls"):
        # A certificate may take minutes to be issued, and some controllers keep theirs elsewhere.
        yield Reference("Secret", text(entry, "secretName"), "it may have no certificate", definite=False)
    yield _class("IngressClass", text(ingress, "spec", "ingressClassName"), "no controller serves it")


def _of_autoscaler(autoscaler: Fields) -> Iterator[Reference]:
    api_version, kind, name = (
        text(autoscaler, "spec", "scaleTargetRef", key) for key in ("apiVersion", "kind", "name")
    )
    yield Reference(kind, name, "there is nothing to scale", api_version=api_version or "v1")


def _of_webhooks(configuration: Fields) -> Iterator[Reference]:
    for webhook in mappings(configuration, "webhooks"):
        service = mapping(webhook, "clientConfig", "service")
        name, namespace, port = text(service, "name"), text(service, "namespace"), service.get("port")
        consequence = "the webhook cannot be called"
        yield Reference(
            "Service", name, consequence, namespace=namespace, port=port if isinstance(port, int) else None
        )


def _of_role_binding(binding: Fields) -> Iterator[Reference]:
    """Yields the binding's Role. A ClusterRole is not looked for, since few accounts may read one."""
    if text(binding, "roleRef", "kind") == "Role":
        name = text(binding, "roleRef", "name")
        yield Reference("Role", name, "nothing is granted", False, text(binding, "apiVersion"))


def _of_claim(claim: Fields) -> Iterator[Reference]:
    if not text(claim, "spec", "volumeName"):
        yield _class("StorageClass", text(claim, "spec", "storageClassName"), "it gets no volume")


def _of_stateful_set(stateful_set: Fields) -> Iterator[Reference]:
    claims = mappings(stateful_set, "spec", "volumeClaimTemplates")
    # A claim template takes the place of the volume that has its name.
    replaced = {text(claim, "metadata", "name") for claim in claims}
    spec = pod_spec_of(stateful_set)
    volumes = [volume for volume in mappings(spec, "volumes") if text(volume, "name") not in replaced]
    yield from _of_pod({**spec, "volumes": volumes})
    for claim in claims:
        yield from _of_claim(claim)
    name = text(stateful_set, "spec", "serviceName")
    yield Reference("Service", name, "its pods have no DNS names", definite=False)


def _of_workload(workload: Fields) -> Iterator[Reference]:
    return _of_pod(pod_spec_of(workload))


def _of_cron_job(cron_job: Fields) -> Iterator[Reference]:
    for reference in _of_workload(cron_job):
        yield replace(reference, consequence="its Jobs cannot start") if reference.stops_pods else reference


def _of_pod(spec: Fields) -> Iterator[Reference]:
    yield _needed("ServiceAccount", text(spec, "serviceAccountName") or text(spec, "serviceAccount"))
    for kind, field in ("PriorityClass", "priorityClassName"), ("RuntimeClass", "runtimeClassName"):
        yield replace(_class(kind, text(spec, field), CANNOT_START), stops_pods=True)
    for pull_secret in mappings(spec, "imagePullSecrets"):
        consequence = "its images may not be pulled"
        yield Reference("Secret", text(pull_secret, "name"), consequence, False, is_for_setup=True)
    volumes = {text(volume, "name"): volume for volume in mappings(spec, "volumes")}
    # The scheduler wants every claim, but the kubelet prepares only the volumes that a container mounts.
    for claim in claims_in(spec):
        yield _needed("PersistentVolumeClaim", claim)
    for volume in volumes.values():
        yield from _of_claim(mapping(volume, "ephemeral", "volumeClaimTemplate"))
    mounts = [
        (text(container, "name"), mount, volumes.get(text(mount, "name"), {}))
        for container in containers_of(spec)
        for mount in mappings(container, "volumeMounts")
    ]
    provider_classes = tuple(
        text(volume, "csi", "volumeAttributes", "secretProviderClass")
        for _, _, volume in mounts
        if text(volume, "csi", "driver") == SECRETS_STORE
    )
    for reference in (
        *(reference for container in containers_of(spec) for reference in _of_variables(container)),
        *(reference for mounted in mounts for reference in _of_mount(*mounted)),
    ):
        yield replace(reference, provider_classes=provider_classes if reference.kind == "Secret" else ())


def _of_variables(container: Fields) -> Iterator[Reference]:
    holders = [*mappings(container, "envFrom"), *(env.get("valueFrom") for env in mappings(container, "env"))]
    for holder in holders:
        for reference, _ in _sources_in(holder):
            yield replace(reference, read_once_by=text(container, "name"))


def _of_mount(container: str, mount: Fields, volume: Fields) -> Iterator[Reference]:
    path = text(mount, "subPath").strip("/")
    for holder in (volume, *mappings(volume, "projected", "sources")):
        for reference, items in _sources_in(holder):
            yield reference
            # A `subPath` that names no key gives an empty folder, and so does not stop the pod.
            read_once = replace(reference, optional=True, read_once_by=container)
            below = [item for item in items if f"{text(item, 'path')}/".startswith(f"{path}/")]
            if text(mount, "subPathExpr"):
                yield read_once
            elif path and (below or not items):
                yield replace(read_once, keys=tuple(text(item, "key") for item in below) or (path,))


def _sources_in(holder: object) -> Iterator[tuple[Reference, list[Fields]]]:
    """Yields the ConfigMap or Secret that a variable or a volume names, with the items that it picks."""
    for field, kind in POD_SOURCES.items():
        if source := mapping(holder, field):
            name, items = text(source, "secretName") or text(source, "name"), mappings(source, "items")
            keys = tuple(filter(None, (text(selection, "key") for selection in (source, *items))))
            yield replace(_needed(kind, name), keys=keys, optional=bool(source.get("optional"))), items


def _needed(kind: str, name: str) -> Reference:
    return Reference(kind, name, CANNOT_START, stops_pods=True)


def _class(kind: str, name: str, consequence: str) -> Reference:
    return Reference(kind, name, consequence, api_version=CLASSES[kind], is_for_setup=True)


REFERENCES: dict[tuple[str, str], Callable[[Fields], Iterator[Reference]]] = {
    ("", "PersistentVolumeClaim"): _of_claim,
    ("", "Pod"): _of_workload,
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _of_webhooks,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _of_webhooks,
    ("apps", "DaemonSet"): _of_workload,
    ("apps", "Deployment"): _of_workload,
    ("apps", "ReplicaSet"): _of_workload,
    ("apps", "StatefulSet"): _of_stateful_set,
    ("autoscaling", "HorizontalPodAutoscaler"): _of_autoscaler,
    ("batch", "CronJob"): _of_cron_job,
    ("batch", "Job"): _of_workload,
    ("networking.k8s.io", "Ingress"): _of_ingress,
    ("rbac.authorization.k8s.io", "RoleBinding"): _of_role_binding,
}
