"""`up` over pods that really run, crash and log."""

import base64
import re
import signal

import pytest
from support.interrupts import record_signals
from support.repo import PASSPHRASE
from support.resources import deployment, resource
from support.terminal import Terminal

from tasklib.pulumi.state import SECRET_KEY, SECRET_SIGNATURE

pytestmark = pytest.mark.slow
CRASH = "echo 'DATABASE_URL is not set'; exit 3"
#: Keeps a container from counting as ready in the moment before it exits, so that Pulumi waits for it.
PROBED = {"readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1}}
WORKS = "touch /up; sleep 9999"


def assert_clean(repo):
    assert repo.locks() == [] and not repo.state().get("pending_operations")


@pytest.mark.pulumi_version
def test_failing_workloads_stop_pulumi_with_the_cause_and_the_fix_then_succeeds(live_repo):
    secret = {"envFrom": [{"secretRef": {"name": "absent"}}]}
    image = {"image": "127.0.0.1:1/nope:1", "imagePullPolicy": "Always"}
    signals = record_signals(live_repo)
    live_repo.configure(fail_after="5s")
    live_repo.declare(
        deployment("crash", CRASH, container=PROBED),
        deployment("image", container=image),
        deployment("secret", container=secret),
    )
    ran = live_repo.inv("pulumi.up app dev --allow preflight --json", expect=5)
    found = {each["urn"].rpartition("::")[2]: each for each in ran.json["readiness"]}
    assert (
        "exited with 3" in found["crash"]["message"]
        and "DATABASE_URL is not set" in found["crash"]["evidence"]
    )
    assert "127.0.0.1:1/nope:1" in str(found["image"]) and "absent" in str(found["secret"])
    assert signals() == ["SIGINT"]
    assert "@ updating" not in ran.err and "Waiting for app ReplicaSet" not in ran.err
    hint, running = ran.err.splitlines()[-2:]
    assert hint.startswith("hint: Stopped Pulumi") and running == "Running now: release 1, not ready."
    assert_clean(live_repo)

    # The old pods are still crashing, and must not be held against the rollback.
    live_repo.declare(*(deployment(name, f"sleep 8; {WORKS}", container=PROBED) for name in found))
    live_repo.inv("pulumi.up app dev")


def test_a_container_that_dies_soon_after_it_is_ready_fails_although_pulumi_succeeds(live_repo):
    live_repo.configure(settle="8s", fail_after="3s")
    live_repo.declare(deployment("web", f"sleep 3; {CRASH}"))
    ran = live_repo.inv("pulumi.up app dev", expect=5)
    assert "2 created" in ran.out and "| DATABASE_URL is not set" in ran.out


def test_an_identity_that_cannot_see_pods_passes_no_crash_even_with_skip_await(live_repo):
    repo = live_repo
    repo.inv("kube.bootstrap app dev")
    [role] = repo.cluster.list("role", repo.namespace)
    blind = [rule for rule in role["rules"] if "pods" not in rule["resources"]]
    repo.cluster.patch("role", role["metadata"]["name"], repo.namespace, {"rules": blind})
    repo.configure(bootstrap="manual", settle="3s")

    def deploy(script, timeout, **options):
        repo.declare(deployment("web", script, metadata={"annotations": {"pulumi.com/skipAwait": "true"}}))
        return repo.inv(f"pulumi.up app dev --allow rights --timeout {timeout} --json", **options).json

    crashed = deploy(CRASH, "10s", expect=5)
    assert crashed["verdict"] == "not-ready" and "no permission to read its pods" in str(crashed["readiness"])
    assert deploy(WORKS, "2m")["verdict"] == "ready"


@pytest.mark.pulumi_version
def test_the_stacks_secrets_are_hidden_wherever_a_pod_says_them(live_repo):
    inputs = {
        "metadata": {"name": "db"},
        "stringData": {"PASSWORD": "open-sesame"},
        "data": {"KEY": base64.b64encode(b"skeleton-key").decode()},
    }
    with_secret = PROBED | {"envFrom": [{"secretRef": {"name": "db"}}]}
    script = 'echo "no db://me:$PASSWORD@db with $KEY" | tee /dev/termination-log; exit 3'
    live_repo.configure(fail_after="3s")
    live_repo.declare(
        resource("v1", "Secret", "db", inputs), deployment("web", script, container=with_secret)
    )
    live_repo.pulumi("stack init")
    unset = {"PULUMI_CONFIG_PASSPHRASE": None}

    terminal = Terminal(live_repo, "pulumi.up app dev --verbose", env=unset)
    terminal.wait_for("Passphrase for")
    terminal.type(f"{PASSPHRASE}\n")
    assert terminal.finish() == 5
    assert "me:[secret]@db" in terminal.text.partition("Diagnostics:")[2].partition("Resources:")[0]
    later = [
        live_repo.inv(task, expect=5, env=env).text
        for task, env in [("pulumi.verify app dev", unset), ("kube.wait app dev pods", {})]
    ]
    drift = live_repo.inv("pulumi.drift app dev", expect=None).text
    assert "open-sesame" not in drift and "skeleton-key" not in drift
    for text in (terminal.text, *later):
        assert "| no db://me:[secret]@db with [secret]" in text
        assert "open-sesame" not in text and "skeleton-key" not in text


def test_a_secret_variable_is_hidden_and_its_name_is_not(live_repo):
    env = [{"name": "DATABASE_URL", "value": {SECRET_KEY: SECRET_SIGNATURE, "value": "open-sesame"}}]
    live_repo.configure(fail_after="3s")
    live_repo.declare(deployment("web", "env | grep DATA; exit 3", container=PROBED | {"env": env}))
    ran = live_repo.inv("pulumi.up app dev", expect=5)
    assert "| DATABASE_URL=[secret]" in ran.text and "open-sesame" not in ran.text


def test_a_pod_that_crashes_until_its_database_is_up_is_no_false_alarm(live_repo, tmp_path):
    shared = {
        "volumes": [
            {"name": "shared", "hostPath": {"path": str(tmp_path / "shared"), "type": "DirectoryOrCreate"}}
        ]
    }
    mounted = PROBED | {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    live_repo.configure(fail_after="5s")
    live_repo.declare(
        deployment("database", f"sleep 15; touch /shared/db; {WORKS}", container=mounted, pod=shared),
        deployment("web", f"test -e /shared/db || exit 1; {WORKS}", container=mounted, pod=shared),
    )
    live_repo.inv("pulumi.up app dev")
    restarts = [
        pod["status"]["containerStatuses"][0]["restartCount"] for pod in live_repo.live("pod").values()
    ]
    assert max(restarts) >= 2


def test_when_pulumi_itself_gives_up_the_cause_is_named_too(live_repo):
    impatient = {"annotations": {"pulumi.com/timeoutSeconds": "8"}}
    live_repo.declare(deployment("web", CRASH, container=PROBED, metadata=impatient))
    result = live_repo.inv("pulumi.up app dev --no-fail-fast --json", expect=1).json
    assert "DATABASE_URL is not set" in result["readiness"][0]["evidence"]


def test_what_holds_pulumi_up_is_said_while_it_waits_and_a_deadline_ends_the_wait(live_repo):
    never = {
        "readinessProbe": {"exec": {"command": ["sh", "-c", "echo not today; false"]}, "periodSeconds": 1}
    }
    balancer = {"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
    live_repo.configure(timeout="10s", ignore=["svc/front"])
    live_repo.declare(
        deployment("web", "echo listening; sleep 9999", container=never),
        resource("v1", "Service", "front", balancer),
    )
    running, said = live_repo.start("pulumi.up app dev --no-fail-fast"), ""
    while not re.search(
        r"still waits for Deployment/web.*\n  Diagnosis of Deployment/web\S*: ", said, re.DOTALL
    ):
        said += (line := running.stdout.readline())
        assert line, said
    assert running.poll() is None
    running.send_signal(signal.SIGINT)
    said += running.communicate()[0]
    notice = re.search(r"Service/front\S* is ignored, but Pulumi itself waits.*\n.*skipAwait", said)
    assert notice and notice.start() < said.index("`timeout` (10s) has passed"), said

    live_repo.configure(deadline="3s")
    assert "waited 3s" in live_repo.inv("pulumi.up app dev", expect=5).err
    live_repo.configure(deadline="1h")
    assert "waited 2s" in live_repo.inv("pulumi.up app dev --timeout 2s", expect=5).err
    assert_clean(live_repo)
