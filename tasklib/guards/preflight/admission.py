"""Asks the API server, in dry runs, whether it would admit each changed object, and its pods.

A workload is stored whatever its pods are like. Pod Security, quota and policy judge only the pods.
"""

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from tasklib.errors import first_few
from tasklib.guards.preflight import capacity
from tasklib.guards.preflight.outlook import Address, Declared, Outlook, Prediction, address_of, is_concealed
from tasklib.guards.preflight.suppliers import Suppliers
from tasklib.kube.client import Json
from tasklib.kube.errors import ApiError
from tasklib.kube.fields import Fields, mapping, mappings, text
from tasklib.kube.reader import DryRun, Unreadable
from tasklib.kube.references import Reference, is_running, references_of, template_of

PARALLEL_REQUESTS = 8
#: Every pod is tried, but only this many of the workloads themselves, to keep a large diff quick.
MOST_WORKLOADS = 20
POLICY_KIND = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
#: The API server refuses a pod for which one of these is missing. Each is named by these fields.
LOOKED_UP = {
    "ServiceAccount": ("serviceAccountName", "serviceAccount"),
    "PriorityClass": ("priorityClassName",),
    "RuntimeClass": ("runtimeClassName",),
}
#: An object of one of these kinds changes which defaults and sidecars a pod gets.
MUTATING = {
    "LimitRange",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
}
#: An object of one of these kinds changes which pods are admitted.
RULES = {
    *MUTATING,
    "ResourceQuota",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
}
OWNERS = {"CronJob": "Job", "Deployment": "ReplicaSet"}
DENIALS = (HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
# These are the API server's own words.
NO_RIGHT = 'cannot create resource "pods"'
NOT_YET = re.compile(r"error looking up service account|status unknown for quota|is being terminated")
WHOEVER_ASKS = re.compile(
    r"violates PodSecurity|failed quota: .* must specify|usage per \w+ is|limit to request ratio"
    r"|must be less than or equal to \S+ limit|no PriorityClass with name"
)
POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']+)'|admission webhook \"[^\"]+\" denied the request")
OVER_LIMIT = re.compile(r"exceeded quota|usage per \w+ is")
PREAMBLE = re.compile(r'^[\w.]+ "[^"]*" is (forbidden|invalid): ')
IN_TEMPLATE = re.compile(r"spec\.(jobTemplate\.spec\.)?template\.")


@dataclass(frozen=True)
class Trial:
    workload: Declared
    pod: Json
    #: The pod goes without its account or class, which does not exist yet.
    is_adapted: bool


