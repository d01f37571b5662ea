"""Checks what Services and autoscalers need of the pods that they select."""

from collections.abc import Iterator

from tasklib.guards.preflight.outlook import (
    WORKLOADS,
    Address,
    Declared,
    Outlook,
    Prediction,
    address_of,
    is_concealed,
)
from tasklib.guards.preflight.suppliers import Suppliers
from tasklib.kube.fields import Fields, at, mapping, mappings, text
from tasklib.kube.quantities import lasting_containers, requests_of
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import containers_of, template_of

#: Controllers add these labels to pods, so no template has them.
ADDED_LABELS = (
    *("statefulset.kubernetes.io/", "apps.kubernetes.io/", "batch.kubernetes.io/", "topology.kubernetes.io/"),
    *("pod-template-hash", "controller-revision-hash", "job-name", "controller-uid"),
)
CPU_UTILIZATION = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}}
SHOWN_LABELS = 3


def check_service(outlook: Outlook, suppliers: Suppliers, service: Declared) -> Iterator[Prediction]:
    namespace = service.address.namespace
    if not (service.changes or any(kind in outlook.touched_kinds for _, kind in WORKLOADS)):
        return
    spec = mapping(outlook.body(service), "spec")
    selector = mapping(spec, "selector")
    if is_concealed([spec.get("selector"), spec.get("ports")]):
        raise Unreadable(f"the pods of {service.label}, since a secret or unknown value hides its selector")
    wanted = {label: value for label, value in selector.items() if not label.startswith(ADDED_LABELS)}
    if not wanted or spec.get("type") == "ExternalName":
        return
    templates = outlook.list_templates(namespace)
    selected = [address for address, template in templates.items() if _selects(wanted, template)]
    is_affected = any(spec.get(part) != at(service.before, "spec", part) for part in ("selector", "ports"))
    had_pods = any(
        owner in outlook.touched and _selects(wanted, pod) for owner, pod in outlook.list_pods(namespace)
    )
    if not ((service.changes and is_affected) or had_pods or not outlook.touched.isdisjoint(selected)):
        return
    doubt = "its Helm release changes too" if service.may_change_unseen else None
    # A pod that stays may have got labels that its template lacks.
    selected += [
        owner
        for owner, pod in outlook.list_pods(namespace)
        if _selects(wanted, pod) and owner not in outlook.touched and owner not in selected
    ]
    if selected:
        problems = [] if spec.get("clusterIP") == "None" else _check_ports(outlook, spec, selected)
    else:
        problems = [_explain_no_match(wanted, templates)]
    for problem, own_doubt in problems:
        pods = Address("", "Pod", namespace, service.address.name)
        yield Prediction(
            service, f"cannot work: {problem}", doubt or own_doubt or suppliers.doubt_about(pods, service)
        )


def check_autoscaler(outlook: Outlook, suppliers: Suppliers, autoscaler: Declared) -> Iterator[Prediction]:
    """A utilization is a share of the requests, and has no value if a container has none."""
    if not (autoscaler.changes or any(kind in outlook.touched_kinds for _, kind in WORKLOADS)):
        return
    spec = mapping(outlook.body(autoscaler), "spec")
    api_version, kind, name = (text(spec, "scaleTargetRef", key) for key in ("apiVersion", "kind", "name"))
    workload = outlook.declared.get(address_of(api_version, kind, autoscaler.address.namespace, name))
    is_altered = autoscaler.changes and any(
        spec.get(part) != at(autoscaler.before, "spec", part) for part in ("scaleTargetRef", "metrics")
    )
    if not (workload and workload.is_workload and (is_altered or workload.rolls)):
        return
    if is_concealed(spec.get("metrics")) or workload.may_change_unseen:
        raise Unreadable(f"the requests that {autoscaler.label} divides by, which the preview does not show")
    real = outlook.list_pod_specs(workload)
    pods = real or [mapping(template_of(outlook.body(workload)), "spec")]
    metrics = mappings(spec, "metrics") or [CPU_UTILIZATION]
    problems = [problem for metric in metrics if (problem := _lacking_request(metric, pods[-1]))]
    doubt = suppliers.of_anything and f"{suppliers.of_anything} may supply it"
    if not real:
        doubt = "a LimitRange or a webhook may supply it"
    elif len(problems) < len(metrics):
        doubt = "it can still scale up by its other metrics"
    for problem in problems:
        yield Prediction(autoscaler, f"cannot scale {workload.label}: {problem}", doubt)


def _selects(selector: Fields, template: Fields) -> bool:
    return selector.items() <= mapping(template, "metadata", "labels").items()


def _explain_no_match(selector: Fields, templates: dict[Address, Fields]) -> tuple[str, str | None]:
    doubt, offered = None, set()
    for template in templates.values():
        labels = mapping(template, "metadata", "labels")
        shared = selector.keys() & labels.keys()
        offered |= {f"{label}={labels[label]}" for label in shared}
        if is_concealed(template.get("metadata")) or not template:
            doubt = "a secret or unknown value hides the labels of a workload"
        elif all(labels[label] == selector[label] for label in shared) and _may_label_itself(
            template, shared
        ):
            doubt = "a pod may get the other labels while it runs"
    wanted = ",".join(f"{label}={value}" for label, value in selector.items())
    hint = f"; pods here have {', '.join(sorted(offered)[:SHOWN_LABELS])}" if offered else ""
    return f"no pod matches its selector {wanted}{hint}", doubt


def _may_label_itself(template: Fields, matching_labels: set[str]) -> bool:
    """A database marks its leader so, for which it needs an account of its own."""
    return bool(matching_labels) or text(template, "spec", "serviceAccountName") not in ("", "default")


def _check_ports(outlook: Outlook, service: Fields, selected: list[Address]) -> list[tuple[str, str | None]]:
    """Looks for each named `targetPort`. A sidecar that a webhook injects may bring the name."""
    specs, doubt = [], None
    for address in selected:
        declared = outlook.declared.get(address)
        real = outlook.list_pod_specs(declared or Declared.foreign(address))
        specs += [*real, mapping(outlook.list_templates(address.namespace)[address], "spec")]
        doubt = doubt if real else "a webhook may add a container that has it"
    ports = [
        port for spec in specs for container in containers_of(spec) for port in mappings(container, "ports")
    ]
    names = {text(port, "name") for port in ports} - {""}
    hint = f" (they have {', '.join(sorted(names))})" if names else ""
    return [
        (f"port {port.get('port')} targets {target}, but its pods have no port of that name{hint}", doubt)
        for port in mappings(service, "ports")
        if (target := text(port, "targetPort")) and target not in names
    ]


def _lacking_request(metric: Fields, pod_spec: Fields) -> str | None:
    source = mapping(metric, "resource") or mapping(metric, "containerResource")
    resource, only = text(source, "name"), text(source, "container")
    if text(source, "target", "type") != "Utilization" or at(pod_spec, "resources", "requests", resource):
        return None
    for container in lasting_containers(pod_spec):
        if only in ("", container.get("name")) and resource not in requests_of(container):
            return f"the container {container.get('name')} has no {resource} request to measure against"
    return None
