"""`doctor` and `onboard`, around one stack that a colleague has deployed."""

import shlex
import shutil

import pytest
import yaml
from support.keyrings import backend, gnome_keyring
from support.repo import PASSPHRASE
from support.resources import config_map
from support.terminal import Terminal

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("onboarding")]
NO_PASSPHRASE = {"PULUMI_CONFIG_PASSPHRASE": None}


@pytest.fixture(scope="module")
def deployed(shared_repo):
    shared_repo.declare(config_map("settings"))
    shared_repo.inv("pulumi.up app dev")
    return shared_repo


@pytest.fixture
def newcomer(deployed):
    """The same repository, on a machine with no cache, token or generated kubeconfig."""
    for folder in (deployed.home / ".cache", deployed.home / ".local", deployed.kubeconfig().parent):
        shutil.rmtree(folder, ignore_errors=True)
    yield deployed
    deployed.save()


@pytest.fixture
def keyring(tmp_path):
    with gnome_keyring(tmp_path / "keyring") as environ:
        yield NO_PASSPHRASE | {
            "TASKLIB_KEYRING": None,
            "DBUS_SESSION_BUS_ADDRESS": environ["DBUS_SESSION_BUS_ADDRESS"],
        }


def checks(ran):
    return {each["check"]: each for each in ran.json["checks"]}


def having(status, ran):
    return {name for name, each in checks(ran).items() if each["status"] == status}


def with_cluster(repo, **cluster):
    repo.write("stacks.yaml", yaml.safe_dump(repo.config | {"clusters": {"main": cluster}}))


def versions(repo):
    kinds = ("configmap", "serviceaccount", "role", "rolebinding", "secret")
    return [each["metadata"]["resourceVersion"] for kind in kinds for each in repo.live(kind).values()]


@pytest.mark.pulumi_version
def test_doctor_checks_everything_and_changes_nothing(newcomer):
    before = newcomer.snapshot(), versions(newcomer)
    ran = newcomer.inv("doctor --json")
    assert (newcomer.snapshot(), versions(newcomer)) == before
    assert having("ok", ran) == {
        *("pulumi", "runtime", "dependencies", "backend", "passphrase"),
        *("cluster", "kubeconfig", "identity", "state", "rights", "guards"),
    }
    assert checks(ran)["identity"]["message"] == f"system:serviceaccount:{newcomer.namespace}:deployer"
    assert checks(ran)["passphrase"]["message"].startswith("right")


@pytest.mark.pulumi_version
def test_doctor_reports_independent_failures_together_and_skips_what_depends_on_them(newcomer):
    with_cluster(newcomer, context="no-such")
    ran = newcomer.inv("doctor --json", env={"PULUMI_CONFIG_PASSPHRASE": "not the right one"}, expect=3)
    assert having("failed", ran) == {"passphrase", "cluster"}
    assert having("skipped", ran) >= {"kubeconfig", "identity", "state", "rights"}
    assert "fix: Correct PULUMI_CONFIG_PASSPHRASE" in ran.err
    assert "stacks.local.yaml" in checks(ran)["cluster"]["fix"]
    assert "not the right one" not in ran.text


@pytest.mark.parametrize("login", [None, ["true"]])
def test_a_missing_context_leads_to_onboard_only_if_that_can_log_in(newcomer, login):
    with_cluster(newcomer, context="no-such", login=login)
    assert ("inv onboard dev" in newcomer.call("kube.login app dev", expect=3).err) == bool(login)


def test_doctor_finds_a_wrong_server_and_missing_tools(newcomer):
    with_cluster(newcomer, context=newcomer.cluster.context, server="https://pinned.invalid")
    python = shutil.which("inv", path=newcomer.environ["PATH"]).rpartition("/")[0]
    ran = newcomer.inv("doctor --json", env={"PATH": python, "PULUMI_PYTHON_CMD": "python0"}, expect=2)
    assert having("failed", ran) == {"pulumi", "runtime", "cluster"}
    assert checks(ran)["backend"]["message"] == "needs pulumi"
    assert "pinned" in checks(ran)["cluster"]["message"] and "--allow" not in ran.text


@pytest.mark.parametrize("task", ["doctor", "onboard dev"])
def test_a_backend_on_which_up_is_refused_is_not_called_fine(newcomer, task):
    ran = newcomer.inv(
        f"{task} --json", env={"PULUMI_BACKEND_URL": (newcomer.home / "other").as_uri()}, expect=3
    )
    assert having("failed", ran) == {"guards"} and "Nothing is wrong" not in ran.text
    assert f"deployed from {newcomer.backend}" in checks(ran)["guards"]["message"]


