"""`onboard`, for stacks that have never been deployed."""

import subprocess
import zipfile

import pytest
from support.keyrings import gnome_keyring
from support.repo import PATIENCE

from tasklib import secrets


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
    # Pulumi installs the last two into every virtualenv.
    for name in ("team_library", "setuptools", "wheel"):
        empty_wheel(repo.home, name)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": repo.home, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    assert "lacks the virtualenv venv" in repo.inv("doctor", expect=2).out
    assert steps(repo.inv("onboard dev --json", env=offline)) == [("app/dev", "dependencies", True)]

    repo.write("pulumi/app/requirements.txt", "team-library\nadded[extra]==2  # by a colleague\n")
    assert "The program lacks added." in repo.inv("doctor", expect=2).out
