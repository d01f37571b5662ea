"""A cached token serves only the user who minted it, however one kubeconfig comes to give another user."""

import json

import pytest
from support import access

from tasklib import files
from tasklib.access import authentication, kubeconfig, sources
from tasklib.access.recipe import InCluster, StackOutput
from tasklib.errors import AccessError

WAYS = ("variable", "plugin's file", "token file", "pod", "stack output")


@pytest.fixture
def users(cluster, namespace, deployer_token):
    """Has the tokens of somebody who may mint, and of somebody who may not."""
    tokens = {name: access.new_account(cluster, namespace, name) for name in ("ann", "guest")}
    access.make_admin(cluster, namespace, tokens["ann"], access.user_name(namespace, "ann"))
    return tokens


class Laptop:
    """Its kubeconfig never changes, but `become` changes whose credential that gives."""

    def __init__(self, way, folder, cluster, namespace, environ):
        self._way, self._folder, self._namespace, self.environ = way, folder, namespace, dict(environ)
        self._server, token = access.entries(cluster)[0], folder / "token"
        self.generated, self.calls = folder / ".kube/dev.yaml", folder / "calls"
        given = "os.environ['AWS_PROFILE']" if way == "variable" else f"open({str(token)!r}).read()"
        user = access.plugin(
            folder / "plugin", f"open({str(self.calls)!r}, 'a').write('.'); answer(token={given})"
        )
        user = {"tokenFile": str(token)} if way == "token file" else user
        self._source = access.write_kubeconfig(folder / "config", self._server, user)
        if way == "pod":
            host, _, port = self._server["server"].removeprefix("https://").partition(":")
            self.environ |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
            (folder / "ca.crt").write_text(cluster.endpoint.certificate_authority)
            self._source = InCluster(folder)
        if way == "stack output":
            self._source = StackOutput("o/base/dev", folder, None, "kubeconfig")

    def become(self, token):
        if self._way == "variable":
            self.environ["AWS_PROFILE"] = token
        elif self._way == "stack output":
            context = access.from_text(access.kubeconfig_text(self._server, {"token": token}), {})
            self.environ |= sources.handoff(self._source, context)
        else:
            (self._folder / "token").write_text(token)

    def identity(self):
        return access.identity(self._source, dict(self.environ), self._namespace)

    def call_back(self, **variables):
        return access.call_back(self.generated, self.environ | variables)


@pytest.fixture
def laptop(request, tmp_path, cluster, namespace, environ, users):
    """Ann has logged in on it."""
    made = Laptop(getattr(request, "param", "variable"), tmp_path, cluster, namespace, environ)
    made.become(users["ann"])
    kubeconfig.write(made.generated, made.identity())
    made.minted = made.identity().accepted_credential().token
    return made


@pytest.mark.parametrize("laptop", WAYS, indirect=True)
def test_another_user_gets_the_token_neither_from_a_task_nor_from_the_callback(laptop, users):
    laptop.become(users["guest"])
    with pytest.raises(AccessError, match="guest may not mint"):
        laptop.identity().credential()
    refused = laptop.call_back()
    assert (refused.returncode, refused.stdout) == (3, "") and "guest may not mint" in refused.stderr

    laptop.become(users["ann"])
    assert access.status_in(laptop.call_back())["token"] == laptop.minted


def test_a_new_credential_of_the_same_user_finds_the_token(laptop, cluster, namespace):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/ann/token"
    laptop.become(cluster.client.request("POST", path, {"spec": {}})["status"]["token"])
    assert laptop.identity().credential().token == laptop.minted


def test_a_user_who_has_logged_out_of_the_plugin_gets_nothing(laptop):
    del laptop.environ["AWS_PROFILE"]
    assert laptop.call_back().returncode == 3


def test_under_a_task_the_callback_does_not_run_the_plugin_again(laptop):
    identity = laptop.identity()
    identity.login()
    before = laptop.calls.read_text()
    assert access.status_in(laptop.call_back(**identity.handoff()))["token"] == laptop.minted
    assert laptop.calls.read_text() == before


def test_where_the_server_names_no_user_the_credential_stands_for_one(laptop, users, monkeypatch):
    monkeypatch.setattr(authentication, "describe_user", lambda _client: {})
    assert laptop.identity().credential() == laptop.identity().credential()
    laptop.become(users["guest"])
    with pytest.raises(AccessError, match="may not mint"):
        laptop.identity().credential()


def forget_minters():
    for path in (files.state_dir() / "tokens").glob("*.json"):
        entry = json.loads(path.read_text())
        del entry["minter"]
        path.write_text(json.dumps(entry))


def test_a_token_of_an_earlier_release_is_minted_again_if_a_plugin_was_behind_it(laptop, users):
    forget_minters()
    laptop.become(users["guest"])
    assert laptop.call_back().returncode == 3
    laptop.become(users["ann"])
    assert access.status_in(laptop.call_back())["token"] != laptop.minted


def test_a_token_of_an_earlier_release_still_serves_a_credential_in_the_kubeconfig(
    deployer, environ, tmp_path
):
    token = deployer.credential().token
    forget_minters()
    kubeconfig.write(tmp_path / ".kube/dev.yaml", deployer)
    assert access.status_in(access.call_back(tmp_path / ".kube/dev.yaml", environ))["token"] == token
