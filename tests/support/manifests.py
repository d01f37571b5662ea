"""Kubernetes objects for tests."""

import os

IMAGE = os.environ.get("TASKLIB_TEST_IMAGE", "localhost/busybox:1")
MISSING_IMAGE = "127.0.0.1:1/nope:1"
STAY = "exec sleep 3600"


def container(script=STAY, name="web", **more):
    return {"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script], **more}


def manifest(api_version, kind, name, annotations=None, **body):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def template(name, *containers, **spec):
    pod = {"containers": list(containers) or [container()], "terminationGracePeriodSeconds": 0, **spec}
    return {"metadata": {"labels": {"app": name}}, "spec": pod}


def workload(name, *containers, kind="Deployment", replicas=1, annotations=None, **pod):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name, *containers, **pod)}
    if kind != "DaemonSet":
        spec["replicas"] = replicas
    return manifest("apps/v1", kind, name, annotations, spec=spec)


def job(name, script, **spec):
    pod = template(name, container(script), restartPolicy="Never")
    return manifest("batch/v1", "Job", name, spec={"template": pod, "backoffLimit": 0, **spec})


def service(name, app=None, **spec):
    return manifest(
        "v1", "Service", name, spec={"selector": {"app": app or name}, "ports": [{"port": 80}], **spec}
    )


def config_map(name, annotations=None, **data):
    return manifest("v1", "ConfigMap", name, annotations, data=data)


def claim(name, storage_class):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, spec={**spec, "storageClassName": storage_class})


def stateful_set(name, storage_class, **spec):
    """Its pod has the claim `data`."""
    made = workload(
        name, container(volumeMounts=[{"name": "data", "mountPath": "/data"}]), kind="StatefulSet"
    )
    template = {"metadata": {"name": "data"}, "spec": claim("data", storage_class)["spec"]}
    made["spec"] |= {"volumeClaimTemplates": [template], **spec}
    return made


def volume(name, path):
    """Serves a claim whose storage class has the same name."""
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "storageClassName": name}
    return manifest("v1", "PersistentVolume", name, spec={**spec, "hostPath": {"path": str(path)}})


def definition(group):
    """The CRD of the kind Database."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    names = {"kind": "Database", "plural": "databases"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"databases.{group}", spec=spec)
