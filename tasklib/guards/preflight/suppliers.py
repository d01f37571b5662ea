"""Finds what may yet make an object that neither the program nor the cluster has."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property

from tasklib.access import roles, tenancy
from tasklib.errors import TasklibError
from tasklib.guards.interface import Facts
from tasklib.guards.preflight.outlook import UNKNOWN, Address, Declared, Outlook
from tasklib.kube.fields import BUILT_IN_GROUPS, mapping, mappings, text
from tasklib.kube.reader import Unreadable
from tasklib.kube.references import SECRETS_STORE, template_of

SOURCES = ("ConfigMap", "Secret")
#: With an annotation that holds one of these, an Ingress has cert-manager make its certificates.
ISSUERS = ("cert-manager.io/", "kubernetes.io/tls-acme")
#: The controllers that copy an object into new namespaces mark it with such a label or annotation.
COPIERS = re.compile(
    r"reflector|replicat|kubed|kyverno|secretgen|clustersecret|external-secrets|trust\.cert|hnc\.x-k8s"
)
#: These annotations may hold the name of a ConfigMap or Secret without asking for it to be made.
MERE_MENTIONS = re.compile(r"reloader|helm\.sh/|kubectl\.kubernetes\.io/")
#: Every cluster has these ClusterRoles, with which a workload may create what it likes in a namespace.
WRITING_ROLES = ("edit", "admin", "cluster-admin")


class Suppliers:
    def __init__(self, facts: Facts, outlook: Outlook) -> None:
        self._facts, self._outlook = facts, outlook
        self._list_for = cache(lambda wanted: list(self._suppliers_of(wanted)))

    def is_given(self, wanted: Address) -> bool:
        """Tells whether the cluster, bootstrap or a StatefulSet surely makes it."""
        stack = self._facts.target.stack
        is_account = wanted == ("", "ServiceAccount", stack.namespace, stack.service_account)
        everywhere = tenancy.ADDED_EVERYWHERE | tenancy.SIGNS_OF_OPENSHIFT
        is_claim = wanted.kind == "PersistentVolumeClaim" and any(
            wanted.name.startswith(f"{text(claim, 'metadata', 'name')}-{declared.address.name}-")
            for declared in self._outlook.declared.values()
            if declared.kind == "StatefulSet"
            for claim in mappings(declared.inputs, "spec", "volumeClaimTemplates")
        )
        return is_account or is_claim or f"{_plural(wanted)}/{wanted.name}" in everywhere

    def doubt_about(self, wanted: Address, needed_by: Declared) -> str | None:
        """Names what may supply the object. Nothing can supply what it needs itself in order to start."""
        others = (label for label in self._list_for(wanted) if label != needed_by.label)
        supplier = self.of_anything or next(others, None)
        # A preview skips the code that waits for such a value, and so lacks whatever that declares.
        if not supplier and UNKNOWN in json.dumps(needed_by.inputs):
            supplier = "an `apply` on a value that is not known yet"
        return f"{supplier} may supply it" if supplier else None

    @cached_property
    def of_anything(self) -> str | None:
        """Names what may change the cluster in any way before the workloads have to run."""
        facts = self._facts
        hooks = facts.target.stack.hooks.get("up")
        if self._outlook.opaque:
            return self._outlook.opaque[0]
        if not facts.changes.is_complete:
            return "the part of the program that was not previewed"
        if hooks and hooks.before and not (facts.intent.writes and facts.hooks_have_run):
            return "a `before` hook"
        return self._find_pending_need()

    def _find_pending_need(self) -> str | None:
        facts, needs = self._facts, self._facts.target.stack.needs
        if not needs:
            return None
        # The preview of a stage comes before its needs are brought up to date.
        if facts.intent.writes or not facts.is_of_stage:
            with suppress(TasklibError):
                states = zip(needs, facts.read_needs(), strict=True)
                return next((f"the need {need}" for need, state in states if not state.resources), None)
        return f"the need {needs[0]}"

    def _suppliers_of(self, wanted: Address) -> Iterator[str]:
        for declared in self._outlook.declared.values():
            if _may_make(declared, wanted):
                yield declared.label
            elif wanted.kind in SOURCES and (annotation := _find_request(declared, wanted.name)):
                yield f"the controller that reads the annotation {annotation}"
            elif wanted.kind == "Secret" and self._mounts_secrets_store(declared, wanted.namespace):
                yield "the Secrets Store CSI driver"
        if wanted.kind in SOURCES and wanted not in self._outlook.removed:
            for metadata in self._outlook.reader.list_namesakes("v1", wanted.kind, wanted.name):
                marks = (*mapping(metadata, "labels"), *mapping(metadata, "annotations"))
                if any(map(COPIERS.search, marks)):
                    yield f"the controller that copies it to or from {metadata['namespace']}"

    def _mounts_secrets_store(self, declared: Declared, namespace: str | None) -> bool:
        if declared.is_workload and declared.address.namespace == namespace:
            with suppress(Unreadable):
                template = template_of(declared.inputs or self._outlook.body(declared))
                volumes = mappings(template, "spec", "volumes")
                return any(text(volume, "csi", "driver") == SECRETS_STORE for volume in volumes)
        return False


def _find_request(declared: Declared, name: str) -> str | None:
    """Finds an annotation that names an object, as those do that ask OpenShift or 1Password for a Secret."""
    for holder in (declared.inputs, template_of(declared.inputs)):
        for annotation, value in mapping(holder, "metadata", "annotations").items():
            if value == name and not MERE_MENTIONS.search(annotation):
                return annotation
    return None


def _may_make(declared: Declared, wanted: Address) -> bool:
    inputs, annotations = declared.inputs, mapping(declared.inputs, "metadata", "annotations")
    if declared.address.group not in BUILT_IN_GROUPS:
        # An operator names what it makes after the custom resource, or as that says.
        return declared.address.name in wanted.name or json.dumps(wanted.name) in json.dumps(inputs)
    match declared.kind:
        case "Job" | "Pod":
            return declared.changes
        case "CronJob":
            return bool(text(template_of(inputs), "spec", "serviceAccountName"))
        case "Role" | "ClusterRole":  # The workload that gets this right is an operator.
            rules = [dict(rule) for rule in mappings(inputs, "rules")]
            return roles.allows(rules, "create", wanted.group, _plural(wanted))
        case "RoleBinding" | "ClusterRoleBinding":
            subjects = [subject.get("kind") for subject in mappings(inputs, "subjects")]
            return "ServiceAccount" in subjects and text(inputs, "roleRef", "name") in WRITING_ROLES
        case "Ingress":
            is_issued = any(name.startswith(ISSUERS) for name in annotations)
            secrets = [text(entry, "secretName") for entry in mappings(inputs, "spec", "tls")]
            return is_issued and wanted.kind == "Secret" and wanted.name in secrets
    return False


def _plural(address: Address) -> str:
    return address.kind.lower() + ("es" if address.kind.endswith("s") else "s")
