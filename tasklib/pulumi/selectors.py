"""Turns what a person types (`web`, `deploy/web`, `Service/*`) into URNs, and URNs back into that."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tasklib.errors import UsageError, did_you_mean, first_lines
from tasklib.pulumi.arguments import urn_pattern
from tasklib.pulumi.objects import DeployedObject, as_resource
from tasklib.pulumi.state import STACK_TYPE
from tasklib.pulumi.urn import is_default_provider, name_of

LISTED = 10
#: Comparing a typo with every name of a large stack would take seconds.
SUGGESTION_CANDIDATES = 500

SHORT_KINDS = {
    "certificatesigningrequest": "csr",
    "configmap": "cm",
    "cronjob": "cj",
    "customresourcedefinition": "crd",
    "daemonset": "ds",
    "deployment": "deploy",
    "endpoints": "ep",
    "horizontalpodautoscaler": "hpa",
    "ingress": "ing",
    "limitrange": "limits",
    "namespace": "ns",
    "networkpolicy": "netpol",
    "persistentvolume": "pv",
    "persistentvolumeclaim": "pvc",
    "pod": "po",
    "poddisruptionbudget": "pdb",
    "priorityclass": "pc",
    "replicaset": "rs",
    "replicationcontroller": "rc",
    "resourcequota": "quota",
    "service": "svc",
    "serviceaccount": "sa",
    "statefulset": "sts",
    "storageclass": "sc",
}


@dataclass(frozen=True)
class Selectable:
    urn: str
    type: str
    name: str
    parent: str | None
    component: bool
    #: These are the object's name in the cluster, bare and with its namespace.
    live_names: tuple[str, ...]

    @property
    def kind(self) -> str:
        return self.type.rpartition(":")[2]

    @property
    def types(self) -> tuple[str, str]:
        """The type as Pulumi spells it, and without `core/`, which a manifest's apiVersion leaves out."""
        return self.type, self.type.replace("kubernetes:core/", "kubernetes:")


