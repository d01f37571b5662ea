"""Reads quantities like `250m` and `2Gi`, and adds up what a pod asks for."""

import re
from collections import defaultdict
from decimal import Decimal

from tasklib.kube.fields import Fields, mapping, mappings

SUFFIXES = {
    "": Decimal(1),
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
QUANTITY = re.compile(rf"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{{1,2}})?)({'|'.join(SUFFIXES)})")


def quantity(value: object) -> Decimal:
    """Reads a quantity. Anything that is no quantity counts as zero."""
    found = QUANTITY.fullmatch(str(value))
    return Decimal(found[1]) * SUFFIXES[found[2]] if found else Decimal(0)


def spell_quantity(amount: Decimal, resource: str) -> str:
    """Spells bytes with the largest binary suffix that divides them, and the rest as a plain number."""
    is_bytes = resource.endswith(("memory", "storage"))
    suffixes = ("Ti", "Gi", "Mi", "Ki") if is_bytes and amount else ()
    suffix = next((suffix for suffix in suffixes if amount % SUFFIXES[suffix] == 0), "")
    return f"{(amount / SUFFIXES[suffix]).normalize():f}{suffix}"


def lasting_containers(pod_spec: Fields) -> list[Fields]:
    """Lists the containers that run as long as the pod does, which includes its sidecars."""
    sidecars = [
        init for init in mappings(pod_spec, "initContainers") if init.get("restartPolicy") == "Always"
    ]
    return [*sidecars, *mappings(pod_spec, "containers")]


def requests_of(container: Fields) -> Fields:
    """Returns what the container requests. A limit without a request is the request too."""
    return {**mapping(container, "resources", "limits"), **mapping(container, "resources", "requests")}


def usage_of(pod_spec: Fields) -> dict[str, Decimal]:
    """Gives the least that a pod takes, under a quota's names such as `requests.cpu`."""
    usage: dict[str, Decimal] = defaultdict(Decimal, pods=Decimal(1))
    for container in lasting_containers(pod_spec):
        for resource, amount in requests_of(container).items():
            usage[f"requests.{resource}"] += quantity(amount)
        for resource, amount in mapping(container, "resources", "limits").items():
            usage[f"limits.{resource}"] += quantity(amount)
    return usage
