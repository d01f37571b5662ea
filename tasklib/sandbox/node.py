"""`python -m tasklib.sandbox.node KUBECONFIG` runs the simulated node. It sleeps until a watch wakes it."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tasklib.access import contexts, documents
from tasklib.kube.client import STRATEGIC_MERGE, Client, Json
from tasklib.kube.errors import ApiError, KubeError
from tasklib.sandbox import simulation
from tasklib.sandbox.simulation import NODE_NAME

WATCH_SECONDS = 600
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Node:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._timers: dict[str, threading.Timer] = {}

    def run(self) -> None:
        for group, plural in ("/api/v1", "services"), ("/apis/networking.k8s.io/v1", "ingresses"):
            serve = partial(self._serve_addresses, group, plural)
            threading.Thread(target=_forever, args=[serve], daemon=True).start()
        threading.Thread(target=_forever, args=[self._stay_registered], daemon=True).start()
        _forever(self._serve_pods)

    def _stay_registered(self) -> None:
        node = simulation.node(self._client.get("/version")["gitVersion"], datetime.now(UTC))
        with _skipping_refusals():
            self._client.request("POST", "/api/v1/nodes", node)
        for change, _ in self._watch("/api/v1/nodes", f"metadata.name={NODE_NAME}"):
            if change == "DELETED":
                return

    def _serve_addresses(self, group: str, plural: str) -> None:
        for change, obj in self._watch(f"{group}/{plural}"):
            if change != "DELETED" and (status := simulation.load_balancer(obj)):
                self._report(_path(group, plural, obj), status, obj, "resourceVersion")

    def _serve_pods(self) -> None:
        for change, pod in self._watch("/api/v1/pods", f"spec.nodeName={NODE_NAME}"):
            metadata = pod["metadata"]
            path = _path("/api/v1", "pods", pod)
            if change == "DELETED" or "deletionTimestamp" in metadata:
                if timer := self._timers.pop(metadata["uid"], None):
                    timer.cancel()
                if change != "DELETED" and metadata.get("deletionGracePeriodSeconds"):
                    with _skipping_refusals():
                        self._client.delete(
                            path, gracePeriodSeconds=0, preconditions={"uid": metadata["uid"]}
                        )
            elif "startTime" not in pod["status"]:
                now = datetime.now(UTC)
                status = simulation.started(pod, now)
                if self._report(path, status, pod, "resourceVersion"):
                    self._settle_later(path, {**pod, "status": status}, now)
            elif metadata["uid"] not in self._timers:
                self._settle_later(path, pod, datetime.fromisoformat(pod["status"]["startTime"]))

    def _settle_later(self, path: str, pod: Json, start: datetime) -> None:
        if not simulation.is_delayed(pod):
            return

        def settle() -> None:
            try:
                self._report(path, simulation.settled(pod, start, datetime.now(UTC)), pod, "uid")
            except KubeError as error:
                log.warning("%s", error.message)  # The next watch shows the pod again.
            finally:
                self._timers.pop(pod["metadata"]["uid"], None)

        try:
            delay = simulation.ready_after(pod) - (datetime.now(UTC) - start).total_seconds()
        except ValueError:  # The annotation was edited after the pod had started.
            delay = 0
        timer = self._timers[pod["metadata"]["uid"]] = threading.Timer(delay, settle)
        timer.start()

    def _report(self, path: str, status: Json, obj: Json, unchanged: str) -> bool:
        """Writes the status, provided that this field of the object's metadata is still the same."""
        patch = {"metadata": {unchanged: obj["metadata"][unchanged]}, "status": status}
        with _skipping_refusals():
            self._client.patch(f"{path}/status", patch, STRATEGIC_MERGE)
            return True
        return False

    def _watch(self, path: str, fields: str | None = None) -> Iterator[tuple[str, Json]]:
        """Yields every object and then every change, so a new watch makes up for whatever was missed."""
        query = {"watch": "true", "resourceVersion": "0", "fieldSelector": fields}
        with self._client.open(
            "GET", path, query={**query, "timeoutSeconds": WATCH_SECONDS}, timeout=WATCH_SECONDS + 30
        ) as response:
            for event in map(json.loads, response):
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]


def _path(group: str, plural: str, obj: Json) -> str:
    return f"{group}/namespaces/{obj['metadata']['namespace']}/{plural}/{obj['metadata']['name']}"


@contextmanager
def _skipping_refusals() -> Iterator[None]:
    """Skips a refused write. If the object has changed or gone, the watch brings it up again."""
    try:
        yield
    except ApiError as error:
        if error.is_overload:
            raise
        if error.status not in (404, 409):
            log.warning("%s", error.message)


def _forever(serve: Callable[[], None]) -> None:
    while True:
        try:
            serve()
        except KubeError as error:
            log.warning("%s", error.message)
        except Exception:
            log.exception("The simulated node failed, and starts over.")
        time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    Node(contexts.select(documents.read([Path(sys.argv[1])]), {}).client()).run()
