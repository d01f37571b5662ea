"""The lease that gives a run the stack to itself. Pulumi's own lock covers only its engine.

It is a ConfigMap, since a stack's Role has no rights on Kubernetes's own Lease objects.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from tasklib.config.values import format_duration
from tasklib.errors import AccessError, PulumiError
from tasklib.kube.client import Json
from tasklib.kube.errors import Forbidden, KubeError, NotFound, Unauthorized
from tasklib.stack.config_map import StackConfigMap

#: A lease lapses this many seconds after it was last renewed, by the API server's clock.
DURATION = 25.0
RENEW_EVERY = 4.0
#: A hook gets the lease's id in this variable, so that the tasks which it runs share the lease.
VARIABLE = "TASKLIB_LEASE"


@dataclass(frozen=True)
class LeaseHolder:
    id: str
    #: This says who runs what, and where.
    description: str
    age: float
    has_lapsed: bool

    @classmethod
    def read(cls, found: Json, now: float) -> Self | None:
        try:
            data = found["data"]
            return cls(
                data["id"],
                data["holder"],
                now - float(data["since"]),
                now - float(data["renewed"]) > DURATION,
            )
        except (KeyError, ValueError):
            return None

    def __str__(self) -> str:
        return f"{self.description} for {format_duration(max(0, round(self.age)))}"


class Held(PulumiError):
    def __init__(self, holder: LeaseHolder) -> None:
        super().__init__(f"The stack is held by {holder}.")


class Lease:
    """Renews itself in a thread from `take` until `release`."""

    def __init__(
        self, places: Callable[[], Iterable[StackConfigMap]], actor: str, environ: Mapping[str, str]
    ) -> None:
        """`places` yields the same ConfigMap through each client that may be able to write it."""
        self._places, self._inherited = places, environ.get(VARIABLE)
        self._description = f"{actor} (pid {os.getpid()} on {socket.gethostname()})"
        self.id = uuid.uuid4().hex
        #: Another run has taken the lease, or `pulumi.unlock` has.
        self.is_lost = False
        self._is_held = False
        self._since = self._renewed = 0.0
        self._lock, self._released = threading.Lock(), threading.Event()

    def take(self) -> None:
        """Takes or renews the lease, if there is a place for one. Raises `Held` if another run has it."""
        with self._lock:
            if self.is_lost or self._released.is_set():
                return
            for place in self._places():
                # The namespace is missing or being deleted, or this identity may not write there.
                with suppress(NotFound, Forbidden, Unauthorized):
                    self._claim(place)
                    return

    def confirm(self) -> None:
        """Works like `take`, but rides out an outage for as long as the lease cannot have lapsed."""
        try:
            self.take()
        except KubeError:
            if self._is_held and time.monotonic() - self._renewed > DURATION:
                raise

    def release(self) -> None:
        """Removes the lease. One that cannot be removed lapses by itself."""
        self._released.set()
        with self._lock, suppress(AccessError):
            if not self._is_held or self.is_lost:
                return
            for place in self._places():
                with suppress(Forbidden, Unauthorized):
                    found = place.read()
                    if found.get("data", {}).get("id") == self.id:
                        place.delete(found)
                    return

    def find_holder(self) -> LeaseHolder | None:
        """Finds the run that has the lease now, if any has."""
        for place in self._places():
            with suppress(Forbidden, Unauthorized):
                holder = LeaseHolder.read(place.read(), time.time() + place.client.skew)
                return holder if holder and not holder.has_lapsed else None
        return None

    def take_away(self) -> None:
        """Removes another run's lease. That run notices before its next write."""
        *first, last = self._places()
        for place in first:
            with suppress(Forbidden, Unauthorized):
                return place.delete()
        return last.delete()

    def _claim(self, place: StackConfigMap) -> None:
        while True:
            found, now = place.read(), time.time() + place.client.skew
            holder = LeaseHolder.read(found, now)
            was_ours = self._is_held or self.id == self._inherited
            if was_ours and (holder is None or holder.id != self.id):
                if not found:
                    place.write({}, found, dry=True)  # This raises if the lease went with its namespace.
                self.is_lost = True
                return
            if holder and holder.id == self._inherited:
                self.id = holder.id
                return
            if holder and holder.id != self.id and not holder.has_lapsed:
                raise Held(holder)
            self._since = self._since if self._is_held else now
            times = {"since": f"{self._since:.1f}", "renewed": f"{now:.1f}"}
            if place.write({"id": self.id, "holder": self._description, **times}, found):
                break
        self._renewed = time.monotonic()
        if not self._is_held:
            self._is_held = True
            threading.Thread(target=self._keep_renewing, daemon=True).start()

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_EVERY):
            with suppress(AccessError):
                self.take()
