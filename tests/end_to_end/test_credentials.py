"""The kube.* tasks, and where a user's access comes from. No test here needs a deployed stack."""

import os
import shlex
import shutil
import stat
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from support import access
from support.guarded import (
    edits_undone,
    kubectl,
    new_user,
    own_kubeconfig,
    point_context,
    token_files,
    user_of,
)
from support.loopback import Server, self_signed
from support.relay import Relay

from tasklib.report.answers import exporter
from tasklib.results import KubeconfigResult

pytestmark = pytest.mark.xdist_group("credentials")

AWKWARD = "it's a \\ $(folder) \u2019x\u2019"


@pytest.fixture(scope="module")
def bootstrapped(shared_repo):
    shared_repo.cluster.create_namespace(shared_repo.namespace)
    name, shared_repo.minter = new_user(shared_repo, "minter")
    shared_repo.configure(bootstrap="manual", minters={"users": [name]})
    shared_repo.inv("kube.bootstrap app dev")
    return shared_repo


@pytest.fixture
def app(bootstrapped):
    with edits_undone(bootstrapped):
        yield bootstrapped
    for each in token_files(bootstrapped):
        each.unlink()


def deployer(repo):
    return access.user_name(repo.namespace, "deployer")


def token_in(text):
    return yaml.safe_load(text)["users"][0]["user"]["token"]


def from_now(timestamp):
    return datetime.fromisoformat(timestamp) - datetime.now(UTC)


def test_after_login_plain_kubectl_is_the_account_and_no_file_of_the_repository_has_its_token(app):
    before = own_kubeconfig(app).read_bytes()
    ran = app.inv("kube.login app dev --json")
    assert ran.json["kubeconfig"] == str(app.kubeconfig())
    assert user_of(app, app.kubeconfig()) == deployer(app)
    assert "(Forbidden)" in kubectl(app, app.kubeconfig(), "get", "secrets", "-n", "kube-system").stderr

    token = access.status_in(access.call_back(app.kubeconfig(), app.environment()))["token"]
    assert token not in ran.text
    assert access.files_holding(app.root, token) == []
    assert own_kubeconfig(app).read_bytes() == before


def test_somebody_with_no_access_to_the_backend_can_still_log_in(app):
    app.configure(backend="https://127.0.0.1:1", org="shop")
    assert app.inv("kube.login app dev").err.count("Cannot compare the cluster") == 1
    assert user_of(app, app.kubeconfig()) == deployer(app)


def test_logout_forgets_the_token_and_says_until_when_it_holds(app):
    expires = app.inv("kube.login app dev --json").json["expires"]
    ran = app.inv("kube.logout app dev --json")
    assert ran.json["valid_until"] == expires
    assert f"stays valid until {datetime.fromisoformat(expires):%Y-%m-%d %H:%M:%S} UTC" in ran.err
    assert token_files(app) == []
    assert "No token was cached" in app.inv("kube.logout app dev").err


def test_env_logs_in_and_tasks_still_work_in_that_shell(app):
    shutil.copytree(app.directory(), app.root / AWKWARD)
    app.configure(path=AWKWARD)
    script = 'eval "$(inv kube.env app dev)" && inv kube.login app dev && printf %s "$KUBECONFIG"'
    printed = app.run("sh", "-c", script).out
    assert printed == str(app.root / AWKWARD / ".kube/dev.yaml")
    assert user_of(app, printed) == deployer(app)


def test_env_writes_a_file_again_that_is_for_another_account(app):
    app.inv("kube.login app dev")
    assert "Wrote" not in app.inv("kube.env app dev").err
    app.configure(service_account=None)
    assert app.inv("kube.env app dev").out == f"export KUBECONFIG={shlex.quote(str(app.kubeconfig()))}\n"
    assert user_of(app, app.kubeconfig()) == user_of(app, own_kubeconfig(app))


def test_env_follows_the_login_shell_or_the_flag(app):
    fish = {"SHELL": "/usr/bin/fish"}
    assert app.call("kube.env app dev --relative", env=fish).out == "set -gx KUBECONFIG '.kube/dev.yaml'\n"
    ran = app.call("kube.env app dev --relative --shell PowerShell", env=fish)
    assert ran.out == "$env:KUBECONFIG = '.kube/dev.yaml'\n"
    assert "sh, fish, powershell" in app.call("kube.env app dev --shell cmd", expect=2).err


@pytest.mark.parametrize(
    ("shell", "expected"),
    [
        ("fish", "set -gx KUBECONFIG 'it\\'s a \\\\ $(folder) \u2019x\u2019'"),
        ("pwsh", "$env:KUBECONFIG = 'it''s a \\ $(folder) \u2019\u2019x\u2019\u2019'"),
    ],
)
def test_env_quotes_for_other_shells(shell, expected):
    line = exporter(shell)(KubeconfigResult("kube.env", kubeconfig=AWKWARD))
    assert line == expected
    if shutil.which(shell):
        shown = subprocess.check_output([shell, "-c", f"{line}; printenv KUBECONFIG"], text=True)
        assert shown == f"{AWKWARD}\n"