class Admission:
    """Tries the pods, and keeps in the outlook those that are admitted."""

    def __init__(self, outlook: Outlook, suppliers: Suppliers) -> None:
        self._outlook, self._suppliers = outlook, suppliers
        #: These are the API server's warnings, each with the labels of the objects that drew it.
        self.warnings: dict[str, list[str]] = {}
        #: Whether the stack's identity may not create pods.
        self.lacks_right = False
        self._changing_rules = _list_changing_rules(outlook)
        self._untried: dict[str, list[str]] = {}
        self._denied: set[Address] = set()

    def check(self) -> Iterator[Prediction]:
        outlook = self._outlook
        trials = [trial for declared in outlook.changing if (trial := self._prepare(declared))]
        objects = _choose_objects(outlook)
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            of_pods = pool.map(self._try, [trial.pod for trial in trials])
            of_objects = pool.map(self._try_object, objects)
        for trial, answer in zip(trials, of_pods, strict=True):
            workload = trial.workload
            self._note(workload, answer.warnings)
            if not answer.stored:
                yield from self._judge(trial, answer)
                continue
            if rule := self._find_changing_rule(workload):
                self._skip(workload, f"under what this update makes of {rule}")
            if not self._find_changing_rule(workload, MUTATING):
                outlook.admitted[workload.address] = answer.stored
        for declared, answer in zip(objects, of_objects, strict=True):
            if declared.address not in self._denied:
                self._note(declared, answer.warnings)
                yield from self._judge_object(declared, answer)
        outlook.unchecked += [
            f"whether the pods of {first_few(labels)} are admitted, {why}"
            for why, labels in self._untried.items()
        ]

    def _prepare(self, workload: Declared) -> Trial | None:
        if not workload.makes_pods:
            return None
        body = self._outlook.body(workload)
        template = template_of(body)
        if not template or is_concealed([template.get("spec"), mapping(template, "metadata", "labels")]):
            self._skip(workload, "since a secret or unknown value is in the template")
            return None
        pod = pod_of(body, template, workload.address.namespace)
        absent: list[str] = []
        for reference in references_of(pod):
            if reference.kind in LOOKED_UP and self._is_absent(reference, workload.address.namespace):
                absent += LOOKED_UP[reference.kind]
        pod["spec"] = {field: value for field, value in pod["spec"].items() if field not in absent}
        return Trial(workload, pod, bool(absent))

    def _is_absent(self, reference: Reference, namespace: str | None) -> bool:
        """Tells whether it is missing now. If it is never to come, the check of the references says so."""
        address = address_of(reference.api_version, reference.kind, namespace, reference.name)
        try:
            return self._outlook.find_live(reference.api_version, address) is None
        except Unreadable:
            return address in self._outlook.declared

    def _try(self, pod: Json) -> DryRun:
        with suppress(Unreadable):
            return self._outlook.reader.try_creating(pod)
        return DryRun()

    def _try_object(self, declared: Declared) -> DryRun:
        """Repeats the preview's dry run, which drops the warnings and any error of status 403."""
        with suppress(Unreadable):
            return self._outlook.reader.try_applying(declared.inputs)
        return DryRun()

    def _judge_object(self, declared: Declared, answer: DryRun) -> Iterator[Prediction]:
        error, outlook = answer.error, self._outlook
        # Our dry run keeps the fields that the update takes out, and those may be what is denied.
        if not isinstance(error, ApiError) or declared.change.deleted_fields:
            return
        said = _reason_in(error)
        policy = POLICY.search(said)
        if error.status != HTTPStatus.FORBIDDEN or not (policy or OVER_LIMIT.search(said)):
            return
        itself = {declared.address}
        doubt = None
        if policy and outlook.touched != itself:
            doubt = "the policy may look at what this update brings"
            with suppress(Unreadable):
                if policy[1]:
                    doubt = self._doubt_about_policy(policy[1])
        elif any(address.kind == declared.kind for address in outlook.altered - itself):
            doubt = f"another {declared.kind} may make room"
        yield Prediction(declared, f"is not admitted: {said}", self.doubt_about_rules(declared) or doubt)

    def _judge(self, trial: Trial, answer: DryRun) -> Iterator[Prediction]:
        workload, error = trial.workload, answer.error
        if not isinstance(error, ApiError):
            self._skip(workload, "since the API server did not answer")
            return
        said = _reason_in(error)
        is_denial = error.status in DENIALS or POLICY.search(said)
        if NO_RIGHT in said:
            self.lacks_right = True
            self._skip(workload, "since a dry run takes the right to create pods")
        elif error.status == HTTPStatus.NOT_FOUND:
            self._skip(workload, f"since the namespace {workload.address.namespace} does not exist yet")
        elif not is_denial or NOT_YET.search(said):
            self._skip(workload, f"since the API server answered: {said}")
        else:
            is_for_anyone = bool(WHOEVER_ASKS.search(said))
            doubt = self.doubt_about_rules(workload)
            if not (doubt or is_for_anyone):
                doubt = self._doubt_about(trial, said)
            self._denied.add(workload.address)
            yield Prediction(workload, f"cannot create pods: {said}", doubt, stops_pods=is_for_anyone)

    def doubt_about_rules(self, workload: Declared) -> str | None:
        rule = self._find_changing_rule(workload) or self._suppliers.of_anything
        return f"{rule} may change the rules" if rule else None

    def _find_changing_rule(self, workload: Declared, kinds: set[str] = RULES) -> str | None:
        for rule in self._changing_rules:
            scope = rule.name if rule.kind == "Namespace" else rule.namespace
            if rule.kind in kinds and scope in (None, workload.address.namespace):
                return f"{rule.kind}/{rule.name}"
        return None

    def _doubt_about(self, trial: Trial, said: str) -> str | None:
        """Says why a denial is not certain. A controller makes the real pods, and it may fare better."""
        outlook, workload = self._outlook, trial.workload
        if "exceeded quota" in said:
            return capacity.doubt_about_room(outlook, workload)
        policy = POLICY.search(said)
        if not policy or trial.is_adapted:
            return "the real pods may fare otherwise than this dry run"
        if policy[1]:
            with suppress(Unreadable):
                return self._doubt_about_policy(policy[1])
        needs = [(reference.kind, reference.name) for reference in references_of(trial.pod)]
        if any((address.kind, address.name) in needs for address in outlook.touched):
            return "the policy may look at what this update brings"
        return "it denies us a pod that runs already" if self._denies_what_runs(workload, policy[0]) else None

    def _doubt_about_policy(self, name: str) -> str | None:
        """Reads a ValidatingAdmissionPolicy, to see whether it judges anything but the object."""
        found = self._outlook.reader.find(*POLICY_KIND, None, name) or {}
        if text(found, "spec", "paramKind", "kind") in self._outlook.touched_kinds:
            return "this update may change the policy's parameters"
        minds_the_sender = re.search(r"userInfo|authorizer", json.dumps(found.get("spec")))
        return "the policy depends on who asks" if minds_the_sender else None

    def _denies_what_runs(self, workload: Declared, policy: str) -> bool:
        with suppress(Unreadable):
            live, namespace = self._outlook.live(workload), workload.address.namespace
            pods = self._outlook.list_pods(namespace)
            if live and any(owner == workload.address and is_running(pod) for owner, pod in pods):
                error = self._try(pod_of(live, template_of(live), namespace)).error
                return isinstance(error, ApiError) and policy in error.detail
        return False

    def _note(self, declared: Declared, warnings: Sequence[str]) -> None:
        for warning in warnings:
            # A workload and its pod draw the same warning, each with its own path to the field.
            labels = self.warnings.setdefault(IN_TEMPLATE.sub("", warning), [])
            if declared.label not in labels:
                labels.append(declared.label)

    def _skip(self, workload: Declared, why: str) -> None:
        self._untried.setdefault(why, []).append(workload.label)


