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
from tasklib.kube.references import containers_of, is_idle, template_of

#: Controllers add these labels to pods, so no template has them.
ADDED_LABELS = (
    *("statefulset.kubernetes.io/", "apps.kubernetes.io/", "batch.kubernetes.io/", "topology.kubernetes.io/"),
    *("pod-template-hash", "controller-revision-hash", "job-name", "controller-uid"),
)
CPU_UTILIZATION = {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization"}}}
SHOWN_LABELS = 3


def check_service(outlook: Outlook, suppliers: Suppliers, service: Declared) -> Iterator[Prediction]:
    """Checks that the selector matches some pod, and that those pods have each named port."""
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
    for problem, doubt in problems:
        if service.may_change_unseen:
            doubt = "its Helm release changes too"
        pods = service.address._replace(kind="Pod")
        yield Prediction(service, f"cannot work: {problem}", doubt or suppliers.doubt_about(pods, service))


def check_autoscaler(outlook: Outlook, suppliers: Suppliers, autoscaler: Declared) -> Iterator[Prediction]:
    """Checks that the containers have requests, since a utilization is a share of those."""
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
    real, body = outlook.list_pod_specs(workload), outlook.body(workload)
    is_hidden = not real and _hides_containers(template_of(body))
    if is_hidden or is_concealed(spec.get("metrics")) or workload.may_change_unseen:
        raise Unreadable(f"the requests that {autoscaler.label} divides by, which the preview does not show")
    pod = real[-1] if real else mapping(template_of(body), "spec")
    metrics = mappings(spec, "metrics") or [CPU_UTILIZATION]
    problems = [problem for metric in metrics if (problem := _lacking_request(metric, pod))]
    doubt = suppliers.of_anything and f"{suppliers.of_anything} may supply it"
    if is_idle(body):
        doubt = "it does nothing while that has no replicas"
    elif not real:
        doubt = "a LimitRange or a webhook may supply it"
    elif len(problems) < len(metrics):
        doubt = "it can still scale up by its other metrics"
    for problem in problems:
        yield Prediction(autoscaler, f"cannot scale {workload.label}: {problem}", doubt)


def _selects(selector: Fields, template: Fields) -> bool:
    return selector.items() <= mapping(template, "metadata", "labels").items()


def _hides_containers(template: Fields) -> bool:
    """One secret variable makes the provider hide the whole list."""
    return not mappings(template, "spec", "containers")


def _explain_no_match(selector: Fields, templates: dict[Address, Fields]) -> tuple[str, str | None]:
    doubt, offered = None, set()
    for template in templates.values():
        labels = mapping(template, "metadata", "labels")
        shared = selector.keys() & labels.keys()
        offered |= {f"{label}={labels[label]}" for label in shared}
        agrees = all(labels[label] == selector[label] for label in shared)
        # A database labels its leader while it runs, for which it needs an account of its own.
        has_account = text(template, "spec", "serviceAccountName") not in ("", "default")
        if is_concealed(template.get("metadata")) or not template:
            doubt = "a secret or unknown value hides the labels of a workload"
        elif agrees and (shared or has_account):
            doubt = "a pod may get the other labels while it runs"
    wanted = ",".join(f"{label}={value}" for label, value in selector.items())
    hint = f"; pods here have {', '.join(sorted(offered)[:SHOWN_LABELS])}" if offered else ""
    return f"no pod matches its selector {wanted}{hint}", doubt


def _check_ports(outlook: Outlook, service: Fields, selected: list[Address]) -> list[tuple[str, str | None]]:
    """Looks for each named `targetPort`. A sidecar that a webhook injects may bring the name."""
    if not any(text(port, "targetPort") for port in mappings(service, "ports")):
        return []
    specs, doubt = [], None
    for address in selected:
        declared = outlook.declared.get(address)
        real = outlook.list_pod_specs(declared or Declared.foreign(address))
        template = outlook.list_templates(address.namespace)[address]
        if not real and _hides_containers(template):
            raise Unreadable(
                f"the ports of {address.kind}/{address.name}, which a secret or unknown value hides"
            )
        specs += [*real, mapping(template, "spec")]
        doubt = doubt if real else "a webhook may add a container that has it"
    containers = [container for spec in specs for container in containers_of(spec)]
    ports = [port for container in containers for port in mappings(container, "ports") if text(port, "name")]
    offered = {_spell_port(port, "name") for port in ports}
    hint = f" (they have {', '.join(sorted(offered))})" if offered else ""
    return [
        (f"port {port.get('port')} targets {target}, but its pods have no port of that name{hint}", doubt)
        for port in mappings(service, "ports")
        if text(port, "targetPort") and (target := _spell_port(port, "targetPort")) not in offered
    ]


def _spell_port(port: Fields, field: str) -> str:
    """Gives the port's name, with its protocol unless that is TCP. Both have to match."""
    return f"{text(port, field)}/{text(port, 'protocol') or 'TCP'}".removesuffix("/TCP")


def _lacking_request(metric: Fields, pod_spec: Fields) -> str | None:
    source = mapping(metric, "resource") or mapping(metric, "containerResource")
    resource, only = text(source, "name"), text(source, "container")
    if text(source, "target", "type") != "Utilization" or at(pod_spec, "resources", "requests", resource):
        return None
    containers = {text(container, "name"): container for container in lasting_containers(pod_spec)}
    for name in [only] if only else containers:
        if name not in containers:
            return f"its pods have no container {name}"
        if resource not in requests_of(containers[name]):
            return f"the container {name} has no {resource} request to measure against"
    return None