class Catalog:
    """Indexes the resources of state or a preview. Only a URN selects the stack or a default provider."""

    def __init__(self, resources: Iterable[Mapping[str, Any]]) -> None:
        self._by_urn = {resource["urn"]: _entry(resource) for resource in resources}
        self.entries = [
            entry
            for entry in self._by_urn.values()
            if entry.type != STACK_TYPE and not is_default_provider(entry.urn)
        ]
        self._by_name: dict[str, list[Selectable]] = defaultdict(list)
        self._by_live_name: dict[str, list[Selectable]] = defaultdict(list)
        self._children: dict[str | None, list[Selectable]] = defaultdict(list)
        for entry in self.entries:
            self._by_name[entry.name].append(entry)
            self._children[entry.parent].append(entry)
            for live_name in entry.live_names:
                self._by_live_name[live_name].append(entry)

    def __getitem__(self, urn: str) -> Selectable:
        return self._by_urn[urn]

    def matches(self, selector: str) -> list[Selectable]:
        """Lists everything that the selector could mean, with the children of components."""
        return self._with_children(self._named(selector) or self._grouped(selector))

    def resolve(self, selector: str) -> list[Selectable]:
        """Works like `matches`, but raises if nothing matches, or if several resources share the name."""
        named = self._named(selector)
        if len(named) > 1:
            choices = first_lines(named, LISTED, self.shortest)
            raise UsageError(f"{selector!r} names {len(named)} resources:{choices}", "Use one of these.")
        found = self._with_children(named or self._grouped(selector))
        if not found:
            raise UsageError(f"No resource matches {selector!r}.", self._suggest(selector))
        return found

    def names_one(self, selector: str) -> bool:
        """Tells whether the selector keeps its meaning, whatever resources the program has added since."""
        named = self._named(selector)
        return bool(named) and not any(entry.component for entry in named)

    def shortest(self, entry: Selectable) -> str:
        typed = (f"{entry.kind}/{name}" for name in (entry.name, *entry.live_names))
        return next(
            (spelling for spelling in (entry.name, *typed) if self._named(spelling) == [entry]), entry.urn
        )

    def neighbours(self, urn: str) -> list[Selectable]:
        """Lists the others that Pulumi would select too, as it reads any `*` in a URN as a wildcard."""
        if "*" not in urn:
            return []
        pattern = urn_pattern(urn)
        return [entry for entry in self.entries if entry.urn != urn and pattern.fullmatch(entry.urn)]

    def _named(self, selector: str) -> list[Selectable]:
        if selector in self._by_urn:
            return [self._by_urn[selector]]
        kind, _, name = selector.partition("/")
        for index in (self._by_name, self._by_live_name):
            found = index.get(selector) or [
                entry for entry in index.get(name, ()) if kind.lower() in spellings(entry.kind)
            ]
            if found:
                return found
        return []

    def _grouped(self, selector: str) -> list[Selectable]:
        if "*" not in selector:
            return [entry for entry in self.entries if selector in entry.types]
        # Only `*` is special, since names may hold `?` and `[`.
        glob = re.sub(r"[?\[]", r"[\g<0>]", selector)
        kind, slash, name = glob.partition("/")
        kinds = {entry.kind for entry in self.entries} if slash else set()
        kinds = {known for known in kinds if fnmatch.filter(spellings(known), kind.lower())}
        # Every URN holds the stack's and the project's name, and every type token words like `apps`.
        on_urns, on_types = selector.startswith("urn:") or "::" in selector, ":" in selector
        return [
            entry
            for entry in self.entries
            if fnmatch.filter((entry.name, *entry.live_names[:1]), glob)
            or (entry.kind in kinds and fnmatch.filter((entry.name, *entry.live_names), name))
            or (on_types and fnmatch.filter((*entry.types, entry.urn) if on_urns else entry.types, glob))
        ]

    def _with_children(self, entries: list[Selectable]) -> list[Selectable]:
        found: dict[str, Selectable] = {}
        for entry in entries:
            if entry.urn not in found:
                found[entry.urn] = entry
                if entry.component:
                    found.update((descendant.urn, descendant) for descendant in self._descendants(entry))
        return list(found.values())

    def _descendants(self, entry: Selectable) -> Iterator[Selectable]:
        for child in self._children.get(entry.urn, ()):
            yield child
            yield from self._descendants(child)

    def _suggest(self, selector: str) -> str:
        kind, slash, name = selector.partition("/")
        letters = set(name or selector)
        near = sorted(self.entries, key=lambda entry: len(letters ^ set(entry.name)))[:SUGGESTION_CANDIDATES]
        same_name = [f"{entry.kind}/{entry.name}" for entry in self._by_name.get(name, ())]
        known = (f"{entry.kind}/{entry.name}" if slash else self.shortest(entry) for entry in near)
        guess = did_you_mean(f"{spelled_out(kind)}{slash}{name}", same_name or known)
        if not guess and not slash:
            guess = did_you_mean(selector, (entry.name for entry in near))
        return f"{guess or ''} `inv pulumi.urns` lists every resource.".lstrip()


def matching_objects(selectors: Sequence[str], objects: Sequence[DeployedObject]) -> list[DeployedObject]:
    """Lists those that a selector matches, among objects with no URN of their own, such as a release's."""
    catalog = Catalog(map(as_resource, objects if selectors else ()))
    urns = {entry.urn for selector in selectors for entry in catalog.matches(selector)}
    return [deployed for deployed in objects if as_resource(deployed)["urn"] in urns]


def _entry(resource: Mapping[str, Any]) -> Selectable:
    identifier = resource.get("id") if resource["type"].startswith("kubernetes:") else None
    return Selectable(
        urn=resource["urn"],
        type=resource["type"],
        name=name_of(resource["urn"]),
        parent=resource.get("parent"),
        component=not resource.get("custom"),
        live_names=tuple(dict.fromkeys((identifier.rpartition("/")[2], identifier))) if identifier else (),
    )


def spelled_out(typed: str) -> str:
    """Returns the kind that a short name stands for. Any other text stays as it is."""
    return next((kind for kind, short in SHORT_KINDS.items() if short == typed.lower()), typed)


def spellings(kind: str) -> tuple[str, ...]:
    kind = kind.lower()
    return kind, plural(kind), SHORT_KINDS.get(kind, kind)


def plural(kind: str) -> str:
    word = kind.lower()
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    if word.endswith("y") and not word.endswith(("ay", "ey", "oy")):
        return f"{word[:-1]}ies"
    return f"{word}s"
