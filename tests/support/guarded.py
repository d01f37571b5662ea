"""For tests of guards and credentials: other users of a cluster, and proof that nothing was changed."""

import copy
from contextlib import contextmanager

from support import access
from support.clusters import eventually


def _files(*folders):
    paths = (each for folder in folders for each in folder.rglob("*"))
    return {each: each.read_bytes() for each in paths if each.is_file() and "__pycache__" not in each.parts}


@contextmanager
def nothing_changes(repo):
    """In the repository, the user's kubeconfig, the backend and the stack's namespace."""

    def look():
        kinds = ("configmap", "serviceaccount", "role")
        objects = {kind: repo.live(kind) for kind in kinds}
        objects["serviceaccount"].pop("default", None)
        return _files(repo.root, repo.home / ".kube", repo.backend), objects

    before = look()
    yield
    assert look() == before


@contextmanager
def edits_undone(repo):
    """Lets a test edit the files of a shared repository."""
    config, folders = copy.deepcopy(repo.config), (repo.root, repo.home / ".kube")
    before = _files(*folders)
    try:
        yield repo
    finally:
        repo.config = config
        for path in _files(*folders).keys() - before.keys():
            path.unlink()
        for path, content in before.items():
            path.write_bytes(content)


def own_kubeconfig(repo):
    return repo.home / ".kube" / "config"


def point_context(repo, cluster_entry=None, user=None):
    """Gives the stage's context another server or user, under the same name."""
    entry, administrator = access.entries(repo.cluster)
    access.write_kubeconfig(
        own_kubeconfig(repo), cluster_entry or entry, user or administrator, repo.cluster.context
    )


def new_user(repo, name):
    """The name and kubeconfig entry of somebody with no rights. The stack's namespace must exist."""
    token = access.new_account(repo.cluster, repo.namespace, name)
    return access.user_name(repo.namespace, name), {"token": token}


def account_client(repo, account="deployer"):
    path = f"/api/v1/namespaces/{repo.namespace}/serviceaccounts/{account}/token"
    return repo.cluster.as_token(repo.cluster.client.request("POST", path, {"spec": {}})["status"]["token"])


def revoke(repo, verb, resource, group=""):
    """Takes one right from the bootstrapped account."""
    name = f"invoke-pulumi:{repo.namespace}:app:dev"
    rules = repo.cluster.get("role", name, repo.namespace)["rules"]
    holder = next(rule for rule in rules if resource in rule["resources"])
    rules.append({**holder, "resources": [resource], "verbs": [v for v in holder["verbs"] if v != verb]})
    holder["resources"] = [each for each in holder["resources"] if each != resource]
    repo.cluster.patch("role", name, repo.namespace, {"rules": [each for each in rules if each["resources"]]})
    client = account_client(repo)
    eventually(lambda: not access.can(client, verb, resource, repo.namespace, group))


def kubectl(repo, kubeconfig, *arguments, env=None):
    return access.kubectl(repo.environment({"KUBECONFIG": kubeconfig, **(env or {})}), *arguments)


def user_of(repo, kubeconfig, env=None):
    return access.kubectl_user(repo.environment({"KUBECONFIG": kubeconfig, **(env or {})}))


def token_files(repo):
    return list(repo.home.rglob("tokens/*.json"))
