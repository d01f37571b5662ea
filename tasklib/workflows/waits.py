"""The steps that Pulumi is waiting on, and for how long."""

import time

from tasklib.events import ResourceStep
from tasklib.pulumi.urn import label_of, type_of

WAITING = ("create", "update", "delete", "create-replacement", "delete-replaced")


class Waits:
    """Only --timeout, never the stack's default, cuts Pulumi's own waiting short."""

    def __init__(self, timeout: float | None) -> None:
        #: Stays set once the timeout has passed.
        self.overdue: list[str] = []
        self._timeout = timeout
        self._began: dict[str, float] = {}

    def observe(self, step: ResourceStep) -> None:
        if step.phase != "started":
            self._began.pop(step.urn, None)
        elif step.provider and step.op in WAITING:
            self._began[step.urn] = time.monotonic()

    @property
    def on_helm(self) -> bool:
        """An interrupt would cancel the release's install half way."""
        return any(type_of(urn).startswith("kubernetes:helm.sh/") for urn in self._began)

    def is_overdue(self) -> bool:
        if self._timeout is not None and self._began and not self.overdue:
            late = time.monotonic() - max(self._began.values()) >= self._timeout
            if (
                late
                and not self.on_helm
                and all(type_of(urn).startswith("kubernetes:") for urn in self._began)
            ):
                self.overdue = list(map(label_of, self._began))
        return bool(self.overdue)
