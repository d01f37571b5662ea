"""Gives each cluster as it would be after a change set: what the program declares, laid over what is live."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

from tasklib.guards.interface import Facts
from tasklib.kube.client import Json
from tasklib.kube.fields import BUILT_IN_GROUPS, Fields, at, count, group_of, mapping, mappings, text
from tasklib.kube.reader import ClusterReader, Unreadable
from tasklib.kube.references import CLASSES, keeps_old_pods, keys_in, template_of, workload_of
from tasklib.pulumi.changes import UNCHANGING, Change
from tasklib.pulumi.objects import kind_from_type
from tasklib.pulumi.state import RELEASE_TYPE, has_fixed_name, inputs_of, provider_urn
from tasklib.pulumi.urn import is_default_provider, label_of, type_of
from tasklib.redaction import HIDDEN

#: A preview has this in place of a value that only the update will know.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
CLUSTER_WIDE = {*CLASSES, "Namespace", "PersistentVolume"}
WORKLOADS = {
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("batch", "CronJob"),
    ("batch", "Job"),
}
TEMPLATE_FIELDS = ("spec.template", "spec.jobTemplate")
DATA_FIELDS = ("data", "binaryData", "stringData")
#: Pulumi spells a key like `data.name` or `data["a.b"]`.
KEY_FIELD = re.compile(r'(?:data|binaryData|stringData)(?:\.(.+)|\["(.+)"\])')


class Address(NamedTuple):
    group: str
    kind: str
    namespace: str | None
    name: str

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.group, self.kind


def address_of(api_version: str, kind: str, namespace: str | None, name: str) -> Address:
    return Address(group_of(api_version), kind, None if kind in CLUSTER_WIDE else namespace, name)


def is_concealed(value: object) -> bool:
    """Tells whether any part of the value is a secret, or is not known yet."""
    spelled = json.dumps(value)
    return UNKNOWN in spelled or HIDDEN in spelled


@dataclass(frozen=True, eq=False)
class Declared:
    """An object that the stack has after the update."""

    change: Change
    api_version: str
    address: Address
    #: This is what the program gives. It is empty where no preview shows that, as in a Helm release.
    inputs: Json = field(repr=False)

    @classmethod
    def foreign(cls, address: Address) -> "Declared":
        """Stands for a workload that the stack does not have."""
        return cls(Change("", "same", {}, {}), "", address, {})

    @property
    def kind(self) -> str:
        return self.address.kind

    @property
    def label(self) -> str:
        return label_of(self.change.urn) if self.gets_generated_name else f"{self.kind}/{self.address.name}"

    @property
    def gets_generated_name(self) -> bool:
        """Whether Pulumi makes up its name. Such a name differs in each run, so it tells a reader nothing."""
        is_new = self.changes and self.change.op in ("create", "replace")
        return is_new and not has_fixed_name(self.change.new)

    @property
    def changes(self) -> bool:
        """Whether the preview shows a change to it, which it never does inside a Helm release."""
        return bool(self.inputs) and self.change.op not in (*UNCHANGING, "import")

    @property
    def may_change_unseen(self) -> bool:
        return not self.inputs and self.change.op not in UNCHANGING

    @property
    def is_workload(self) -> bool:
        return self.address.group_kind in WORKLOADS

    @cached_property
    def before(self) -> Json:
        return inputs_of(self.change.old)

    @cached_property
    def rolls(self) -> bool:
        """Whether the workload is new or gets another template."""
        if not (self.changes and self.is_workload):
            return False
        in_template = any(path.startswith(TEMPLATE_FIELDS) for path in self.change.fields)
        differs = self.kind != "Pod" and template_of(self.before) != template_of(self.inputs)
        return self.change.op != "update" or in_template or differs

    @property
    def replaces_its_pods(self) -> bool:
        return self.rolls and (self.change.op != "update" or not keeps_old_pods(self.inputs))

    @property
    def replicas(self) -> int:
        return count(self.inputs, "spec", "replicas", default=1)

    @property
    def makes_pods(self) -> bool:
        grows = self.replicas > count(self.before, "spec", "replicas", default=1)
        return self.rolls or (self.changes and self.is_workload and grows)

    def list_changed_keys(self) -> set[str] | None:
        """Lists the keys of a ConfigMap or Secret that change. It is None if the preview cannot tell."""
        if self.may_change_unseen:
            return None
        if not self.changes:
            return set()
        # Pulumi names no fields of what it creates, or replaces only along with something else.
        paths = self.change.fields
        if (not paths and self.change.op != "update") or set(DATA_FIELDS) & set(paths):
            return None
        return _keys_at(paths)


@dataclass(frozen=True)
class Prediction:
    """Something that will be wrong after the update."""

    subject: Declared
    #: This follows the subject's label, as in "cannot start: Secret db does not exist".
    message: str
    #: This says why it is not certain.
    doubt: str | None = None
    #: No new pod can start, whatever an earlier release ran well with.
    stops_pods: bool = False


@dataclass
class Outlook:
    reader: ClusterReader
    declared: dict[Address, Declared] = field(default_factory=dict)
    removed: set[Address] = field(default_factory=set)
    #: These changes may bring objects that the preview does not show, as a Helm release's does.
    opaque: list[str] = field(default_factory=list)
    #: These are the pods that the API server has admitted in a dry run, by their workload.
    admitted: dict[Address, Json] = field(default_factory=dict)
    #: Each line names something that could not be looked at, and says why.
    unchecked: list[str] = field(default_factory=list)
    _pods: dict[str | None, list[tuple[Address, Json]]] = field(default_factory=dict)
    _templates: dict[str | None, dict[Address, Fields]] = field(default_factory=dict)

    @cached_property
    def changing(self) -> list[Declared]:
        return [declared for declared in self.declared.values() if declared.changes]

    @cached_property
    def touched(self) -> set[Address]:
        """Holds all that the preview changes or removes."""
        return self.removed | {declared.address for declared in self.changing}

    @cached_property
    def altered(self) -> set[Address]:
        """Holds those of them that are not new."""
        return self.removed | {
            declared.address for declared in self.changing if declared.change.op != "create"
        }

    @cached_property
    def touched_kinds(self) -> set[str]:
        return {address.kind for address in self.touched}

    @contextmanager
    def or_unchecked(self) -> Iterator[None]:
        """Ends a check that cannot read what it needs, and lists that as not checked."""
        try:
            yield
        except Unreadable as unreadable:
            self.unchecked.append(str(unreadable))

    def find_live(self, api_version: str, address: Address) -> Json | None:
        """Finds the object as it is before the update."""
        return self.reader.find(api_version, address.kind, address.namespace, address.name)

    def live(self, declared: Declared) -> Json | None:
        return self.find_live(declared.api_version, declared.address)

    def body(self, declared: Declared) -> Json:
        """Gives the object as it will be. The cluster has a template that a preview hides, if that stays."""
        if not declared.changes:
            return self.live(declared) or {}
        if declared.rolls or not is_concealed(at(declared.inputs, "spec", "template")):
            return declared.inputs
        template = template_of(self.live(declared) or {})
        return {**declared.inputs, "spec": {**mapping(declared.inputs, "spec"), "template": template}}

    def find(self, api_version: str, address: Address) -> Json | None:
        """Gives None for an object that will not exist. Raises Unreadable if that cannot be told."""
        declared = self.declared.get(address)
        if declared and declared.changes:
            return declared.inputs
        return None if address in self.removed else self.find_live(api_version, address)

    def list_keys(self, address: Address) -> set[str]:
        """Lists the keys that a ConfigMap or Secret will have. Those that others have added count too."""
        live = set(keys_in(self.find_live("v1", address) or {}))
        declared = self.declared.get(address)
        if not (declared and declared.changes):
            return live
        change, before = declared.change, declared.before
        dropped = _keys_at(change.deleted_fields)
        if all(isinstance(declared.inputs.get(part) or {}, dict) for part in DATA_FIELDS):
            return set(keys_in(declared.inputs)) | (live - set(keys_in(before)) - dropped)
        former = self.find_live("v1", address._replace(name=text(before, "metadata", "name")))
        if declared.list_changed_keys() is not None and former is not None:
            # A key that moves from `data` to `stringData` is both dropped and written.
            written = _keys_at(set(change.fields) - set(change.deleted_fields))
            return (set(keys_in(former)) - dropped) | written
        if change.op != "update" and (tried := list_managed_keys(change.new)):
            return tried | live
        raise Unreadable(f"the keys of {declared.label}, which this preview hides")

    def list_pods(self, namespace: str | None) -> list[tuple[Address, Json]]:
        """Lists the live pods, each with the address of what runs it."""
        if namespace not in self._pods:
            self._pods[namespace] = [
                (_address_of_workload(pod), pod) for pod in self.reader.list_all("v1", "Pod", namespace)
            ]
        return self._pods[namespace]

    def list_pod_specs(self, workload: Declared) -> list[Fields]:
        """Gives the specs of its pods as webhooks and a LimitRange leave them. None may be known."""
        if workload.address in self.admitted:
            return [mapping(self.admitted[workload.address], "spec")]
        pods = [] if workload.rolls else self.list_pods(workload.address.namespace)
        return [mapping(pod, "spec") for owner, pod in pods if owner == workload.address]

    def list_templates(self, namespace: str | None) -> dict[Address, Fields]:
        """Gives the template of each workload that will be there. Of an unknown kind, a pod stands for it."""
        if namespace not in self._templates:
            found: dict[Address, Fields] = dict(self.list_pods(namespace))
            for group, kind in sorted(WORKLOADS - {("", "Pod")}):
                for live in self.reader.list_all(f"{group}/v1", kind, namespace):
                    found[Address(group, kind, namespace, live["metadata"]["name"])] = template_of(live)
            for address, declared in self.declared.items():
                if address.namespace != namespace:
                    continue
                if declared.is_workload and declared.changes:
                    found[address] = template_of(self.body(declared))
                elif not declared.is_workload and (template := template_of(declared.inputs)):
                    found[address] = template  # A ReplicaSet has one, and so has an Argo Rollout.
            self._templates[namespace] = {key: found[key] for key in found if key not in self.removed}
        return self._templates[namespace]


def find_outlooks(facts: Facts) -> tuple[list[Outlook], list[str]]:
    """Gives an outlook for each cluster, and the labels of the changes whose cluster is not known."""
    outlooks: dict[str, Outlook] = {}
    opaque: list[str] = []
    unplaced = []

    @cache
    def outlook_of(provider: str) -> Outlook | None:
        reader = facts.cluster.open_reader(provider) if _leads_somewhere_known(facts, provider) else None
        if reader is None:
            return None
        return outlooks.setdefault(reader.client.endpoint.server, Outlook(reader, opaque=opaque))

    for change, provider, found in _list_declared(facts):
        outlook = outlook_of(provider) if found else None
        if outlook:
            outlook.declared.update((declared.address, declared) for declared in found)
        elif found and change.op not in UNCHANGING:
            unplaced.append(label_of(change.urn))
        if _is_opaque(change, found if outlook else []):
            opaque.append(label_of(change.urn))
    going = {removal.urn for removal in facts.removals}
    for deployed in facts.objects:
        address = address_of(*deployed.address)
        outlook = outlook_of(deployed.provider) if deployed.urn in going else None
        if outlook and address not in outlook.declared:
            outlook.removed.add(address)
    return list(outlooks.values()), unplaced


def _list_declared(facts: Facts) -> Iterator[tuple[Change, str, list[Declared]]]:
    """Yields each resource of the program with its provider and objects. With no preview, any may change."""
    in_state = defaultdict(list)
    for deployed in facts.objects:
        if not deployed.external:
            in_state[deployed.urn].append(deployed)
    changes = facts.changes.by_urn.values() or [
        Change(resource["urn"], "update", resource, resource) for resource in facts.state.resources
    ]
    for change in changes:
        token, provider = type_of(change.urn), provider_urn(change.new.get("provider") or "")
        is_own = change.new and change.op != "read" and not token.startswith("pulumi:")
        if not is_own or _settings_of(facts, provider).get("renderYamlToDirectory"):
            continue
        if token == RELEASE_TYPE or not facts.changes.by_urn:
            objects = in_state[change.urn]
            found = [Declared(change, obj.api_version, address_of(*obj.address), {}) for obj in objects]
        else:
            found = _declared_by(change)
        yield change, provider, found


def _declared_by(change: Change) -> list[Declared]:
    token, inputs = type_of(change.urn), inputs_of(change.new)
    is_kubernetes = token.startswith("kubernetes:") and change.new.get("custom")
    if not is_kubernetes or token.endswith(("Patch", "List")):
        return []
    api_version, kind = kind_from_type(token)
    name, namespace = text(inputs, "metadata", "name"), text(inputs, "metadata", "namespace")
    if not name or is_concealed([name, namespace]):
        return []
    inputs = {**inputs, "apiVersion": api_version, "kind": kind}
    return [Declared(change, api_version, address_of(api_version, kind, namespace or None, name), inputs)]


def _is_opaque(change: Change, found: list[Declared]) -> bool:
    """Tells whether the change may make more than it shows. So may a program that waits for its outputs."""
    if not change.new.get("custom"):
        return UNKNOWN in json.dumps(change.new.get("inputs"))
    is_plain = bool(found) and found[0].changes and found[0].address.group in BUILT_IN_GROUPS
    return change.op not in (*UNCHANGING, "import") and not is_plain


def _settings_of(facts: Facts, provider: str) -> Mapping[str, Any]:
    if provider and is_default_provider(provider):
        return facts.settings
    change = facts.changes.by_urn.get(provider)
    return inputs_of(change.new) if change and change.new else facts.state.providers.get(provider, {})


def _leads_somewhere_known(facts: Facts, provider: str) -> bool:
    """Tells whether we reach the provider's cluster when we connect as state says."""
    if is_default_provider(provider):
        return True
    recorded, settings = facts.state.providers.get(provider), _settings_of(facts, provider)
    if UNKNOWN in json.dumps(settings):  # Such a provider fills in no object's namespace in a preview.
        return False
    wanted = [settings.get(key) for key in ("kubeconfig", "context", "cluster")]
    if recorded is None:
        is_portable = wanted[0] in (None, facts.target.portable_kubeconfig) and not any(wanted[1:])
        return bool(settings) and is_portable and facts.target.manages_kubeconfig
    change = facts.changes.by_urn.get(provider)
    is_alike = wanted == [recorded.get(key) for key in ("kubeconfig", "context", "cluster")]
    return change is None or change.op == "same" or (is_alike and not is_concealed(wanted))


def _address_of_workload(pod: Json) -> Address:
    kind, name = workload_of(pod)
    group = next((group for group, known in WORKLOADS if known == kind), "")
    return Address(group, kind, pod["metadata"]["namespace"], name)


def _keys_at(paths: Iterable[str]) -> set[str]:
    return {found[1] or found[2] for found in map(KEY_FIELD.fullmatch, paths) if found}


def list_managed_keys(resource: Mapping[str, Any]) -> set[str]:
    """Lists the keys of a Secret whose `data` is hidden. The API server names them in `managedFields`.

    A preview has those from its dry run, and so lacks them while the namespace or an input is unknown.
    """
    return {
        name.removeprefix("f:")
        for entry in mappings(resource, "outputs", "metadata", "managedFields")
        for part in DATA_FIELDS
        for name in mapping(entry, "fieldsV1", f"f:{part}")
        if name.startswith("f:")
    }
