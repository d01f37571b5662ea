"""Reads an object of any shape. A field of the wrong type reads as an absent one."""

from collections.abc import Mapping
from dataclasses import dataclass

Fields = Mapping[str, object]

INT64 = range(-(2**63), 2**63)
TRUTH = {"true": True, "false": False}
GENERATION_KEYS = ("observedGeneration", "lastObservedGeneration", "lastGeneration")
#: These are named one by one, since custom resources such as Gateway API's also live under k8s.io.
BUILT_IN_GROUPS = {
    "",
    "apps",
    "autoscaling",
    "batch",
    "policy",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
}

#: This leads to a field, by the keys of mappings and the indexes of lists.
FieldPath = tuple[str | int, ...]


def at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def mapping(value: object, *path: str) -> Fields:
    found = at(value, *path)
    if not isinstance(found, Mapping):
        return {}
    return {key: item for key, item in found.items() if isinstance(key, str)}


def mappings(value: object, *path: str) -> list[Fields]:
    found = at(value, *path)
    return [mapping(item) for item in found if isinstance(item, Mapping)] if isinstance(found, list) else []


def text(value: object, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def number(value: object, *path: str) -> int | None:
    """Reads an integer, which some controllers write as a string."""
    found = at(value, *path)
    if isinstance(found, str) and found.isdecimal() and len(found) < 20:
        found = int(found)
    return found if type(found) is int and found in INT64 else None


def count(value: object, *path: str, default: int = 0) -> int:
    found = number(value, *path)
    return default if found is None else found


def flag(value: object, *path: str) -> bool | None:
    """Reads a boolean, or its name in any letter case. Anything else, such as Unknown, gives None."""
    found = at(value, *path)
    return found if isinstance(found, bool) else TRUTH.get(text(found).lower())


def group_of(api_version: str) -> str:
    """Returns the API group, which is empty for the core group's `v1`."""
    return api_version.rpartition("/")[0]


@dataclass(frozen=True)
class Condition:
    type: str = ""
    holds: bool | None = None
    reason: str = ""
    message: str = ""

    @classmethod
    def read(cls, entry: Fields) -> "Condition":
        return cls(text(entry, "type"), flag(entry, "status"), text(entry, "reason"), text(entry, "message"))

    @property
    def why(self) -> str:
        return self.message or self.reason

    @property
    def summary(self) -> str:
        state = f"{self.type}={'Unknown' if self.holds is None else self.holds}"
        state += f" ({self.reason})" if self.reason and self.reason != self.type else ""
        return f"{state}: {self.message}" if self.message else state


def condition(obj: object, name: str) -> Condition:
    """Finds the status condition of that type. If there is none, the result is neither true nor false."""
    entries = mappings(obj, "status", "conditions")
    return next((Condition.read(entry) for entry in entries if text(entry, "type") == name), Condition())


def is_behind(obj: object, report: object) -> bool:
    """Tells whether a status or a condition describes an earlier spec than the object has now."""
    for key in GENERATION_KEYS:
        if (observed := number(report, key)) is not None:
            return observed < count(obj, "metadata", "generation")
    return False


def is_unseen(obj: object) -> bool:
    """Tells whether the controller has yet to see the spec. Use it for kinds that record the generation."""
    return count(obj, "status", "observedGeneration") < count(obj, "metadata", "generation")