def test_mint_writes_a_private_file_that_needs_nothing_else(app):
    out = app.write("minted.yaml", "")
    ran = app.inv("kube.mint app dev --out minted.yaml --ttl 2h --json")
    first = token_in(out.read_text())
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    assert timedelta(minutes=110) < from_now(ran.json["expires"]) <= timedelta(hours=2)
    assert first not in ran.text
    assert "shortened" not in ran.err

    app.inv("kube.mint app dev --out minted.yaml")
    assert token_in(out.read_text()) != first
    own_kubeconfig(app).unlink()
    assert user_of(app, out) == deployer(app)


def test_mint_prints_a_token_only_when_asked(app):
    assert "--out -" in app.inv("kube.mint app dev", expect=2).err
    printed = app.inv("kube.mint app dev --out -").out
    assert user_of(app, app.write("printed.yaml", printed)) == deployer(app)


def test_mint_never_writes_over_a_kubeconfig_of_the_users(app):
    minted = app.call("kube.mint app dev --out -").out
    added_to = app.write("mine.yaml", minted.replace("users:\n", "users:\n- {name: me, user: {token: t}}\n"))
    link = app.root / "link"
    link.symlink_to(own_kubeconfig(app))
    for file, typed in ((own_kubeconfig(app), "~/.kube/config"), (added_to, "mine.yaml"), (link, "link")):
        before = file.read_bytes()
        assert "left alone" in app.call("kube.mint app dev --out", typed, expect=4).err
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--out - --ttl 5m", "less than 10m"), ("--out nowhere/x.yaml", "There is no folder")],
)
def test_mint_refuses_what_cannot_be_done(app, arguments, message):
    assert message in app.call(f"kube.mint app dev {arguments}", expect=2).err


def test_mint_warns_when_the_server_shortens_the_lifetime(app, tmp_path):
    with Relay(app.cluster, tmp_path, lifetime=3610).start() as relay:
        point_context(app, relay.entry, app.minter)
        ran = app.inv("kube.mint app dev --out minted.yaml --ttl 24h --json")
    assert "shortened the token's lifetime from 24h to 1h" in ran.err
    assert from_now(ran.json["expires"]) < timedelta(hours=2)


def test_the_local_file_names_this_machines_context(app):
    entry, _ = access.entries(app.cluster)
    access.write_kubeconfig(app.home / ".kube" / "work", entry, app.minter, "my-name-for-it")
    own_kubeconfig(app).unlink()
    assert "stacks.local.yaml" in app.call("kube.login app dev", expect=3).err
    app.write("stacks.local.yaml", "clusters:\n  main: {context: my-name-for-it, kubeconfig: ~/.kube/work}\n")
    app.call("kube.login app dev")
    assert user_of(app, app.kubeconfig()) == deployer(app)


def test_the_named_context_is_used_and_never_the_current_one(app):
    entry, _ = access.entries(app.cluster)
    first = access.write_kubeconfig(app.home / ".kube" / "first", entry, {"token": "no good"}, "current")
    app.call("kube.login app dev", env={"KUBECONFIG": f"{first}{os.pathsep}{own_kubeconfig(app)}"})
    assert user_of(app, app.kubeconfig()) == deployer(app)
    assert app.cluster.context in app.call("kube.login app dev", env={"KUBECONFIG": first}, expect=3).err


def test_a_401_a_403_a_tls_failure_and_no_answer_are_told_apart(app, tmp_path):
    entry, _ = access.entries(app.cluster)
    stranger = access.encoded(self_signed(tmp_path)[1].decode())
    with Server(None, tls=True) as closed:
        faults = {
            "does not accept the credential (401)": (entry, {"token": "expired"}),
            "may not mint a token": (entry, new_user(app, "nobody")[1]),
            "TLS": ({**entry, "certificate-authority-data": stranger}, None),
            "Cannot reach": ({**entry, "server": closed.url}, None),
        }
        for expected, context in faults.items():
            point_context(app, *context)
            error = app.call("pulumi.up app dev --json", expect=3).json["error"]
            assert [words for words in faults if words in error["message"]] == [expected], error
            assert error["hint"]
    assert not app.kubeconfig().exists()
    assert not app.stack_file().exists()


@pytest.mark.parametrize("setting", [{"cluster": "none"}, {"manage_kubeconfig": False}])
def test_a_stack_with_no_generated_kubeconfig_says_so(app, setting):
    app.config["projects"]["app"] = setting
    app.save()
    assert "has no generated kubeconfig" in app.call("kube.env app dev", expect=2).err
