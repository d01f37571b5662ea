"""Resources for `Repo.declare`. Keyword arguments that are left over are Pulumi's resource options."""

from support import manifests


def resource(api_version, kind, name, inputs, **options):
    group_version = api_version if "/" in api_version else f"core/{api_version}"
    inputs = {"apiVersion": api_version, "kind": kind, **inputs}
    return {"type": f"kubernetes:{group_version}:{kind}", "name": name, "inputs": inputs, "options": options}


def config_map(name, data=None, metadata=None, **options):
    return resource(
        "v1", "ConfigMap", name, {"data": data or {"key": "value"}, "metadata": metadata or {}}, **options
    )


def deployment(
    name, script="sleep 9999", *, container=None, pod=None, annotations=None, metadata=None, **options
):
    """In the sandbox, `pod=NEVER_PLACED` keeps it waiting, and `annotations=ready_after(n)` delays it."""
    main = manifests.container(script, "main") | (container or {})
    spec = manifests.workload(name, main, **(pod or {}))["spec"]
    spec["template"]["metadata"]["annotations"] = annotations or {}
    return resource("apps/v1", "Deployment", name, {"metadata": metadata or {}, "spec": spec}, **options)


NEVER_PLACED = {"nodeSelector": {"no-such": "node"}}


def ready_after(seconds):
    return {"invoke-pulumi/ready-after": str(seconds)}


def component(name, **options):
    return {"type": "tests:index:Group", "name": name, "inputs": {}, "options": options}


def provider(name, **inputs):
    return {"type": "pulumi:providers:kubernetes", "name": name, "inputs": inputs}


def helm_release(name, chart, **inputs):
    return {"type": "kubernetes:helm.sh/v3:Release", "name": name, "inputs": {"chart": str(chart), **inputs}}


def helm_chart(name, chart):
    return {
        "type": "kubernetes:helm.sh/v4:Chart",
        "name": name,
        "inputs": {"chart": str(chart)},
        "remote": True,
    }


def config_file(name, file):
    return {
        "type": "kubernetes:yaml/v2:ConfigFile",
        "name": name,
        "inputs": {"file": str(file)},
        "remote": True,
    }
