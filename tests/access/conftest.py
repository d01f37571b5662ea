import os

import pytest
from support import access


@pytest.fixture
def environ(tmp_path, monkeypatch):
    """A user with an empty home and no keyring."""
    own = {"HOME": str(tmp_path / "home"), "XDG_STATE_HOME": str(tmp_path / "state")}
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    return {**own, "PATH": os.environ["PATH"], "TASKLIB_KEYRING": "off"}


@pytest.fixture
def server(cluster):
    return access.entries(cluster)[0]


@pytest.fixture
def admin_file(cluster, tmp_path):
    return access.write_kubeconfig(tmp_path / "admin.yaml", *access.entries(cluster))


@pytest.fixture
def deployer_token(cluster, namespace):
    return access.new_account(cluster, namespace, "deployer")


@pytest.fixture
def deployer(admin_file, environ, namespace, deployer_token):
    return access.identity(admin_file, environ, namespace)