def test_an_account_that_bootstrap_would_make_does_not_hide_that_the_objects_are_gone(newcomer):
    file = newcomer.backend / ".pulumi" / "stacks" / "app" / "dev.json"
    text, other = file.read_text(), f"{newcomer.namespace}-other"
    file.write_text(text.replace(newcomer.namespace, other))
    newcomer.write("stacks.yaml", yaml.safe_dump(newcomer.config).replace(newcomer.namespace, other))
    try:
        ran = newcomer.inv("onboard dev --json", expect=3)
    finally:
        file.write_text(text)
    assert (having("pending", ran), having("failed", ran)) == ({"identity"}, {"state"})
    assert ran.json["steps"] == [] and newcomer.cluster.get("namespace", other) is None


def test_doctor_finds_the_lock_of_a_dead_run_and_its_fix_works(newcomer):
    lock = newcomer.backend / ".pulumi" / "locks" / newcomer.name() / "cut-short.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    fix = checks(newcomer.inv("doctor --json", expect=3))["guards"]["fix"]
    newcomer.run(*shlex.split(fix.partition("To go on: ")[2]))
    assert newcomer.locks() == []


def test_doctor_finds_a_stale_kubeconfig_value_and_a_broken_keyring(newcomer):
    file = newcomer.stack_file()
    text = file.read_text()
    file.write_text(text.replace(".kube/dev.yaml", "/home/colleague/config"))
    broken = backend("no_such.Keyring", newcomer.home) | NO_PASSPHRASE | {"TASKLIB_KEYRING": None}
    try:
        ran = newcomer.inv("doctor --json", env=broken, expect=2)
    finally:
        file.write_text(text)
    assert having("failed", ran) == {"kubeconfig", "keyring"}
    assert "pulumi.set-kubeconfig app dev" in checks(ran)["kubeconfig"]["fix"]
    assert checks(ran)["passphrase"]["message"] == "needs keyring"


def test_doctor_leaves_a_stopped_sandbox_stopped(repo):
    repo.config["clusters"]["main"] = {"sandbox": True}
    repo.add_project("other", cluster="none")
    before = repo.snapshot()
    ran = repo.inv(
        "doctor --project app --stage dev --json", env={"TASKLIB_SANDBOX_DIR": repo.home / "boxes"}
    )
    assert repo.snapshot() == before and not (repo.home / "boxes").exists()
    assert having("pending", ran) == {"sandbox"} and having("skipped", ran) >= {"backend", "cluster"}
    assert {each["stack"] for each in ran.json["checks"]} == {None, "app/dev"}
    assert "Did you mean app?" in repo.inv("doctor --project apq", expect=2).err


def test_onboard_restores_the_rights_that_doctor_finds_missing(newcomer):
    for name in newcomer.live("rolebinding"):
        newcomer.cluster.delete("rolebinding", name, newcomer.namespace)
    ran = newcomer.inv("doctor --json", expect=3)
    assert having("failed", ran) == {"rights"} and "kube.bootstrap" in checks(ran)["rights"]["fix"]
    assert "rights" in having("ok", newcomer.inv("onboard dev --json"))


def test_onboard_stores_a_piped_passphrase_only_if_it_is_right(newcomer, keyring):
    assert "nothing was stored" in newcomer.inv("onboard dev", env=keyring, stdin="wrong\n", expect=3).err
    ran = newcomer.inv("onboard dev --json", env=keyring, stdin=f"\ufeff{PASSPHRASE}\r\n")
    assert checks(ran)["passphrase"]["message"] == "right, from the keyring"
    assert PASSPHRASE not in ran.text


def test_onboard_lends_the_terminal_to_the_login_and_asks_for_the_passphrase(newcomer, keyring):
    script = f'printf "Code: "; read code; [ "$code" = 42 ] && cp {newcomer.cluster.kubeconfig} "$KUBECONFIG"'
    path = str(newcomer.home / "typed.yaml")
    with_cluster(newcomer, context=newcomer.cluster.context, kubeconfig=path, login=["sh", "-c", script])
    terminal = Terminal(newcomer, "onboard dev --verbose", env=keyring)
    terminal.wait_for(r"\nCode: ")
    terminal.type("42\n")
    terminal.wait_for("Type the passphrase")
    terminal.type(f"{PASSPHRASE}\n")
    assert terminal.finish() == 0, terminal.text
    assert "right, from the keyring" in terminal.text and PASSPHRASE not in terminal.text
