"""An administrator's view of a test cluster."""

import base64
import time
import uuid
from pathlib import Path

import yaml

from tasklib.kube.client import Client
from tasklib.kube.endpoint import Credential, Endpoint
from tasklib.kube.errors import NotFound


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def eventually(probe, timeout=60):
    """The first truthy result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = Path(kubeconfig)
        document = yaml.safe_load(self.kubeconfig.read_text())
        self.context = document["current-context"]
        cluster, user = document["clusters"][0]["cluster"], document["users"][0]["user"]

        def pem(entry, key):
            return base64.b64decode(entry[key]).decode() if key in entry else None

        self.endpoint = Endpoint(cluster["server"], pem(cluster, "certificate-authority-data"))
        credential = Credential(
            user.get("token"), pem(user, "client-certificate-data"), pem(user, "client-key-data")
        )
        self.client = Client(self.endpoint, lambda _refused: credential)

    def as_token(self, token):
        return Client(self.endpoint, lambda _refused: Credential(token))

    def _resource(self, kind):
        return eventually(lambda: self.client.discovery.by_name(kind))

    def create(self, manifest, namespace=None):
        resource = eventually(lambda: self.client.discovery.by_kind(manifest["apiVersion"], manifest["kind"]))
        return self.client.request("POST", resource.path(namespace), manifest)

    def get(self, kind, name, namespace=None):
        try:
            return self.client.get(self._resource(kind).path(namespace, name))
        except NotFound:
            return None

    def list(self, kind, namespace=None):
        return self.client.get(self._resource(kind).path(namespace))["items"]

    def patch(self, kind, name, namespace, change, subresource=""):
        path = self._resource(kind).path(namespace, name) + (f"/{subresource}" if subresource else "")
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.client.request("PATCH", path, change, headers=headers)

    def delete(self, kind, name, namespace=None):
        if self.get(kind, name, namespace):
            self.client.request("DELETE", self._resource(kind).path(namespace, name))

    def create_namespace(self, name):
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
