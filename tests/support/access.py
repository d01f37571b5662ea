"""Kubeconfigs, users and identities for the tests of credentials."""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support.clusters import eventually

from tasklib.access import contexts, documents, sources
from tasklib.access.identity import Identity
from tasklib.config.stack import Stack

V1 = "client.authentication.k8s.io/v1"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def entries(cluster):
    """The cluster's entry, and its administrator's."""
    document = yaml.safe_load(cluster.kubeconfig.read_text())
    return document["clusters"][0]["cluster"], document["users"][0]["user"]


def kubeconfig_text(cluster_entry, user, name="main", **context):
    return yaml.safe_dump(
        {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster_entry}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        }
    )


def write_kubeconfig(path, *arguments, **context):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(kubeconfig_text(*arguments, **context))
    return path


def from_files(paths, environ, base=None):
    return contexts.select(documents.read(paths, base), environ)


def from_text(text, environ, **names):
    return contexts.select(documents.parse(text, "The inline text", Path.cwd()), environ, **names)


def user_name(namespace, account):
    return f"system:serviceaccount:{namespace}:{account}"


def new_account(cluster, namespace, name):
    """A token for a new ServiceAccount with no rights."""
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, namespace)
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    return cluster.client.request("POST", path, {"spec": {}})["status"]["token"]


def can(client, verb, resource, namespace=None, group="", name=None):
    resource, _, subresource = resource.partition("/")
    asked = {
        "verb": verb,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
        "group": group,
    }
    review = {"spec": {"resourceAttributes": {**asked, "name": name}}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return client.request("POST", path, review)["status"]["allowed"]


def make_admin(cluster, namespace, token, user):
    """Of that namespace only."""
    group = "rbac.authorization.k8s.io"
    binding = {
        "apiVersion": f"{group}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "admin"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "User", "name": user}],
    }
    cluster.create(binding, namespace)
    eventually(lambda: can(cluster.as_token(token), "create", "roles", namespace, group))


def stack(**settings):
    return Stack(**{"project": "web", "stage": "dev", "root": Path(), "directory": Path(), **settings})


def identity(source, environ, namespace, account="deployer", ttl=3600):
    if isinstance(source, Path):
        source = sources.KubeconfigFiles((source,), None)
    return Identity(source, sources.open_source(source, environ), namespace, account, ttl, "web", "dev")


def plugin(path, body, **settings):
    """A kubeconfig user whose exec plugin is this Python. It may call `answer(**status)`."""
    head = {"apiVersion": V1, "kind": "ExecCredential"}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys, time\n"
        f"def answer(**status): print(json.dumps({{**{head!r}, 'status': status}}))\n{body}\n"
    )
    path.chmod(0o755)
    return {"exec": {"apiVersion": V1, "command": str(path), "interactiveMode": "IfAvailable", **settings}}


def kubectl_program():
    return shutil.which("kubectl")


def kubectl(environ, *arguments):
    return subprocess.run(
        [kubectl_program(), *arguments],
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def kubectl_user(environ, *arguments):
    result = kubectl(environ, "auth", "whoami", "-o", "json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]["userInfo"]["username"]


def callback_command(generated):
    settings = yaml.safe_load(generated.read_text())["users"][0]["user"]["exec"]
    return [settings["command"], *settings["args"]]


def as_client_go(generated, environ):
    """The environment in which client-go would run the callback."""
    cluster_entry = yaml.safe_load(generated.read_text())["clusters"][0]["cluster"]
    request = json.dumps({"spec": {"cluster": cluster_entry, "interactive": False}})
    return {**environ, "KUBECONFIG": str(generated), "KUBERNETES_EXEC_INFO": request}


def call_back(generated, environ):
    return subprocess.run(
        callback_command(generated), env=as_client_go(generated, environ), capture_output=True, text=True
    )


def status_in(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]


def files_holding(folder, secret):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
