"""`onboard`, for stacks that have never been deployed."""

import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.keyrings import gnome_keyring
from support.repo import PATIENCE

from tasklib import api, secrets
from tasklib.errors import AccessError
from tasklib.onboarding import onboard


def steps(ran):
    return [(each["stack"], each["step"], each["error"] is None) for each in ran.json["steps"]]


def test_onboard_does_what_is_missing_once_and_carries_on_after_a_failure(repo):
    log, own = repo.home / "logins", repo.home / "own.yaml"
    login = ["sh", "-c", f'echo >> {log}; cp {repo.cluster.kubeconfig} "$KUBECONFIG"']
    repo.config["clusters"] = {
        "main": {"context": repo.cluster.context, "kubeconfig": str(own), "login": login},
        "closed": {"context": "no-such", "login": ["sh", "-c", "read code"]},
    }
    repo.add_project("aaa", cluster="closed")
    before = repo.snapshot()
    assert "would bootstrap" in repo.inv("--dry onboard dev").out
    assert repo.snapshot() == before

    ran = repo.inv("onboard dev --json", expect=3)

    assert steps(ran) == [
        ("aaa/dev", "cluster login", False),
        *(("app/dev", step, True) for step in ("cluster login", "bootstrap", "kube.login")),
    ]
    assert [(each["stack"], each["check"]) for each in ran.json["checks"] if each["status"] == "failed"] == [
        ("aaa/dev", "cluster")
    ]
    assert "deployer" in repo.live("serviceaccount") and repo.kubeconfig().is_file()
    assert not repo.backend.exists() and not repo.stack_file().exists(), "nothing is deployed"

    assert steps(repo.inv("onboard dev --project app --json")) == [("app/dev", "kube.login", True)]
    assert log.read_text() == "\n"


def test_a_project_that_cannot_be_read_is_reported_and_nothing_is_tried(repo):
    repo.write("pulumi/app/Pulumi.yaml", "runtime: python\n")
    ran = repo.call("onboard dev --json", expect=2)
    assert steps(ran) == []
    [check] = [each for each in ran.json["checks"] if each["stack"]]
    assert (check["check"], check["status"]) == ("project", "failed")
    assert "gives the project no name" in check["message"]


def test_onboard_does_not_bootstrap_a_protected_stage_unattended(repo):
    repo.configure(protected=True)
    ran = repo.inv("onboard dev", expect=3)
    assert "inv kube.bootstrap app dev" in ran.err
    assert repo.cluster.get("namespace", repo.namespace) is None


@pytest.mark.slow
def test_onboard_does_not_wait_on_an_open_pipe_and_keeps_a_token_from_becoming_a_passphrase(repo, tmp_path):
    repo.config["projects"]["app"] = {"cluster": "none"}
    repo.save()
    with gnome_keyring(tmp_path / "keyring") as environ:
        bus = {"DBUS_SESSION_BUS_ADDRESS": environ["DBUS_SESSION_BUS_ADDRESS"]}
        env = bus | {"TASKLIB_KEYRING": None, "PULUMI_CONFIG_PASSPHRASE": None}
        with repo.start("onboard dev", env=env, stdin=subprocess.PIPE) as silent:
            assert silent.wait(PATIENCE) == 3
            assert "need a passphrase" in silent.stdout.read()
        repo.inv("onboard dev", env=env, stdin="pul-0123456789\n", expect=3)
        key = f"passphrase {repo.backend.as_uri()} organization/app/dev"
        assert secrets.load(key, environ) is None
        repo.inv("onboard dev", env=env, stdin="a new passphrase\n")
        assert secrets.load(key, environ) == "a new passphrase"


def test_onboard_gives_up_on_a_login_that_waits_for_a_person(repo, monkeypatch):
    monkeypatch.setattr(onboard, "UNATTENDED_LOGIN", 0.2)
    repo.config["clusters"]["main"] = {"context": "no-such", "login": ["sleep", "600"]}
    repo.save()
    stacks = api.load(repo.root / "stacks.yaml").stacks("dev")
    with pytest.raises(AccessError) as raised:
        onboard.onboard(stacks, api.Runtime(environ=repo.environment()))
    assert raised.value.result.details["steps"][0]["error"]["hint"] == "Run it in a terminal."


@pytest.fixture
def refusing_cloud():
    """The URL of a stand-in for Pulumi Cloud that accepts nobody, and the credentials that it was sent."""
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.add(self.headers["Authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.slow
def test_onboard_stores_a_piped_token_but_sends_no_passphrase_as_one(repo, tmp_path, refusing_cloud):
    url, seen = refusing_cloud
    repo.config["projects"]["app"] = {"cluster": "none", "org": "acme", "backend": url}
    repo.save()
    with gnome_keyring(tmp_path / "keyring") as environ:
        env = {"TASKLIB_KEYRING": None, "DBUS_SESSION_BUS_ADDRESS": environ["DBUS_SESSION_BUS_ADDRESS"]}
        assert "not logged in" in repo.inv("onboard dev", env=env, stdin="a passphrase\n", expect=3).out
        assert not seen
        ran = repo.inv("onboard dev --json", env=env, stdin="pul-0123456789\n", expect=3)
    assert steps(ran) == [("app/dev", "access token", True)]
    assert seen - {None} == {"token pul-0123456789"} and "pul-0123456789" not in ran.text


@pytest.mark.slow
def test_onboard_starts_the_sandbox(repo):
    repo.config["clusters"]["main"] = {"sandbox": True}
    repo.save()
    env = {"TASKLIB_SANDBOX_DIR": repo.home / "boxes", "PULUMI_CONFIG_PASSPHRASE": None}
    try:
        ran = repo.inv("onboard dev --json", env=env)
    finally:
        repo.inv("sandbox.down", env=env)
    assert steps(ran) == [("app/dev", step, True) for step in ("sandbox", "bootstrap", "kube.login")]
    assert {each["status"] for each in ran.json["checks"]} == {"ok", "skipped"}


def empty_wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.mark.slow
def test_onboard_installs_the_dependencies(repo):
    repo.config["projects"]["app"] = {"cluster": "none"}
    repo.save()
    repo.write("pulumi/app/Pulumi.yaml", "name: app\nruntime: {name: python, options: {virtualenv: venv}}\n")
    repo.write("pulumi/app/requirements.txt", '# ours\r\nTeam.Library>=1\r\nabsent; python_version < "3"\r\n')
    (repo.directory() / "pip.py").unlink()  # This test needs the real pip.
    # Pulumi installs the last two into every virtualenv.
    for name in ("team_library", "setuptools", "wheel"):
        empty_wheel(repo.home, name)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": repo.home, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    assert "lacks the virtualenv venv" in repo.inv("doctor", expect=2).out
    assert steps(repo.inv("onboard dev --json", env=offline)) == [("app/dev", "dependencies", True)]

    repo.write("pulumi/app/requirements.txt", "team-library\nadded[extra]==2  # by a colleague\n")
    assert "The program lacks added." in repo.inv("doctor", expect=2).out
