"""An update of plain manifests as the guards would see it, against a real API server and with no Pulumi."""

from copy import deepcopy
from dataclasses import dataclass

from support.clusters import eventually
from support.facts import DEFAULT, PlainCluster, facts_of, preview_of, step, urn

from tasklib.kube.fields import BUILT_IN_GROUPS, group_of, text
from tasklib.kube.reader import ClusterReader
from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE

#: Pulumi's events have this in place of a secret.
SECRET = {SECRET_KEY: SECRET_SIGNATURE, "ciphertext": "[secret]"}
CLUSTER_WIDE = ("Class", "Namespace", "PersistentVolume")


@dataclass
class ReadableCluster(PlainCluster):
    reader: ClusterReader | None = None

    def open_reader(self, provider):
        return self.reader


def as_resource(obj, namespace):
    """Gives a manifest as Pulumi records it. What has a `type` of Pulumi's is passed through."""
    provider = f"{DEFAULT['urn']}::{DEFAULT['id']}"
    if "apiVersion" not in obj:
        names = {"urn": urn(obj["type"], obj["name"]), "id": f"{namespace}/{obj['name']}"}
        return {**names, "custom": True, "provider": provider, **obj}
    inputs, name = deepcopy(obj), obj["metadata"]["name"]
    if not obj["kind"].endswith(CLUSTER_WIDE):
        inputs["metadata"]["namespace"] = namespace
    if obj["kind"] == "Secret":
        inputs["data"] = SECRET
    token = f"kubernetes:{'' if '/' in obj['apiVersion'] else 'core/'}{obj['apiVersion']}:{obj['kind']}"
    identifier = f"{namespace}/{name}" if "namespace" in inputs["metadata"] else name
    recorded = {"type": token, "custom": True, "id": identifier, "provider": provider}
    return {"urn": urn(token, name), **recorded, "inputs": inputs, "outputs": inputs}


def put(cluster, namespace, objects):
    """Creates the built-in objects, and waits until the pods of the Deployments and StatefulSets run."""
    eventually(lambda: cluster.get("serviceaccount", "default", namespace))
    built_in = [obj for obj in objects if group_of(obj.get("apiVersion", "?/")) in BUILT_IN_GROUPS]
    # A quota comes last, since it misses for minutes what is made while admission has yet to see it.
    quotas = [obj for obj in built_in if obj["kind"] == "ResourceQuota"]
    if quotas and (others := [obj for obj in built_in if obj not in quotas]):
        put(cluster, namespace, others)
    built_in = quotas or built_in
    for obj in built_in:
        cluster.create(obj, namespace)
    for obj in built_in:
        kind, name = obj["kind"].lower(), obj["metadata"]["name"]

        def status(kind=kind, name=name):
            return cluster.get(kind, name, namespace)["status"]

        if kind in ("deployment", "statefulset") and (wanted := obj["spec"]["replicas"]):
            eventually(lambda wanted=wanted: status().get("readyReplicas") == wanted)
        elif kind == "resourcequota":
            eventually(lambda: status().get("used"))
        elif kind == "job":
            eventually(lambda: status().get("completionTime"))


def facts_of_update(client, namespace, before, after, **fields):
    """Gives the facts of an update from the objects `before`, which are in state, to those `after`."""
    old, new = ({as_resource(obj, namespace)["urn"]: obj for obj in side} for side in (before, after))
    steps = []
    for key in old | new:
        was, will_be = (as_resource(side[key], namespace) if key in side else None for side in (old, new))
        if was and will_be and old[key] != new[key]:
            steps.append(step("update", was, will_be, detailedDiff=_key_diff(old[key], new[key])))
        else:
            steps.append(step("same" if was and will_be else "delete" if was else "create", was, will_be))
    resources = [as_resource(obj, namespace) for obj in before]
    cluster = ReadableCluster(reader=ClusterReader([client]))
    return facts_of(*resources, **{"cluster": cluster, "changes": preview_of(*steps), **fields})


def _key_diff(old, new):
    keys = old.get("data", {}) | new.get("data", {})
    return {
        f'data["{key}"]': {"diffKind": "update" if key in new["data"] else "delete"}
        for key in keys
        if text(old, "data", key) != text(new, "data", key)
    }