def _choose_objects(outlook: Outlook) -> list[Declared]:
    """Chooses the objects to try. A replacement would be tried over the object that it replaces."""
    known = [obj for obj in outlook.changing if obj.change.op != "replace" and not is_concealed(obj.inputs)]
    workloads = [obj for obj in known if obj.is_workload and obj.kind != "Pod"]
    return [*(obj for obj in known if not obj.is_workload), *workloads[:MOST_WORKLOADS]]


def _reason_in(error: ApiError) -> str:
    return " ".join(PREAMBLE.sub("", error.detail).split())


def _list_changing_rules(outlook: Outlook) -> list[Address]:
    """Leaves out a new Namespace that has only a name, as when the program declares bootstrap's."""
    bare = {
        declared.address
        for declared in outlook.changing
        if declared.kind == "Namespace"
        and declared.change.op == "create"
        and not any(mapping(declared.inputs, "metadata", part) for part in ("labels", "annotations"))
    }
    return sorted((rule for rule in outlook.touched - bare if rule.kind in RULES), key=str)


def pod_of(workload: Fields, template: Fields, namespace: str | None) -> Json:
    """Makes the pod as the workload's controller would: with an owner, and a volume for each claim."""
    kind, name, spec = text(workload, "kind"), text(workload, "metadata", "name"), mapping(template, "spec")
    claims = [text(claim, "metadata", "name") for claim in mappings(workload, "spec", "volumeClaimTemplates")]
    volumes = [
        *(volume for volume in mappings(spec, "volumes") if volume.get("name") not in claims),
        *({"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}-0"}} for claim in claims),
    ]
    owner = {"apiVersion": workload["apiVersion"], "kind": OWNERS.get(kind, kind), "name": name}
    metadata = {
        "generateName": f"{name}-",
        "namespace": namespace,
        "labels": mapping(template, "metadata", "labels"),
        "annotations": mapping(template, "metadata", "annotations"),
        "ownerReferences": [] if kind == "Pod" else [{**owner, "uid": "dry-run", "controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {**spec, "volumes": volumes}}
